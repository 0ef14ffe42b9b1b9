#include "tests/unit/harness.h"

#include "provisioner/drivers/truenas/marks.h"

#define SECRET "1-Sup3rSecretKey"
#define HTTP "httpConnection: {protocol: http, host: nas, apiKey: " SECRET "}\n"
#define ZFS "zfs: {datasetParentName: main/iscsi}\n"
#define GROUPS "targetGroups: [{targetGroupPortalGroup: 1}]"
#define ISCSI "iscsi: {targetPortal: nas, namePrefix: csi-, " GROUPS "}\n"

#define WITH_HTTP(keys) "httpConnection: {" keys "}\n" ZFS ISCSI
#define WITH_ZFS(keys) HTTP "zfs: {" keys "}\n" ISCSI
#define WITH_ISCSI(keys) HTTP ZFS "iscsi: {" keys "}\n"
#define WITH_VOLUME(keys) HTTP ZFS ISCSI "_private: {csi: {volume: {" keys "}}}\n"
#define WITH_GROUP(keys) WITH_ISCSI("targetPortal: nas, targetGroups: [" keys "]")

static TruenasConfig *load(const char *text, GError **error)
{
    (void)unlink("c.yaml"); /* GLib 2.74 does not truncate it. */
    assert_true(g_file_set_contents_full("c.yaml", text, -1, G_FILE_SET_CONTENTS_NONE, 0600, NULL));
    return truenas_config_read_for_csi(NULL, "c.yaml", error);
}

static TruenasConfig *load_good(const char *text)
{
    g_autoptr(GError) error = NULL;
    TruenasConfig *config = load(text, &error);

    if (!config)
        fail_msg("%s", error->message);
    return config;
}

static void test_defaults_are_democratic_csis(void **state G_GNUC_UNUSED)
{
    g_autoptr(TruenasConfig) config = load_good(HTTP ZFS ISCSI);

    assert_string_equal(config->address, "nas:80");
    assert_string_equal(config->portals[0], "nas:3260");
    assert_true(!config->reserve && config->block_size == 512 && config->zvol_block_size == 16384);
    assert_string_equal(json_format(config->extent),
                        "{\"insecure_tpc\":true,\"xen\":false,\"pblocksize\":true,"
                        "\"blocksize\":512,\"rpm\":\"SSD\",\"avail_threshold\":null}");
    assert_null(config->warnings[0]);
}

static void test_spellings(void **state G_GNUC_UNUSED)
{
    g_autoptr(TruenasConfig) config = load_good(
        "\xef\xbb\xbf"
        "driver:\r\n config:\r\n  driver: FreeNAS-API-iSCSI\r\n\r\n"
        "  HTTPConnection: {Protocol: HTTPS, host: '2001:DB8::1', port: '8443', apikey: ' " SECRET " '}\r\n"
        "  zfs: {datasetParentName: main/iscsi/, zvolBlocksize: 4k, zvolCompression: '', cli: {sudo: no}}\r\n"
        "  iscsi:\r\n   targetPortal: '::1'\r\n   targetPortals: ['[::1]:3260', '[::2]:1', 'NAS:2']\r\n"
        "   interface:\r\n   extentXenCompat: 'TRUE'\r\n   extentBlocksize: '4096'\r\n   extentRpm: "
        "Unknown\r\n"
        "   targetGroups:\r\n   - {targetGroupPortalGroup: '2', targetGroupAuthType: CHAP Mutual,\r\n"
        "      targetGroupInitiatorGroup: null, targetGroupAuthGroup: 3}\r\n");

    assert_string_equal(config->address, "[2001:db8::1]:8443");
    assert_string_equal(config->api_key, SECRET);
    assert_string_equal(config->parent, "main/iscsi");
    assert_text(g_strjoinv(" ", config->portals), "[::1]:3260 [::2]:1 nas:2");
    assert_true(config->tls && json_flag(config->extent, "xen") && !config->compression);
    assert_true(config->zvol_block_size == 4096 && config->block_size == 4096);
    assert_string_equal(json_text(config->extent, "rpm"), "UNKNOWN");
    assert_string_equal(json_format(config->groups),
                        "[{\"portal\":2,\"initiator\":null,\"authmethod\":\"CHAP_MUTUAL\",\"auth\":3}]");
    assert_null(config->warnings[0]);
}

