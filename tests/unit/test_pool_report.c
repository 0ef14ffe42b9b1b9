#include "tests/unit/unit.h"

#include "lib/block/sysfs.h"
#include "tests/unit/pool_fixtures.h"

#include <sys/sysmacros.h>

#define OURS(kind) "diskwarden.version=1,diskwarden.kind=" kind
#define LV(name, size, tags, layout, pool)                                                                   \
    "{'lv_name': '" name "', 'lv_uuid': 'id-" name "', 'lv_size': '" size "', 'lv_tags': '" tags "', "       \
    "'lv_layout': '" layout "', 'pool_lv': '" pool "'}"
#define SEGMENT(disk, name, start, count)                                                                    \
    "{'pv_uuid': '" disk "', 'lv_uuid': 'id-" name "', 'pvseg_start': '" start "', 'pvseg_size': '" count "'}"

/* clang-format off */
static const char shared_group[] =
    "{'report': [{" VG_ROW("1073741824", "536870912") ", 'pv': ["
    PV_ROW("/dev/sdb", "b", "0", "8", "16") ","
    PV_ROW("[unknown]", "c", "1", "-1", "-1") "], 'lv': ["
    LV("root", "268435456", "backup", "linear", "") ","
    LV("vol-thick", "33554432", OURS("vol") ",diskwarden.secret=a/b", "linear", "") ","
    LV("diskwarden-thin", "201326592", OURS("thin"), "thin,pool", "") ","
    LV("[diskwarden-thin_tdata]", "201326592", "", "linear", "") ","
    LV("[diskwarden-thin_tmeta]", "16777216", "", "linear", "") ","
    LV("vol-thin", "8388608", OURS("vol") ",diskwarden.state=erasing-key", "thin,sparse", "diskwarden-thin") ","
    LV("vol-later", "4194304", "diskwarden.version=2,diskwarden.kind=vol", "thin,sparse", "diskwarden-thin") ","
    LV("vol-untagged", "12582912", "", "thin,sparse", "diskwarden-thin") ","
    LV("vm-100-disk-0", "67108864", "", "thin,sparse", "data") "], 'pvseg': ["
    SEGMENT("b", "root", "0", "64") ","
    SEGMENT("b", "vol-thick", "64", "8") ","
    SEGMENT("c", "[diskwarden-thin_tdata]", "0", "48") ","
    SEGMENT("c", "[diskwarden-thin_tmeta]", "48", "4") "]},"
    "{'vg': [], 'pv': [" PV_ROW("/dev/sdd", "d", "0", "8", "48") "], 'lv': []}]}";
/* clang-format on */

static void test_a_group_that_is_shared_with_the_host(void **state G_GNUC_UNUSED)
{
    g_autoptr(GPtrArray) groups = parse_report(shared_group, NULL);
    const Group *group = groups_find(groups, GROUP_UUID);

    assert_non_null(group);
    assert_int_equal(groups->len, 1);
    assert_string_equal(group->pool, "fast");
    assert_int_equal(group->free, 512 * MIB);
    assert_int_equal(group->volumes->len, 3);
    assert_false(group_volume(group, "root") || group_volume(group, "vol-untagged"));
    assert_int_equal(group->thin_pool->size, 192 * MIB);
    assert_int_equal(group->thin_metadata, 16 * MIB);
    assert_int_equal(group->thin_strangers, 12 * MIB);

    const LogicalVolume *thick = group_volume(group, "vol-thick"), *thin = group_volume(group, "vol-thin");
    const GroupDisk *present = group_disk(group, makedev(8, 16)), *missing = group_missing_disk(group);

    assert_string_equal(present->node, "/dev/sdb");
    assert_null(missing->node);
    assert_true(volume_lies_on(group, thick, present) && !volume_lies_on(group, thick, missing));
    assert_true(volume_lies_on(group, thin, missing) && !volume_lies_on(group, thin, present));
    assert_int_equal(g_array_index(thick->runs, ExtentRun, 0).start, 64);
    assert_int_equal(g_array_index(thick->runs, ExtentRun, 0).count, 8);
    assert_int_equal(volume_capacity(thick), 16 * MIB);
    assert_int_equal(volume_capacity(thin), 8 * MIB);
    assert_true(volume_is_half_erased(thin) && !volume_is_half_erased(thick));
    assert_true(volume_is_kind(thin, KIND_VOLUME));
    assert_false(volume_is_kind(group_volume(group, "vol-later"), KIND_VOLUME));
}

static void test_which_devices_a_group_needs(void **state G_GNUC_UNUSED)
{
    g_autoptr(GPtrArray) groups = parse_report(shared_group, NULL);
    g_autoptr(GPtrArray) members = g_ptr_array_new();
    const Group *group = groups->pdata[0];
    BlockDevice disk = { .devno = makedev(8, 16) };

    g_ptr_array_add(members, &disk);
    assert_true(group_needs_device(group, members, NULL));
    assert_true(group_needs_device(group, members, "my--vg-vol--thick"));
    assert_true(group_needs_device(group, members, "my--vg-diskwarden--thin_tdata"));
    assert_false(group_needs_device(group, members, "my--vg-root"));
    disk.devno = makedev(8, 48);
    assert_false(group_needs_device(group, members, NULL));
    assert_false(group_needs_device(group, members, "other-vol--thick"));
}

