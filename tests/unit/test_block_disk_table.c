/* The kernel's lists of disks, for hardware and stacks that the test machine lacks. */
#include "lib/block/disk_table.h"
#include "tests/unit/unit.h"

#include <ftw.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
gboolean __real_g_file_get_contents(const char *path, char **text, gsize *length, GError **error);
gboolean __wrap_g_file_get_contents(const char *path, char **text, gsize *length, GError **error);

/* /proc lies in the made-up sysfs. */
gboolean __wrap_g_file_get_contents(const char *path, char **text, gsize *length, GError **error)
{
    g_autofree char *moved = g_strconcat(sysfs_root(), path, NULL);

    return __real_g_file_get_contents(moved, text, length, error);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)

/* With the index of its disk. The minor number is its own index. */
static const struct {
    const char *name;
    unsigned disk;
} devices[] = {
    { "sda", 0 },          { "sda1", 0 },      { "sda10", 0 },    { "sdaa", 3 },
    { "nvme0n1", 4 },      { "nvme0n1p1", 4 }, { "nvme0n10", 6 }, { "cciss/c0d0", 7 },
    { "cciss/c0d0p2", 7 }, { "dm-1", 9 },      { "dm-10", 10 },
};

static void put(const char *name, const char *text)
{
    g_autofree char *path = g_build_filename(sysfs_root(), name, NULL);
    g_autofree char *parent = g_path_get_dirname(path);

    assert_int_equal(g_mkdir_with_parents(parent, 0700), 0);
    assert_true(g_file_set_contents_full(path, text, -1, G_FILE_SET_CONTENTS_NONE, 0600, NULL));
}

static int remove_one(const char *path, const struct stat *st G_GNUC_UNUSED, int type G_GNUC_UNUSED,
                      struct FTW *walk G_GNUC_UNUSED)
{
    return remove(path);
}

static int setup(void **state)
{
    g_autoptr(GString) sizes = g_string_new("major minor  #blocks  name\n\n");
    g_autoptr(GString) counters = g_string_new(NULL);

    *state = g_dir_make_tmp(NULL, NULL);
    sysfs_set_root(*state);
    for (unsigned i = 0; i < G_N_ELEMENTS(devices); i++) {
        g_string_append_printf(sizes, "%4d %7u %10u %s\n", 240, i, 1000 + i, devices[i].name);
        g_string_append_printf(counters, "%4d %7u %s 1 2 3 4 5 6 %u 8 9 10 11 12 13 %u 15 16 17\n", 240, i,
                               devices[i].name, 2000 + i, 3000 + i);
    }
    put("proc/partitions", sizes->str);
    put("proc/diskstats", counters->str);
    put("dev/block/240:0", "");
    return 0;
}

static int teardown(void **state)
{
    g_autofree char *root = *state;

    return nftw(root, remove_one, 16, FTW_DEPTH | FTW_PHYS);
}

static DiskState look_up(unsigned index, bool *ret_used)
{
    g_autoptr(LoopTable) loops = loop_table_read(NULL);
    g_autoptr(Mounts) mounts = mounts_read("/dev/null", NULL);
    DiskTable *table = disk_table_read(loops);
    DiskState disk;

    disk_table_add_use(table, loops, mounts);
    assert_true(disk_table_get(table, makedev(240, index), &disk, ret_used));
    disk_table_free(table);
    return disk;
}

static void test_a_stacked_device_uses_one_family(void **state)
{
    for (unsigned under = 0; under < G_N_ELEMENTS(devices); under++) {
        g_autofree char *name = g_strdelimit(g_strdup(devices[under].name), "/", '!');
        g_autofree char *link = g_strconcat("devices/virtual/block/dm-10/slaves/", name, NULL);

        put(link, "");
        for (unsigned i = 0; i < G_N_ELEMENTS(devices); i++) {
            bool used;
            DiskState disk = look_up(i, &used);

            assert_int_equal(used, i == under || i == devices[under].disk || devices[i].disk == under);
            assert_true(disk.kibibytes == 1000 + i && disk.written == 2000 + i && disk.discarded == 3000 + i);
        }
        assert_int_equal(teardown(state) | setup(state), 0);
    }
}

static void test_a_drive_that_goes_offline_changes_with_its_partitions(void **state G_GNUC_UNUSED)
{
    bool used;

    put("block/sda/device/state", "running\n");
    uint64_t running = look_up(1, &used).condition, other = look_up(3, &used).condition;

    assert_int_equal(look_up(0, &used).condition, running);
    put("block/sda/device/state", "offline\n");
    assert_int_not_equal(look_up(1, &used).condition, running);
    assert_int_equal(look_up(3, &used).condition, other);
}

static void test_missing_counters_are_not_zero(void **state G_GNUC_UNUSED)
{
    bool used;

    put("proc/diskstats", "");
    assert_int_not_equal(look_up(0, &used).written, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_a_stacked_device_uses_one_family, setup, teardown),
        cmocka_unit_test_setup_teardown(test_a_drive_that_goes_offline_changes_with_its_partitions, setup,
                                        teardown),
        cmocka_unit_test_setup_teardown(test_missing_counters_are_not_zero, setup, teardown),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
