/* The node service's decisions that need no device. */
#include "tests/unit/harness.h"

#include "provisioner/csi/node/filesystem.h"
#include "provisioner/csi/node/volumes.h"

#define WORDS(...) ((const char *const[]){ __VA_ARGS__, NULL })

static void test_the_last_flag_wins_and_the_rest_reaches_the_filesystem(void **state G_GNUC_UNUSED)
{
    static const struct {
        const char *word;
        unsigned long sets, clears;
        bool passed_on;
    } options[] = {
        { "ro", MS_RDONLY },
        { "rw", 0, MS_RDONLY },
        { "noexec", MS_NOEXEC },
        { "exec", 0, MS_NOEXEC },
        { "noatime", MS_NOATIME },
        { "_netdev" },
        { "nofail" },
        { "loop" },
        { "defaults" },
        { "discard", .passed_on = true },
        { "errors=remount-ro", .passed_on = true },
        { "context=\"u:r:t:s0:c1,ro,c2\"", .passed_on = true },
    };
    g_autoptr(GRand) random = unit_random();

    for (int round = 0; round < 2000; round++) {
        g_autoptr(GString) data = g_string_new(NULL);
        MountOptions parsed;
        const char *words[8] = { 0 };
        unsigned long flags = 0;

        for (int i = 0, count = g_rand_int_range(random, 0, G_N_ELEMENTS(words)); i < count; i++) {
            size_t pick = g_rand_int_range(random, 0, G_N_ELEMENTS(options));

            words[i] = options[pick].word;
            flags = (flags | options[pick].sets) & ~options[pick].clears;
            if (options[pick].passed_on)
                g_string_append_printf(data, "%s%s", data->len ? "," : "", words[i]);
        }
        assert_int_equal(mount_options_parse(words, &parsed, NULL), 0);
        assert_int_equal(parsed.flags, flags);
        assert_string_equal(parsed.data, data->str);
    }
}

/* The service appends it for a read-only request. */
static void test_no_option_swallows_a_later_ro(void **state G_GNUC_UNUSED)
{
    static const char alphabet[] = "row,,=\"\\ ";
    g_autoptr(GRand) random = unit_random();

    for (int round = 0; round < 20000; round++) {
        MountOptions parsed;
        char word[8] = "";

        for (int i = 0, count = g_rand_int_range(random, 0, sizeof(word)); i < count; i++)
            word[i] = alphabet[g_rand_int_range(random, 0, sizeof(alphabet) - 1)];
        if (mount_options_parse(WORDS(word, "ro"), &parsed, NULL) == 0 && !(parsed.flags & MS_RDONLY))
            fail_msg("ro was lost after <%s>", word);
    }
}

static void test_other_operations_are_refused_without_being_quoted(void **state G_GNUC_UNUSED)
{
    g_autofree char *endless = g_strnfill(5000, 'x');

    for (const char *const *word =
             WORDS("bind", "rbind", "move", "remount", "rshared", "X-mount.subdir=a", "a=\"", endless);
         *word; word++) {
        g_autoptr(GError) error = NULL;
        MountOptions parsed;

        assert_int_equal(mount_options_parse(WORDS("password=hush", *word), &parsed, &error), -1);
        assert_true(g_error_matches(error, GRPC_ERROR, GRPC_INVALID_ARGUMENT));
        assert_null(strstr(error->message, "hush"));
    }
}

