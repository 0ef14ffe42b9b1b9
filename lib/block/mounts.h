/* The mount table of this process's namespace, at one moment. */
#pragma once

#include "lib/base/error.h"

#include <sys/types.h>

typedef struct {
    int id;
    int parent_id;
    dev_t devno; /* of the filesystem: the same for all its bind mounts and subvolumes */
    char *root;  /* the tree of that filesystem that is mounted */
    char *target;
    char *type;
    char *source;
    bool read_only;            /* this mount */
    bool filesystem_read_only; /* all mounts of it, by request or after an error */
    int peers;                 /* the group that shares mounts with it, or 0 */
    int master;                /* the group that it only receives mounts from, or 0 */
    char *line;                /* as the kernel wrote it */
    uint64_t digest;           /* of all but its groups */
} Mount;

typedef struct {
    GPtrArray *all;
    GHashTable *by_id;
    GHashTable *by_parent_id; /* one of the mounts on each */
    GHashTable *by_target;    /* target -> the sum of the digests of the mounts there */
    GPtrArray *of_pods;       /* those by which the kubelet gives a local volume to a pod */
} Mounts;

#define OWN_MOUNTINFO "/proc/self/mountinfo"
Mounts *mounts_read(const char *mountinfo, GError **error);
void mounts_free(Mounts *mounts);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Mounts, mounts_free)

/* NULL if the table has no such mount. */
const Mount *mounts_get(const Mounts *mounts, int id);

/* A hash of the mount, and of all that is mounted on its target or on a directory on the way there. */
uint64_t mounts_digest(const Mounts *mounts, const Mount *mount);

/* Whether emptying `volume` would reach `path`, or a mount point on the way to it. The path has no links
 * and lies on the mount with the given id. */
bool mounts_reach(const Mounts *mounts, const Mount *volume, int id, const char *path);

/* The directory that a mount hides, as a path in the filesystem of *ret_below. NULL for the table's top. */
char *mounts_covered(const Mounts *mounts, const Mount *mount, const Mount **ret_below);

/* False too if the list of swap areas cannot be read. */
bool device_is_swap(dev_t devno);

/* openat() that follows no link and enters no mount, not even a bind mount of the same filesystem. */
int open_beneath(int dir, const char *name, int flags);

/* The id of the mount that an open file or a path lies on, or -1. */
int mount_id_of(int fd, GError **error);
int mount_id_at(const char *path, GError **error);

/* An id that no later mount gets, or 0 before Linux 6.8. */
uint64_t mount_unique_id(int fd);
/* 1 if that mount is still in this namespace, 0 if not, or -1 if that cannot be told. Does not touch it. */
int mount_exists(uint64_t unique_id);

/* 1 if the open directory is the top of a mount, 0 if not, or -1. */
int mount_is_top(int fd, GError **error);

/* Whether `path` is `tree` or lies below it. Both are absolute and tidy. */
bool path_within(const char *path, const char *tree);
