#include "tests/unit/harness.h"

#include "lib/kube/kubeconfig.h"
#include "lib/yaml/yaml.h"

#define SERVER "server: 'https://h'"
#define EXEC "apiVersion: client.authentication.k8s.io/v1, command: login"
#define PEM "-----BEGIN SECRET-----\n"
#define PEM_BASE64 "LS0tLS1CRUdJTiBTRUNSRVQtLS0tLQo="

static void write_config(const char *cluster, const char *user)
{
    g_autofree char *text = g_strdup_printf("current-context: x\n"
                                            "contexts: [{name: x, context: {cluster: c, user: u}}]\n"
                                            "clusters: [{name: c, cluster: {%s}}]\n"
                                            "users: [{name: u, user: {%s}}]\n",
                                            cluster, user);

    assert_true(g_file_set_contents("kubeconfig", text, -1, NULL));
}

static KubeConfig *load(const char *cluster, const char *user)
{
    g_autoptr(GError) error = NULL;

    write_config(cluster, user);
    KubeConfig *config = kube_config_find("kubeconfig", NULL, &error);

    if (!config)
        fail_msg("%s", error->message);
    return config;
}

static const char *text_of(const KubeSecret *secret)
{
    return secret->bytes ? g_bytes_get_data(secret->bytes, NULL) : "(none)";
}

static void test_server_addresses(void **state G_GNUC_UNUSED)
{
    static const char *const cases[][2] = {
        { "server: 'h:6443'", "https://h:6443" },
        { "server: 'HTTPS://h/k8s/c-1//'", "https://h/k8s/c-1" },
        { "server: 'https://[fd00::1]:443/'", "https://[fd00::1]:443" },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(KubeConfig) config = load(cases[i][0], "");

        assert_string_equal(config->server, cases[i][1]);
    }
}

static void test_which_credential_wins(void **state)
{
    g_autoptr(KubeConfig) written =
        load(SERVER ", certificate-authority: f, certificate-authority-data: " PEM_BASE64,
             "token: ' t ', tokenFile: sub/../token, exec: {" EXEC "}");
    g_autoptr(KubeConfig) plugin = load(SERVER, "token: '', exec: {" EXEC ", args: [a b, 7, '']}");
    g_autoptr(KubeConfig) clear = load("server: 'http://h'", "token: t");

    assert_string_equal(text_of(&written->authority), PEM);
    assert_null(written->authority.file);
    assert_string_equal(text_of(&written->token), "t");
    assert_text(g_build_filename(*state, "token", NULL), written->token.file);
    assert_null(written->exec.argv);
    assert_text(g_strjoinv("|", plugin->exec.argv), "login|a b|7|");
    assert_null(clear->token.bytes);
}

static void test_refusals_name_the_key_and_no_secret(void **state G_GNUC_UNUSED)
{
    static const char *const cases[][3] = {
        { "", "", "kubeconfig: cluster \"c\": server is missing" },
        { "server: 'https://me:SECRET@h'", "", "server must be a URL" },
        { "server: 'ftp://h'", "", "server must be a URL" },
        { SERVER ", proxy-url: 'me:SECRET@p'", "", "proxy-url must begin with" },
        { SERVER ", insecure-skip-tls-verify: maybe", "", "must be true or false" },
        { SERVER ", insecure-skip-tls-verify: 'True', certificate-authority: f", "", "contradicts" },
        { SERVER, "client-key-data: SECRET!", "kubeconfig: user \"u\": client-key-data is not base64" },
        { SERVER, "client-key-data: SECRET", "client-key-data does not hold PEM data" },
        { SERVER, "client-key-data: " PEM_BASE64, "must be given together" },
        { SERVER, "token: [SECRET]", "token must be text" },
        { SERVER, "password: SECRET", "password is not supported" },
        { SERVER, "token: SECRET, as-groups: [g]", "as-groups is not supported" },
        { SERVER, "auth-provider: {name: oidc}", "auth-provider is not supported" },
        { SERVER, "exec: {command: login}", "exec: apiVersion must be" },
        { SERVER, "exec: {" EXEC ", args: SECRET}", "exec: args must be a list" },
        { SERVER, "exec: {" EXEC ", env: [{name: A=SECRET}]}", "needs a name" },
        { SERVER, "exec: {" EXEC ", interactiveMode: Always}", "there is no terminal" },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;

        write_config(cases[i][0], cases[i][1]);
        assert_null(kube_config_find("kubeconfig", NULL, &error));
        assert_contains(error->message, cases[i][2]);
        assert_null(strstr(error->message, "SECRET"));
    }
}

static void shuffle(GRand *random, json_object *array)
{
    for (size_t i = 1; i < json_length(array); i++) {
        size_t j = (size_t)g_rand_int_range(random, 0, (int)i + 1);
        json_object *moved = json_object_get(json_object_array_get_idx(array, i));

        json_object_array_put_idx(array, i, json_object_get(json_object_array_get_idx(array, j)));
        json_object_array_put_idx(array, j, moved);
    }
}

static json_object *add_entry(json_object *document, const char *kind, const char *name)
{
    g_autofree char *plural = g_strconcat(kind, "s", NULL);
    json_object *entry = json_append(json_list(document, plural));

    json_set_text(entry, "name", name);
    return json_child(entry, kind);
}

