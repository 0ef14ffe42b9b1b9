/* Which LUNs a node gets, what is remembered of them, and their links. */
#include "agent/config/config.h"
#include "provisioner/local/sources/luns/attachment.h"
#include "provisioner/local/sources/luns/lists.h"
#include "tests/unit/harness.h"

#include <sys/stat.h>

#define NAA "6589cfc0000001234567890abcdef012"
#define LINK_TARGET "/dev/disk/by-id/wwn-0x" NAA

static const char config[] =
    "storageClassMap:\n"
    "  c: {hostDir: /h, mountDir: /m}\n"
    "  picky: {hostDir: /i, mountDir: /n, namePattern: '*-big1'}\n"
    "lunLists:\n"
    "- {storageClass: c, backendConfig: /t, luns: [{name: all-$(NODE_NAME), size: 1Gi}]}\n"
    "- {nodes: [one, 'Big?'], storageClass: c, portals: nas, luns: [{name: named, target: "
    "iqn.x:$(NODE_NAME)}]}\n"
    "- nodeLabels: {a: '1', b: ''}\n"
    "  nodes: ['big*']\n"
    "  backendConfig: /t\n"
    "  luns: [{name: l-$(NODE_NAME), size: 1Gi, storageClass: picky}]\n"
    "- {nodes: one, storageClass: c, backendConfig: /u, luns: [{name: all-one, size: 2Gi}]}\n";

/* "name", with "?" if it is unsure and "!" if it is flawed. */
static char *desired(const char *node, const char *labels)
{
    g_autoptr(Settings) settings = config_load("config", NULL);
    g_autoptr(json_object) object = labels ? json_parse(labels, strlen(labels), NULL) : NULL;
    g_autoptr(GPtrArray) luns = desired_luns_for_node(settings, node, object);
    GString *text = g_string_new(NULL);

    for (guint i = 0; i < luns->len; i++) {
        const DesiredLun *lun = luns->pdata[i];

        g_string_append_printf(text, "%s%s%s%s%s%s", i ? " " : "", lun->name, lun->target ? "=" : "",
                               lun->target ?: "", lun->unsure ? "?" : "", lun->flaw ? "!" : "");
    }
    return g_string_free(text, FALSE);
}

static void test_selection(void **state G_GNUC_UNUSED)
{
    assert_true(g_file_set_contents("config", config, -1, NULL));
    assert_text(desired("two", NULL), "all-two");
    assert_text(desired("two", "{\"a\": \"1\", \"b\": \"\"}"), "all-two");
    assert_text(desired("one", "{}"), "all-one! named=iqn.x:one");
    assert_text(desired("big1", NULL), "all-big1 named=iqn.x:big1 l-big1?");
    assert_text(desired("big1", "{\"a\": \"1\"}"), "all-big1 named=iqn.x:big1");
    assert_text(desired("big1", "{\"a\": \"1\", \"b\": \"\", \"c\": \"x\"}"),
                "all-big1 named=iqn.x:big1 l-big1");
    assert_text(desired("big22", "{\"a\": \"1\", \"b\": \"\"}"), "all-big22 l-big22!");
    assert_text(desired("../x", "{}"), "all-../x!");
}

static LunAttachment *sample(void)
{
    char *portals[] = { "nas:3260", "[fd00::1]:3260", NULL };
    IscsiLogin login = { "nas:3260", true, "boot-1", 4 };

    return attachment_copy(&(LunAttachment){
        { "a", "iqn.x", portals, 7, NAA, true, &login, 1 }, ".", "c", "lun-a", "/h/lun-a" });
}

static void test_attachments_last(void **state G_GNUC_UNUSED)
{
    g_autoptr(LunAttachment) saved = sample();
    struct stat first, second;

    assert_int_equal(attachment_save(saved, NULL), 0);
    assert_int_equal(stat("luns/a.json", &first), 0);
    g_autoptr(GPtrArray) loaded = attachments_load(".", NULL);
    LunAttachment *a = loaded->pdata[0];
    const IscsiLogin *login = iscsi_login_find(&a->iscsi, "nas:3260");

    assert_true(a->iscsi.number == 7 && a->iscsi.multipath && login->record && login->session == 4);
    assert_string_equal(a->iscsi.portals[1], "[fd00::1]:3260");
    assert_string_equal(a->iscsi.naa, NAA);
    assert_int_equal(attachment_save(a, NULL), 0);
    assert_int_equal(stat("luns/a.json", &second), 0);
    assert_int_equal(first.st_ino, second.st_ino);
    assert_int_equal(attachment_remove(a, NULL), 0);
    assert_int_equal(rmdir("luns"), 0);
}

