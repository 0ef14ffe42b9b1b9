#include "tests/unit/unit.h"

#include "agent/config/config.h"
#include "agent/config/keys.h"

#include <string.h>

#define CLASS(keys) "storageClassMap: {c: {hostDir: /h, mountDir: /m, " keys "}}"
#define TOP(keys) "{storageClassMap: {}, " keys "}"
#define SELECTOR(keys) CLASS("deviceSelectors: [{" keys "}]")
#define POOL(keys) "pools: {p: {volumeGroup: vg, " keys "}}"

static Settings *parse(const char *text, ConfigReport *report)
{
    g_autoptr(GBytes) content = g_bytes_new(text, strlen(text));
    g_autoptr(GPtrArray) files = g_ptr_array_new();
    ConfigFile file = { .path = "f", .content = content };

    g_ptr_array_add(files, &file);
    return config_parse(&(ConfigSource){ "f", files }, report, NULL);
}

static Settings *parse_valid(const char *text)
{
    g_auto(ConfigReport) report = { 0 };
    Settings *settings = parse(text, &report);

    if (!settings)
        fail_msg("%s\n%s", text, (char *)report.errors->pdata[0]);
    return settings;
}

typedef struct {
    const char *config;
    const char *message; /* a glob */
} Case;

/* Each config must get that one message and no other. */
static void expect_messages(const Case *cases, size_t count, bool refused)
{
    for (const Case *c = cases; c < cases + count; c++) {
        g_auto(ConfigReport) report = { 0 };
        g_autoptr(Settings) settings = parse(c->config, &report);
        GPtrArray *said = report.errors->len ? report.errors : report.warnings;
        const char *first = said->len ? said->pdata[0] : "nothing";

        if (refused != !settings || report.errors->len + report.warnings->len != 1 ||
            !g_pattern_match_simple(c->message, first))
            fail_msg("%s\ngave %u errors and %u warnings: %s", c->config, report.errors->len,
                     report.warnings->len, first);
    }
}

static void test_defaults(void **state G_GNUC_UNUSED)
{
    g_autoptr(Settings) s = parse_valid(CLASS(""));
    const VolumeClass *c = settings_class(s, "c");

    assert_null(s->node_labels[0]);
    assert_string_equal(json_format(s->labels), "{}");
    assert_false(s->set_owner_ref || s->use_node_name_only || s->use_alpha_api || s->use_jobs ||
                 s->remove_taint);
    assert_false(s->job_tolerations || s->taint_key || c->fs_type || c->selector_terms || c->wipe.command);
    assert_int_equal(s->resync_usec, 300 * G_USEC_PER_SEC);
    assert_int_equal(s->max_concurrent_wipes, 4);
    assert_int_equal(c->mode, VOLUME_FILESYSTEM);
    assert_string_equal(c->access_mode, "ReadWriteOnce");
    assert_string_equal(c->name_pattern, "*");
    assert_int_equal(c->wipe.verify, WIPE_VERIFY_SAMPLE);
    assert_int_equal(c->wipe.rate_limit, 0);
    assert_int_equal(c->orphan_policy, ORPHAN_HOLD);
    assert_int_equal(c->device_selectors->len, 0);
}

static void test_text_keeps_its_spelling(void **state G_GNUC_UNUSED)
{
    g_autoptr(Settings) s =
        parse_valid("labelsForPV: {v: 1.10, on: yes, o: 010, none: }\n"
                    "storageClassMap:\n"
                    "  no: &base {hostDir: //a//b/../c/, mountDir: /m/.}\n"
                    "  123: {<<: *base, MOUNTDIR: /n, blockCleanerCommand: [env, 0x10, 'a b']}\n");
    const VolumeClass *first = s->classes->pdata[0], *second = s->classes->pdata[1];
    g_autofree char *argv = g_strjoinv("|", first->wipe.command);

    assert_string_equal(json_format(s->labels),
                        "{\"v\":\"1.10\",\"on\":\"yes\",\"o\":\"010\",\"none\":\"\"}");
    assert_string_equal(first->name, "123");
    assert_string_equal(first->host_dir, "/a/c");
    assert_string_equal(first->mount_dir, "/n");
    assert_string_equal(argv, "env|0x10|a b");
    assert_string_equal(second->name, "no");
    assert_string_equal(second->mount_dir, "/m");
}

