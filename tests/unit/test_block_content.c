/* Comparing fingerprints, and reading what drives report. */
#include "lib/block/content.h"
#include "lib/block/health.h"
#include "lib/block/scsi.h"
#include "tests/unit/unit.h"

#include <string.h>

#define A "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"
#define B "bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb"
#define DEVICE "b1:100:" A ":" A ":boot,1,5:8,0"

static void test_fingerprint_comparison(void **state G_GNUC_UNUSED)
{
    static const struct {
        const char *what, *before, *now;
        ContentMatch match;
    } cases[] = {
        { "the same", DEVICE, DEVICE, MATCH_SAME },
        { "a write between the samples", DEVICE, "b1:100:" A ":" A ":boot,1,5:16,0", MATCH_CHANGED },
        { "a discard between the samples", DEVICE, "b1:100:" A ":" A ":boot,1,5:8,8", MATCH_CHANGED },
        { "another host wrote the start", DEVICE, "b1:100:" B ":" A ":boot,1,5:8,0", MATCH_CHANGED },
        { "another host wrote further on", DEVICE, "b1:100:" A ":" B ":boot,1,5:8,0", MATCH_CHANGED },
        { "a reboot", DEVICE, "b1:100:" A ":" A ":next,1,5:0,0", MATCH_SAME },
        { "a re-attach", DEVICE, "b1:100:" A ":" A ":boot,2,5:64,0", MATCH_SAME },
        { "a write and a reboot", DEVICE, "b1:100:" A ":" B ":next,1,5:8,0", MATCH_CHANGED },
        { "counting turned off", DEVICE, "b1:100:" A ":" A "::", MATCH_SAME },
        { "growth", DEVICE, "b1:200:" A ":" B ":boot,1,5:8,0", MATCH_RESIZED },
        { "growth and a write", DEVICE, "b1:200:" A ":" A ":boot,1,5:9,0", MATCH_CHANGED },
        { "growth and a reboot", DEVICE, "b1:200:" A ":" B ":next,1,5:8,0", MATCH_RESIZED },
        { "growth of a blank disk and a reboot", DEVICE, "b1:200:" A ":" A ":next,1,5:8,0", MATCH_RESIZED },
        { "growth without counters", "b1:100:" A ":" A "::", "b1:200:" A ":" B "::", MATCH_RESIZED },
        { "shrinking", DEVICE, "b1:50:" A ":" B ":boot,1,5:8,0", MATCH_SAME },
        { "shrinking and a write", DEVICE, "b1:50:" A ":" A ":boot,1,5:9,0", MATCH_CHANGED },
        { "the same directory", "d1:" A, "d1:" A, MATCH_SAME },
        { "another directory", "d1:" A, "d1:" B, MATCH_CHANGED },
        { "a directory for a device", DEVICE, "d1:" A, MATCH_CHANGED },
        { "a device for a directory", "d1:" A, DEVICE, MATCH_CHANGED },
        { "no earlier one", NULL, DEVICE, MATCH_CHANGED },
        { "no later one", DEVICE, NULL, MATCH_CHANGED },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        if (content_compare(cases[i].before, cases[i].now) != cases[i].match)
            fail_msg("%s", cases[i].what);
}

static void test_malformed_fingerprint_equals_nothing(void **state G_GNUC_UNUSED)
{
    static const char *const cases[] = {
        "",
        "d1:",
        "d1:xyz",
        "b1:::::",
        "b2:100:" A ":" A "::",
        "b1:-1:" A ":" A "::",
        "b1:100:" A ":" A ":boot:",
        "b1:100:" A ":" A ":::",
        "b1:100:" A ":" A,
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        if (content_compare(cases[i], cases[i]) != MATCH_CHANGED)
            fail_msg("\"%s\"", cases[i]);
}

/* Only damage to the epoch can pass: it looks like a reboot. */
static void test_damaged_fingerprint_never_passes(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();
    size_t epoch = (size_t)(strstr(DEVICE, "boot") - (const char *)DEVICE);

    for (int round = 0; round < 5000; round++) {
        char text[] = DEVICE;
        size_t at = (size_t)g_rand_int_range(random, strlen("b1:100"), sizeof(text) - 1);

        text[at] = (char)(text[at] ^ g_rand_int_range(random, 1, 128));
        if (content_compare(text, DEVICE) == MATCH_SAME)
            assert_in_range(at, epoch, epoch + strlen("boot,1,5") - 1);
    }
}

static void test_nvme_log(void **state G_GNUC_UNUSED)
{
    uint8_t log[NVME_HEALTH_LOG_SIZE] = { [0] = 0x02, [3] = 97, [5] = 12, [160] = 1, [161] = 1 };
    Health health = { 0 };

    health_add_nvme_log(&health, log);
    g_autoptr(json_object) object = health_to_json(&health);

    assert_string_equal(json_format(object), "{\"readOnly\":false,\"wearPercent\":12,\"sparePercent\":97,"
                                             "\"criticalWarning\":2,\"mediaErrors\":257}");
    for (unsigned warning = 0; warning < 256; warning++) {
        health = (Health){ 0 };
        log[0] = (uint8_t)warning;
        health_add_nvme_log(&health, log);
        assert_int_equal(health.failing != NULL, warning != 0 && warning != 0x02);
        for (health.accepted = 0; health.accepted < 256; health.accepted++)
            assert_int_equal(health_is_accepted(&health),
                             health.failing && !(warning & 0x08) && !(warning & ~0x02U & ~health.accepted));
    }
}

static void test_scsi_names_leave_out_the_path(void **state G_GNUC_UNUSED)
{
    /* A designator of the unit, one of the target port, and bytes past the page's own length. */
    const uint8_t page[] = {
        0, 0x83, 0, 12, 1, 0x03, 0, 2, 'l', 'u', 1, 0x14, 0, 2, 'p', 't', 1, 3, 0, 1, 9
    };
    g_autoptr(GBytes) names = scsi_unit_names(page, sizeof(page));

    assert_int_equal(g_bytes_get_size(names), 6);
    assert_memory_equal(g_bytes_get_data(names, NULL), page + 4, 6);
}

static void test_scsi_names_stay_inside_any_page(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    for (int round = 0; round < 5000; round++) {
        size_t length = (size_t)g_rand_int_range(random, 0, 40);
        g_autofree uint8_t *page = g_malloc(length);

        for (size_t i = 0; i < length; i++)
            page[i] = i == 1 ? 0x80 + 3 * (round % 2) : (uint8_t)g_rand_int_range(random, 0, 20);
        g_autoptr(GBytes) names = scsi_unit_names(page, length);

        assert_true(g_bytes_get_size(names) <= length - MIN(length, 4));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_fingerprint_comparison),
        cmocka_unit_test(test_malformed_fingerprint_equals_nothing),
        cmocka_unit_test(test_damaged_fingerprint_never_passes),
        cmocka_unit_test(test_nvme_log),
        cmocka_unit_test(test_scsi_names_leave_out_the_path),
        cmocka_unit_test(test_scsi_names_stay_inside_any_page),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
