#include "tests/unit/harness.h"

#include "agent/commands/wipe.h"
#include "lib/base/text.h"
#include "provisioner/local/job.h"

#include <locale.h>

typedef struct {
    Settings *settings;
    VolumeClass *class;
    Identity *identity;
    Record record;
    JobSpec spec;
} Fixture;

static int set_up(void **state)
{
    static const Node node = { "node-1", "uid", "host-1" };
    g_autoptr(json_object) stored = json_tokener_parse("{\"id\": \"serial:$(HOME) \\\"é\"}");
    Fixture *f = g_new0(Fixture, 1);

    f->settings = settings_new();
    f->class = settings_add_class(f->settings, "fast");
    f->class->host_dir = g_strdup("/mnt/fast");
    f->class->mount_dir = g_strdup("/disks");
    f->identity = identity_from_json(stored, NULL);
    f->record = (Record){ .identity = f->identity,
                          .pv_name = "pv",
                          .pv_uid = "pv-uid",
                          .wipe_token = "token",
                          .job = "cleanup-pv" };
    f->spec = (JobSpec){ &f->record, "image", "/disks/a", &node, f->class, f->settings };
    *state = f;
    return f->identity ? 0 : -1;
}

static int tear_down(void **state)
{
    g_autofree Fixture *f = *state;

    identity_unref(f->identity);
    settings_unref(f->settings);
    return 0;
}

static json_object *pod_of(json_object *job)
{
    return json_at(job, "spec", "template", "spec");
}

/* The container's command after the kubelet has read it, which must find no $(NAME) to expand. */
static char **command_of(json_object *job)
{
    json_object *words = json_at(json_object_array_get_idx(json_at(pod_of(job), "containers"), 0), "command");
    char **argv = g_new0(char *, json_length(words) + 1);

    for (size_t i = 0; i < json_length(words); i++) {
        GString *word = g_string_new(NULL);

        for (const char *p = json_as_text(json_object_array_get_idx(words, i)); *p; p++) {
            if (*p == '$')
                assert_int_equal(*++p, '$');
            g_string_append_c(word, *p);
        }
        argv[i] = g_string_free(word, FALSE);
    }
    return argv;
}

static char *random_word(GRand *random, const char *prefix)
{
    static const char *const pieces[] = { "$", "$$", "$(A)", "-", "--yes", "=", " ", "é", "\"", "\n", "a" };
    GString *word = g_string_new(prefix);

    for (int left = g_rand_int_range(random, 0, 4); left > 0; left--)
        g_string_append(word, pieces[g_rand_int_range(random, 0, G_N_ELEMENTS(pieces))]);
    return g_string_free(word, FALSE);
}

static void randomize(GRand *random, WipeSpec *wipe)
{
    static const WipeMethod methods[] = { WIPE_AUTO,  WIPE_DISCARD, WIPE_SECURE_DISCARD, WIPE_ZERO,
                                          WIPE_SHRED, WIPE_QUICK,   WIPE_NVME_FORMAT,    WIPE_COMMAND };

    g_strfreev(wipe->command);
    *wipe = (WipeSpec){ .method = methods[g_rand_int_range(random, 0, G_N_ELEMENTS(methods))] };
    wipe->passes = wipe_default_passes(wipe->method);
    if (wipe->method == WIPE_ZERO || wipe->method == WIPE_SHRED)
        wipe->passes = (unsigned)g_rand_int_range(random, wipe->method == WIPE_ZERO, WIPE_MAX_PASSES + 1);
    if (wipe->method == WIPE_COMMAND) {
        wipe->command = g_new0(char *, 4);
        for (int i = g_rand_int_range(random, 0, 3); i >= 0; i--)
            wipe->command[i] = random_word(random, i == 0 ? "/bin/" : "");
        return;
    }
    assert_return_code(wipe_verify_parse(g_rand_boolean(random) ? "full" : "sample", &wipe->verify, NULL), 0);
    wipe->rate_limit = g_rand_boolean(random) ? 0 : (uint64_t)g_rand_int(random) << 12;
}

