/* The built-in methods: what the sandboxed child does to the device. */
#pragma once

#include "cleaner/signatures.h"

typedef struct {
    const Order *order;
    int fd;
    Disk *disk;
    int (*erase)(int fd, Means means, Extent extent); /* disk_erase(), but for tests */
    /* Returns false if nobody listens any more, which ends the wipe. */
    bool (*send)(const Message *message, void *data);
    void *data;
    blkid_probe probe; /* quick only: from signatures_prepare() */
} EraserSetup;

unsigned eraser_random_passes(const Order *order);

/* Carries out the order, and returns the last message without sending it. */
Message eraser_run(const EraserSetup *setup);
