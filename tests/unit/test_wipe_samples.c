#include "cleaner/pattern.h"
#include "tests/unit/unit.h"

#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)

static const uint8_t seed[SEED_BYTES] = "one seed", other_seed[SEED_BYTES] = "another";

static bool covers(const GArray *samples, uint64_t offset, uint64_t length)
{
    for (unsigned i = 0; i < samples->len; i++) {
        Extent extent = g_array_index(samples, Extent, i);

        if (extent.offset <= offset && offset + length <= extent.offset + extent.length)
            return true;
    }
    return false;
}

static void test_samples_of_any_disk(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    for (int round = 0; round < 2000; round++) {
        unsigned sector = 512U << g_rand_int_range(random, 0, 8), block = MAX(sector, 4096);
        uint64_t bits = (uint64_t)g_rand_int(random) << 32 | g_rand_int(random);
        uint64_t size = ((bits >> g_rand_int_range(random, 1, 56)) / sector + 1) * sector;
        uint64_t end = 0, edge = MIN(size, SAMPLE_END_BYTES);
        g_autoptr(GArray) samples = samples_spread(size, block, seed);

        for (unsigned i = 0; i < samples->len; i++) {
            Extent extent = g_array_index(samples, Extent, i);

            assert_true(i == 0 || extent.offset > end);
            assert_true(extent.length > 0 && extent.offset % block == 0 && extent.length % sector == 0);
            /* No stretch goes without one. */
            assert_true(extent.offset - end <= 2 * (size / SAMPLE_SPREAD + block));
            end = extent.offset + extent.length;
        }
        assert_int_equal(end, size);
        assert_true(covers(samples, 0, edge) && covers(samples, size - edge, edge));
        assert_in_range(samples_bytes(samples), edge, 2 * edge + (SAMPLE_SPREAD + 10) * block);
    }
}

static void test_the_copies_of_signatures_are_sampled(void **state G_GNUC_UNUSED)
{
    static const uint64_t places[] = {
        MIB, 4 * MIB, 64 * MIB, GIB, 10 * GIB, 100 * GIB, 256 * GIB, 1000 * GIB
    };
    g_autoptr(GArray) samples = samples_spread(2000 * GIB, 4096, seed);
    g_autoptr(GArray) none = samples_spread(0, 4096, seed);

    for (size_t i = 0; i < G_N_ELEMENTS(places); i++)
        assert_true(covers(samples, places[i], 4096));
    assert_int_equal(none->len, 0);
}

static void test_the_seed_decides_the_places(void **state G_GNUC_UNUSED)
{
    g_autoptr(GArray) first = samples_spread(100 * GIB, 4096, seed);
    g_autoptr(GArray) again = samples_spread(100 * GIB, 4096, seed);
    g_autoptr(GArray) other = samples_spread(100 * GIB, 4096, other_seed);
    unsigned shared = 0;

    assert_int_equal(first->len, again->len);
    assert_memory_equal(first->data, again->data, first->len * sizeof(Extent));
    for (unsigned i = 0; i < other->len; i++)
        shared += covers(first, g_array_index(other, Extent, i).offset, 4096);
    assert_true(other->len > SAMPLE_SPREAD && shared < 12);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_samples_of_any_disk),
        cmocka_unit_test(test_the_copies_of_signatures_are_sampled),
        cmocka_unit_test(test_the_seed_decides_the_places),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