static void test_the_command_means_the_wipe_of_the_class(void **state)
{
    Fixture *f = *state;
    const WipeSpec *wanted = &f->class->wipe;
    g_autoptr(GRand) random = unit_random();

    for (int round = 0; round < 1000; round++) {
        g_autofree char *device = random_word(random, "/disks/");
        g_auto(WipeOptions) options = { 0 };

        randomize(random, &f->class->wipe);
        f->spec.device = device;
        g_autoptr(json_object) job = job_build(&f->spec);
        g_auto(GStrv) words = command_of(job);
        g_autofree char **argv = g_memdup2(words + 1, g_strv_length(words) * sizeof *words);

        assert_int_equal(wipe_options_parse((int)g_strv_length(argv), argv, &options, NULL), 0);
        assert_string_equal(options.device, device);
        assert_true(options.yes && identity_equal(options.expected, f->identity));
        assert_int_equal(options.spec.method, wanted->method);
        assert_int_equal(options.spec.passes, wanted->passes);
        assert_int_equal(options.spec.verify, wanted->verify);
        assert_int_equal(options.spec.rate_limit, wanted->rate_limit);
        assert_true(!wanted->command || g_strv_equal((const char *const *)options.spec.command,
                                                     (const char *const *)wanted->command));
    }
}

static void test_the_pod_runs_once_on_our_node(void **state)
{
    Fixture *f = *state;

    f->settings->job_tolerations = json_tokener_parse("[{\"operator\":\"Exists\"}]");
    g_autoptr(json_object) job = job_build(&f->spec);

    assert_string_equal(json_format(json_at(job, "metadata", "labels")),
                        "{\"kubernetes.io/hostname\":\"node-1\",\"pv\":\"pv\",\"pvuuid\":\"pv-uid\"}");
    assert_string_equal(json_format(json_at(pod_of(job), "nodeSelector")),
                        "{\"kubernetes.io/hostname\":\"host-1\"}");
    assert_true(json_object_equal(json_at(pod_of(job), "tolerations"), f->settings->job_tolerations));
    assert_string_equal(json_text(pod_of(job), "restartPolicy"), "Never");
    assert_string_equal(json_format(json_at(job, "spec", "backoffLimit")), "0");
}

static void test_a_directory_under_dev_is_not_mounted_twice(void **state)
{
    static const struct {
        const char *host, *inside;
        size_t volumes;
    } cases[] = {
        { "/dev", "/dev", 1 },
        { "/dev/disk/by-id", "/dev/disk/by-id", 1 },
        { "/devices", "/devices", 2 },
        { "/dev/fast", "/disks", 2 },
    };
    Fixture *f = *state;

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        (void)text_set(&f->class->host_dir, cases[i].host);
        (void)text_set(&f->class->mount_dir, cases[i].inside);
        g_autoptr(json_object) job = job_build(&f->spec);

        assert_int_equal(json_length(json_at(pod_of(job), "volumes")), cases[i].volumes);
    }
}

static void test_names(void **state G_GNUC_UNUSED)
{
    g_autofree char *long_name = g_strnfill(56, 'a');
    g_autofree char *here = job_name(NULL, "node-1", "key");
    g_autofree char *there = job_name(NULL, "node-2", "key");

    assert_text(job_name("local-pv-9b246a1e", "node-1", "key"), "cleanup-local-pv-9b246a1e");
    assert_string_not_equal(here, there);
    assert_text(job_name(long_name, "node-1", "key"), here);
    assert_in_range(strlen(here), 9, 63);
}

static void test_what_a_pod_says(void **state G_GNUC_UNUSED)
{
    static const char *const cases[][2] = {
        { "{'containerStatuses': [{'state': {'terminated': {'reason': 'Error', 'message': "
          "'a\\nb\\u001b\\n'}}}]}",
          "b\\x1b" },
        { "{'containerStatuses': [{'state': {'terminated': {'reason': 'OOMKilled', 'message': ''}}}]}",
          "OOMKilled" },
        { "{'containerStatuses': [{'state': {'waiting': {'reason': 'ErrImagePull', 'message': 'no'}}}]}",
          "no" },
        { "{'conditions': [{'type': 'PodScheduled', 'message': 'a taint'}]}", "a taint" },
    };

    assert_null(job_pod_problem(NULL));
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(json_object) pod = json_object_new_object();

        json_set(pod, "status", json_tokener_parse(cases[i][0]));
        assert_text(job_pod_problem(pod), cases[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_the_command_means_the_wipe_of_the_class, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_the_pod_runs_once_on_our_node, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_a_directory_under_dev_is_not_mounted_twice, set_up, tear_down),
        cmocka_unit_test(test_names),
        cmocka_unit_test(test_what_a_pod_says),
    };

    (void)setlocale(LC_CTYPE, "C.UTF-8"); /* as the program does */
    return cmocka_run_group_tests(tests, NULL, NULL);
}
