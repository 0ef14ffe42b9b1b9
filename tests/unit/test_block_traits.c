/* The traits of disks that the test machine lacks, on a made-up sysfs. */
#include "lib/block/traits.h"
#include "tests/unit/unit.h"

#include <ftw.h>
#include <stdio.h>

#define THIN "queue/write_zeroes_max_bytes=4096|queue/discard_max_bytes=4096|"
#define ZEROING_MODE "device/scsi_disk/3:0:1:0/zeroing_mode="
#define SLAVE(name) "slaves/" name "/dev=8:0|slaves/" name "/size=8|slaves/" name "/"

static int remove_one(const char *path, const struct stat *st G_GNUC_UNUSED, int type G_GNUC_UNUSED,
                      struct FTW *walk G_GNUC_UNUSED)
{
    return remove(path);
}

/* `attributes` is "name=value|name=value". */
static DiskTraits traits_of(const char *attributes)
{
    g_autofree char *dir = g_dir_make_tmp(NULL, NULL);
    g_auto(GStrv) pairs = g_strsplit(attributes, "|", -1);

    for (char **pair = pairs; *pair && **pair; pair++) {
        g_auto(GStrv) parts = g_strsplit(*pair, "=", 2);
        g_autofree char *path = g_build_filename(dir, parts[0], NULL);
        g_autofree char *parent = g_path_get_dirname(path);

        assert_int_equal(g_mkdir_with_parents(parent, 0700), 0);
        assert_true(g_file_set_contents_full(path, parts[1], -1, G_FILE_SET_CONTENTS_NONE, 0600, NULL));
    }
    DiskTraits traits = traits_read(&(BlockDevice){ .disk_dir = dir });

    assert_int_equal(nftw(dir, remove_one, 16, FTW_DEPTH | FTW_PHYS), 0);
    return traits;
}

static void test_the_queue_says_what_a_disk_can_do(void **state G_GNUC_UNUSED)
{
    DiskTraits disk =
        traits_of("queue/rotational=1|queue/write_zeroes_max_bytes=0|queue/discard_max_bytes=0");
    DiskTraits drive = traits_of(THIN "queue/rotational=0|nsid=1");

    assert_true(disk.rotational && !disk.nvme && !disk.offloads && !disk.discards && !disk.offload_unmaps);
    assert_true(!drive.rotational && drive.nvme && drive.offloads && drive.discards && !drive.unmapped_zero);
}

static void test_an_offload_unmaps_if_it_does_on_every_disk_below(void **state G_GNUC_UNUSED)
{
    assert_true(traits_of(THIN).offload_unmaps);
    assert_true(traits_of(THIN ZEROING_MODE "writesame_16_unmap").offload_unmaps);
    assert_false(traits_of(THIN ZEROING_MODE "writesame").offload_unmaps);
    assert_true(traits_of(THIN SLAVE("sda") ZEROING_MODE "writesame_10_unmap").offload_unmaps);
    assert_false(
        traits_of(THIN SLAVE("sda") ZEROING_MODE "writesame_10_unmap|" SLAVE("sdb") ZEROING_MODE "writesame")
            .offload_unmaps);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_queue_says_what_a_disk_can_do),
        cmocka_unit_test(test_an_offload_unmaps_if_it_does_on_every_disk_below),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