static void test_a_target_of_truenas_need_not_be_an_iqn(void **state G_GNUC_UNUSED)
{
    g_autoptr(LunAttachment) a = sample();

    g_free(a->iscsi.target);
    a->iscsi.target = g_strdup("storage:csi-a");
    assert_int_equal(attachment_save(a, NULL), 0);
    g_autoptr(GPtrArray) loaded = attachments_load(".", NULL);

    assert_int_equal(loaded->len, 1);
    assert_string_equal(((LunAttachment *)loaded->pdata[0])->iscsi.target, "storage:csi-a");
}

static void test_a_damaged_attachment_is_left_out_or_whole(void **state G_GNUC_UNUSED)
{
    g_autoptr(LunAttachment) saved = sample();
    g_autoptr(GRand) random = unit_random();
    g_autofree char *text = NULL;
    gsize length;
    unsigned left_out = 0, partial = 0;

    assert_int_equal(attachment_save(saved, NULL), 0);
    assert_true(g_file_get_contents("luns/a.json", &text, &length, NULL));
    Capture capture = capture_start(STDERR_FILENO);

    for (int round = 0; round < 1000; round++) {
        g_autofree char *damaged = g_strdup(text);

        damaged[g_rand_int_range(random, 0, length)] = g_rand_int_range(random, 0, 128);
        (void)unlink("luns/a.json");
        (void)g_file_set_contents_full("luns/a.json", damaged, length, G_FILE_SET_CONTENTS_NONE, 0600, NULL);
        g_autoptr(GPtrArray) loaded = attachments_load(".", NULL);
        const LunAttachment *a = loaded->len ? loaded->pdata[0] : NULL;

        left_out += !a;
        partial += a && !(a->class && a->path && a->host_path && a->iscsi.target && *a->iscsi.portals &&
                          *a->iscsi.naa);
    }
    g_autofree char *log = capture_end(capture);

    assert_contains(log, "will be left open");
    assert_in_range(left_out, 100, 999);
    assert_int_equal(partial, 0);
}

static void test_whose_session(void **state G_GNUC_UNUSED)
{
    Session ours = { 4, "iqn.x", "nas:3260" }, later = { 5, "iqn.x", "nas:3260" },
            other = { 4, "iqn.y", "nas:3260" };
    IscsiLogin login = { "nas:3260", true, "boot-1", 4 };
    g_autoptr(GPtrArray) sessions = g_ptr_array_new();

    g_ptr_array_add(sessions, &ours);
    assert_ptr_equal(iscsi_login_session(&login, "iqn.x", sessions, "boot-1"), &ours);
    assert_null(iscsi_login_session(&login, "iqn.x", sessions, "boot-2"));
    assert_null(iscsi_login_session(&(IscsiLogin){ "nas:3260", true }, "iqn.x", sessions, NULL));
    sessions->pdata[0] = &other;
    assert_null(iscsi_login_session(&login, "iqn.x", sessions, "boot-1"));
    sessions->pdata[0] = &later;
    assert_null(iscsi_login_session(&login, "iqn.x", sessions, "boot-1"));
    /* The agent died between the login and writing down its number. */
    login.session = 0;
    assert_ptr_equal(iscsi_login_session(&login, "iqn.x", sessions, "boot-1"), &later);
}

static void test_only_our_own_link_is_touched(void **state G_GNUC_UNUSED)
{
    g_autoptr(LunAttachment) a = sample();
    g_autoptr(GError) error = NULL;

    assert_int_equal(symlink("/dev/disk/by-id/wwn-0x6589cfc0000001234567890abcdef999", "lun-a"), 0);
    assert_int_equal(attachment_unlink(a, NULL), 0);
    assert_int_equal(attachment_link(a, LINK_TARGET, &error), -1);
    assert_true(g_error_matches(error, LUN_ERROR, LUN_ERROR_ENTRY_TAKEN));
    assert_int_equal(unlink("lun-a"), 0);

    assert_int_equal(attachment_link(a, LINK_TARGET, NULL), 0);
    assert_null(attachment_device(a->path, NAA));
    assert_int_equal(attachment_link(a, "/dev/disk/by-id/dm-uuid-mpath-3" NAA, NULL), 0);
    assert_text(g_file_read_link("lun-a", NULL), "/dev/disk/by-id/dm-uuid-mpath-3" NAA);
    assert_int_equal(attachment_unlink(a, NULL), 1);
    assert_int_equal(attachment_unlink(a, NULL), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(test_selection),
        scratch_test(test_attachments_last),
        scratch_test(test_a_target_of_truenas_need_not_be_an_iqn),
        scratch_test(test_a_damaged_attachment_is_left_out_or_whole),
        cmocka_unit_test(test_whose_session),
        scratch_test(test_only_our_own_link_is_touched),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
