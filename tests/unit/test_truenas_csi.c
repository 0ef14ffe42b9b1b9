#include "tests/unit/harness.h"

#include "provisioner/drivers/truenas/csi/context.h"
#include "provisioner/drivers/truenas/csi/names.h"

#define ROUNDS 5000

static char *random_word(GRand *random, const char *alphabet, int longest)
{
    char *text = g_malloc0(longest + 1);

    for (int i = g_rand_int_range(random, 0, longest + 1); i-- > 0;)
        text[i] = alphabet[g_rand_int_range(random, 0, (int)strlen(alphabet))];
    return text;
}

static void test_any_two_names_make_a_snapshot_handle_that_parses_back(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    for (int i = 0; i < ROUNDS; i++) {
        g_autofree char *a = random_word(random, i % 2 ? "aZ9-_.:" : "aZ9-_.@/% \n", i % 3 ? 6 : 128);
        g_autofree char *b = random_word(random, "aZ9-@/", i % 5 ? 6 : 128);
        g_autofree char *volume = name_in_zfs(a), *name = name_in_zfs(b);
        g_autofree char *handle = g_strconcat(volume, i % 4 ? "@" : "/", name, NULL);
        g_auto(SnapshotId) id = { 0 };

        assert_true(strlen(handle) <= 128 && snapshot_id_parse(handle, &id));
        assert_string_equal(id.volume, volume);
        assert_string_equal(id.name, name);
        assert_int_equal(id.detached, i % 4 == 0);
        assert_true(name_stands_for(volume, a));
        assert_int_equal(name_stands_for(volume, b), strcmp(a, b) == 0);
    }
}

static void test_no_handle_leaves_its_parent_or_names_a_range(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();
    int parsed = 0;

    for (int i = 0; i < ROUNDS; i++) {
        g_autofree char *handle = random_word(random, "aaa.@/%,#", 5);
        g_auto(SnapshotId) id = { 0 };

        if (!snapshot_id_parse(handle, &id))
            continue;
        parsed++;
        assert_true(*id.volume == 'a' && *id.name == 'a');
        assert_null(strpbrk(id.volume, "@/%,#") ?: strpbrk(id.name, "@/%,#"));
    }
    assert_true(parsed > 20);
}

static void test_whose_session(void **state G_GNUC_UNUSED)
{
    static const char text[] = "{\"status\": {\"addresses\": [{\"address\": \"10.0.0.1\"}]}}";
    g_autoptr(json_object) node = json_parse(text, strlen(text), NULL);
    const struct {
        AttachingNode attaching;
        bool own;
    } cases[] = {
        { { "a/IQN.one" }, true },
        { { "a/iqn.two", node, true }, false },
        { { "a/iqn.one", .previous = "a/iqn.one" }, true },
        { { "a/iqn.one", .previous = "ab/iqn.one" }, false },
        { { "a/iqn.one", .previous = "b/iqn.two" }, true },
        { { "a/iqn.one", .holds = true, .previous = "b/iqn.one" }, true },
        { { "a" }, false },
        { { "a/" }, false },
        { { "a", node }, true },
        { { "a", .holds = true }, true },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        if (session_belongs_to(&(TruenasSession){ "iqn.t", "iqn.one", "10.0.0.1" }, &cases[i].attaching) !=
            cases[i].own)
            fail_msg("case %zu", i);
}

static int parse_with(const char *key, const char *value, IscsiLun *address, GError **error)
{
    g_autoptr(json_object) context = json_object_new_object();

    json_set_text(context, "iqn", "iqn.2005-10.org.freenas.ctl:csi-a");
    json_set_text(context, "portal", "NAS");
    json_set_text(context, key, value);
    return lun_address_parse(&(NodeVolume){ "a", context }, address, error);
}

static void test_volume_attributes(void **state G_GNUC_UNUSED)
{
    static const char *const bad[][2] = {
        { "iqn", "" },  { "iqn", "-o" },    { "iqn", "../x" },     { "lun", "-1" },
        { "lun", "x" }, { "lun", "16384" }, { "portal", " " },     { "portals", "a b" },
        { "naa", "" },  { "naa", "0x12" },  { "portal", "nas:0" }, { "node_attach_driver", "nfs" },
    };
    g_auto(IscsiLun) good = { 0 };

    assert_int_equal(parse_with("portals", " nas:3260, [fd00::1]:3261,", &good, NULL), 0);
    assert_int_equal(g_strv_length(good.portals), 2);
    assert_string_equal(good.portals[1], "[fd00::1]:3261");
    assert_true(good.number == 0 && !*good.naa);
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++) {
        g_autoptr(GError) error = NULL;
        g_auto(IscsiLun) address = { 0 };

        assert_int_equal(parse_with(bad[i][0], bad[i][1], &address, &error), -1);
        assert_true(error->code == GRPC_INVALID_ARGUMENT && strstr(error->message, bad[i][0]));
    }
}

static void test_a_secret_is_one_line_of_the_record_and_in_no_error(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();
    int accepted = 0;

    for (int i = 0; i < ROUNDS; i++) {
        g_autofree char *end = random_word(random, "aaa.[]0 =\n", 3),
                        *noise = random_word(random, "x \r\n=", 3);
        g_autofree char *key = g_strconcat("node-db.n", end, NULL), *value = g_strconcat("hush", noise, NULL);
        g_autoptr(json_object) secrets = json_object_new_object();
        g_autoptr(GError) error = NULL;

        json_set_text(secrets, "other", "\n\n");
        json_set_text(secrets, key, value);
        g_autofree char *lines = node_record_lines(secrets, NULL, &error);
        g_autofree char *wanted = g_strdup_printf("n%s = %s\n", end, g_strstrip(value));

        if (!lines) {
            assert_null(strstr(error->message, "hush"));
            continue;
        }
        accepted++;
        assert_string_equal(lines, wanted);
        assert_int_equal(strcspn(lines, "\r\n"), strlen(lines) - 1);
    }
    assert_in_range(accepted, ROUNDS / 10, ROUNDS * 9 / 10);
}

static void test_the_most_specific_key_of_a_secret_counts(void **state G_GNUC_UNUSED)
{
    g_autoptr(json_object) secrets = json_object_new_object(), context = json_object_new_object();

    json_set_text(context, "provisioner_driver_instance_id", "nas1");
    json_set_text(secrets, "democratic-csi.org/nas1/node-db.a", "instance");
    json_set_text(secrets, "democratic-csi.org/node-db.a", "any");
    json_set_text(secrets, "node-db.a", "bare");
    assert_text(node_record_lines(secrets, context, NULL), "a = instance\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_any_two_names_make_a_snapshot_handle_that_parses_back),
        cmocka_unit_test(test_no_handle_leaves_its_parent_or_names_a_range),
        cmocka_unit_test(test_whose_session),
        cmocka_unit_test(test_volume_attributes),
        cmocka_unit_test(test_a_secret_is_one_line_of_the_record_and_in_no_error),
        cmocka_unit_test(test_the_most_specific_key_of_a_secret_counts),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