static void test_errors_name_the_key_and_no_secret(void **state G_GNUC_UNUSED)
{
    static const char *const cases[][2] = {
        { "", "c.yaml must be a mapping" },
        { ZFS ISCSI, "c.yaml: httpConnection is missing" },
        { "driver: freenas-nfs\n" HTTP ZFS ISCSI, "c.yaml:1: driver must be one of freenas-iscsi" },
        { WITH_HTTP("host: nas"), "httpConnection.apiKey is missing" },
        { WITH_HTTP("host: nas, apiKey: \"a\\r\\nHost: " SECRET "\""), "apiKey is not an API key" },
        { WITH_HTTP("host: nas, apiKey: [" SECRET "]"), "apiKey must be a single value" },
        { WITH_HTTP("host: nas, apiKeyFile: " SECRET),
          "apiKeyFile names a file, but cannot read it: No such" },
        { WITH_HTTP("host: nas, apiKeyFile: /dev/null"), "apiKeyFile names an empty file" },
        { WITH_HTTP("host: nas, apiKeyFile: /dev/zero"), "too large" },
        { WITH_HTTP("host: nas, apiKeyEnv: " SECRET), "apiKeyEnv names a variable that is not set" },
        { WITH_HTTP("host: nas, apiKey: k, apiKeyEnv: PATH"), "apiKeyEnv is one too many" },
        { WITH_HTTP("host: nas, apiKey: k, APIKEY: j"), "apiKey is given again" },
        { WITH_HTTP("host: 'https://nas', apiKey: k"), "host must be a host name" },
        { WITH_HTTP("host: 'a@nas/x', apiKey: k"), "host must be a host name" },
        { WITH_HTTP("host: nas, port: 65536, apiKey: k"), "port must be a whole number" },
        { WITH_HTTP("host: nas, protocol: https, port: 80, apiKey: k"), "port is 80" },
        { WITH_HTTP("host: nas, protocol: ws, apiKey: k"), "protocol must be one of http, https" },
        { WITH_HTTP("host: nas, timeout: 60, apiKey: k"), "timeout must be a duration" },
        { WITH_HTTP("host: nas, caFile: c.yaml, apiKey: k"), "holds no certificate" },
        { WITH_HTTP("host: nas, pinnedCertificate: 'AB:CD', apiKey: k"), "holds no certificate" },
        { WITH_ZFS("datasetParentName: /mnt/main"), "c.yaml:2: zfs.datasetParentName must name a dataset" },
        { WITH_ZFS("datasetParentName: main, zvolBlocksize: 24K"), "zvolBlocksize must be a power of two" },
        { WITH_ISCSI(GROUPS), "iscsi.targetPortal is missing" },
        { WITH_ISCSI("targetPortal: 'nas:0', " GROUPS), "targetPortal must be written as" },
        { WITH_ISCSI("targetPortal: '-o', " GROUPS), "targetPortal must be written as" },
        { WITH_ISCSI("targetPortal: nas, namePrefix: a_, " GROUPS), "namePrefix may hold only" },
        { WITH_ISCSI("targetPortal: nas, extentBlocksize: 520, " GROUPS), "one of 512, 1024, 2048, 4096" },
        { WITH_ISCSI("targetPortal: nas, extentAvailThreshold: 100, " GROUPS), "from 0 to 99" },
        { WITH_ISCSI("targetPortal: nas, extentXenCompat: maybe, " GROUPS), "must be true or false" },
        { WITH_GROUP(""), "targetGroups must list" },
        { WITH_GROUP("1"), "must be a list of mappings" },
        { WITH_GROUP("{targetGroupPortalGroup: 1, targetGroupAuthType: CHAP}"), "AuthGroup is missing" },
        { WITH_GROUP("{targetGroupPortalGroup: 1}, {targetGroupPortalGroup: 1}"), "an earlier group" },
        { WITH_GROUP("{targetGroupPortalGroup: 1, authType: CHAP}"), "[0].authType is not a known key" },
        { WITH_HTTP("protocol: http, host: nas, apiKey: k, api: websocket"), "needs the protocol https" },
        { WITH_VOLUME("deleteStrategy: keep"),
          "c.yaml:4: _private.csi.volume.deleteStrategy must be one of" },
        { WITH_VOLUME("deleteStrategie: retain"), "volume.deleteStrategie is not a known key, and to" },
        { WITH_VOLUME("idTemplate: 'a{{#if name}}'"), "volume.idTemplate has an expression at character 2" },
        { WITH_VOLUME("idHash: {strategy: sha1}"), "idHash.strategy must be one of md5, crc8" },
        { WITH_VOLUME("idHash: md5"), "idHash must be a mapping" },
        { WITH_ISCSI("targetPortal: nas, nameTemplate: '{{zfs.datasetName}}', " GROUPS),
          "nameTemplate cannot use" },
        { WITH_ZFS("datasetParentName: a, datasetProperties: {'a:b': '{{" SECRET "}}'}"),
          "a:b has an expression" },
        { WITH_ZFS("datasetParentName: a, datasetProperties: {'a:b c': x}"), "cannot name a ZFS property" },
        { WITH_ZFS("datasetParentName: a, datasetProperties: {'Diskwarden:x': y}"), "that mark a volume" },
        { HTTP ZFS ISCSI "_private: retain", "_private must be a mapping" },
        { HTTP ZFS ISCSI "csi: {volume: {deleteStrategy: retain}}", "counts only in" },
        { HTTP ZFS ISCSI "_private.csi.volume.deleteStrategy: retain", "counts only in" },
        { WITH_ZFS("datasetParentName: a, datasetProperties: {sync: always}"), "set it on the parent" },
        { WITH_ZFS("datasetParentName: a, zvolEncryption: {key: " SECRET "}"), "could put data at risk" },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;

        assert_null(load(cases[i][0], &error));
        assert_null(strstr(error->message, SECRET));
        assert_contains(error->message, cases[i][1]);
    }
}