static void test_an_incomplete_report_is_not_an_empty_one(void **state G_GNUC_UNUSED)
{
    static const char *const texts[] = {
        "",
        "{}",
        "{'report': {}}",
        "  WARNING: a\n{'report': []}",
        "{'report': [{" VG_ROW("8388608", "8388608") ", 'lv': []}]}",
        "{'report': [{" VG_ROW("8388608", "0") ", " ONE_DISK "}]}",
        "{'report': [{" VG_ROW("8388608", "0") ", " ONE_DISK ", 'lv': []}]}",
        "{'report': [{" VG_ROW("8388608", "0") ", " ONE_DISK ", 'lv': 'none'}]}",
        "{'report': [{" VG_ROW("8.00m", "8.00m") ", " ONE_DISK ", 'lv': []}]}",
    };
    g_autoptr(GPtrArray) none = parse_report("{'report': []}", NULL);

    assert_int_equal(none->len, 0);
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
        g_autoptr(GError) error = NULL;
        g_autoptr(GPtrArray) groups = parse_report(texts[i], &error);

        if (groups || !error)
            fail_msg("%s", texts[i]);
    }
    for (size_t length = 0; length < strlen(shared_group); length += 7) {
        g_autofree char *cut = g_strndup(shared_group, length);

        assert_null(parse_report(cut, NULL));
    }
}

/* Replaces a key or a value, which mostly leaves valid JSON, or else any byte. */
static void mangle(GRand *random, GString *text)
{
    static const char *const values[] = {
        "''",
        "'0'",
        "'-1'",
        "'18446744073709551615'",
        "'9007199254740992'",
        "'diskwarden-thin'",
        "'lv'",
        "'b'",
        "7",
        "null",
        "[]",
        "{}",
        "'id-vol-thick'",
        ("'" OURS("thin") "'"),
    };
    size_t at = g_rand_int_range(random, 0, (int)text->len);
    const char *start = strstr(text->str + at, " '"), *end = start ? strchr(start + 2, '\'') : NULL;

    if (!end || g_rand_int_range(random, 0, 8) == 0) {
        text->str[at] = (char)g_rand_int_range(random, 1, 256);
        return;
    }
    at = start + 1 - text->str;
    g_string_erase(text, at, end - start);
    g_string_insert(text, at, values[g_rand_int_range(random, 0, G_N_ELEMENTS(values))]);
}

static void expect_usable(const Group *group)
{
    assert_true(*group->name && group->extent && group->disks->len);
    assert_int_equal(strlen(group->uuid), 32);
    assert_true(group->free <= group->size);
    assert_true(!group->thin_pool || volume_is_kind(group->thin_pool, KIND_THIN_POOL));
    for (guint i = 0; i < group->disks->len; i++) {
        const GroupDisk *disk = group->disks->pdata[i];

        assert_true(disk->uuid && (disk->node || disk->missing));
    }
    for (guint i = 0; i < group->volumes->len; i++) {
        const LogicalVolume *volume = group->volumes->pdata[i];

        assert_true(volume->name && volume_tag(volume, "version"));
        assert_true(volume_capacity(volume) <= volume->size && volume->size < UINT64_MAX / 1000);
        for (guint r = 0; r < volume->runs->len; r++)
            assert_true(g_ptr_array_find(group->disks, g_array_index(volume->runs, ExtentRun, r).disk, NULL));
    }
}

static void test_a_mangled_report_is_refused_or_usable(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();
    unsigned accepted = 0;

    for (int i = 0; i < 2000; i++) {
        g_autoptr(GString) text = g_string_new(shared_group);
        g_autoptr(GError) error = NULL;

        for (int left = g_rand_int_range(random, 1, 5); left > 0; left--)
            mangle(random, text);
        g_autoptr(GPtrArray) groups = parse_report(text->str, &error);

        assert_true(!groups != !error);
        for (guint g = 0; groups && g < groups->len; g++, accepted++)
            expect_usable(groups->pdata[g]);
    }
    assert_in_range(accepted, 400, 1900);
}

static void test_the_kernels_status_of_a_thin_pool(void **state G_GNUC_UNUSED)
{
    static const struct {
        const char *status;
        bool damaged;
        uint64_t used;
        double metadata;
    } cases[] = {
        { "3 1024/4096 100/200 - rw discard_passdown queue_if_no_space - 1024", false, 500, 0.25 },
        { "3 0/4096 200/200 - out_of_data_space discard_passdown error_if_no_space - 1024", false, 1000, 0 },
        { "3 0/4096 0/200 - ro discard_passdown queue_if_no_space - 1024", true, 0, 0 },
        { "3 0/4096 0/200 - rw discard_passdown queue_if_no_space needs_check 1024", true, 0, 0 },
        { "3 0/0 201/200 - rw", false, 1000, 1 },
        { "3 / 5 - rw", false, 1000, 1 },
        { "Fail", true, 1000, 1 },
        { "", true, 1000, 1 },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        ThinUsage usage = thin_usage_parse(cases[i].status, "253:0 253:1 512 0 0", 1000);

        if (!usage.zeroes || usage.damaged != cases[i].damaged || usage.used != cases[i].used ||
            usage.metadata != cases[i].metadata)
            fail_msg("%s", cases[i].status);
    }
    assert_false(thin_usage_parse(cases[0].status, "253:0 253:1 512 0 1 skip_block_zeroing", 1000).zeroes);
    assert_false(thin_usage_parse(cases[0].status, "", 1000).zeroes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_group_that_is_shared_with_the_host),
        cmocka_unit_test(test_which_devices_a_group_needs),
        cmocka_unit_test(test_an_incomplete_report_is_not_an_empty_one),
        cmocka_unit_test(test_a_mangled_report_is_refused_or_usable),
        cmocka_unit_test(test_the_kernels_status_of_a_thin_pool),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
