#include "cleaner/pattern.h"
#include "tests/unit/unit.h"

#define SECTORS 128
#define BYTES (SECTORS * 512)
#define FAR (UINT64_C(1) << 40)

static const uint8_t seed[SEED_BYTES], other_seed[SEED_BYTES] = { 1 };
/* In the order in which a wipe writes them. */
static const Pattern all[] = {
    { PATTERN_MARKER }, { PATTERN_RANDOM, 0 }, { PATTERN_RANDOM, 1 }, { PATTERN_RANDOM, 2 }, { PATTERN_ZERO },
};
static uint8_t whole[BYTES], part[BYTES];

/* A wipe may be resumed by a later version. These are AES-128 of the counters 0 and 1 under the zero key. */
static void test_the_stream_is_aes_in_counter_mode(void **state G_GNUC_UNUSED)
{
    g_autoptr(Patterns) patterns = patterns_new(seed, 1, NULL);

    pattern_fill(patterns, (Pattern){ PATTERN_RANDOM }, (Extent){ 0, 512 }, whole);
    assert_memory_equal(whole, "\x66\xe9\x4b\xd4\xef\x8a\x2c\x3b", 8);
    assert_memory_equal(whole + 16, "\x58\xe2\xfc\xce\xfa\x7e\x30\x61", 8);
}

static void test_any_range_is_made_again_and_any_flipped_bit_found(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();
    g_autoptr(Patterns) patterns = patterns_new(seed, 3, NULL);

    for (int round = 0; round < 500; round++) {
        Pattern pattern = all[round % G_N_ELEMENTS(all)];
        /* Across the byte at which the counter's low 32 bits wrap. */
        uint64_t base = (UINT64_C(16) << 32) - g_rand_int_range(random, 0, 2 * SECTORS) * 512;
        int first = g_rand_int_range(random, 0, SECTORS);
        Extent extent = { base + first * 512, g_rand_int_range(random, 1, SECTORS - first + 1) * 512 };
        int flipped = g_rand_int_range(random, 0, (int)extent.length);

        pattern_fill(patterns, pattern, (Extent){ base, BYTES }, whole);
        pattern_fill(patterns, pattern, extent, part);
        assert_memory_equal(part, whole + first * 512, extent.length);
        pattern.or_later = g_rand_boolean(random);
        assert_int_equal(pattern_match(patterns, pattern, extent, part), extent.length);
        part[flipped] ^= 1 << g_rand_int_range(random, 0, 8);
        assert_int_equal(pattern_match(patterns, pattern, extent, part), flipped / 4096 * 4096);
    }
}

static void test_a_pattern_belongs_to_its_wipe_and_place(void **state G_GNUC_UNUSED)
{
    g_autoptr(Patterns) patterns = patterns_new(seed, 3, NULL);
    g_autoptr(Patterns) others = patterns_new(other_seed, 3, NULL);

    for (const Pattern *pattern = all; pattern->kind != PATTERN_ZERO; pattern++) {
        pattern_fill(patterns, *pattern, (Extent){ 0, BYTES }, whole);
        assert_int_equal(pattern_match(others, *pattern, (Extent){ 0, BYTES }, whole), 0);
        assert_int_equal(pattern_match(patterns, *pattern, (Extent){ 512, BYTES }, whole), 0);
        assert_int_equal(pattern_match(patterns, *pattern, (Extent){ FAR, BYTES }, whole), 0);
    }
}

static void test_or_later_accepts_only_what_can_follow(void **state G_GNUC_UNUSED)
{
    g_autoptr(Patterns) patterns = patterns_new(seed, 3, NULL);
    Extent extent = { FAR, 4096 };

    for (size_t found = 0; found < G_N_ELEMENTS(all); found++) {
        pattern_fill(patterns, all[found], extent, whole);
        for (size_t wanted = 0; wanted < G_N_ELEMENTS(all); wanted++) {
            Pattern pattern = all[wanted];
            /* Markers are placed again when one means of zeroing gives way to the next. */
            bool follows = found >= wanted || (found == 0 && pattern.kind == PATTERN_RANDOM);

            assert_int_equal(pattern_match(patterns, pattern, extent, whole) > 0, found == wanted);
            pattern.or_later = true;
            assert_int_equal(pattern_match(patterns, pattern, extent, whole) > 0, follows);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_stream_is_aes_in_counter_mode),
        cmocka_unit_test(test_any_range_is_made_again_and_any_flipped_bit_found),
        cmocka_unit_test(test_a_pattern_belongs_to_its_wipe_and_place),
        cmocka_unit_test(test_or_later_accepts_only_what_can_follow),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
