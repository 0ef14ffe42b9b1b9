/* The `node` section of democratic-csi's config. */
#include "tests/unit/harness.h"

#include "provisioner/drivers/truenas/config.h"

#define REST                                                                                                 \
    "httpConnection: {protocol: http, host: nas, apiKey: 1-a}\nzfs: {datasetParentName: main/iscsi}\n"       \
    "iscsi: {targetPortal: nas, targetGroups: [{targetGroupPortalGroup: 1}]}\n"

static TruenasConfig *load(const char *node, GError **error)
{
    g_autofree char *text = g_strconcat(REST "node: ", node, "\n", NULL);

    assert_true(g_file_set_contents("c.yaml", text, -1, NULL));
    return truenas_config_read_for_csi(NULL, "c.yaml", error);
}

static void test_what_each_key_becomes(void **state G_GNUC_UNUSED)
{
    static const char *const cases[][3] = {
        { "{mount: {mount_flags: '', checkFilesystem: {xfs: {customOptions: []}}}, format: {ext4: }}" },
        { "{Mount: {mount_flags: [noatime, discard]}}", "{'mountFlags':'noatime,discard'}" },
        { "{format: {XFS: {customOptions: -K}}}", "{'xfs':{'formatOptions':['-K']}}" },
        { "{mount: {checkFilesystem: {btrfs: {enabled: 'true', customOptions: [-q, --readonly]}}}}",
          "{'btrfs':{'check':true,'checkOptions':['--readonly']}}" },
        { "{mount: {checkFilesystem: {ext4: {enabled: false, customOptions: [-y]}}}}",
          "{'ext4':{'check':false}}", "ext4.customOptions needs enabled: true" },
        { "{mount: {checkFilesystem: {xfs: {enabled: true, customFilesystemOptions: [-L]}}}}",
          "{'xfs':{'check':true}}", "applies only to ext2" },
        { "{format: {vfat: {customOptions: [-F]}}}", NULL, "is not made here" },
        { "{mount: {checkFilesystem: {ext4: {enable: true}}}}", NULL, "ext4.enable" },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(TruenasConfig) config = load(cases[i][0], NULL);

        assert_non_null(config);
        assert_text(g_strdelimit(g_strdup(config->node_options ?: "-"), "\"", '\''), cases[i][1] ?: "-");
        assert_int_equal(g_strv_length(config->warnings), cases[i][2] != NULL);
        assert_contains(config->warnings[0] ?: "", cases[i][2] ?: "");
    }
}

static void test_a_mistake_is_refused_with_its_key(void **state G_GNUC_UNUSED)
{
    g_autofree char *label = g_strnfill(4000, 'x');
    g_autofree char *endless = g_strdup_printf("{format: {ext4: {customOptions: [-L, %s]}}}", label);
    const char *const cases[][2] = {
        { "{format: {ext4: {customOptions: [m, 0]}}}",
          "c.yaml:4: node.format.ext4.customOptions is refused" },
        { "{format: {ext4: {customOption: [-F]}}}", "node.format.ext4.customOption is not" },
        { "{format: {xfs: [-K]}}", "node.format.xfs must be a mapping" },
        { "{mount: {mount_flags: 'noatime,bind'}}", "node.mount.mount_flags is refused" },
        { "{mount: {checkFilesystem: {ext4: {enabled: maybe}}}}", "ext4.enabled must be" },
        { "{mount: {checkFilesystem: {ext4: {enabled: true, customOptions: [-A]}}}}", "-A of e2fsck" },
        { endless, "node has over 3500 bytes" },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;

        assert_null(load(cases[i][0], &error));
        assert_contains(error->message, cases[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(test_what_each_key_becomes),
        scratch_test(test_a_mistake_is_refused_with_its_key),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
