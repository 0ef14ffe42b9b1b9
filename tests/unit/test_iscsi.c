/* Names, NAAs and CHAP secrets, and sessions on a made-up sysfs. */
#include "lib/iscsi/chap.h"
#include "provisioner/transports/iscsi/iscsi.h"
#include "tests/unit/harness.h"

#include <sys/stat.h>

#define NAA6 "6589cfc0000001234567890abcdef012"
#define NAA6_BYTES "\x65\x89\xcf\xc0\x00\x00\x01\x23\x45\x67\x89\x0a\xbc\xde\xf0\x12"
#define NAA3_BYTES "\x30\x00\x00\x01\x00\x00\x00\x01"

static void test_portals(void **state G_GNUC_UNUSED)
{
    static const char *const cases[][2] = {
        { "nas", "nas:3260" },
        { " NAS.Example:03261\r\n", "nas.example:3261" },
        { "10.0.0.1:65535", "10.0.0.1:65535" },
        { "FD00:0:0::01", "[fd00::1]:3260" },
        { "[fd00::1]", "[fd00::1]:3260" },
        { "[fd00::1]:1", "[fd00::1]:1" },
        { "" },
        { "nas:" },
        { ":3260" },
        { "nas:0" },
        { "nas:65536" },
        { "nas:3260,1" },
        { "-nas" },
        { "../nas" },
        { "a b" },
        { "[nas]:3260" },
        { "[fd00::1" },
        { "[fd00::1]3260" },
        { "iscsi://nas" },
        { "fe80::1%eth0" },
        { "n*s" },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        g_autofree char *portal = portal_parse(cases[i][0], &error);

        if (g_strcmp0(portal, cases[i][1]) != 0 || !portal == !error)
            fail_msg("\"%s\" gave %s", cases[i][0], portal ?: "nothing");
    }
}

/* Portals and targets become arguments, file names and a glob pattern. */
static void test_accepted_names_are_stable_and_harmless(void **state G_GNUC_UNUSED)
{
    static const char *const pieces[] = { "a", "B", "1", "3260", ".", ":", "::", "[", "]",
                                          "-", "/", " ", "*",    ",", "{", "\\", "\n" };
    g_autoptr(GRand) random = unit_random();
    unsigned accepted = 0;

    for (int round = 0; round < 50000; round++) {
        g_autoptr(GString) text = g_string_new(NULL);

        for (int count = g_rand_int_range(random, 1, 7); count > 0; count--)
            g_string_append(text, pieces[g_rand_int_range(random, 0, G_N_ELEMENTS(pieces))]);
        g_autofree char *portal = portal_parse(text->str, NULL);

        if (portal) {
            g_autofree char *host = portal_host(portal);

            accepted++;
            assert_text(portal_parse(portal, NULL), portal);
            assert_text(portal_join(host, portal_port(portal)), portal);
            assert_true(*host != '-' && !strpbrk(host, "[]/ *,{\\\n"));
        }
        if (iqn_check(g_string_prepend(text, "iqn.")->str, NULL) == 0)
            assert_null(strpbrk(text->str, "[]/ *,{\\\n"));
    }
    assert_true(accepted > 1000);
}

static void test_iscsi_names(void **state G_GNUC_UNUSED)
{
    g_autofree char *filler = g_strnfill(220, 'a'), *name = g_strconcat("iqn.", filler, NULL);

    assert_int_equal(iqn_check("iqn.2005-10.org.freenas.ctl:csi-a", NULL), 0);
    assert_int_equal(iqn_check("eui.02004567A425678D", NULL), 0);
    assert_int_equal(iqn_check("iqn.", NULL), -1);
    assert_int_equal(iqn_check("--logout", NULL), -1);
    assert_int_equal(iqn_check(name, NULL), -1);
    name[223] = '\0';
    assert_int_equal(iqn_check(name, NULL), 0);
}