static void test_unused_keys_are_warned_of(void **state G_GNUC_UNUSED)
{
    g_autoptr(TruenasConfig) config =
        load_good(WITH_ISCSI("targetPortal: nas, extentRmp: 7200, interface: x, " GROUPS));

    assert_text(g_strjoinv("\n", config->warnings),
                "c.yaml:3: iscsi.extentRmp is not a known key, and is ignored\n"
                "c.yaml:3: iscsi.interface is not supported, and is ignored");
}

static void test_empty_and_needless_keys_get_no_warning(void **state G_GNUC_UNUSED)
{
    g_autoptr(TruenasConfig) config = load_good(WITH_VOLUME(
        "deleteStrategy: retain, idTemplate: '', idHash: {}") "sshConnection: {host: a, password: b}\n"
                                                              "node: {mount: {mount_flags: ''}, format: "
                                                              "{xfs: {customOptions: []}}}");

    assert_true(config->retain);
    assert_null(config->warnings[0]);
    assert_text(g_strjoinv("\n", config->remarks),
                "c.yaml:5: sshConnection is not needed, since everything goes through the API");
}

static void test_a_key_at_any_depth_is_reported(void **state G_GNUC_UNUSED)
{
    static const char *const names[] = { "_private", "csi",    "volume",  "node",
                                         "mount",    "format", "service", "x" };
    g_autoptr(GRand) random = unit_random();

    for (int round = 0; round < 500; round++) {
        g_autoptr(GString) text = g_string_new(HTTP ZFS ISCSI);
        g_autoptr(GError) error = NULL;
        int depth = g_rand_int_range(random, 0, 6);

        for (int i = 0; i < depth; i++)
            g_string_append_printf(text, "%s:\n%*s", names[g_rand_int_range(random, 0, G_N_ELEMENTS(names))],
                                   i + 1, "");
        g_string_append(text, "stray: " SECRET);
        g_autoptr(TruenasConfig) config = load(text->str, &error);
        g_autofree char *said = config ? g_strjoinv("\n", config->warnings) : g_strdup(error->message);

        assert_contains(said, "stray is not");
        assert_null(strstr(said, SECRET));
    }
}

