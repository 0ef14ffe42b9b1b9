#include "tests/unit/harness.h"

#include "lib/kube/path.h"

#define ROUNDS 5000

static char *text_of(GString *path)
{
    assert_non_null(path);
    return g_string_free(path, FALSE);
}

static void assert_url_characters(const char *text)
{
    if (text[strspn(text, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-._~%/?&=")])
        fail_msg("\"%s\" is not escaped", text);
}

static void test_known_paths(void **state G_GNUC_UNUSED)
{
    KubeTarget job = { "/apis/batch/v1", "jobs", "kube-system", "cleanup-a", "pv in (a)" };

    assert_text(text_of(kube_path(&job, true)), "/apis/batch/v1/namespaces/kube-system/jobs/cleanup-a");
    job.namespace = NULL;
    assert_text(text_of(kube_path(&job, false)), "/apis/batch/v1/jobs");
    assert_text(
        text_of(kube_path_selected(&job)),
        "/apis/batch/v1/jobs?labelSelector=pv%20in%20%28a%29&fieldSelector=metadata.name%3Dcleanup-a");
}

static void test_names_that_would_mean_another_path(void **state G_GNUC_UNUSED)
{
    static const char *const names[] = { "", ".", "..", "/", "a/status" };

    assert_null(kube_path(&(KubeTarget){ "/api/v1", "pods" }, true));
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        assert_null(kube_path(&(KubeTarget){ "/api/v1", "pods", NULL, names[i] }, true));
        assert_null(kube_path_selected(&(KubeTarget){ "/api/v1", "pods", names[i], "a", "b" }));
    }
}

static void test_a_name_stays_one_segment(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    for (int round = 0; round < ROUNDS; round++) {
        g_autofree char *name = random_text(random, 20);
        g_autoptr(GString) path = kube_path(&(KubeTarget){ "/api/v1", "pods", name, name }, true);

        assert_int_equal(path == NULL,
                         !*name || strchr(name, '/') || g_str_equal(name, ".") || g_str_equal(name, ".."));
        if (!path)
            continue;
        assert_url_characters(path->str);
        assert_null(strchr(path->str, '?'));
        g_autofree char *expected = g_strdup_printf("/api/v1/namespaces/%s/pods/%s", name, name);

        assert_text(g_uri_unescape_string(path->str, "/"), expected);
    }
}

/* Reads the value of a field selector as the server does: a bare comma or equals sign would end it. */
static char *unescape_value(const char *text)
{
    GString *value = g_string_new(NULL);

    for (; *text; text++) {
        assert_null(strchr(",=", *text));
        if (*text == '\\') {
            text++;
            assert_true(*text && strchr("\\,=", *text));
        }
        g_string_append_c(value, *text);
    }
    return g_string_free(value, FALSE);
}

static void test_a_query_keeps_its_values_apart(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    for (int round = 0; round < ROUNDS; round++) {
        g_autofree char *name = random_text(random, 20);
        g_autofree char *labels = random_text(random, 20);
        g_autofree char *token = random_text(random, 20);
        g_autofree KubeTarget *target =
            kube_target_copy(&(KubeTarget){ "/api/v1", "pods", NULL, name, labels });
        g_autoptr(GString) path = kube_path_selected(target);

        kube_path_add(path, "absent", NULL);
        kube_path_add(path, "continue", token);
        assert_url_characters(path->str);
        assert_true(g_str_has_prefix(path->str, "/api/v1/pods?"));
        g_auto(GStrv) parts = g_strsplit_set(path->str, "?&=", 0);

        assert_int_equal(g_strv_length(parts), 7);
        assert_text(g_uri_unescape_string(parts[2], NULL), labels);
        assert_text(g_uri_unescape_string(parts[6], NULL), token);
        g_autofree char *selector = g_uri_unescape_string(parts[4], NULL);

        assert_true(g_str_has_prefix(selector, "metadata.name="));
        assert_text(unescape_value(selector + strlen("metadata.name=")), name);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_known_paths),
        cmocka_unit_test(test_names_that_would_mean_another_path),
        cmocka_unit_test(test_a_name_stays_one_segment),
        cmocka_unit_test(test_a_query_keeps_its_values_apart),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