static void test_naa_spellings(void **state G_GNUC_UNUSED)
{
    static const char *const good[] = { NAA6, "0x" NAA6, "naa." NAA6, "3" NAA6,
                                        "0X6589CFC0000001234567890ABCDEF012" };
    static const char *const bad[] = { "", "0x", "6589cfc", NAA6 "00", "g589cfc000000123", "4" NAA6 };
    char naa[NAA_SIZE];

    for (size_t i = 0; i < G_N_ELEMENTS(good); i++) {
        assert_true(naa_parse(good[i], naa));
        assert_string_equal(naa, NAA6);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++)
        assert_false(naa_parse(bad[i], naa));
    assert_true(naa_parse("3000000100000001", naa));
    assert_string_equal(naa, "3000000100000001");
}

#define PAGE(text) (const uint8_t *)(text), sizeof(text) - 1

static void test_naa_of_page(void **state G_GNUC_UNUSED)
{
    char naa[NAA_SIZE];

    assert_true(naa_of_page(PAGE("\0\x83\0\x20\1\3\0\x08" NAA3_BYTES "\1\3\0\x10" NAA6_BYTES), naa));
    assert_string_equal(naa, NAA6);
    assert_true(naa_of_page(PAGE("\0\x83\0\x20\1\3\0\x10" NAA6_BYTES "\1\3\0\x08" NAA3_BYTES), naa));
    assert_string_equal(naa, NAA6);
    /* A port's NAA, an EUI, and an NAA past the page's own end. */
    assert_false(naa_of_page(PAGE("\0\x83\0\x14\1\x13\0\x10" NAA6_BYTES), naa));
    assert_false(naa_of_page(PAGE("\0\x83\0\x0c\1\2\0\x08" NAA3_BYTES), naa));
    assert_false(naa_of_page(PAGE("\0\x83\0\x13\1\3\0\x10" NAA6_BYTES), naa));
}

/* Each page is allocated at its exact size, so the sanitizers see a read past it. */
static void test_damaged_pages(void **state G_GNUC_UNUSED)
{
    static const char whole[] = "\0\x83\0\x20\1\3\0\x08" NAA3_BYTES "\1\3\0\x10" NAA6_BYTES;
    g_autoptr(GRand) random = unit_random();

    for (int round = 0; round < 20000; round++) {
        int length = g_rand_int_range(random, 1, sizeof(whole));
        g_autofree uint8_t *page = g_memdup2(whole, length);
        char naa[NAA_SIZE], again[NAA_SIZE];

        page[g_rand_int_range(random, 0, length)] = g_rand_int(random);
        if (naa_of_page(page, length, naa)) {
            assert_true(naa_parse(naa, again));
            assert_string_equal(naa, again);
        }
    }
}

static void put(const char *path, const char *bytes, ssize_t length)
{
    g_autofree char *parent = g_path_get_dirname(path);

    assert_int_equal(g_mkdir_with_parents(parent, 0700), 0);
    assert_true(g_file_set_contents_full(path, bytes, length, G_FILE_SET_CONTENTS_CONSISTENT, 0600, NULL));
}

static void expect_secret(const ChapAccount *account, const char *expected)
{
    g_auto(Chap) chap = { 0 };
    g_autoptr(GError) error = NULL;

    assert_int_equal(chap_load(account, &(ChapAccount){ 0 }, &chap, &error), expected ? 0 : -1);
    if (expected) {
        assert_string_equal(chap.secret, expected);
        assert_null(chap.mutual_secret);
    } else {
        assert_true(g_error_matches(error, LUN_ERROR, LUN_ERROR_NO_SECRET));
        assert_contains(error->message, account->secret_file ?: account->secret_variable);
        assert_null(strstr(error->message, "s3cret"));
    }
}

