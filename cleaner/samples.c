#include "cleaner/samples.h"

#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)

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
