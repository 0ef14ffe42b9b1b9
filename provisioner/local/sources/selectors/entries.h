/* The discovery directories: what is in them, and making links. All of these may block. */
#pragma once

#include "provisioner/local/settings.h"
#include "provisioner/local/sources/selectors/host_disk.h"

typedef struct {
    GHashTable *paths;      /* the set of all entries' paths */
    GHashTable *by_devno;   /* dev_t * -> the path of an entry that leads to that device */
    GHashTable *unwritable; /* a class's mount_dir -> why no link can be made in it */
    char *problem;          /* some entry could not be seen, so any disk may have one */
} Entries;

Entries *entries_new(void);
void entries_free(Entries *entries);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Entries, entries_free)

/* `devno` is 0 for an entry that leads to no block device. */
void entries_add(Entries *entries, const char *path, dev_t devno);

/* Every entry of every class's directory, whether or not namePattern takes it. Opens no device. */
Entries *entries_read(const Settings *settings);

/* Makes a link that outlasts a power cut, if `target` still leads to `devno`. Replaces nothing. */
int entries_link(const char *path, const char *target, dev_t devno, GError **error);

/* An entry that reaches its disk by a WWID leads elsewhere once another disk with that WWID is found first,
 * and the kubelet follows it before the agent runs. This points each such entry that a selector made at the
 * name made from its disk's serial, and logs that. The entry keeps its own name, and is never missing.
 * A failure is logged unless it is *last_failure, which is kept up to date. */
void entries_retarget(const Settings *settings, const GPtrArray *disks, char **last_failure);
