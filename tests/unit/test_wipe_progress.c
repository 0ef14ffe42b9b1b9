#include "agent/commands/wipe.h"
#include "tests/unit/unit.h"

#define MIB (UINT64_C(1) << 20)

static void expect(ProgressBar *bar, int second, uint64_t done_mib, const char *ending)
{
    WipeProgress progress = { "shred", done_mib * MIB, 1000000 * MIB };
    g_autofree char *line = progress_bar_update(bar, &progress, second * G_TIME_SPAN_SECOND, 80);

    if (!g_str_has_suffix(line, ending))
        fail_msg("\"%s\" does not end in \"%s\"", line, ending);
}

static void test_neither_a_resume_nor_a_fallback_counts_as_speed(void **state G_GNUC_UNUSED)
{
    ProgressBar bar = { 0 };

    expect(&bar, 1, 0, "-]   0%");
    expect(&bar, 2, 600000, "-]  60%");
    expect(&bar, 3, 600100, " 60%  100M/s  1:06:39 left");
    expect(&bar, 4, 100, "-]   0%");
}

static void test_the_line_always_fits(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();
    ProgressBar bar = { 0 };

    for (int round = 0; round < 5000; round++) {
        WipeProgress progress = { "signatures", (uint64_t)g_rand_int(random) << round % 31,
                                  round % 7 ? (uint64_t)g_rand_int(random) << round % 29 : 0 };
        unsigned columns = g_rand_int_range(random, 1, 200);
        g_autofree char *line = progress_bar_update(&bar, &progress, round * INT64_C(200000), columns);

        assert_true(strlen(line) < columns);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_neither_a_resume_nor_a_fallback_counts_as_speed),
        cmocka_unit_test(test_the_line_always_fits),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