static char *digest_with_key(const char *key)
{
    assert_true(g_file_set_contents("key", key, -1, NULL));
    g_autoptr(TruenasConfig) config = load_good(WITH_HTTP("host: nas, apiKeyFile: key"));

    return g_strdup(config->digest);
}

static void test_the_digest_follows_a_key_file(void **state G_GNUC_UNUSED)
{
    g_autofree char *first = digest_with_key("1-a"), *other = digest_with_key("1-b");

    assert_string_not_equal(first, other);
    assert_text(digest_with_key("1-a\n"), first);
}

static void damage(GRand *random, GString *text)
{
    static const char marks[] = " :,{}[]\n-#&*'\"?|";
    int at = g_rand_int_range(random, 0, (int)text->len - 4);

    if (g_rand_boolean(random))
        g_string_erase(text, at, g_rand_int_range(random, 1, 4));
    else
        g_string_insert_c(text, at, marks[g_rand_int_range(random, 0, sizeof(marks) - 1)]);
}

static void test_damaged_files_load_soundly_or_fail_without_the_secret(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();
    int loaded = 0;

    for (int round = 0; round < 2000; round++) {
        g_autoptr(GString) text = g_string_new(HTTP ZFS ISCSI);
        g_autoptr(GError) error = NULL;

        for (int left = g_rand_int_range(random, 1, 3); left > 0; left--)
            damage(random, text);
        g_autoptr(TruenasConfig) config = load(text->str, &error);
        g_autofree char *said = config ? g_strjoinv("\n", config->warnings) : g_strdup(error->message);

        assert_true(!config != !error);
        if (strstr(said, "Sup3r") || strstr(said, "SecretKey"))
            fail_msg("%s gives %s", text->str, said);
        if (!config)
            continue;
        loaded++;
        assert_true(config->api_key && config->parent && config->portals[0] &&
                    json_number(json_object_array_get_idx(config->groups, 0), "portal"));
        assert_null(strpbrk(config->address, "/@?# \n"));
        assert_null(strpbrk(config->api_key, " \r\n"));
    }
    assert_in_range(loaded, 100, 1900);
}

static void test_a_name_that_passes_is_one_that_the_server_takes(void **state G_GNUC_UNUSED)
{
    static const char letters[] = "aaaaaZZZ00--..::_/@ ";
    g_autoptr(TruenasConfig) config = load_good(HTTP ZFS ISCSI);
    g_autoptr(GRand) random = unit_random();
    g_autoptr(GRegex) good = g_regex_new("^[A-Za-z0-9][-A-Za-z0-9.:]{0,59}\\z", 0, 0, NULL);

    for (int round = 0; round < 5000; round++) {
        g_autofree char *name = random_text(random, round % 2 ? 4 : 70);

        for (char *c = name; round % 3 && *c; c++)
            *c = letters[g_rand_int_range(random, 0, round % 3 == 1 ? 16 : (int)strlen(letters))];
        assert_int_equal(truenas_check_name(config, name, NULL) == 0, g_regex_match(good, name, 0, NULL));
    }
}

static void test_no_target_outside_the_base_name(void **state G_GNUC_UNUSED)
{
    g_autoptr(TruenasConfig) config = load_good(WITH_ISCSI("targetPortal: nas, " GROUPS));

    assert_int_equal(truenas_check_name(config, "IQN.2026-01.a", NULL), -1);
    assert_int_equal(truenas_check_name(config, "iqn-a", NULL), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(test_defaults_are_democratic_csis),
        scratch_test(test_spellings),
        scratch_test(test_errors_name_the_key_and_no_secret),
        scratch_test(test_unused_keys_are_warned_of),
        scratch_test(test_empty_and_needless_keys_get_no_warning),
        scratch_test(test_a_key_at_any_depth_is_reported),
        scratch_test(test_the_digest_follows_a_key_file),
        scratch_test(test_damaged_files_load_soundly_or_fail_without_the_secret),
        scratch_test(test_a_name_that_passes_is_one_that_the_server_takes),
        scratch_test(test_no_target_outside_the_base_name),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