static void test_secrets(void **state G_GNUC_UNUSED)
{
    const ChapAccount in_file = { "user", "file" }, in_variable = { "user", NULL, "TEST_CHAP" };
    g_autofree char *too_long = g_strnfill(CHAP_MAX_BYTES + 1, 'x');

    expect_secret(&in_file, NULL);
    put("file", "\xef\xbb\xbf s3cret #1\r\n\r\n", -1);
    expect_secret(&in_file, "s3cret #1");
    put("file", "s3cret\nnode.startup = automatic\n", -1);
    expect_secret(&in_file, NULL);
    put("file",
        "s\0"
        "3\0",
        4);
    expect_secret(&in_file, NULL);
    put("file", "\n", -1);
    expect_secret(&in_file, NULL);
    put("file", too_long, -1);
    expect_secret(&in_file, NULL);
    assert_int_equal(mkfifo("fifo", 0600), 0);
    expect_secret(&(ChapAccount){ "user", "fifo" }, NULL);

    expect_secret(&in_variable, NULL);
    assert_true(g_setenv("TEST_CHAP", "s3cret\n", TRUE));
    expect_secret(&in_variable, "s3cret");
}

static void test_sessions(void **state)
{
    sysfs_set_root(*state);
    g_autoptr(GPtrArray) none = sessions_read(NULL);

    assert_int_equal(none->len, 0);
    put("class/iscsi_session/session12/targetname", "iqn.a\n", -1);
    put("class/iscsi_session/session12/state", "FAILED\n", -1);
    put("class/iscsi_connection/connection12:0/persistent_address",
        "fd00:0000:0000:0000:0000:0000:0000:0001\n", -1);
    put("class/iscsi_connection/connection12:0/persistent_port", "3260\n", -1);
    put("class/iscsi_session/session13/targetname", "iqn.a\n", -1);
    put("class/iscsi_session/session13/state", "LOGGED_IN\n", -1);
    g_autoptr(GPtrArray) sessions = sessions_read(NULL);
    const Session *session = sessions_by_id(sessions, 12);

    assert_false(session->up);
    assert_true(sessions_by_id(sessions, 13)->up);
    assert_ptr_equal(sessions_find(sessions, "iqn.a", "[fd00::1]:3260", NULL), session);
    assert_ptr_equal(sessions_find(sessions, "iqn.a", "nas:3260", "[fd00::1]:3260"), session);
    /* Every TrueNAS has the same base name, so a target's name alone says nothing. */
    assert_null(sessions_find(sessions, "iqn.a", "nas:3260", NULL));
    assert_null(sessions_find(sessions, "iqn.b", "[fd00::1]:3260", NULL));

    assert_true(sessions_are_all(sessions) && sessions_have_states(sessions, 7, 16));
    assert_false(sessions_are_all(none));
    put("class/iscsi_session/session13/state", "FAILED\n", -1);
    assert_true(sessions_have_states(sessions, 0, 1) != sessions_have_states(sessions, 1, 1));
    assert_int_equal(rename("class/iscsi_session/session13", "class/iscsi_session/session14"), 0);
    assert_false(sessions_are_all(sessions));
}

static void test_every_cause_has_its_own_name(void **state G_GNUC_UNUSED)
{
    g_autoptr(GHashTable) names = g_hash_table_new(g_str_hash, g_str_equal);

    for (LunError code = 0; code < LUN_ERROR_COUNT; code++)
        assert_true(lun_error_name(code) && g_hash_table_add(names, (char *)lun_error_name(code)));
}

static int count_save(void *saves, GError **error G_GNUC_UNUSED)
{
    ++*(unsigned *)saves;
    return 0;
}

static void expect_cause(int result, GError **error, LunError code)
{
    assert_int_equal(result, -1);
    assert_true(g_error_matches(*error, LUN_ERROR, code));
    g_clear_error(error);
}

