#include "tests/unit/harness.h"

#include "agent/options.h"

static RunOptions options;

/* `line` is what a shell would be given: VARIABLE=value words, "run", then flags. */
static int parse(const char *line, GError **error)
{
    static const char *const variables[] = { "KUBECONFIG",           "MY_NODE_NAME",
                                             "MY_NAMESPACE",         "JOB_CONTAINER_IMAGE",
                                             "DISKWARDEN_LOG_LEVEL", "DISKWARDEN_LOG_FORMAT" };
    static char **words; /* the options borrow from these */
    int count, first = 0;

    g_clear_pointer(&words, g_strfreev);
    assert_true(g_shell_parse_argv(line, &count, &words, NULL));
    for (size_t i = 0; i < G_N_ELEMENTS(variables); i++)
        g_unsetenv(variables[i]);
    for (; strcmp(words[first], "run") != 0; first++) {
        g_auto(GStrv) pair = g_strsplit(words[first], "=", 2);

        assert_true(g_setenv(pair[0], pair[1], TRUE));
    }
    return run_options_parse(count - first, words + first, &options, error);
}

static void accepted(const char *line)
{
    g_autoptr(GError) error = NULL;

    if (parse(line, &error) < 0)
        fail_msg("%s: %s", line, error->message);
}

static void refused(const char *line, const char *part)
{
    GError *error = NULL;

    assert_int_equal(parse(line, &error), -1);
    assert_error(&error, EINVAL, part);
}

static void test_defaults(void **state G_GNUC_UNUSED)
{
    accepted("MY_NODE_NAME=node-1 KUBECONFIG= MY_NAMESPACE= DISKWARDEN_LOG_LEVEL= run");
    assert_string_equal(options.node_name, "node-1");
    assert_string_equal(options.daemon.listen, ":8080");
    assert_string_equal(options.daemon.metrics_path, "/metrics");
    assert_string_equal(options.job_namespace, "default");
    assert_int_equal(options.discovery_usec, 10000000);
    assert_int_equal(options.config_sync_usec, 5000000);
    assert_int_equal(options.daemon.log_level, LOG_LEVEL_INFO);
    assert_false(options.config || options.kubeconfig || options.state_dir || options.job_image);
    assert_false(options.standalone || options.daemon.log_json);
}

static void test_flags_win_over_variables(void **state G_GNUC_UNUSED)
{
    const char *variables = "MY_NODE_NAME='a\r' KUBECONFIG=/k MY_NAMESPACE=ns JOB_CONTAINER_IMAGE=i:1 "
                            "DISKWARDEN_LOG_LEVEL=Warn DISKWARDEN_LOG_FORMAT=JSON run";
    g_autofree char *both =
        g_strconcat(variables, " --node-name b --kubeconfig /l --log-level error --log-format text", NULL);

    accepted(variables);
    assert_string_equal(options.node_name, "a");
    assert_string_equal(options.kubeconfig, "/k");
    assert_string_equal(options.job_namespace, "ns");
    assert_string_equal(options.job_image, "i:1");
    assert_true(options.daemon.log_level == LOG_LEVEL_WARNING && options.daemon.log_json);
    accepted(both);
    assert_string_equal(options.node_name, "b");
    assert_string_equal(options.kubeconfig, "/l");
    assert_true(options.daemon.log_level == LOG_LEVEL_ERROR && !options.daemon.log_json);
}