static void test_how_to_wipe(void **state G_GNUC_UNUSED)
{
    static const struct {
        const char *config;
        WipeMethod method;
        unsigned passes;
        const char *label;
    } cases[] = {
        { CLASS(""), WIPE_AUTO, 1, "auto" },
        { CLASS("wipeMethod: Shred"), WIPE_SHRED, 3, "shred" },
        { CLASS("wipePasses: '010', wipeMethod: zero"), WIPE_ZERO, 10, "zero" },
        { CLASS("wipeMethod: quick, blockCleanerCommand: ~"), WIPE_QUICK, 1, "quick" },
        { CLASS("blockCleanerCommand: /scripts/blkdiscard.sh"), WIPE_DISCARD, 1, "/scripts/blkdiscard.sh" },
        { CLASS("blockCleanerCommand: [/scripts/quick_reset.sh]"), WIPE_QUICK, 1, "/scripts/quick_reset.sh" },
        { CLASS("blockCleanerCommand: [/scripts/shred.sh]"), WIPE_SHRED, 3, "/scripts/shred.sh" },
        { CLASS("blockCleanerCommand: [/scripts/shred.sh, 2]"), WIPE_SHRED, 2, "/scripts/shred.sh" },
        { CLASS("blockCleanerCommand: [/scripts/shred.sh, 0]"), WIPE_ZERO, 1, "/scripts/shred.sh" },
        { CLASS("blockCleanerCommand: [/scripts/dd_zero.sh]"), WIPE_ZERO, 1, "/scripts/dd_zero.sh" },
        { CLASS("blockCleanerCommand: [/scripts/dd_zero.sh, '2']"), WIPE_ZERO, 2, "/scripts/dd_zero.sh" },
        { CLASS("blockCleanerCommand: [/scripts/dd_zero.sh, 0]"), WIPE_ZERO, 1, "/scripts/dd_zero.sh" },
        { CLASS("blockCleanerCommand: [/opt/shred.sh, 2]"), WIPE_COMMAND, 1, "/opt/shred.sh" },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(Settings) settings = parse_valid(cases[i].config);
        const VolumeClass *c = settings_class(settings, "c");

        if (c->wipe.method != cases[i].method || c->wipe.passes != cases[i].passes ||
            strcmp(c->cleaner_label, cases[i].label) != 0 ||
            !c->wipe.command != (c->wipe.method != WIPE_COMMAND))
            fail_msg("%s: got %s, %u passes", cases[i].config, wipe_method_name(c->wipe.method),
                     c->wipe.passes);
    }
}

static void test_errors(void **state G_GNUC_UNUSED)
{
    static const Case cases[] = {
        { "- a", "f:1: expected a mapping*not a list" },
        { "storageClassMap: |\n  c: {}\n", "f:1: storageClassMap: *remove the | before it" },
        { "storageClassMap:\n  c:\n    hostDir: /h\n",
          "f:3: storageClassMap.c.mountDir: this key is required" },
        { "storageClassMap:\n  c: {}\n  c: {}\n", "f:3: duplicate key \"c\", first given on line 2" },
        { "storageClassMap: {Fast: {hostDir: /h, mountDir: /m}}", "*\"Fast\" is not a Kubernetes name*" },
        { "storageClassMap: {c: {hostDir: h, mountDir: /m}}", "*hostDir: \"h\" is not an absolute path" },
        { "storageClassMap: {c: {hostDir: /h, mountDir: /m/..}}", "*mountDir: cannot be the root*" },
        { "storageClassMap: {c: {hostDir: \"/h\\n\", mountDir: /m}}", "*\"/h\\x0a\" contains a line break*" },
        { CLASS("HostDir: /h"), "*hostDir: given twice, as \"hostDir\" and \"HostDir\"" },
        { CLASS("volumeMode: raw"), "*\"raw\" is not one of: Filesystem, Block" },
        { CLASS("namePattern: 'sd[a'"), "*namePattern: *malformed*" },
        { CLASS("namePattern: [a-z]"), "*namePattern: *needs quotes" },
        { CLASS("blockCleanerCommand: []"), "*names no program*" },
        { CLASS("blockCleanerCommand: /scripts/shred.sh 2"), "*write a list*" },
        { CLASS("blockCleanerCommand: [/scripts/shred.sh, -h]"),
          "*\"-h\" is not a whole number from 0 to 100" },
        { CLASS("blockCleanerCommand: [env], wipeMethod: zero"), "*both say how to wipe*" },
        { CLASS("blockCleanerCommand: [/scripts/shred.sh], wipePasses: 7"), "*wipePasses needs wipeMethod*" },
        { CLASS("wipeMethod: discard, wipePasses: 7"), "*wipePasses needs wipeMethod*" },
        { CLASS("wipePasses: 7"), "*wipePasses needs wipeMethod*" },
        { CLASS("wipeMethod: zero, wipePasses: 0"), "*from 1 to 100" },
        { CLASS("wipeMethod: command"), "*\"command\" is not one of*" },
        { CLASS("wipeRateLimit: 200"), "*is a unit such as Mi or Gi missing?" },
        { TOP("setPVOwnerRef: maybe"), "*neither true nor false" },
        { TOP("minResyncPeriod: 300"), "*not a duration*" },
        { TOP("maxConcurrentWipes: 0"), "*from 1 to 1024" },
        { TOP("orphanPolicy: delete"), "*not one of: hold, wipe, publish" },
        { TOP("useJobForCleaning: yes, jobTolerations: [{value: x}]"),
          "f:1: jobTolerations[0]: *operator Exists" },
    };

    expect_messages(cases, G_N_ELEMENTS(cases), true);
}

