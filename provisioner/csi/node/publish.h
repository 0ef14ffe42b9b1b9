/* Staging and publishing, and their reverse, for a request that has been checked. The kernel's mount table
 * says how far an earlier call came. */
#pragma once

#include "provisioner/csi/node/operation.h"

/* Its paths are absolute and tidy. */
typedef struct {
    const char *path;
    bool is_staging;     /* that path is the staging path, and not a pod's */
    const char *staging; /* when publishing, for a driver that stages */
    bool block;
    const char *fs_type; /* may be NULL */
    const char *const *mount_flags;
    bool never_written; /* the access mode is for readers */
    bool read_only;     /* this path is, for that reason or by request */
    bool alone;         /* the access mode allows one pod */
} MountRequest;

int operation_mount(VolumeOperation *op, const MountRequest *request, GError **error);

/* These need no record: what is mounted says which device it was. */
int operation_unpublish(VolumeOperation *op, const char *path, GError **error);
int operation_unstage(VolumeOperation *op, const char *path, GError **error);
