/* Which parts of a device stand for all of it. */
#pragma once

#include "cleaner/protocol.h"

#define SAMPLE_END_BYTES (UINT64_C(1) << 20)
#define SAMPLE_SPREAD 256

/* Both return an array of Extent: sorted, apart, within `size`, and starting on multiples of `block`. */

/* Both ends, and the places between them where formats keep copies of their signatures. */
GArray *samples_known(uint64_t size, unsigned block);

/* Those, and one block from each of SAMPLE_SPREAD equal stretches. */
GArray *samples_spread(uint64_t size, unsigned block, const uint8_t seed[SEED_BYTES]);

uint64_t samples_bytes(const GArray *samples);