static void test_slips_that_would_weaken_a_wipe_are_errors(void **state G_GNUC_UNUSED)
{
    static const Case cases[] = {
        { CLASS("wipeMetod: shred"), "*at risk; did you mean \"wipeMethod\"?" },
        { CLASS("wipe_verify: full"), "*at risk; did you mean \"wipeVerify\"?" },
        { CLASS("wipeMethod: shred, passes: 7"), "*at risk; did you mean \"wipePasses\"?" },
        { CLASS("wipeAlgorithm: shred"),
          "*wipeAlgorithm: unknown key, and to ignore it could put data at risk" },
        { CLASS("unknownDta: wipe"), "*did you mean \"unknownData\"?" },
        { CLASS("unknownData: keep"), "*not one of: hold, wipe, publish" },
        { CLASS("ephemeral: maybe"), "*neither true nor false" },
        { CLASS("podGracePeriod: 0s"), "*not between 1s and 24h" },
        { CLASS("orphanPolciy: hold"), "*at risk; did you mean \"orphanPolicy\"?" },
        { CLASS("wipeMethod: "), "*wipeMethod: has no value*" },
        { TOP("wipeMethod: shred"), "*at risk; \"wipeMethod\" belongs in a class of storageClassMap" },
    };

    expect_messages(cases, G_N_ELEMENTS(cases), true);
}

static void test_slips_that_would_widen_a_selector_are_errors(void **state G_GNUC_UNUSED)
{
    static const Case cases[] = {
        { SELECTOR(""), "*deviceSelectors[0]: has no condition*" },
        { SELECTOR("minSize: 0"), "*has no condition*" },
        { SELECTOR("exclude: [{serial: a}]"), "*deviceSelectors[0]: has no condition*" },
        { SELECTOR("path: a, modle: b"), "*deviceSelectors[0].modle: unknown key*did you mean \"model\"?" },
        { SELECTOR("path: a, colour: b"), "*colour: unknown key*" },
        { SELECTOR("path: a, model: "), "*model: has no value*" },
        { SELECTOR("path: a, model: []"), "*model: the list is empty*" },
        { SELECTOR("path: a, model: [b, '']"), "*model[1]: a pattern is empty" },
        { SELECTOR("path: a, model: !b "), "*unknown YAML tag*" },
        { SELECTOR("path: a, minSize: 500"), "*is a unit*" },
        { SELECTOR("path: a, maxSize: 0"), "*no disk is this small*" },
        { SELECTOR("minSize: 2T, maxSize: 1T"), "*maxSize: is less than minSize" },
        { SELECTOR("path: a, udevProperties: {}"), "*the mapping is empty*" },
        { SELECTOR("path: a, udevProperties: {ID_BUS: }"), "*ID_BUS: a pattern is empty" },
        { SELECTOR("path: a, exclude: "), "*exclude: has no value*" },
        { SELECTOR("path: a, exclude: [{}]"), "*exclude[0]: has no condition*" },
        { SELECTOR("path: a, exclude: [{serial: “S1”}]"), "*contains a curly quote*" },
        { SELECTOR("path: a, exclude: [{path: b, exclude: [{path: c}]}]"),
          "*cannot have an exclude of its own" },
        { CLASS("deviceSelectors: [{path: a}], exclude: [{path: b}]"),
          "*belongs in an item of deviceSelectors" },
    };

    expect_messages(cases, G_N_ELEMENTS(cases), true);
}

