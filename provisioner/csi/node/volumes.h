/* What the node service does to a volume. Each function blocks, is safe to repeat after a crash, and takes a
 * task that has begun. Paths are absolute and tidy. */
#pragma once

#include "provisioner/csi/node/operation.h"

typedef struct {
    const char *path;
    const char *staging; /* when publishing, for a driver that stages */
    bool block;
    const char *fs_type; /* may be NULL */
    const char *const *mount_flags;
    bool never_written; /* the access mode is for readers */
    bool read_only;     /* this path is */
    bool alone;         /* the access mode allows one pod */
} MountRequest;

/* publish.c */
int volume_stage(VolumeOperation *op, const MountRequest *request, GError **error);
int volume_publish(VolumeOperation *op, const MountRequest *request, GError **error);

/* release.c */
int volume_unpublish(VolumeOperation *op, const char *path, GError **error);
int volume_unstage(VolumeOperation *op, const char *path, GError **error);
/* Undoes a stage or publish that failed: the kubelet takes most errors to mean that nothing is left.
 * Returns -1 if the volume stays connected although it should not. */
int volume_undo(VolumeOperation *op, const char *path, bool is_new, const GError *cause);
/* Where a mount is prepared before anyone sees it. */
char *volume_scratch(const VolumeOperation *op);
int volume_remove_scratch(const VolumeOperation *op, GError **error);

/* measure.c */
int volume_expand(VolumeOperation *op, const char *path, uint64_t required, uint64_t *ret_size,
                  GError **error);

typedef struct {
    uint64_t total, used, available;
} VolumeUsage;

typedef struct {
    VolumeUsage bytes, inodes;
    char *trouble; /* NULL if all is well */
} VolumeStats;

/* Takes a task that has not begun, and runs beside other calls. */
int volume_measure(VolumeOperation *op, const char *path, VolumeStats *ret_stats, GError **error);
