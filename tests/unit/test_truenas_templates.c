#include "tests/unit/harness.h"

#include "provisioner/drivers/truenas/client.h"
#include "provisioner/drivers/truenas/csi/naming.h"

static void test_rendering(void **state G_GNUC_UNUSED)
{
    static const char *const cases[][3] = {
        { "", "", NULL },
        { "a } { b }}", "a } { b }}", NULL },
        { "{{name}}-{{ parameters.[a.b/c] }}.{{\tparameters.plain-1\n}}", "pvc-1-x.y", NULL },
        { "{{ zfs.datasetName }}", "t/v", NULL },
        { "{{parameters.html}} {{{ parameters.html }}}",
          "&amp;&lt;&gt;&quot;&#x27;&#x60;&#x3D; &<>\"'`=", NULL },
        { "{{ parameters.nested }}", "{{ name }}", NULL },
        { "a{{ parameters.[no such] }}b{{ parameters.other }}", "ab", "no such" },
    };
    g_autoptr(json_object) parameters =
        map_of({ "a.b/c", "x" }, { "plain-1", "y" }, { "html", "&<>\"'`=" }, { "nested", "{{ name }}" });

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *missing = NULL;

        assert_null(template_fault(cases[i][0], true));
        assert_text(template_render(cases[i][0], &(TemplateValues){ "pvc-1", parameters, "t/v" }, &missing),
                    cases[i][1]);
        assert_int_equal(g_strcmp0(missing, cases[i][2]), 0);
    }
    assert_true(template_has_parameter("{{name}}{{parameters.[a/b]}}", "a/b"));
    assert_false(template_has_parameter("parameters.a {{parameters.ab}}", "a"));
}

static void test_the_rest_of_handlebars_is_refused(void **state G_GNUC_UNUSED)
{
    static const char *const cases[] = {
        "{{",
        "{{ name }",
        "{{ name }}}",
        "{{{ name }}",
        "{{ Name }}",
        "{{ parameters }}",
        "{{ parameters.a.b }}",
        "{{ parameters.a/b }}",
        "{{~ name }}",
        "{{! note }}",
        "{{#if name}}a{{/if}}",
        "{{ lookup parameters 'a' }}",
        "\\{{ name }}",
        "{{> other }}",
        "{{ csi.name }}",
        "{{ zfs.datasetName }}",
        "{{ name }}{{}}",
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *fault = template_fault(cases[i], false);

        if (!fault)
            fail_msg("%s passes", cases[i]);
    }
}

static void test_a_template_that_passes_leaves_no_expression(void **state G_GNUC_UNUSED)
{
    static const char *const words[] = {
        "{{",          "}}", "{{name}}", "{", "}",  " ",    "name",
        "parameters.", "[",  "]",        "a", "\\", "\xff", "{{parameters.[a]}}"
    };
    g_autoptr(json_object) parameters = map_of({ "a", "A" });
    g_autoptr(GRand) random = unit_random();
    int passed = 0;

    for (int round = 0; round < 2000; round++) {
        g_autoptr(GString) text = g_string_new(NULL);

        for (int left = g_rand_int_range(random, 1, 8); left > 0; left--)
            g_string_append(text, words[g_rand_int_range(random, 0, G_N_ELEMENTS(words))]);
        g_autofree char *fault = template_fault(text->str, false);
        g_autofree char *made =
            fault ? NULL : template_render(text->str, &(TemplateValues){ "N", parameters }, NULL);

        passed += !fault;
        assert_true(fault || !strstr(made, "{{"));
        assert_true(strstr(text->str, "{{") || g_strcmp0(made, text->str) == 0);
    }
    assert_in_range(passed, 500, 1900);
}

static json_object *random_claim(GRand *random)
{
    static const char *const words[] = { "a", "b", "a-b", "b-a", "a-a", "ab", "a-b-a", "a.b" };
    int last = G_N_ELEMENTS(words) - 1; /* No namespace has a dot. */

    return map_of({ PVC_NAMESPACE, words[g_rand_int_range(random, 0, last)] },
                  { PVC_NAME, words[g_rand_int_range(random, 0, last + 1)] });
}

static void test_a_text_that_fits_one_claim_is_no_others(void **state G_GNUC_UNUSED)
{
#define SPACE "{{parameters.[" PVC_NAMESPACE "]}}"
#define NAME "{{parameters.[" PVC_NAME "]}}"
    static const char *const templates[] = { SPACE "/" NAME,
                                             SPACE "." NAME,
                                             SPACE "-" NAME,
                                             NAME "-" SPACE,
                                             SPACE NAME,
                                             NAME,
                                             "(" SPACE "-" NAME "-" SPACE };
    g_autoptr(GRand) random = unit_random();

    for (int round = 0; round < 350; round++) {
        size_t kind = round % G_N_ELEMENTS(templates);
        g_autoptr(json_object) claim = random_claim(random);
        const TemplateValues values = { "N", claim };
        g_autofree char *text = template_render(templates[kind], &values, NULL);
        bool fits = naming_fits_one_claim(templates[kind], &values);

        assert_true(fits || kind >= 2);
        for (int left = fits && kind >= 2 ? 20 : 0; left > 0; left--) {
            g_autoptr(json_object) other = random_claim(random);
            g_autofree char *theirs = template_render(templates[kind], &(TemplateValues){ "N", other }, NULL);

            assert_true(json_object_equal(claim, other) || !g_str_equal(text, theirs));
        }
    }
}

/* "123456789" is the usual text by which CRC variants are told apart. */
static void test_hashes(void **state G_GNUC_UNUSED)
{
    assert_text(id_hash(ID_HASH_NONE, "123456789"), "123456789");
    assert_text(id_hash(ID_HASH_MD5, "123456789"), "25f9e794323b453885f5181f1b624d0b");
    assert_text(id_hash(ID_HASH_CRC8, "123456789"), "244");
    assert_text(id_hash(ID_HASH_CRC16, "123456789"), "47933");
    assert_text(id_hash(ID_HASH_CRC32, "123456789"), "3421780262");
}

static void test_a_naming_schema_matches_its_own_names(void **state G_GNUC_UNUSED)
{
    static const char *const schemas[] = { "auto-%Y-%m-%d_%H-%M", "a.b %Y%m%d.%H%M-2w", "x:%s", "(%y|%b)*" };
    g_autoptr(GRand) random = unit_random();

    for (int round = 0; round < 200; round++) {
        const char *schema = schemas[round % G_N_ELEMENTS(schemas)];
        g_autoptr(GDateTime) time = g_date_time_new_from_unix_utc(g_rand_int_range(random, 0, G_MAXINT32));
        g_autofree char *name = g_date_time_format(time, schema);
        g_autofree char *pattern = naming_schema_pattern(schema),
                        *whole = g_strconcat("^", pattern, "$", NULL);

        assert_true(g_regex_match_simple(whole, name, 0, 0));
        name[g_rand_int_range(random, 0, (int)strlen(name))] = '#';
        assert_false(g_regex_match_simple(whole, name, 0, 0));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_rendering),
        cmocka_unit_test(test_the_rest_of_handlebars_is_refused),
        cmocka_unit_test(test_a_template_that_passes_leaves_no_expression),
        cmocka_unit_test(test_a_text_that_fits_one_claim_is_no_others),
        cmocka_unit_test(test_hashes),
        cmocka_unit_test(test_a_naming_schema_matches_its_own_names),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