static void test_users_of_a_target(void **state)
{
    g_autofree char *boot = sysfs_boot_id(NULL);
    char *names[] = { "nas.invalid:3260", NULL };
    IscsiLun first = {
        "first", "iqn.a", names, 1, "6001", false, &(IscsiLogin){ *names, true, boot, 12 }, 1
    };
    g_auto(IscsiLun) second = iscsi_lun_copy(&(IscsiLun){ "second", "iqn.a", names, 2, "6002" });
    g_auto(IscsiLun) volume = iscsi_lun_copy(&(IscsiLun){ NULL, "IQN.A", names, 3 });
    g_autoptr(GPtrArray) portals = iscsi_portals_new(names);
    unsigned saves = 0;
    const IscsiAttachOptions options = { portals, .save = count_save, .data = &saves };
    GError *error = NULL;

    lun_cancel_all(); /* so that nothing here can run iscsiadm */
    sysfs_set_root(*state);
    put("block/loop0/size", "0\n", -1);
    put("class/iscsi_session/session12/targetname", "iqn.a\n", -1);
    put("class/iscsi_connection/connection12:0/persistent_address", "nas.invalid\n", -1);
    put("class/iscsi_connection/connection12:0/persistent_port", "3260\n", -1);
    iscsi_register(&first);

    /* A CSI volume keeps off the target. */
    expect_cause(iscsi_attach(&volume, &options, NULL, &error), &error, LUN_ERROR_IN_USE);
    assert_int_equal(iscsi_detach(&volume, NULL, NULL, NULL), 0);
    assert_int_equal(saves, 0);

    /* Another listed LUN shares the login, and the last to leave has to undo it. */
    lun_fail(&((IscsiPortal *)portals->pdata[0])->error, LUN_ERROR_NO_LUN, "not there");
    expect_cause(iscsi_attach(&second, &options, NULL, &error), &error, LUN_ERROR_NO_LUN);
    assert_true(saves > 0 && second.login_count == 1 && second.logins->record &&
                second.logins->session == 12);
    assert_int_equal(iscsi_detach(&first, NULL, NULL, NULL), 0);
    expect_cause(iscsi_detach(&second, NULL, NULL, &error), &error, LUN_ERROR_UNREACHABLE);
}

static gint saving, overlaps; /* atomic */

/* It fails, so that the attach ends before any login. The pause only widens what a missing lock lets in. */
static int save_alone(void *data G_GNUC_UNUSED, GError **error)
{
    if (g_atomic_int_add(&saving, 1) > 0)
        g_atomic_int_inc(&overlaps);
    g_usleep(2 * G_TIME_SPAN_MILLISECOND);
    (void)g_atomic_int_add(&saving, -1);
    return lun_fail(error, LUN_ERROR_ENTRY_TAKEN, "far enough");
}

/* Returns the LUN if each attach got as far as saving. */
static void *attach_often(void *data)
{
    IscsiLun *lun = data;
    g_autoptr(GPtrArray) portals = iscsi_portals_new(lun->portals);

    for (int round = 0; round < 20; round++) {
        g_autoptr(GError) error = NULL;

        (void)iscsi_attach(lun, &(IscsiAttachOptions){ portals, .save = save_alone }, NULL, &error);
        if (!g_error_matches(error, LUN_ERROR, LUN_ERROR_ENTRY_TAKEN))
            return NULL;
    }
    return lun;
}

static void test_a_target_is_changed_by_one_at_a_time_in_any_order_of_portals(void **state)
{
    IscsiLun one = { "one", "iqn.b", (char *[]){ "a.invalid:3260", "b.invalid:3260", NULL }, 1, "6003" };
    IscsiLun two = { "two", "iqn.b", (char *[]){ "b.invalid:3260", "a.invalid:3260", NULL }, 2, "6004" };

    lun_cancel_all();
    sysfs_set_root(*state);
    put("block/loop0/size", "0\n", -1);
    GThread *first = g_thread_new("one", attach_often, &one),
            *second = g_thread_new("two", attach_often, &two);

    assert_non_null(g_thread_join(first));
    assert_non_null(g_thread_join(second));
    assert_int_equal(overlaps, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_portals),
        cmocka_unit_test(test_accepted_names_are_stable_and_harmless),
        cmocka_unit_test(test_iscsi_names),
        cmocka_unit_test(test_naa_spellings),
        cmocka_unit_test(test_naa_of_page),
        cmocka_unit_test(test_damaged_pages),
        scratch_test(test_secrets),
        scratch_test(test_sessions),
        scratch_test(test_users_of_a_target),
        cmocka_unit_test(test_every_cause_has_its_own_name),
        scratch_test(test_a_target_is_changed_by_one_at_a_time_in_any_order_of_portals),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
