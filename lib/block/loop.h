/* What a loop device is attached to. */
#pragma once

#include "lib/block/sysfs.h"

typedef struct {
    dev_t devno;
    char *node;
    char *path;       /* of the backing file, in the mount namespace that attached it */
    dev_t file_devno; /* the filesystem of that file, */
    uint64_t inode;   /* and its number there */
    dev_t backing;    /* the device that the file is a node of, or 0 */
    uint64_t offset;  /* the bytes of the file that it maps, */
    uint64_t length;  /* with 0 for "to the end" */
} Loop;

/* Whether the device is a loop device or a partition of one. */
bool loop_is(const BlockDevice *device);

/* Opens the loop device for a moment. Fails with ENXIO if it is not attached. */
Loop *loop_new(const BlockDevice *disk, GError **error);
void loop_free(Loop *loop);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Loop, loop_free)

/* Whether they map some of the same bytes of one file or device, under whatever names. */
bool loops_overlap(const Loop *a, const Loop *b);

/* Every attached loop device of the host. */
GPtrArray *loop_list(GError **error);
