/* Identity and health of hardware that the test machine lacks, on a made-up sysfs. No device is opened. */
#include "lib/block/health.h"
#include "lib/block/identify.h"
#include "tests/unit/unit.h"

#include <ftw.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define PCI "pci0000:00/0000:00:1f.2/"
#define SCSI PCI "host3/target3:0:1/3:0:1:0/block/sdb"
#define NVME PCI "nvme/nvme0/nvme0n2"
#define VIRTIO PCI "virtio2/block/vdb"

static int setup(void **state)
{
    *state = g_dir_make_tmp(NULL, NULL);
    sysfs_set_root(*state);
    return 0;
}

static int remove_one(const char *path, const struct stat *st G_GNUC_UNUSED, int type G_GNUC_UNUSED,
                      struct FTW *walk G_GNUC_UNUSED)
{
    return remove(path);
}

static int teardown(void **state)
{
    g_autofree char *root = *state;

    return nftw(root, remove_one, 16, FTW_DEPTH | FTW_PHYS);
}

static char *prepare(const char *dir, const char *name)
{
    char *path = g_canonicalize_filename(name, dir);
    g_autofree char *parent = g_path_get_dirname(path);

    assert_int_equal(g_mkdir_with_parents(parent, 0700), 0);
    return path;
}

static void put(const char *dir, const char *name, const char *value, ssize_t length)
{
    g_autofree char *path = prepare(dir, name);

    assert_true(g_file_set_contents_full(path, value, length, G_FILE_SET_CONTENTS_CONSISTENT, 0600, NULL));
}

static void put_link(const char *dir, const char *subdir, const char *target)
{
    g_autofree char *name = g_strconcat(subdir, strrchr(target, '/'), NULL);
    g_autofree char *path = prepare(dir, name);

    assert_int_equal(symlink(target, path), 0);
}

/* A device of 1 MiB. `attributes` is "name=value|name=value". */
static BlockDevice *add(const char *place, const char *attributes)
{
    static unsigned minor;
    g_autofree char *dir = g_strconcat(sysfs_root(), "/devices/", place, NULL);
    g_autofree char *devno = g_strdup_printf("240:%u\n", minor++);
    g_auto(GStrv) pairs = g_strsplit(attributes, "|", -1);

    put(dir, "dev", devno, -1);
    put(dir, "size", "2048\n", -1);
    for (char **pair = pairs; *pair; pair++) {
        g_auto(GStrv) parts = g_strsplit(*pair, "=", 2);
        g_autofree char *line = g_strconcat(parts[1], "\n", NULL);

        put(dir, parts[0], line, -1);
    }
    if (!sysfs_has(dir, "partition"))
        put_link(sysfs_root(), "block", dir);
    return block_device_at(dir, NULL);
}

static void test_names(void **state)
{
    static const struct {
        const char *place, *attributes, *id;
        bool weak;
    } cases[] = {
        { SCSI, "device/wwid=naa.5000c500a1b2c3d4|device/serial=S", "wwid:naa.5000c500a1b2c3d4", false },
        { SCSI, "device/wwid=t10.ATA     Disk  One   Z1\\0\\0", "wwid:t10.ATA_Disk_One_Z1", false },
        { SCSI, "device/wwid=naa.60000000000000000e00000000010001",
          "wwid:naa.60000000000000000e00000000010001", false },
        { SCSI, "device/wwid=naa.5000000000000001|device/serial=S1|device/vendor=V  |device/model=M 2",
          "serial:V_M_2_S1", false },
        { NVME, "wwid=eui.0025385b71b07e2f|nsid=2", "wwid:eui.0025385b71b07e2f", false },
        { NVME, "wwid=eui.0000000000000000|nsid=2|device/serial=S|device/model=M", "serial:M_S_2", false },
        { VIRTIO, "serial=vol@1#\xff|device/vendor=0x1af4", "serial:vol%401%23%FF", false },
        { VIRTIO, "serial=", "path:pci0000:00/0000:00:1f.2,size=1048576", true },
        { PCI "virtio7/block/vdz", "serial=0000", "path:pci0000:00/0000:00:1f.2,size=1048576", true },
        { SCSI, "", "path:" PCI "scsi:0:1:0,size=1048576", true },
        { PCI "host9/target9:0:1/9:0:1:0/block/sdq", "", "path:" PCI "scsi:0:1:0,size=1048576", true },
        { PCI "ata7/host6/target6:0:0/6:0:0:0/block/sdc", "../../../../../ata_port/ata7/port_no=2",
          "path:" PCI "ata-2/scsi:0:0:0,size=1048576", true },
        { "virtual/block/zd16", "", "path:virtual/block/zd16,size=1048576", true },
        { "virtual/block/dm-3", "dm/name=vg-a|dm/uuid=LVM-abc", "dm:LVM-abc", false },
        { "virtual/block/dm-3", "dm/name=plain|dm/uuid=", "dm-name:plain", true },
        { "virtual/block/dm-3", "dm/name=c|dm/uuid=CRYPT-PLAIN-c", "dm:CRYPT-PLAIN-c", true },
        { "virtual/block/md1", "md/uuid=0a1b-2c", "md:0a1b-2c", false },
        { "virtual/block/md1", "md/uuid=0000-00", "path:virtual/block/md1,size=1048576", true },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(BlockDevice) device = add(cases[i].place, cases[i].attributes);
        g_autoptr(Identity) identity = identity_of_device(device, NULL);

        assert_string_equal(identity->id, cases[i].id);
        assert_string_equal(identity->disk, cases[i].id);
        assert_int_equal(identity->weak, cases[i].weak);
        assert_int_equal(teardown(state) | setup(state), 0);
    }
}

