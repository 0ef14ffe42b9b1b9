/* From the facts about a disk to what is done with it. No I/O. */
#pragma once

#include "provisioner/local/sources/selectors/disk.h"
#include "provisioner/local/sources/selectors/entries.h"
#include "provisioner/local/sources/selectors/reading.h"

/* The facts that are the same for every disk. */
typedef struct {
    const Settings *settings;
    const Entries *entries;
    GHashTable *known; /* from known_ids() */
} Scene;

/* The set of the ids of these Identities and of the disks under them. It borrows from the array. */
GHashTable *known_ids(const GPtrArray *identities);

typedef enum {
    VERDICT_KNOWN, /* already a volume */
    VERDICT_SKIP,
    VERDICT_READ, /* to be linked if it turns out blank */
    VERDICT_LINK,
} VerdictKind;

typedef struct {
    VerdictKind kind;
    char *reason;
    bool wanted;   /* some selector matches it, or might */
    bool eligible; /* nothing that is known of the disk itself would keep a selector from taking it */
    const VolumeClass *class; /* set if exactly one class asks for it */
    char *link;               /* VERDICT_READ and VERDICT_LINK: the new entry's path, */
    const char *target;       /* and where it leads; borrowed from the disk */
} Verdict;

/* `reading` is NULL if the disk has not been opened. */
Verdict *verdict_decide(const Scene *scene, const Disk *disk, const Reading *reading);
void verdict_free(Verdict *verdict);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Verdict, verdict_free)
