#include "cleaner/rate.h"
#include "cleaner/watchdog.h"
#include "tests/unit/unit.h"

/* How many seconds pass until it is stalled, if `step` is added to the counts in each; 0 for never. */
static unsigned seconds_to_stall(Watchdog *watchdog, LifeSign sign, IoCounts step)
{
    IoCounts counts = watchdog->counts;

    for (unsigned second = 1; second < 100; second++) {
        counts =
            (IoCounts){ counts.reads + step.reads, counts.writes + step.writes, step.reading, step.writing };
        if (watchdog_tick(watchdog, sign, counts))
            return second;
    }
    return 0;
}

static void test_what_counts_as_life(void **state G_GNUC_UNUSED)
{
    static const struct {
        IoCounts step;
        LifeSign sign;
        bool ignores_reads, stalls;
    } cases[] = {
        { { 0 }, LIFE_NONE, .stalls = true },
        { { .writing = 4 }, LIFE_PROGRESS },
        { { 0 }, LIFE_HINT },
        { { .writing = 1 }, LIFE_HINT, .stalls = true },
        { { .writes = 1, .writing = 4 }, LIFE_NONE },
        { { .reads = 1, .reading = 4 }, LIFE_NONE },
        { { .reads = 1, .writing = 4 }, LIFE_NONE, .stalls = true },
        { { .reads = 1 }, LIFE_NONE, .ignores_reads = true, .stalls = true },
        { { .writes = 1 }, LIFE_NONE, .ignores_reads = true },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        Watchdog watchdog = { cases[i].ignores_reads };

        assert_int_equal(seconds_to_stall(&watchdog, cases[i].sign, cases[i].step),
                         cases[i].stalls ? WATCHDOG_SECONDS : 0);
    }
}

static void test_it_stalls_after_a_silence_and_recovers_at_once(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    for (int round = 0; round < 200; round++) {
        Watchdog watchdog = { 0 };
        IoCounts counts = { .writes = g_rand_int(random), .writing = 1 };
        int patience = WATCHDOG_SECONDS;

        assert_false(watchdog_tick(&watchdog, LIFE_PROGRESS, counts));
        for (int gap = 0; gap < 10; gap++) {
            int silence = g_rand_int_range(random, 0, 3 * patience);
            bool reports = g_rand_boolean(random);

            for (int second = 1; second <= silence; second++)
                assert_int_equal(watchdog_tick(&watchdog, LIFE_NONE, counts), second >= patience);
            patience = silence >= patience ? MIN(2 * patience, 320) : patience;
            counts.writes += !reports;
            assert_false(watchdog_tick(&watchdog, reports ? LIFE_PROGRESS : LIFE_NONE, counts));
        }
    }
}

static void test_the_counts_of_old_and_new_kernels(void **state G_GNUC_UNUSED)
{
    IoCounts counts = io_counts_parse("  9 9 1 9  9 9 20 9  9 9 9  9 9 300 9  9 9", "  5   6");

    assert_memory_equal(&counts, (&(IoCounts){ 1, 320, 5, 6 }), sizeof(counts));
    counts = io_counts_parse("9 9 1 9 9 9 20 9 9 9 9", NULL);
    assert_memory_equal(&counts, (&(IoCounts){ 1, 20 }), sizeof(counts));
    counts = io_counts_parse("no numbers", "");
    assert_memory_equal(&counts, (&(IoCounts){ 0 }), sizeof(counts));
}

static void test_durations_have_two_digits(void **state G_GNUC_UNUSED)
{
    static const struct {
        uint64_t seconds;
        const char *text;
    } cases[] = {
        { 1, "1 second" },     { 99, "99 seconds" },  { 100, "2 minutes" },   { 5400, "90 minutes" },
        { 9000, "2.5 hours" }, { 35999, "10 hours" }, { 100000, "28 hours" }, { 360000, "4.2 days" },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *text = wipe_duration_text(cases[i].seconds);

        assert_string_equal(text, cases[i].text);
    }
}

static void test_a_steady_wipe_knows_its_end(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    for (int round = 0; round < 100; round++) {
        uint64_t per_ms = g_rand_int_range(random, 1, 1000000);
        WipeProgress progress = { "zero", 0, per_ms * 1000 * 3600 };
        WipeRate rate = { 0 };
        int64_t ms = 0;

        assert_int_equal(wipe_rate_seconds_left(&rate, &progress), -1);
        for (; ms < 60000; ms += g_rand_int_range(random, 1, 500)) {
            progress.done = per_ms * ms;
            wipe_rate_update(&rate, &progress, ms * 1000);
        }
        assert_in_range(wipe_rate_seconds_left(&rate, &progress), 3539, 3541);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_what_counts_as_life),
        cmocka_unit_test(test_it_stalls_after_a_silence_and_recovers_at_once),
        cmocka_unit_test(test_the_counts_of_old_and_new_kernels),
        cmocka_unit_test(test_durations_have_two_digits),
        cmocka_unit_test(test_a_steady_wipe_knows_its_end),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
