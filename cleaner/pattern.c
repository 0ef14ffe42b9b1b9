#include "cleaner/pattern.h"

#include <openssl/evp.h>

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
