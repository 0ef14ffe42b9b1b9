#include "tests/unit/harness.h"

#include "lib/base/backoff.h"
#include "lib/base/units.h"

#include <inttypes.h>

#define REFUSED UINT64_MAX

typedef int (*Parser)(const char *text, uint64_t *ret_value, GError **error);

static void check(Parser parse, const char *text, uint64_t expected)
{
    g_autoptr(GError) error = NULL;
    uint64_t value = REFUSED;
    int result = parse(text, &value, &error);

    if (value != expected || (result < 0) != (expected == REFUSED))
        fail_msg("\"%s\": got %d and %" PRIu64 ", not %" PRIu64, text, result, value, expected);
    if (result < 0)
        assert_contains(error->message, text);
}

static void test_durations(void **state G_GNUC_UNUSED)
{
    static const char *const bad[] = { "",   "5",  "s",    "-1s",  "1 s",  "1d",  "1.2.3s",
                                       ".s", "1S", "1e3s", "infs", "0x1s", "1h5", "9999999h" };

    check(parse_duration, "0", 0);
    check(parse_duration, "90s", 90000000);
    check(parse_duration, "5m0s", 300000000);
    check(parse_duration, "1h5m", 3900000000);
    check(parse_duration, "1.5s", 1500000);
    check(parse_duration, ".5s", 500000);
    check(parse_duration, "+5s", 5000000);
    check(parse_duration, "1ms2us3000ns", 1005);
    check(parse_duration, "1\u00b5s", 1);
    check(parse_duration, "1\u03bcs", 1);
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++)
        check(parse_duration, bad[i], REFUSED);
}

static void test_a_duration_is_the_sum_of_its_parts(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    for (int i = 0; i < 5000; i++) {
        unsigned hours = g_rand_int_range(random, 0, 100000), minutes = g_rand_int_range(random, 0, 500);
        unsigned usec = g_rand_int_range(random, 0, 100000000);
        g_autofree char *text =
            g_strdup_printf("%uh%um%u.%06us", hours, minutes, usec / 1000000, usec % 1000000);

        check(parse_duration, text, (hours * 60ULL + minutes) * 60000000 + usec);
    }
}

static void test_quantities(void **state G_GNUC_UNUSED)
{
    static const char *const bad[] = { "",   "Mi", "-1",   "1 Gi", "1GB",  "1gi",
                                       "1m", "1e", "1e19", "8Ei",  "1..2", "nan" };

    check(parse_quantity, "0", 0);
    check(parse_quantity, "5243392", 5243392);
    check(parse_quantity, "20Mi", 20 << 20);
    check(parse_quantity, "1.5T", 1500000000000);
    check(parse_quantity, "1e9", 1000000000);
    check(parse_quantity, "1E3", 1000);
    check(parse_quantity, "1E", 1000000000000000000);
    check(parse_quantity, "0.1k", 100);
    check(parse_quantity, "0.1Ki", 103);
    check(parse_quantity, "9223372036854775807", INT64_MAX);
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++)
        check(parse_quantity, bad[i], REFUSED);
    assert_text(format_quantity(0), "0");
    assert_text(format_quantity(5243392), "5243392");
    assert_text(format_quantity(10239ULL << 20), "10239Mi");
    assert_text(format_quantity(1ULL << 60), "1Ei");
}

static void test_quantities_are_exact(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    for (int i = 0; i < 5000; i++) {
        uint64_t bytes = (uint64_t)g_rand_int(random) << g_rand_int_range(random, 0, 32);
        unsigned thousandths = g_rand_int_range(random, 0, 1000000);
        g_autofree char *binary = format_quantity(bytes);
        g_autofree char *decimal = g_strdup_printf("%u.%03uT", thousandths / 1000, thousandths % 1000);

        check(parse_quantity, binary, bytes);
        check(parse_quantity, decimal, thousandths * 1000000000ULL);
    }
}

static void test_any_text_gives_a_value_or_an_error(void **state G_GNUC_UNUSED)
{
    static const char alphabet[] = "0019..eEhmsuKMi+- \xc2\xb5";
    g_autoptr(GRand) random = unit_random();

    for (int i = 0; i < 20000; i++) {
        g_autoptr(GError) error = NULL;
        char text[12] = "";
        uint64_t value = REFUSED;

        for (int n = g_rand_int_range(random, 0, sizeof(text)); n-- > 0;)
            text[n] = alphabet[g_rand_int_range(random, 0, sizeof(alphabet) - 1)];
        int result = (i % 2 ? parse_duration : parse_quantity)(text, &value, &error);

        assert_true(result < 0 ? error && value == REFUSED : !error && value <= INT64_MAX);
    }
}

static void test_backoff_doubles_up_to_its_cap_with_jitter(void **state G_GNUC_UNUSED)
{
    unsigned ceiling = 100;

    g_random_set_seed(1);
    for (unsigned failures = 1; failures < 100; failures++, ceiling = MIN(ceiling * 2, 60000)) {
        unsigned least = G_MAXUINT, most = 0;

        for (int i = 0; i < 200; i++) {
            unsigned wait_ms = backoff_ms(failures, 100, 60000);

            least = MIN(least, wait_ms);
            most = MAX(most, wait_ms);
        }
        assert_in_range(least, ceiling / 2, ceiling * 6 / 10);
        assert_in_range(most, ceiling * 9 / 10, ceiling);
    }
    assert_in_range(backoff_ms(0, 100, 60000), 50, 100);
    assert_in_range(backoff_ms(G_MAXUINT, G_MAXUINT, G_MAXUINT), G_MAXUINT / 2, G_MAXUINT);
}

static void test_a_number_is_digits_alone(void **state G_GNUC_UNUSED)
{
    static const char *const refused[] = {
        "", "0", "10", "+7", " 7", "7 ", "\v7", "\v-18446744073709551609"
    };
    uint64_t number = 0;

    for (size_t i = 0; i < G_N_ELEMENTS(refused); i++)
        assert_false(parse_number(refused[i], 1, 9, &number));
    assert_true(parse_number("07", 1, 9, &number));
    assert_int_equal(number, 7);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_number_is_digits_alone),
        cmocka_unit_test(test_durations),
        cmocka_unit_test(test_a_duration_is_the_sum_of_its_parts),
        cmocka_unit_test(test_quantities),
        cmocka_unit_test(test_quantities_are_exact),
        cmocka_unit_test(test_any_text_gives_a_value_or_an_error),
        cmocka_unit_test(test_backoff_doubles_up_to_its_cap_with_jitter),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
