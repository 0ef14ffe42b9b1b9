/* Scattered reads that a disk serves side by side, where one after the other they would each wait for it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define READ_BATCH_MAX 80

/* Reads `length` bytes at each offset of a descriptor with O_DIRECT, into consecutive parts of the aligned
 * buffer. False unless all were read whole; the caller then reads them one by one, and learns why. May block.
 */
bool read_batch(int fd, const uint64_t *offsets, size_t count, size_t length, uint8_t *buffer);