static void test_every_spelling_and_order_means_the_same(void **state G_GNUC_UNUSED)
{
    static const char *const flags[][2] = {
        { "config", "'/a b=c'" },
        { "node-name", "n" },
        { "listen-address", "[::1]:9" },
        { "metrics-path", "/m" },
        { "discovery-period", "1m30s" },
        { "config-sync-period", "1.5s" },
        { "state-dir", "var//state/" },
        { "v", "5" },
        { "standalone" },
        { "logtostderr" },
        { "alsologtostderr=false" },
        { "add_dir_header" },
        { "log_backtrace_at", "a.go:1" },
        { "log_dir", "''" },
        { "log_file", "/l" },
        { "log_file_max_size", "1" },
        { "one_output" },
        { "skip_headers=true" },
        { "skip_log_headers" },
        { "stderrthreshold", "INFO" },
        { "vmodule", "a=1,b=2" },
    };
    const int count = G_N_ELEMENTS(flags);
    g_autoptr(GRand) random = unit_random();

    assert_return_code(chdir("/"), errno);
    for (int round = 0; round < 300; round++) {
        g_autoptr(GPtrArray) words = g_ptr_array_new_null_terminated(0, g_free, TRUE);

        g_ptr_array_add(words, g_strdup("run"));
        for (int i = 0; i < count; i++)
            g_ptr_array_insert(words, g_rand_int_range(random, 1, i + 2),
                               g_strconcat(g_rand_boolean(random) ? "-" : "--", flags[i][0],
                                           flags[i][1] && g_rand_boolean(random) ? "=" : " ", flags[i][1],
                                           NULL));
        g_autofree char *line = g_strjoinv(" ", (char **)words->pdata);

        accepted(line);
        assert_string_equal(options.config, "/a b=c");
        assert_string_equal(options.node_name, "n");
        assert_string_equal(options.daemon.listen, "[::1]:9");
        assert_string_equal(options.daemon.metrics_path, "/m");
        assert_string_equal(options.state_dir, "/var/state");
        assert_true(options.discovery_usec == 90000000 && options.config_sync_usec == 1500000);
        assert_true(options.standalone && options.daemon.log_level == LOG_LEVEL_DEBUG);
    }
}

static void test_edges(void **state G_GNUC_UNUSED)
{
    accepted("run --standalone -v 3 --discovery-period 0 --config-sync-period 9999h --");
    assert_null(options.node_name);
    assert_int_equal(options.daemon.log_level, LOG_LEVEL_INFO);
    assert_int_equal(options.discovery_usec, 100000);
    assert_int_equal(options.config_sync_usec, G_TIME_SPAN_DAY);
    accepted("run --standalone -v=4 --listen :1 --listen :2");
    assert_int_equal(options.daemon.log_level, LOG_LEVEL_DEBUG);
    assert_string_equal(options.daemon.listen, ":2");
}

static void test_mistakes_are_named(void **state G_GNUC_UNUSED)
{
    refused("run", "--node-name NAME, or set MY_NODE_NAME");
    refused("MY_NODE_NAME=' ' run --standalone=false", "use --standalone");
    refused("run --nodename=a", "unknown option --nodename;");
    refused("run -", "unknown option -;");
    refused("run --standalone true", "unexpected \"true\"");
    refused("run --standalone=maybe", "--standalone: \"maybe\" is not one of");
    refused("run --config", "--config needs a value");
    refused("run --state-dir --standalone", "--state-dir needs a value");
    refused("run --state-dir=", "--state-dir: the value is empty");
    refused("run --listen 8080", "--listen: \"8080\" is not an address");
    refused("run -metrics-path metrics", "does not begin with a slash");
    refused("run -metrics-path /ready", "taken by a health check");
    refused("run -discovery-period 10", "-discovery-period: \"10\" is not a duration");
    refused("run -v high", "-v: \"high\" is not a whole number");
    refused("DISKWARDEN_LOG_FORMAT=xml run", "DISKWARDEN_LOG_FORMAT: \"xml\" is not one of: text, json");
}

static void test_help(void **state G_GNUC_UNUSED)
{
    g_autoptr(GError) error = NULL;

    assert_int_equal(parse("run -h", &error), -1);
    assert_int_equal(error->code, ECANCELED);
    const char *help = error->message;

    assert_contains(help, "--listen HOST:PORT");
    assert_contains(help, "(default :8080)");
    assert_contains(help, "$MY_NODE_NAME");
    assert_null(strstr(help, "(null)"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_defaults),
        cmocka_unit_test(test_flags_win_over_variables),
        cmocka_unit_test(test_every_spelling_and_order_means_the_same),
        cmocka_unit_test(test_edges),
        cmocka_unit_test(test_mistakes_are_named),
        cmocka_unit_test(test_help),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
