/* Direct reads and writes on an open device, several at a time, in a fixed amount of memory. */
#pragma once

#include "cleaner/pattern.h"

#define DISK_PIECE_BYTES (1U << 20)
#define DISK_SAMPLE_PIECE_BYTES (1U << 16)

typedef struct Disk Disk;

typedef struct {
    Pattern pattern;
    const Extent *extents; /* ascending */
    size_t count;
    unsigned piece; /* the largest request, at most DISK_PIECE_BYTES; smaller ones are queued deeper */
    /* Told that everything before `offset` is complete. May be NULL. */
    int (*advanced)(uint64_t offset, void *data, GError **error);
    void *data;
} Transfer;

/* Borrows both. Call it outside the sandbox. */
Disk *disk_prepare(int fd, Patterns *patterns);
void disk_release(Disk *disk);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Disk, disk_release)

/* No request is in flight when these two return. */
int disk_write(Disk *disk, const Transfer *transfer, GError **error);
/* Fails with EILSEQ, and only with that, if the device holds something else than the pattern. */
int disk_compare(Disk *disk, const Transfer *transfer, GError **error);

int disk_flush(Disk *disk, GError **error);

/* Has the device itself offload, discard or securely discard a range. Returns 0 or an errno value. */
int disk_erase(int fd, Means means, Extent extent);
