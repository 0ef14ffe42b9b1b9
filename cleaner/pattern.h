/* What a wipe writes, and the samples of a device that stand for all of it. Any range can be made again from
 * the seed, so any range can be checked. */
#pragma once

#include "cleaner/protocol.h"

#define SAMPLE_END_BYTES (UINT64_C(1) << 20)
#define SAMPLE_SPREAD 256

typedef enum {
    PATTERN_ZERO,
    PATTERN_MARKER,
    PATTERN_RANDOM,
} PatternKind;

typedef struct {
    PatternKind kind;
    unsigned pass; /* PATTERN_RANDOM: each pass has a stream of its own */
    bool or_later; /* what the wipe writes after this matches too; nothing follows PATTERN_ZERO */
} Pattern;

typedef struct Patterns Patterns;

/* With random passes this loads the cipher, which reads files: call it outside the sandbox. */
Patterns *patterns_new(const uint8_t seed[SEED_BYTES], unsigned random_passes, GError **error);
void patterns_free(Patterns *patterns);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Patterns, patterns_free)

/* Extents are multiples of 512 bytes. */
void pattern_fill(Patterns *patterns, Pattern pattern, Extent extent, uint8_t *buffer);

/* How many bytes at the start of the buffer match, to within 4 KiB: extent.length if all do. */
uint64_t pattern_match(Patterns *patterns, Pattern pattern, Extent extent, const uint8_t *buffer);

/* Both return an array of Extent: sorted, apart, within `size`, and starting on multiples of `block`. */

/* Both ends, and the places between them where formats keep copies of their signatures. */
GArray *samples_known(uint64_t size, unsigned block);

/* Those, and one block from each of SAMPLE_SPREAD equal stretches. */
GArray *samples_spread(uint64_t size, unsigned block, const uint8_t seed[SEED_BYTES]);

uint64_t samples_bytes(const GArray *samples);