static void test_what_existing_configs_may_hold_only_warns(void **state G_GNUC_UNUSED)
{
    static const Case cases[] = {
        { "", "f: storageClassMap: absent or empty*" },
        { TOP("colour: red"), "f:1: colour: unknown key" },
        { TOP("setPVOwnerRefs: true"), "*unknown key; did you mean \"setPVOwnerRef\"?" },
        { TOP("fsType: xfs"), "*unknown key; \"fsType\" belongs in a class*" },
        { TOP("nodeLabelsForPV: [a b]"), "*nodeLabelsForPV[0]: \"a b\" is not a label key*" },
        { TOP("jobTolerations: [{value: x}]"), "*operator Exists" },
        { TOP("minResyncPeriod: 0s"), "*5m is used" },
        { TOP("minResyncPeriod: 1ms"), "*1s is used" },
        { TOP("removeNodeNotReadyTaint: true"), "*does nothing without provisionerNotReadyNodeTaintKey" },
        { CLASS("reclaimPolicy: Delete"), "*reclaimPolicy: unknown key" },
        { CLASS("path: /mnt"), "*path: unknown key" },
        { CLASS("useJobForCleaning: true"), "*belongs at the top level" },
        { CLASS("blockCleanerComand: [x]"), "*did you mean \"blockCleanerCommand\"?" },
        { CLASS("\u00a0fsType: xfs"), "*unknown key; it contains a no-break*" },
        { CLASS("namePattern: ''"), "*namePattern: has no value; \"*\" is used" },
        { CLASS("namePattern: 'a*, b*'"), "*the space around a pattern*" },
        { CLASS("namePattern: '[!a]*'"), "*write [^...]" },
        { CLASS("namePattern: ‘a*’"), "*contains a curly quote" },
        { CLASS("blockCleanerCommand: [/scripts/dd_zero.sh, 0]"), "*one pass is written" },
        { CLASS("blockCleanerCommand: [/scripts/blkdiscard.sh, -z]"), "*ignores \"-z\"*" },
        { CLASS("blockCleanerCommand: [/scripts/shread.sh]"), "*is not a program on this machine*" },
        { CLASS("blockCleanerCommand: [env], wipeVerify: full"), "*do not apply to an external command" },
        { CLASS("wipeMethod: quick, wipeVerify: full"), "*leaves the data on the disk*" },
        { SELECTOR("udevProperties: {id_bus: ata}"), "*letter case counts*" },
    };

    expect_messages(cases, G_N_ELEMENTS(cases), false);
}

static void test_one_slip_in_a_guarded_key_never_passes(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    for (const ConfigKey *key = class_keys.keys; key->name; key++)
        for (int i = 0; i < 50; i++) {
            g_autoptr(GString) typo = g_string_new(key->name);
            int at = g_rand_int_range(random, 0, (int)typo->len);
            g_auto(ConfigReport) report = { 0 };

            if (i % 3 != 0)
                g_string_erase(typo, at, 1);
            if (i % 3 != 1)
                g_string_insert_c(typo, at, "jqxz"[i % 4]);
            if (table_find(&class_keys, typo->str))
                continue;
            g_autofree char *config = g_strdup_printf(CLASS("%s: x"), typo->str);
            g_autofree char *advice = g_strdup_printf("did you mean \"%s\"?", key->name);
            g_autoptr(Settings) settings = parse(config, &report);

            if (!settings != (key->kind == KEY_GUARDED) || report.unknown_keys != 1 ||
                !g_str_has_suffix((settings ? report.warnings : report.errors)->pdata[0], advice))
                fail_msg("%s", typo->str);
        }
}

static void append_random_keys(GRand *random, GString *text, const KeyTable *table)
{
    static const char *const values[] = {
        "~",
        "''",
        "yes",
        "2",
        "1.10",
        "a",
        "-a",
        "1.5h",
        "3Gi",
        "full",
        "wipe",
        "shred",
        "block",
        "'null'",
        "'a: #b'",
        "\"\\x7f\\\"é\"",
        "[]",
        "{}",
        "[a, 010]",
        "{b: 1, a: no}",
        "[{}]",
        "[/scripts/shred.sh, 5]",
        "[{operator: exists}]",
        "[{model: [a, b], rotational: n, udevProperties: {B: 1, A: 2}, exclude: [{maxSize: 1T}]}]",
        "[{matchExpressions: [{key: a, operator: gt, values: 1}]}]",
    };

    for (const ConfigKey *key = table->keys; key->name; key++)
        if (key->kind != KEY_REQUIRED && strcmp(key->name, "storageClassMap") != 0 &&
            g_rand_int_range(random, 0, 12) == 0)
            g_string_append_printf(text, "%s: %s, ", key->name,
                                   values[g_rand_int_range(random, 0, G_N_ELEMENTS(values))]);
}

