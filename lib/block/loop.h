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
    bool read_only;

    /* In a LoopTable only: */
    uint64_t attachment; /* as loop_attachment() */
    bool silent;         /* it does not say what its file is, so the numbers are what `path` leads to, or 0 */
    bool opens;          /* it is silent, but can be opened: the fault lies with its file */
    bool unknown_device; /* it is silent, and its path is that of a device that cannot be found from here */
} Loop;

/* Whether the device is a loop device or a partition of one. */
bool loop_is(const BlockDevice *device);
/* Whether a disk with this name in sysfs is one. */
bool loop_is_name(const char *name);

/* A number that is new for each attachment of the disk with this directory in sysfs, which may be relative to
 * `at`, or 0 if it has none. Sets errno if it fails. */
int loop_attachment(int at, const char *dir, uint64_t *ret_attachment);

/* Opens the loop device for a moment. Fails with ENXIO if it is not attached. */
Loop *loop_new(const BlockDevice *disk, GError **error);
void loop_free(Loop *loop);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Loop, loop_free)

/* The two halves of that, for a LoopTable. The first sets the numbers, and may block on the device and on its
 * file. The second never blocks, and returns a copy with the names and the range that sysfs has at present.
 */
int loop_ask(const BlockDevice *disk, int fd, Loop *loop, GError **error);
Loop *loop_complete(const Loop *numbers, const char *dir, GError **error);

/* Whether they map some of the same bytes of one file or device, under whatever names. */
bool loops_overlap(const Loop *a, const Loop *b);

/* Whether it is one by which the kubelet pins a pod's raw block volume. */
bool loop_is_kubelets(const Loop *loop);
