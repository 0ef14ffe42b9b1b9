/* From the facts about a disk to what is done with it. No I/O. */
#pragma once

#include "provisioner/local/sources/selectors/entries.h"
#include "provisioner/local/sources/selectors/host_disk.h"

/* What the device is, such as "a Linode volume", or NULL for a disk of the node's own.
 * Such a device is not this node's to take, however blank it is. */
const char *foreign_kind(const HostDisk *disk);

/* In this order, "and" is the lesser of two answers and "or" the greater. */
typedef enum {
    MATCH_NO,
    MATCH_UNKNOWN, /* it depends on a fact that cannot be had */
    MATCH_YES,
} Match;

/* Whether any of the DeviceSelectors matches. Unless one does or there are none, *ret_why is set to a
 * phrase that says what stood in the way. */
Match match_selectors(const GPtrArray *selectors, const HostDisk *disk, char **ret_why);

/* Those of the settings' classes and then of their pools. False past the last. The texts are borrowed. */
typedef struct {
    const char *kind, *name; /* "class" or "pool" */
    const GPtrArray *selectors;
    const VolumeClass *class;
    const PoolConfig *pool;
} SelectorOwner;

bool selector_owner_at(const Settings *settings, guint index, SelectorOwner *ret_owner);

/* What only opening a disk can tell. */
typedef enum {
    BLANK_CHECK_SKIPPED, /* in use, failing or not to be opened, any of which may pass without a sign */
    BLANK_CHECK_FAILED,  /* unreadable or not blank */
    BLANK_CHECK_PASSED,
} BlankCheckResult;

typedef struct {
    BlankCheckResult kind;
    char *reason; /* unless blank */
    bool noise;   /* it failed, but the disk was read and has no signature */
} BlankCheck;

/* The facts that are the same for every disk. */
typedef struct {
    const Settings *settings;
    const Entries *entries;
    GHashTable *known; /* from known_ids() */
} VerdictContext;

/* The set of the ids of these Identities, of the disks under them, and of each of the HostDisks that one of
 * them means, if only under an alias. */
GHashTable *known_ids(const GPtrArray *identities, const GPtrArray *disks);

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
    const PoolConfig *pool;   /* or exactly one pool; it then joins that in place of getting a link */
    char *link;               /* VERDICT_READ and VERDICT_LINK: the new entry's path, */
    const char *target;       /* and where it leads; borrowed from the disk */
} Verdict;

/* `check` is NULL if the disk has not been opened. */
Verdict *verdict_decide(const VerdictContext *context, const HostDisk *disk, const BlankCheck *check);
void verdict_free(Verdict *verdict);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Verdict, verdict_free)

/* For a link that was lost: the one HostDisk that has this identity, can be told from all others, has a
 * stable link and that the class selects; or NULL. */
const HostDisk *relink_choose(const GPtrArray *disks, const VolumeClass *class, const Identity *identity);
