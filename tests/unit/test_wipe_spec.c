#include "cleaner/spec.h"
#include "tests/unit/unit.h"

static void test_names_parse_back_in_any_case(void **state G_GNUC_UNUSED)
{
    WipeVerify verify = WIPE_VERIFY_SAMPLE;

    for (WipeMethod method = WIPE_AUTO; method < WIPE_COMMAND; method++) {
        g_autofree char *upper = g_ascii_strup(wipe_method_name(method), -1);
        WipeMethod parsed = WIPE_COMMAND;

        assert_int_equal(wipe_method_parse(upper, &parsed, NULL), 0);
        assert_int_equal(parsed, method);
        assert_int_equal(wipe_default_passes(method), method == WIPE_SHRED ? 3 : 1);
    }
    assert_string_equal(wipe_method_name(WIPE_SECURE_DISCARD), "secure-discard");
    assert_string_equal(wipe_method_name(WIPE_NVME_FORMAT), "nvme-format");
    assert_int_equal(wipe_verify_parse("Full", &verify, NULL), 0);
    assert_string_equal(wipe_verify_name(verify), "full");
}

static void test_other_names_get_the_list_of_choices(void **state G_GNUC_UNUSED)
{
    static const char *const names[] = { "command", "", "shred ", "none", "secure", NULL };

    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        g_autoptr(GError) no_method = NULL;
        g_autoptr(GError) no_level = NULL;
        WipeSpec spec = { WIPE_SHRED, .verify = WIPE_VERIFY_FULL };

        assert_int_equal(wipe_method_parse(names[i], &spec.method, &no_method), -1);
        assert_int_equal(wipe_verify_parse(names[i], &spec.verify, &no_level), -1);
        assert_true(spec.method == WIPE_SHRED && spec.verify == WIPE_VERIFY_FULL);
        assert_true(g_str_has_suffix(no_method->message, "zero, shred, quick, nvme-format"));
        assert_true(g_str_has_suffix(no_level->message, "sample, full"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_names_parse_back_in_any_case),
        cmocka_unit_test(test_other_names_get_the_list_of_choices),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
