#include "cleaner/pattern.h"

#include <openssl/evp.h>

#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)
#define CIPHER_BLOCK 16
#define MATCH_BYTES 4096

struct Patterns {
    uint8_t seed[SEED_BYTES];
    unsigned random_passes;
    EVP_CIPHER_CTX *cipher;
};

/* Small enough to stay in the first-level cache while it is encrypted over and over. */
static const uint8_t zeroes[16384];

Patterns *patterns_new(const uint8_t seed[SEED_BYTES], unsigned random_passes, GError **error)
{
    g_autoptr(Patterns) patterns = g_new0(Patterns, 1);

    memcpy(patterns->seed, seed, SEED_BYTES);
    patterns->random_passes = random_passes;
    if (random_passes == 0)
        return g_steal_pointer(&patterns);
    patterns->cipher = EVP_CIPHER_CTX_new();
    if (!patterns->cipher || !EVP_EncryptInit_ex(patterns->cipher, EVP_aes_128_ctr(), NULL, seed, NULL)) {
        dw_fail(error, ENOTSUP, "OpenSSL does not offer AES-128-CTR");
        return NULL;
    }
    return g_steal_pointer(&patterns);
}

void patterns_free(Patterns *patterns)
{
    if (patterns)
        EVP_CIPHER_CTX_free(patterns->cipher);
    g_free(patterns);
}

static void fill_random(Patterns *patterns, unsigned pass, Extent extent, uint8_t *buffer)
{
    uint64_t counter[2] = { GUINT64_TO_BE(pass), GUINT64_TO_BE(extent.offset / CIPHER_BLOCK) };
    int ok = EVP_EncryptInit_ex(patterns->cipher, NULL, NULL, NULL, (const uint8_t *)counter);

    for (uint64_t at = 0; ok && at < extent.length; at += sizeof(zeroes)) {
        int length = (int)MIN(sizeof(zeroes), extent.length - at);

        ok = EVP_EncryptUpdate(patterns->cipher, buffer + at, &length, zeroes, length);
    }
    /* A keyed stream cipher has no way to fail, and carrying on would write something else. */
    if (!ok)
        abort();
}

/* Readable, for whoever finds one on a disk whose wipe was cut short. */
static void fill_marker(const Patterns *patterns, Extent extent, uint8_t *buffer)
{
    struct {
        char text[40];
        uint8_t seed[SEED_BYTES];
        uint64_t offset;
    } marker = { "diskwarden: this disk is being wiped\n" };

    memcpy(marker.seed, patterns->seed, SEED_BYTES);
    for (uint64_t at = 0; at < extent.length; at += sizeof(marker)) {
        marker.offset = GUINT64_TO_LE(extent.offset + at);
        memcpy(buffer + at, &marker, sizeof(marker));
    }
}

void pattern_fill(Patterns *patterns, Pattern pattern, Extent extent, uint8_t *buffer)
{
    if (pattern.kind == PATTERN_RANDOM)
        fill_random(patterns, pattern.pass, extent, buffer);
    else if (pattern.kind == PATTERN_MARKER)
        fill_marker(patterns, extent, buffer);
    else
        memset(buffer, 0, extent.length);
}

static bool block_is(Patterns *patterns, Pattern pattern, Extent block, const uint8_t *buffer)
{
    uint8_t expected[MATCH_BYTES];

    if (pattern.kind == PATTERN_ZERO)
        return memcmp(buffer, zeroes, block.length) == 0;
    pattern_fill(patterns, pattern, block, expected);
    return memcmp(buffer, expected, block.length) == 0;
}

static bool block_matches(Patterns *patterns, Pattern pattern, Extent block, const uint8_t *buffer)
{
    if (block_is(patterns, pattern, block, buffer))
        return true;
    if (pattern.kind == PATTERN_ZERO || !pattern.or_later)
        return false;
    for (unsigned pass = pattern.kind == PATTERN_RANDOM ? pattern.pass + 1 : 0;
         pass < patterns->random_passes; pass++)
        if (block_is(patterns, (Pattern){ PATTERN_RANDOM, pass }, block, buffer))
            return true;
    return block_is(patterns, (Pattern){ PATTERN_ZERO }, block, buffer) ||
           block_is(patterns, (Pattern){ PATTERN_MARKER }, block, buffer);
}

uint64_t pattern_match(Patterns *patterns, Pattern pattern, Extent extent, const uint8_t *buffer)
{
    for (uint64_t at = 0; at < extent.length; at += MATCH_BYTES) {
        Extent block = { extent.offset + at, MIN(MATCH_BYTES, extent.length - at) };

        if (!block_matches(patterns, pattern, block, buffer + at))
            return at;
    }
    return extent.length;
}

static const uint64_t signature_places[] = {
    1 * MIB,  2 * MIB,   4 * MIB,               /* a first partition; LUKS2's second header */
    64 * MIB, 256 * GIB,                        /* btrfs */
    1 * GIB,  10 * GIB,  100 * GIB, 1000 * GIB, /* Ceph BlueStore */
};

static void add(GArray *samples, uint64_t size, unsigned block, uint64_t offset, uint64_t length)
{
    Extent extent = { .offset = offset - offset % block };

    if (offset >= size)
        return;
    extent.length = MIN(offset + length, size) - extent.offset;
    g_array_append_val(samples, extent);
}

static int by_offset(const void *a, const void *b)
{
    const Extent *x = a, *y = b;

    return (x->offset > y->offset) - (x->offset < y->offset);
}

static GArray *merge(GArray *samples)
{
    Extent *extents = (Extent *)samples->data;
    unsigned kept = 0;

    g_array_sort(samples, by_offset);
    for (unsigned i = 0; i < samples->len; i++) {
        Extent *last = kept > 0 ? &extents[kept - 1] : NULL;

        if (last && extents[i].offset <= last->offset + last->length)
            last->length = MAX(last->length, extents[i].offset + extents[i].length - last->offset);
        else
            extents[kept++] = extents[i];
    }
    return g_array_set_size(samples, kept);
}

GArray *samples_known(uint64_t size, unsigned block)
{
    GArray *samples = g_array_new(FALSE, FALSE, sizeof(Extent));

    add(samples, size, block, 0, SAMPLE_END_BYTES);
    add(samples, size, block, size - MIN(size, SAMPLE_END_BYTES), SAMPLE_END_BYTES);
    for (size_t i = 0; i < G_N_ELEMENTS(signature_places); i++)
        add(samples, size, block, signature_places[i], block);
    return merge(samples);
}

GArray *samples_spread(uint64_t size, unsigned block, const uint8_t seed[SEED_BYTES])
{
    GArray *samples = samples_known(size, block);
    uint64_t blocks = size / block;
    guint32 words[SEED_BYTES / sizeof(guint32)];

    memcpy(words, seed, SEED_BYTES);
    g_autoptr(GRand) random = g_rand_new_with_seed_array(words, G_N_ELEMENTS(words));

    for (uint64_t i = 0; i < SAMPLE_SPREAD; i++) {
        uint64_t first = blocks * i / SAMPLE_SPREAD;
        uint64_t count = blocks * (i + 1) / SAMPLE_SPREAD - first;
        uint64_t chosen = first + (uint64_t)(g_rand_double(random) * (double)count);

        add(samples, size, block, chosen * block, block);
    }
    return merge(samples);
}

uint64_t samples_bytes(const GArray *samples)
{
    uint64_t bytes = 0;

    for (unsigned i = 0; i < samples->len; i++)
        bytes += g_array_index(samples, Extent, i).length;
    return bytes;
}
