/* The discovery directories: what is in them, and making links. All of these may block. */
#pragma once

#include "provisioner/local/settings.h"

#include <sys/types.h>

typedef struct {
    GHashTable *paths;      /* each entry's path -> its target if it is a link to a device, or else NULL */
    GHashTable *by_devno;   /* dev_t * -> the path of an entry that leads to that device */
    GHashTable *unwritable; /* a class's mount_dir -> why no link can be made in it */
    char *problem;          /* some entry could not be seen, so any disk may have one */
} Entries;

Entries *entries_new(void);
void entries_free(Entries *entries);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Entries, entries_free)

/* `devno` is 0 for an entry that leads to no block device. */
void entries_add(Entries *entries, const char *path, dev_t devno);

/* Adds all but the problem of `other`, which may be NULL. */
void entries_merge(Entries *entries, const Entries *other);

/* Every entry of every class's directory, whether or not namePattern takes it. Opens no device. */
Entries *entries_read(const Settings *settings);
/* Adds those of one directory. */
void entries_read_directory(Entries *entries, const char *directory);

/* Whether the directory may have changed since *stamp was taken, which starts as NULL and is brought up to
 * date. Call it before reading the directory. */
bool entries_restamp(const char *directory, char **stamp);

/* Makes a link that outlasts a power cut, if `target` still leads to `devno`. Replaces nothing. */
int entries_link(const char *path, const char *target, dev_t devno, GError **error);
/* Points a link at `target` in one step, if both still lead to `devno`. One at a time in each directory. */
int entries_replace_link(const char *path, const char *target, dev_t devno, GError **error);
/* Removes a link that leads nowhere and is named after its target in /dev/disk/by-id, as a selector's is.
 * Returns 1 if it was one. */
int entries_remove_dead_link(const char *path, GError **error);
