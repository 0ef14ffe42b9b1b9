#include "tests/unit/harness.h"

#include "lib/daemon/registry.h"

#include <math.h>

static const Metric plain = { "plain", METRIC_GAUGE, "Two\nlines, a \\ and \"quotes\"." };
static const Metric calls = { "calls_total", METRIC_COUNTER, "Calls.", { "verb", "code" } };

static char *render(Registry *registry)
{
    GString *out = g_string_new(NULL);

    registry_render(registry, out);
    return g_string_free(out, FALSE);
}

/* NaN if there is no such series. */
static double value_of(const char *text, const char *series)
{
    g_autofree char *start = g_strdup_printf("\n%s ", series);
    const char *line = strstr(text, start);

    return line ? g_ascii_strtod(line + strlen(start), NULL) : NAN;
}

static void test_series_are_summed_and_grouped_by_family(void **state G_GNUC_UNUSED)
{
    g_autoptr(Registry) registry = registry_new();

    assert_text(render(registry), "");
    registry_add(registry, &calls, 1, "get", "200");
    registry_add(registry, &plain, -0.1);
    registry_add(registry, &calls, 0, "a\"b\\c\nd", NULL);
    registry_add(registry, &calls, 1000204886015, "get", "200");
    assert_text(render(registry), "# HELP calls_total Calls.\n"
                                  "# TYPE calls_total counter\n"
                                  "calls_total{verb=\"get\",code=\"200\"} 1000204886016\n"
                                  "calls_total{verb=\"a\\\"b\\\\c\\nd\",code=\"\"} 0\n"
                                  "# HELP plain Two\\nlines, a \\\\ and \"quotes\".\n"
                                  "# TYPE plain gauge\n"
                                  "plain -0.1\n");
}

static void test_histogram_buckets_are_cumulative_and_include_their_bound(void **state G_GNUC_UNUSED)
{
    static const double bounds[] = { 0.5, 60, 0 };
    static const Metric took = { "took_seconds", METRIC_HISTOGRAM, "Time.", { "mode" }, bounds };
    g_autoptr(Registry) registry = registry_new();

    registry_add(registry, &took, 0.5, "Block");
    registry_add(registry, &took, 1, "Block");
    registry_add(registry, &took, 61, "Block");
    assert_text(render(registry), "# HELP took_seconds Time.\n"
                                  "# TYPE took_seconds histogram\n"
                                  "took_seconds_bucket{mode=\"Block\",le=\"0.5\"} 1\n"
                                  "took_seconds_bucket{mode=\"Block\",le=\"60\"} 2\n"
                                  "took_seconds_bucket{mode=\"Block\",le=\"+Inf\"} 3\n"
                                  "took_seconds_sum{mode=\"Block\"} 62.5\n"
                                  "took_seconds_count{mode=\"Block\"} 3\n");
}

static void test_default_buckets(void **state G_GNUC_UNUSED)
{
    static const Metric took = { "t", METRIC_HISTOGRAM, "Time." };
    g_auto(GStrv) bounds = g_strsplit("0.005 0.01 0.025 0.05 0.1 0.25 0.5 1 2.5 5 10 +Inf", " ", -1);
    g_autoptr(GString) expected = g_string_new("# HELP t Time.\n# TYPE t histogram\n");
    g_autoptr(Registry) registry = registry_new();

    for (int i = 0; bounds[i]; i++)
        g_string_append_printf(expected, "t_bucket{le=\"%s\"} %d\n", bounds[i], i >= 7);
    g_string_append(expected, "t_sum 1\nt_count 1\n");
    registry_add(registry, &took, 1);
    assert_text(render(registry), expected->str);
}

static void test_any_value_reads_back(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    for (int i = 0; i < 2000; i++) {
        g_autoptr(Registry) registry = registry_new();
        double value = ldexp(g_rand_double_range(random, -1, 1), g_rand_int_range(random, -70, 1100));

        registry_add(registry, &plain, value);
        g_autofree char *text = render(registry);

        assert_true(value_of(text, "plain") == value);
    }
}

/* Prometheus drops a whole scrape for one malformed line, and names that differ only in invalid bytes
 * must not come out as the same series twice. */
static void test_any_labels_give_well_formed_distinct_series(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRegex) sample = g_regex_new(
        "^calls_total\\{verb=\"((?:[^\"\\\\]|\\\\[\\\\\"n])*)\",code=\"\"\\} (\\d+)\\z", 0, 0, NULL);
    g_autoptr(GHashTable) counts = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GRand) random = unit_random();
    g_autoptr(Registry) registry = registry_new();

    for (int i = 0; i < 20000; i++) {
        g_autofree char *label = random_text(random, 8);
        char *valid = g_utf8_make_valid(label, -1);

        registry_add(registry, &calls, 1, label, "");
        g_hash_table_replace(counts, valid,
                             GINT_TO_POINTER(GPOINTER_TO_INT(g_hash_table_lookup(counts, valid)) + 1));
    }
    assert_true(g_hash_table_size(counts) > 10000);
    g_autofree char *text = render(registry);

    for (char *rest = strstr(text, "\ncalls_total") + 1, *line; *(line = strsep(&rest, "\n"));) {
        g_autoptr(GMatchInfo) match = NULL;

        assert_true(g_regex_match(sample, line, 0, &match));
        g_autofree char *escaped = g_match_info_fetch(match, 1);
        g_autofree char *count = g_match_info_fetch(match, 2);
        g_autofree char *label = g_strcompress(escaped);

        assert_int_equal(GPOINTER_TO_INT(g_hash_table_lookup(counts, label)),
                         g_ascii_strtoll(count, NULL, 10));
        assert_true(g_hash_table_remove(counts, label));
    }
    assert_int_equal(g_hash_table_size(counts), 0);
}

static char *render_process(void)
{
    g_autoptr(Registry) registry = registry_new();

    registry_add_process(registry);
    return render(registry);
}

static void test_process_series(void **state G_GNUC_UNUSED)
{
    g_autofree char *before = render_process();
    dw_autoclose int extra = dup(STDERR_FILENO);
    g_autofree char *after = render_process();
    double started = value_of(after, "process_start_time_seconds");
    double resident = value_of(after, "process_resident_memory_bytes");

    assert_true(value_of(after, "process_open_fds") == value_of(before, "process_open_fds") + 1);
    assert_true(value_of(after, "process_max_fds") == (double)sysconf(_SC_OPEN_MAX));
    assert_true(value_of(after, "process_cpu_seconds_total") > 0);
    assert_true(started == value_of(before, "process_start_time_seconds"));
    assert_true(fabs((double)g_get_real_time() / 1e6 - started) < 600);
    /* qemu-user makes up /proc/self/stat, with zeroes for the memory. */
    if (!g_getenv("QEMU_CPU"))
        assert_true(resident > 1e6 && resident < value_of(after, "process_virtual_memory_bytes"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_series_are_summed_and_grouped_by_family),
        cmocka_unit_test(test_histogram_buckets_are_cumulative_and_include_their_bound),
        cmocka_unit_test(test_default_buckets),
        cmocka_unit_test(test_any_value_reads_back),
        cmocka_unit_test(test_any_labels_give_well_formed_distinct_series),
        cmocka_unit_test(test_process_series),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