static void test_a_summary_read_again_means_the_same(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();
    g_autoptr(GRegex) remark = g_regex_new("  # built in.*", 0, 0, NULL);
    unsigned valid = 0;

    for (int i = 0; i < 10000; i++) {
        g_autoptr(GString) text = g_string_new("{");
        g_auto(ConfigReport) report = { 0 };

        append_random_keys(random, text, &top_keys);
        g_string_append(text, "storageClassMap: {c: {hostDir: /h, mountDir: '/m n', ");
        append_random_keys(random, text, &class_keys);
        g_autoptr(Settings) settings = parse(g_string_append(text, "}}}")->str, &report);

        if (!settings) {
            assert_true(g_str_has_prefix(report.errors->pdata[0], "f:1: "));
            continue;
        }
        g_autofree char *summary = config_summary(settings);
        g_autoptr(Settings) again = parse_valid(summary);
        g_autofree char *expected = g_regex_replace_literal(remark, summary, -1, 0, "", 0, NULL);
        g_autofree char *second = config_summary(again);

        assert_string_equal(second, expected);
        valid++;
    }
    assert_in_range(valid, 1000, 9000);
}

static void test_pools_have_defaults_and_inherit_the_effort_of_a_wipe(void **state G_GNUC_UNUSED)
{
    g_autoptr(Settings) s = parse_valid(
        "pools:\n"
        "  b: {deviceSelectors: [{transport: nvme}], thin: yes, overcommit: 1.5, wipeVerify: sample}\n"
        "  a: {volumeGroup: 010}\n"
        "wipeVerify: full\nwipeRateLimit: 200Mi\n");
    g_autoptr(Settings) none = parse_valid(TOP("pools: {}"));
    const PoolConfig *a = s->pools->pdata[0], *b = settings_pool(s, "b");

    assert_string_equal(a->volume_group, "010");
    assert_true(!a->thin && a->overcommit == 1 && b->thin && b->overcommit == 1.5);
    assert_int_equal(a->wipe.method, WIPE_AUTO);
    assert_int_equal(a->wipe.verify, WIPE_VERIFY_FULL);
    assert_int_equal(b->wipe.verify, WIPE_VERIFY_SAMPLE);
    assert_int_equal(b->wipe.rate_limit, 200 << 20);
    assert_int_equal(b->device_selectors->len, 1);
    assert_int_equal(s->csi_drivers->len, 1);
    assert_int_equal(none->csi_drivers->len, 0);
}

static void test_mistakes_in_pools(void **state G_GNUC_UNUSED)
{
    static const Case cases[] = {
        { "pools: [fast]", "f:1: pools: expected a mapping*" },
        { "pools: {p: {}}", "f:1: pools.p: needs either deviceSelectors*or volumeGroup*" },
        { "pools: {p: }", "f:1: pools.p: *" },
        { POOL("deviceSelectors: [{path: a}]"), "*pools.p: needs either deviceSelectors*" },
        { "pools: {p: {deviceSelectors: [{}]}}", "*pools.p.deviceSelectors[0]: has no condition*" },
        { "pools: {Fast: {volumeGroup: vg}}", "*pools.Fast: a pool's name has up to 32 small letters*" },
        { "pools: {a.b: {volumeGroup: vg}}", "*a pool's name has*" },
        { "pools: {p: {volumeGroup: /dev/vg}}", "*\"/dev/vg\" is not the name of a volume group*" },
        { "pools: {p: {volumeGroup: -f}}", "*\"-f\" is not the name of a volume group*" },
        { "pools:\n  a: {volumeGroup: vg}\n  b: {volumeGroup: vg}",
          "f:3: pools.b: the pool a has the volumeGroup vg too" },
        { POOL("thinn: true"), "*did you mean \"thin\"?" },
        { POOL("thin: "), "*thin: has no value*" },
        { "pools: {p: {deviceSelectors: [{path: a}], transport: nvme}}",
          "*\"transport\" belongs in*deviceSelectors*" },
        { POOL("reclaimPolicy: Retain"), "*reclaimPolicy: unknown key*" },
        { POOL("overcommit: 2"), "*pools.p: overcommit needs thin: true" },
        { POOL("OverCommit: 2"), "*pools.p: overcommit needs thin: true" },
        { POOL("thin: true, overcommit: 150%"), "*a ratio from 1 to 100, such as 1.5, and not \"150%\"" },
        { POOL("thin: true, overcommit: '1,5'"), "*such as 1.5, and not \"1,5\"" },
        { POOL("thin: true, overcommit: 0.5"), "*a ratio from 1 to 100*" },
        { POOL("thin: true, overcommit: 150"), "*a ratio from 1 to 100*" },
        { POOL("wipeMethod: quick"), "*pools.p: the wipeMethod quick cannot erase a logical volume" },
        { POOL("thin: true, wipeMethod: shred"), "*pools.p: *remove wipeMethod, or thin" },
        { TOP("csiDrivers: [{backend: pool}]"), "*\"pool\" is not one of: truenas, proxmox, hetzner" },
        { POOL("") "\ncsiDrivers: [{backend: proxmox, name: pool.diskwarden.io}]", "*is given twice" },
    };

    expect_messages(cases, G_N_ELEMENTS(cases), true);
}

