/* Byte ranges of a disk or a file. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Whether two ranges share a byte; a length of 0 runs to the end. */
static inline bool ranges_overlap(uint64_t start_a, uint64_t length_a, uint64_t start_b, uint64_t length_b)
{
    if (start_a <= start_b)
        return length_a == 0 || start_b - start_a < length_a;
    return length_b == 0 || start_a - start_b < length_b;
}
