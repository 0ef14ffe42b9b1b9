/* Scattered reads that a disk serves side by side, where one after the other they would each wait for it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The most reads or writes that anything here has in flight on one disk. A request that hangs cannot be taken
 * back, and keeps its place in a queue that all disks of a controller may share: virtio-scsi's has 256. */
#define DISK_QUEUE_DEPTH 8

/* Reads `length` bytes at each offset of a descriptor with O_DIRECT, into consecutive parts of the aligned
 * buffer. False unless all were read whole; the caller then reads them one by one, and learns why. May block.
 */
bool read_batch(int fd, const uint64_t *offsets, size_t count, size_t length, uint8_t *buffer);