static void test_scsi_serial_and_partition(void **state G_GNUC_UNUSED)
{
    g_autoptr(BlockDevice) disk = add(SCSI, "device/vendor=ACME|device/model=Disk");
    g_autoptr(BlockDevice) part = add(SCSI "/sdb1", "partition=1|start=64|size=128");

    put(disk->dir, "device/vpd_pg80", "\0\x80\0\6  Z9\0\0junk", 14);
    g_autoptr(Identity) identity = identity_of_device(part, NULL);
    g_autoptr(GPtrArray) partitions = block_device_partitions(disk, NULL);

    assert_string_equal(identity->id, "serial:ACME_Disk_Z9@32768");
    assert_string_equal(identity->disk, "serial:ACME_Disk_Z9");
    assert_true(identity->start == 32768 && identity->length == 65536);
    assert_int_equal(partitions->len, 1);
    assert_true(part->disk_devno == disk->devno);
}

static void test_unreadable_wwid_is_not_a_missing_one(void **state G_GNUC_UNUSED)
{
    g_autoptr(BlockDevice) good = add(VIRTIO, "serial=A");
    g_autoptr(BlockDevice) bad = add(SCSI, "device/wwid/directory=1|device/serial=S");
    g_autoptr(GError) error = NULL;

    assert_null(identity_of_device(bad, &error));
    assert_non_null(strstr(error->message, "device/wwid"));
    g_clear_error(&error);
    assert_int_equal(identity_confirm_device(-1, good, &error), -1);
    assert_non_null(strstr(error->message, "cannot tell /dev/vdb from /dev/sdb"));
}

static void test_twins_and_multipath(void **state G_GNUC_UNUSED)
{
    g_autoptr(BlockDevice) first = add(SCSI, "device/wwid=naa.6001");
    g_autoptr(BlockDevice) part = add(SCSI "/sdb1", "partition=1|start=64");
    g_autoptr(BlockDevice) empty = add(PCI "host5/block/sdd", "device/wwid=naa.6001|size=0");
    g_autoptr(GError) error = NULL;

    assert_int_equal(identity_confirm_device(-1, first, NULL), 0);
    g_autoptr(BlockDevice) second = add(PCI "host4/block/sdc", "device/wwid=naa.6001");
    g_autoptr(BlockDevice) map = add("virtual/block/dm-0", "dm/name=mpatha|dm/uuid=mpath-36001");

    assert_int_equal(identity_confirm_device(-1, part, &error), -1);
    assert_int_equal(error->code, ESTALE);
    assert_string_equal(error->message, "/dev/sdb and /dev/sdc have the same identity, wwid:naa.6001");

    put_link(map->dir, "slaves", first->dir);
    put_link(map->dir, "slaves", second->dir);
    g_autoptr(Identity) of_map = identity_of_device(map, NULL);
    g_autoptr(Identity) of_path = identity_of_device(second, NULL);

    assert_int_equal(identity_confirm_device(-1, map, NULL), 0);
    assert_true(identity_overlaps(of_map, of_path) && !identity_equal(of_map, of_path));
}

static void test_missing_sysfs_is_not_a_missing_device(void **state G_GNUC_UNUSED)
{
    g_autoptr(GError) unmounted = NULL;
    g_autoptr(GError) gone = NULL;

    assert_null(block_device_new(1, &unmounted));
    put(sysfs_root(), "dev/block/other", "", 0);
    assert_null(block_device_new(1, &gone));
    assert_int_not_equal(unmounted->code, ENXIO);
    assert_int_equal(gone->code, ENXIO);
}

static void test_health(void **state G_GNUC_UNUSED)
{
    static const struct {
        const char *state;
        bool failing;
    } cases[] = {
        { "running", false }, { "blocked", false },          { "live", false }, { "resetting", false },
        { "offline", true },  { "transport-offline", true }, { "dead", true },
    };
    g_autoptr(BlockDevice) disk = add(SCSI, "ro=1|device/ioerr_cnt=0x1f");
    g_autoptr(BlockDevice) part = add(SCSI "/sdb1", "partition=1|start=64|ro=0");
    Health health;

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        put(disk->dir, "device/state", cases[i].state, -1);
        health_read(part, &health);
        assert_true(health.read_only && health.has_io_errors && health.io_errors == 31 && !health.has_nvme);
        assert_int_equal(health.failing != NULL, cases[i].failing);
    }
}

#define sysfs_test(test) cmocka_unit_test_setup_teardown(test, setup, teardown)

int main(void)
{
    const struct CMUnitTest tests[] = {
        sysfs_test(test_names),
        sysfs_test(test_scsi_serial_and_partition),
        sysfs_test(test_unreadable_wwid_is_not_a_missing_one),
        sysfs_test(test_twins_and_multipath),
        sysfs_test(test_missing_sysfs_is_not_a_missing_device),
        sysfs_test(test_health),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