static void test_which_filesystem_will_do(void **state G_GNUC_UNUSED)
{
    static const char *const cases[][3] = {
        { NULL, "xfs", "xfs" },     { NULL, "ext3", "ext3" },   { NULL, "btrfs", "btrfs" },
        { NULL, "swap" },           { NULL, "vfat" },           { NULL, NULL },
        { "vfat", "vfat", "vfat" }, { "ext3", "ext4", "ext4" }, { "ext4", "ext2", "ext4" },
        { "ext4", "xfs" },          { "xfs", "ext4" },          { "ext4", NULL },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        assert_string_equal(filesystem_choose(cases[i][0], cases[i][1]) ?: "-", cases[i][2] ?: "-");
}

static void test_a_program_gets_its_input_and_explains_its_failure(void **state G_GNUC_UNUSED)
{
    g_autoptr(GError) error = NULL;

    assert_int_equal(program_run(WORDS("true"), NULL, NULL), 0);
    assert_int_equal(program_run(WORDS("sh", "-c", "cat >&2; exit 3"), "two\nlines\n", &error), -1);
    assert_string_equal(error->message, "sh failed with status 3: two lines");
}

static unsigned connects;

static int connect_nothing(const NodeVolume *volume, dev_t *ret_device G_GNUC_UNUSED, GError **error)
{
    assert_non_null(volume->call);
    connects++;
    return grpc_fail(error, GRPC_NOT_FOUND, "no such disk");
}

/* Without a call it makes one, which gives the lock back. */
static GrpcStatus stage(NodeService *service, Call *call, const char *handle, const char *path,
                        const VolumeCapability *capability)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Call) own = call_new(0);

    assert_int_equal(
        node_volume_stage(service, call ?: own, (NodeVolume){ handle }, path, capability, &error), -1);
    assert_int_equal(error->domain, GRPC_ERROR);
    return error->code;
}

static void test_a_caller_without_grpc_gets_every_check(void **state)
{
    static const NodeOps ops = { .stages = true, .connect = connect_nothing };
    static const Driver driver = { "test", .node = &ops };
    static const VolumeCapability one = { ACCESS_SINGLE_NODE_WRITER, .mount = true };
    static const VolumeCapability many = { ACCESS_MULTI_NODE_MULTI_WRITER, .mount = true };
    g_autofree char *kubelet_dir = g_build_filename(*state, "kubelet", NULL);
    g_autofree char *inside = g_build_filename(kubelet_dir, "staging", NULL);
    g_autofree char *outside = g_build_filename(*state, "staging", NULL);
    NodeService service = { &driver, node_records_new("records"), kubelet_dir };
    Call *first = call_new(0), *second = call_new(0), *abandoned = call_new(0);

    assert_int_equal(g_mkdir_with_parents(kubelet_dir, 0700), 0);
    call_cancel(abandoned);
    assert_int_equal(stage(&service, NULL, NULL, inside, &one), GRPC_INVALID_ARGUMENT);
    assert_int_equal(stage(&service, NULL, "a", NULL, &one), GRPC_INVALID_ARGUMENT);
    assert_int_equal(stage(&service, NULL, "a", inside, NULL), GRPC_INVALID_ARGUMENT);
    assert_int_equal(stage(&service, NULL, "a", inside, &many), GRPC_INVALID_ARGUMENT);
    assert_int_equal(stage(&service, NULL, "a", outside, &one), GRPC_FAILED_PRECONDITION);
    assert_int_equal(stage(&service, abandoned, "abandoned", inside, &one), GRPC_CANCELLED);
    /* It had the lock by the time that it looked at its end. */
    assert_int_equal(stage(&service, NULL, "abandoned", inside, &one), GRPC_ABORTED);
    assert_int_equal(connects, 0);
    assert_int_equal(stage(&service, first, "a", inside, &one), GRPC_NOT_FOUND);
    assert_int_equal(stage(&service, second, "a", inside, &one), GRPC_ABORTED);
    /* A repeat does not get as far as its path, which may hang. */
    assert_int_equal(stage(&service, second, "a", outside, &one), GRPC_ABORTED);
    call_free(first);
    assert_int_equal(stage(&service, second, "a", inside, &one), GRPC_NOT_FOUND);
    assert_int_equal(connects, 2);
    call_free(second);
    call_free(abandoned);
    node_records_free(service.records);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_last_flag_wins_and_the_rest_reaches_the_filesystem),
        cmocka_unit_test(test_no_option_swallows_a_later_ro),
        cmocka_unit_test(test_other_operations_are_refused_without_being_quoted),
        cmocka_unit_test(test_which_filesystem_will_do),
        cmocka_unit_test(test_a_program_gets_its_input_and_explains_its_failure),
        cmocka_unit_test_setup_teardown(test_a_caller_without_grpc_gets_every_check, scratch_enter,
                                        scratch_leave),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