/* Context N joins cluster N with user N + 1. Each name begins with the one before it. */
static void test_a_token_goes_only_to_its_own_server(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    for (int round = 0; round < 1000; round++) {
        g_autoptr(json_object) document = json_object_new_object();
        g_autofree char *tail = random_text(random, 8);
        g_autoptr(GString) name = g_string_new("n");
        int count = g_rand_int_range(random, 1, 6), chosen = g_rand_int_range(random, 0, count);

        for (int i = 0; i < count; i++) {
            g_autofree char *mark = g_strdup_printf("h%d", i);
            json_object *context = add_entry(document, "context", name->str);

            if (i == chosen)
                json_set_text(document, "current-context", name->str);
            json_set_text(context, "cluster", name->str);
            json_set_text(add_entry(document, "cluster", name->str), "server", mark);
            g_string_append_printf(name, "%sn", tail);
            json_set_text(context, "user", name->str);
            json_set_text(add_entry(document, "user", name->str), "token", mark);
        }
        shuffle(random, json_at(document, "clusters"));
        shuffle(random, json_at(document, "users"));
        g_autoptr(KubeConfig) config = kube_config_parse(document, "/", NULL);

        assert_non_null(config);
        assert_text(g_strdup_printf("https://h%d", chosen), config->server);
        assert_text(g_strdup_printf("h%d", chosen), text_of(&config->token));
    }
}

/* Puts the value in a random place below `node`. */
static void replace_somewhere(GRand *random, json_object *node, json_object *value)
{
    for (;;) {
        g_autoptr(GPtrArray) keys = g_ptr_array_new();
        size_t count = json_length(node);

        if (json_object_is_type(node, json_type_object)) {
            for (struct lh_entry *entry = json_object_get_object(node)->head; entry; entry = entry->next)
                g_ptr_array_add(keys, lh_entry_k(entry));
            count = keys->len;
        }
        size_t at = (size_t)g_rand_int_range(random, 0, (int)count);
        json_object *child = keys->len ? json_at(node, keys->pdata[at]) : json_object_array_get_idx(node, at);
        bool deeper = json_length(child) > 0 ||
                      (json_object_is_type(child, json_type_object) && json_object_object_length(child) > 0);

        if (deeper && g_rand_int_range(random, 0, 8) > 0) {
            node = child;
        } else {
            assert_return_code(keys->len ? json_object_object_add(node, keys->pdata[at], value)
                                         : json_object_array_put_idx(node, at, value),
                               0);
            return;
        }
    }
}

static void test_any_value_in_any_place(void **state G_GNUC_UNUSED)
{
    static const char *const values[] = { "null", "\"\"", "\"x\"",  "0",  "true",
                                          "[]",   "[[]]", "[null]", "{}", "{\"name\":\"u\"}" };
    static const char *const users[] = {
        "token: SECRET, client-certificate: c, client-key-data: " PEM_BASE64,
        "exec: {" EXEC ", args: [SECRET], env: [{name: A, value: SECRET}], provideClusterInfo: true}",
    };
    g_autoptr(GRand) random = unit_random();
    int accepted = 0;

    for (size_t i = 0; i < G_N_ELEMENTS(users); i++) {
        write_config(SERVER ", certificate-authority-data: " PEM_BASE64 ", proxy-url: 'http://me:SECRET@p', "
                            "extensions: [{name: client.authentication.k8s.io/exec, extension: {a: b}}]",
                     users[i]);
        g_autoptr(json_object) sound = yaml_load_file("kubeconfig", NULL);

        for (int round = 0; round < 3000; round++) {
            g_autoptr(json_object) document = json_copy(sound);
            g_autoptr(GError) error = NULL;

            replace_somewhere(random, document,
                              json_tokener_parse(values[g_rand_int_range(random, 0, G_N_ELEMENTS(values))]));
            g_autoptr(KubeConfig) config = kube_config_parse(document, "/", &error);

            if (!config) {
                assert_null(strstr(error->message, "SECRET"));
                continue;
            }
            assert_null(error);
            accepted++;
            assert_true(g_str_has_prefix(config->server, "https://"));
            assert_false(config->insecure);
            assert_int_equal(config->certificate.file != NULL, config->key.bytes != NULL);
        }
    }
    assert_in_range(accepted, 300, 3000);
}

static void test_in_a_pod(void **state G_GNUC_UNUSED)
{
    g_autoptr(GError) error = NULL;

    g_unsetenv("KUBERNETES_SERVICE_HOST");
    assert_null(kube_config_in_cluster(&error));
    assert_error(&error, EINVAL, "this is not a pod");
    assert_true(g_setenv("KUBERNETES_SERVICE_HOST", "fd00::1", TRUE));
    assert_true(g_setenv("KUBERNETES_SERVICE_PORT", "443", TRUE));
    g_autoptr(KubeConfig) config = kube_config_in_cluster(NULL);

    assert_string_equal(config->server, "https://[fd00::1]:443");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(test_server_addresses),
        scratch_test(test_which_credential_wins),
        scratch_test(test_refusals_name_the_key_and_no_secret),
        cmocka_unit_test(test_a_token_goes_only_to_its_own_server),
        scratch_test(test_any_value_in_any_place),
        cmocka_unit_test(test_in_a_pod),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
