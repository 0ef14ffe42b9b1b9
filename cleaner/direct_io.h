/* Direct reads and writes on an open device, several at a time, in a fixed amount of memory. */
#pragma once

#include "cleaner/pattern.h"

#define IO_PIECE_BYTES (1U << 20)
#define IO_SAMPLE_PIECE_BYTES (1U << 16)

typedef struct DirectIo DirectIo;

typedef struct {
    Pattern pattern;
    const Extent *extents; /* ascending */
    size_t count;
    unsigned piece; /* the largest request, at most IO_PIECE_BYTES; smaller ones are queued deeper */
    /* Told that everything before `offset` is complete. May be NULL. */
    int (*advanced)(uint64_t offset, void *data, GError **error);
    void *data;
} Transfer;

/* Borrows both. Call it outside the sandbox. */
DirectIo *direct_io_new(int fd, Patterns *patterns);
void direct_io_free(DirectIo *io);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(DirectIo, direct_io_free)

/* Has `answered` called after each read or write, until it is replaced by NULL. */
void direct_io_watch(DirectIo *io, void (*answered)(void *data), void *data);

/* No request is in flight when these two return. */
int direct_io_write(DirectIo *io, const Transfer *transfer, GError **error);
/* Fails with EILSEQ, and only with that, if the device holds something else than the pattern. */
int direct_io_compare(DirectIo *io, const Transfer *transfer, GError **error);

int direct_io_flush(DirectIo *io, GError **error);

/* Has the device itself offload, discard or securely discard a range. Returns 0 or an errno value. */
int direct_io_erase(int fd, ZeroMechanism mechanism, Extent extent);