static void append_random_pool(GRand *random, GString *text, const char *name)
{
    static const char *const choices[][5] = {
        { "volumeGroup: vg", "volumeGroup: 'no'", "volumeGroup: 1.10", "deviceSelectors: [{minSize: 1T}]",
          "deviceSelectors: [{model: 'a: #b', exclude: [{serial: 010}]}]" },
        { "thin: true", "thin: Yes", "thin: off" },
        { "overcommit: 1", "overcommit: 1.2345678" },
        { "wipeMethod: auto", "wipeMethod: Shred" },
        { "wipeVerify: full" },
        { "wipeRateLimit: 1.5G", "wipeRateLimit: 0" },
    };

    g_string_append_printf(text, "  %s:\n", name);
    for (size_t i = 0; i < G_N_ELEMENTS(choices); i++) {
        const char *line = choices[i][g_rand_int_range(random, 0, G_N_ELEMENTS(choices[i]))];

        if (line)
            g_string_append_printf(text, "    %s\n", line);
    }
}

static void test_a_summary_of_pools_read_again_means_the_same(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();
    unsigned valid = 0;

    for (int i = 0; i < 500; i++) {
        g_autoptr(GString) text = g_string_new(i % 2 ? "csiDrivers: [{backend: hetzner}]\n" : "");
        g_auto(ConfigReport) report = { 0 };

        append_random_pool(random, g_string_append(text, "wipeRateLimit: 7Mi\npools:\n"), "no");
        append_random_pool(random, text, "010");
        g_autoptr(Settings) settings = parse(text->str, &report);

        if (!settings) {
            assert_true(g_pattern_match_simple("f:*: pools.*", report.errors->pdata[0]));
            continue;
        }
        g_autofree char *summary = config_summary(settings);
        g_autoptr(Settings) again = parse_valid(summary);
        g_autofree char *second = config_summary(again);

        assert_string_equal(second, summary);
        assert_int_equal(again->csi_drivers->len, 1 + i % 2);
        for (guint p = 0; p < 2; p++) {
            const PoolConfig *pool = settings->pools->pdata[p], *read = settings_pool(again, pool->name);

            assert_true(read->thin == pool->thin && read->overcommit == pool->overcommit);
            assert_true(read->wipe.method == pool->wipe.method && read->wipe.passes == pool->wipe.passes);
            assert_true(read->wipe.verify == pool->wipe.verify);
            assert_true(read->wipe.rate_limit == pool->wipe.rate_limit);
            assert_true(pool->thin || pool->overcommit == 1);
        }
        valid++;
    }
    assert_in_range(valid, 100, 450);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_defaults),
        cmocka_unit_test(test_text_keeps_its_spelling),
        cmocka_unit_test(test_how_to_wipe),
        cmocka_unit_test(test_errors),
        cmocka_unit_test(test_slips_that_would_weaken_a_wipe_are_errors),
        cmocka_unit_test(test_slips_that_would_widen_a_selector_are_errors),
        cmocka_unit_test(test_what_existing_configs_may_hold_only_warns),
        cmocka_unit_test(test_one_slip_in_a_guarded_key_never_passes),
        cmocka_unit_test(test_a_summary_read_again_means_the_same),
        cmocka_unit_test(test_pools_have_defaults_and_inherit_the_effort_of_a_wipe),
        cmocka_unit_test(test_mistakes_in_pools),
        cmocka_unit_test(test_a_summary_of_pools_read_again_means_the_same),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
