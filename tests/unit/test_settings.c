#include "tests/unit/unit.h"

#include "provisioner/local/settings.h"

#include <fnmatch.h>

static bool matches(const char *pattern, const char *entry)
{
    return volume_class_matches(&(VolumeClass){ .name_pattern = (char *)pattern }, entry);
}

static void test_patterns_follow_go(void **state G_GNUC_UNUSED)
{
    static const struct {
        const char *pattern, *taken, *left;
    } cases[] = {
        { "*", ".hidden", NULL },
        { "nvme*,sd?", "sdb", "sdb1" },
        { "a, b", " b", "b" },
        { "a,,b,", "b", "c" },
        { "disk*1", "disk1x1", "disk1x" },
        { "Disk", "Disk", "disk" },
        { "[a-cx]", "x", "d" },
        { "[^a-c]", "d", "b" },
        { "[!a]", "!", "b" },
        { "[[:digit:]]", "d]", "1" },
        { "[\\]\\-]", "-", "\\" },
        { "[*]", "*", "a" },
        { "\\*\\a", "*a", "xa" },
        { "?", "é", "ée" },
        { "[à-ü]", "é", "e" },
        { "a?b",
          "a\xff"
          "b",
          "a\xff\xff"
          "b" },
        { "*a*a*a*a*a*a*a*a*a*a*a*a*b", "aaaaaaaaaaaab",
          "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa" },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        if (!name_pattern_valid(cases[i].pattern) || !matches(cases[i].pattern, cases[i].taken) ||
            (cases[i].left && matches(cases[i].pattern, cases[i].left)))
            fail_msg("%s", cases[i].pattern);
}

static void test_malformed_patterns(void **state G_GNUC_UNUSED)
{
    static const char *const cases[] = { "[",    "[a",      "[]",  "[^]", "[]a]",  "[a-]",
                                         "[-a]", "[a-b-c]", "a\\", "[\\", "[a,b]", "ok,x*[" };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        if (name_pattern_valid(cases[i]) || matches(cases[i], "a"))
            fail_msg("%s", cases[i]);
}

static char *random_text(GRand *random, const char *const *pieces, int count)
{
    GString *text = g_string_new(NULL);

    for (int left = g_rand_int_range(random, 1, 7); left > 0; left--)
        g_string_append(text, pieces[g_rand_int_range(random, 0, count)]);
    return g_string_free(text, FALSE);
}

static void test_agrees_with_fnmatch_on_their_common_syntax(void **state G_GNUC_UNUSED)
{
    static const char *const terms[] = { "a", "b", ".", "*", "*", "?", "[ab]", "[^a]", "[a-c]", "\\*" };
    static const char *const letters[] = { "a", "a", "b", "c", ".", "*" };
    g_autoptr(GRand) random = unit_random();
    unsigned taken = 0;

    for (int i = 0; i < 20000; i++) {
        g_autofree char *pattern = random_text(random, terms, G_N_ELEMENTS(terms));
        g_autofree char *name = random_text(random, letters, G_N_ELEMENTS(letters));

        if (!name_pattern_valid(pattern) || matches(pattern, name) != (fnmatch(pattern, name, 0) == 0))
            fail_msg("%s on %s", pattern, name);
        taken += matches(pattern, name);
    }
    assert_in_range(taken, 1000, 19000);
}

static void test_classes_last_as_long_as_a_reference(void **state G_GNUC_UNUSED)
{
    Settings *settings = settings_new();
    const VolumeClass *class = settings_add_class(settings, "fast");
    g_autoptr(Settings) kept = settings_ref(settings);

    (void)device_selector_add(device_selector_add(class->device_selectors)->exclusions);
    settings_unref(settings);
    assert_ptr_equal(settings_class(kept, "fast"), class);
    assert_null(settings_class(kept, "Fast"));
    assert_null(settings_class(kept, NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_patterns_follow_go),
        cmocka_unit_test(test_malformed_patterns),
        cmocka_unit_test(test_agrees_with_fnmatch_on_their_common_syntax),
        cmocka_unit_test(test_classes_last_as_long_as_a_reference),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
