/* What makes a volume the same volume after a rename, a reboot or a tenant. It never depends on what a
 * block tenant can write. */
#pragma once

#include "lib/base/json.h"

/* Immutable, and shared between threads by reference count. */
typedef struct {
    char *id;        /* printable UTF-8, and equal exactly for the same volume */
    char *disk;      /* the id of the whole disk under it; NULL if there is none or it is unknown */
    char *alias;     /* another id under which that disk may be stored, and which others may share; or NULL */
    uint64_t start;  /* the bytes of that disk that it covers, */
    uint64_t length; /* with length 0 for "to the end, whatever the size" */
    char *filesystem; /* directories only: which filesystem, */
    char *root;       /* and which tree of it is mounted */
    bool weak;        /* no serial or UUID: another disk in the same place would pass for this one */
} Identity;

Identity *identity_ref(Identity *identity);
/* One that nobody else has yet, and so may be changed. */
Identity *identity_copy(const Identity *identity);
void identity_unref(Identity *identity);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Identity, identity_unref)

/* False if either is NULL. */
bool identity_equal(const Identity *a, const Identity *b);

/* Whether writing to one can change the other: the same volume, a disk and its partition, a device and a
 * directory on it, or nested trees of one filesystem. False if either is NULL. Two volumes overlap only
 * if they have the same id, disk or filesystem, or do once one of them is put under its alias. */
bool identity_overlaps(const Identity *a, const Identity *b);

/* The same volume as it is called if its disk goes by the alias. NULL if there is none. */
Identity *identity_under_alias(const Identity *identity);

typedef enum {
    IDENTITY_DIFFERENT,
    IDENTITY_BY_ALIAS, /* the stored identity fits, and may fit another disk too: see
                          identity_alias_conflict() */
    IDENTITY_SAME,
} IdentityMatch;

/* Whether a stored identity, in whatever form, means a volume that is present. */
IdentityMatch identity_match(const Identity *present, const Identity *stored);

typedef enum {
    ALIAS_CONFLICT_NONE,
    ALIAS_CONFLICT_POSSIBLE, /* the drive may have had that alias before a reboot */
    ALIAS_CONFLICT_SHARED,   /* it has it now */
} AliasConflict;

/* What claim one of identity_list_drives() has to the alias of a volume that is present. */
AliasConflict identity_alias_conflict(const Identity *drive, const Identity *present);

/* The Identity of each of the host's whole disks that may have a WWID, and so a claim to an alias. Reads only
 * sysfs. */
GPtrArray *identity_list_drives(GError **error);

/* A stored format: records and PV annotations hold it. */
json_object *identity_to_json(const Identity *identity);
Identity *identity_from_json(json_object *object, GError **error);

/* The check before the first write. Fails with ESTALE unless the descriptor, of a block device or of a mount
 * point, is the expected volume and, for a device, no other device of the host could be meant by that
 * identity. May block. */
int identity_verify(int fd, const Identity *expected, GError **error);
