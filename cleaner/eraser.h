/* The built-in methods: what the sandboxed child does to the device. */
#pragma once

#include "cleaner/signatures.h"

typedef struct {
    const EraseRequest *request;
    int fd;
    DirectIo *io;
    int (*erase)(int fd, ZeroMechanism mechanism, Extent extent); /* direct_io_erase(), but for tests */
    /* Returns false if nobody listens any more, which ends the wipe. */
    bool (*send)(const EraserMessage *message, void *data);
    void *data;
    blkid_probe probe; /* quick only: from signatures_prepare() */
} EraserSetup;

unsigned eraser_random_passes(const EraseRequest *request);

/* Carries out the request, and returns the last message without sending it. */
EraserMessage eraser_run(const EraserSetup *setup);
