/* Identity and health of hardware that the test machine lacks, on a made-up sysfs. No device is
 * opened. */
#include "lib/block/health.h"
#include "lib/block/identify.h"
#include "lib/block/sysfs.h"
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define PCI "pci0000:00/0000:00:1f.2/"
#define SCSI PCI "host3/target3:0:1/3:0:1:0/block/sdb"
#define NVME PCI "nvme/nvme0/nvme0n2"
#define VIRTIO PCI "virtio2/block/vdb"
#define USB PCI "usb2/2-1/2-1:1.0/host4/target4:0:0/4:0:0:0/block/sdc"
#define FC PCI "host5/rport-5:0-1/target5:0:0/5:0:0:1/block/sdd"
#define ISCSI "platform/host6/session1/target6:0:0/6:0:0:1/block/sde"
#define SUBSYSTEM "virtual/nvme-subsystem/nvme-subsys1/nvme1n1"
#define FABRIC "virtual/nvme-fabrics/ctl/nvme2/nvme2n1"

/* A serial's page, whose length is more than there is to read. */
#define PAGE_80 "device/vpd_pg80=\1\x80\1\1"
#define DRIVE "nsid=1|device/model=Fast One  |device/serial=S1  "
#define SPELT_OUT "nvme.1e4b-5331-46617374204f6e65-00000001"

/* A made-up zvol is a file "dataset" in its directory, which answers the one request that ZFS adds. */
// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
int __wrap_block_device_open(const BlockDevice *device, GError **error);
int __wrap_ioctl(int fd, unsigned long request, char *answer);

int __wrap_block_device_open(const BlockDevice *device, GError **error)
{
    g_autofree char *path = g_build_filename(device->dir, "dataset", NULL);
    int fd = open(path, O_RDONLY | O_CLOEXEC);

    return fd < 0 ? dw_fail_errno(error, errno, "cannot open %s", device->node) : fd;
}

int __wrap_ioctl(int fd, unsigned long request, char *answer)
{
    errno = ENOTTY;
    if (request != 0x8100127d || read(fd, answer, 256) <= 0)
        return -1;
    g_strchomp(answer);
    return 0;
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)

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
        { "virtual/block/zram1", "", "path:virtual/block/zram1,size=1048576", true },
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
        assert_true(identity_may_be_at(identity, device->dir));
        assert_int_equal(teardown(state) | setup(state), 0);
    }
}

static Identity *stored_as(const char *id, const char *disk)
{
    g_autoptr(json_object) object = json_object_new_object();

    json_set_text(object, "id", id);
    json_set_text(object, "disk", disk);
    return identity_from_json(object, NULL);
}

/* Each `before` is what records and annotations of earlier releases call the disk. */
static void test_drives_and_their_former_names(void **state)
{
    static const struct {
        const char *place, *attributes, *before, *id; /* no id: the same as before */
        bool weak, lun;
    } cases[] = {
        { NVME, DRIVE "|wwid=eui.01|device/transport=pcie", "wwid:eui.01", "serial:Fast_One_S1_1" },
        { NVME, DRIVE "|wwid=" SPELT_OUT, "wwid:" SPELT_OUT, "serial:Fast_One_S1_1" },
        { SUBSYSTEM, DRIVE "|wwid=uuid.1|device/nvme1/transport=pcie", "wwid:uuid.1",
          "serial:Fast_One_S1_1" },
        { NVME, DRIVE "|wwid=eui.01|device/serial=0000", "wwid:eui.01" },
        { NVME, DRIVE "|wwid=eui.01|device/model=nvme_card-pd", "wwid:eui.01" },
        { FABRIC, DRIVE "|wwid=uuid.1|device/transport=tcp", "wwid:uuid.1", .lun = true },
        { SUBSYSTEM, DRIVE "|wwid=eui.01|device/nvme1/transport=rdma", "wwid:eui.01", .lun = true },
        { SUBSYSTEM, DRIVE "|wwid=" SPELT_OUT "|device/nvme3/transport=fc", "wwid:" SPELT_OUT, .lun = true },
        { SUBSYSTEM, DRIVE "|wwid=eui.01", "wwid:eui.01", .lun = true },
        { SCSI, "device/wwid=naa.51|device/vendor=ATA  |" PAGE_80 " Z 1", "wwid:naa.51",
          "wwid:naa.51,serial=Z_1" },
        { SCSI, "device/wwid=t10.ATA  D  Z1|device/vendor=ATA|" PAGE_80 "Z1", "wwid:t10.ATA_D_Z1" },
        { SCSI, "device/wwid=naa.51|device/vendor=ATA", "wwid:naa.51" },
        { SCSI, "device/wwid=naa.51|device/vendor=SEAGATE|" PAGE_80 "Z1", "wwid:naa.51" },
        { USB, "device/wwid=naa.51|" PAGE_80 "Z1", "wwid:naa.51", "wwid:naa.51,serial=Z1", true },
        { USB, "device/wwid=naa.51", "wwid:naa.51", NULL, true },
        { USB, "device/model=M|" PAGE_80 "Z1", "serial:M_Z1", NULL, true },
        { FC, "device/wwid=naa.61|device/vendor=ATA|" PAGE_80 "Z1", "wwid:naa.61", .lun = true },
        { ISCSI, "device/wwid=naa.61|device/vendor=ATA|" PAGE_80 "Z1", "wwid:naa.61", .lun = true },
        { SCSI, "device/wwid=naa.61|../../../../../../../../class/srp_host/host3/x=1", "wwid:naa.61",
          .lun = true },
        { "virtual/block/zd16", "dataset=tank/vm 1", "path:virtual/block/zd16,size=1048576",
          "zvol:tank/vm%201", true },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *below = g_strconcat(cases[i].place, "/p1", NULL);
        g_autofree char *part_before = g_strconcat(cases[i].before, "@32768", NULL);
        g_autoptr(BlockDevice) disk = add(cases[i].place, cases[i].attributes);
        g_autoptr(BlockDevice) part = add(below, "partition=1|start=64");
        g_autoptr(BlockDevice) map = add("virtual/block/dm-0", "dm/name=m|dm/uuid=mpath-1");
        g_autoptr(Identity) old_disk = stored_as(cases[i].before, cases[i].before);
        g_autoptr(Identity) old_part = stored_as(part_before, cases[i].before);

        put_link(map->dir, "slaves", disk->dir);
        g_autoptr(Identity) of_disk = identity_of_device(disk, NULL);
        g_autoptr(Identity) of_part = identity_of_device(part, NULL);
        g_autoptr(Identity) of_map = identity_of_device(map, NULL);
        const BlockDevice *all[] = { disk, part, map };

        assert_string_equal(of_disk->id, cases[i].id ?: cases[i].before);
        assert_string_equal(of_map->id, "dm:mpath-1");
        assert_string_equal(of_map->disk, of_disk->id);
        assert_true(of_disk->weak == cases[i].weak && of_part->weak == cases[i].weak);
        assert_true(identity_match(of_disk, old_disk) && identity_match(of_part, old_part));
        assert_false(identity_match(of_disk, old_part) || identity_match(of_part, old_disk));
        assert_true(identity_overlaps(old_disk, of_part) && identity_overlaps(of_map, old_disk));
        for (size_t j = 0; j < G_N_ELEMENTS(all); j++) {
            bool lun = !cases[i].lun;

            assert_int_equal(block_device_is_lun(all[j], &lun, NULL), 0);
            assert_int_equal(lun, cases[i].lun);
        }
        assert_int_equal(teardown(state) | setup(state), 0);
    }
}

static void test_an_eui_that_passes_swaps_nothing(void **state G_GNUC_UNUSED)
{
    g_autoptr(BlockDevice) first = add(NVME, DRIVE "|wwid=eui.01|device/serial=S2");
    g_autoptr(BlockDevice) second = add(PCI "nvme/nvme1/nvme1n1", DRIVE "|wwid=" SPELT_OUT);
    g_autoptr(Identity) old_second = stored_as("wwid:" SPELT_OUT, "wwid:" SPELT_OUT);
    g_autoptr(Identity) first_before = identity_of_device(first, NULL);
    g_autoptr(Identity) second_before = identity_of_device(second, NULL);
    g_autoptr(GError) error = NULL;

    put(first->dir, "wwid", "nvme.1e4b-5332-46617374204f6e65-00000001", -1);
    put(second->dir, "wwid", "eui.01", -1);
    g_autoptr(Identity) first_after = identity_of_device(first, NULL);
    g_autoptr(Identity) second_after = identity_of_device(second, NULL);

    assert_true(identity_equal(first_before, first_after) && identity_equal(second_before, second_after));
    assert_false(identity_overlaps(first_before, second_after) || identity_match(second_after, first_before));
    assert_int_equal(identity_match(second_after, old_second), IDENTITY_SAME);
    assert_true(identity_overlaps(second_after, old_second) && !identity_overlaps(first_after, old_second));
    assert_int_equal(identity_confirm_alias(second_after, &error), -1);
    assert_string_equal(error->message,
                        "wwid:eui.01 could mean serial:Fast_One_S2_1 as well as serial:Fast_One_S1_1");
}

static void test_disks_with_one_wwid_are_no_twins(void **state G_GNUC_UNUSED)
{
    g_autoptr(BlockDevice) first = add(SCSI, "device/wwid=naa.51|device/vendor=ATA|" PAGE_80 "Z1");
    g_autoptr(Identity) of_first = identity_of_device(first, NULL);

    assert_int_equal(identity_confirm_alias(of_first, NULL), 0);
    g_autoptr(BlockDevice) second = add(USB, "device/wwid=naa.51|" PAGE_80 "Z2");
    g_autoptr(Identity) of_second = identity_of_device(second, NULL);

    assert_false(identity_overlaps(of_first, of_second));
    assert_int_equal(identity_confirm_device(-1, first, NULL), 0);
    assert_int_equal(identity_confirm_alias(of_first, NULL), -1);
}

static void test_zvols_are_known_whatever_their_numbers(void **state G_GNUC_UNUSED)
{
    g_autoptr(BlockDevice) first = add("virtual/block/zd0", "dataset=tank/a");
    g_autoptr(BlockDevice) second = add("virtual/block/zd16", "dataset=tank/b");
    g_autoptr(BlockDevice) closed = add("virtual/block/zd32", "");
    g_autoptr(Identity) before = identity_of_device(first, NULL);

    put(first->dir, "dataset", "tank/b", -1);
    put(second->dir, "dataset", "tank/a", -1);
    g_autoptr(Identity) in_its_place = identity_of_device(first, NULL);
    g_autoptr(Identity) after = identity_of_device(second, NULL);

    assert_true(identity_equal(before, after) && !identity_overlaps(before, in_its_place));
    assert_null(identity_of_device(closed, NULL));
    assert_int_equal(identity_confirm_device(-1, first, NULL), 0);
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

/* The search for twins skips a disk on the word of one attribute. */
static void test_no_disk_is_skipped_that_has_the_identity(void **state)
{
    static const char *const places[] = { SCSI, NVME, VIRTIO, USB, ISCSI, "virtual/block/dm-1" };
    static const char *const attributes[] = {
        "wwid=eui.01",
        "wwid=eui.00",
        "device/wwid=naa.5 1\\0",
        "device/wwid=t10.ATA  M  Z1",
        "serial=a  b#",
        "serial=000",
        "device/serial= S\\0 1",
        (PAGE_80 " Z1"),
        "device/vendor=ATA",
        "device/model=M  1",
        "nsid=1",
        "dm/name=a b",
        "dm/uuid=LVM- a",
        "md/uuid=0a-1b",
        "md/uuid=00",
    };
    g_autoptr(GRand) random = g_rand_new_with_seed(12);

    for (int round = 0; round < 60; round++) {
        g_autoptr(GString) chosen = g_string_new("ro=0");

        for (size_t i = 0; i < G_N_ELEMENTS(attributes); i++)
            if (g_rand_int_range(random, 0, 4) == 0)
                g_string_append_printf(chosen, "|%s", attributes[i]);
        g_autoptr(BlockDevice) disk = add(places[round % G_N_ELEMENTS(places)], chosen->str);
        g_autoptr(Identity) identity = identity_of_device(disk, NULL);

        assert_true(identity_may_be_at(identity, disk->dir));
        assert_int_equal(teardown(state) | setup(state), 0);
    }
}

static void test_a_sick_disk_is_no_twin_of_one_with_another_name(void **state G_GNUC_UNUSED)
{
    g_autoptr(BlockDevice) scsi = add(SCSI, "device/wwid=naa.6001");
    g_autoptr(BlockDevice) virtio = add(VIRTIO, "serial=one");
    g_autoptr(BlockDevice) sick = add(PCI "virtio3/block/vdc", "serial=two");
    g_autofree char *serial = g_strconcat(sick->dir, "/serial", NULL);

    /* Reading it fails, where a real one would hang. */
    assert_int_equal(unlink(serial) | g_mkdir_with_parents(serial, 0700), 0);
    assert_int_equal(identity_confirm_device(-1, scsi, NULL), 0);
    assert_int_equal(identity_confirm_device(-1, virtio, NULL), -1);
    g_autoptr(GPtrArray) drives = identity_list_drives(NULL);

    assert_true(drives && drives->len == 1);
}

/* Reading its serial waits from here on. No test may be left waiting with it. */
static void hang(const BlockDevice *disk)
{
    g_autofree char *serial = g_strconcat(disk->dir, "/serial", NULL);

    assert_int_equal(unlink(serial) | mkfifo(serial, 0600), 0);
    alarm(60);
}

/* Whether a read was waiting. */
static bool answer(const BlockDevice *disk, const char *text)
{
    g_autofree char *serial = g_strconcat(disk->dir, "/serial", NULL);
    dw_autoclose int fd = open(serial, O_WRONLY | O_NONBLOCK | O_CLOEXEC);

    return fd >= 0 && write(fd, text, strlen(text)) == (ssize_t)strlen(text);
}

static void test_a_hung_disk_of_the_same_size_is_no_twin(void **state G_GNUC_UNUSED)
{
    g_autoptr(BlockDevice) healthy = add(VIRTIO, "serial=");
    g_autoptr(BlockDevice) hung = add("pci0000:00/0000:00:05.0/virtio3/block/vdc", "serial=");

    hang(hung);
    assert_int_equal(identity_confirm_device(-1, healthy, NULL), 0);
    assert_false(answer(hung, ""));
    alarm(0);
}

static void test_a_hung_disk_is_waited_for_once_and_then_known(void **state G_GNUC_UNUSED)
{
    g_autoptr(BlockDevice) healthy = add(VIRTIO, "serial=vol10");
    g_autoptr(BlockDevice) hung = add(PCI "virtio3/block/vdc", "serial=");
    g_autoptr(GError) error = NULL;

    hang(hung);
    assert_int_equal(identity_confirm_device(-1, healthy, &error), -1);
    assert_int_equal(error->code, ESTALE);
    assert_string_equal(error->message, "cannot tell /dev/vdb from /dev/vdc, which does not answer");
    /* From then on it is not asked, although its serial is part of the other's. */
    while (!answer(hung, "vol1"))
        g_usleep(1000);
    while (identity_confirm_device(-1, healthy, NULL) < 0)
        g_usleep(1000);
    assert_false(answer(hung, ""));
    alarm(0);
}

static void test_udev_speaks_for_a_hung_disk(void **state)
{
    g_autofree char *sys = g_strconcat(*state, "/sys", NULL);

    sysfs_set_root(sys);
    g_autoptr(BlockDevice) healthy = add(VIRTIO, "serial=one");
    g_autoptr(BlockDevice) linked = add(PCI "virtio3/block/vdc", "serial=");
    g_autoptr(BlockDevice) nameless = add(PCI "virtio4/block/vdd", "serial=");
    g_autofree char *other = prepare(*state, "dev/disk/by-id/virtio-two");
    g_autofree char *ours = prepare(*state, "dev/disk/by-id/virtio-one");
    g_autofree char *record = g_strdup_printf("run/udev/data/b240:%u", minor(nameless->devno));

    hang(linked);
    hang(nameless);
    assert_int_equal(symlink("../../vdc", other), 0);
    put(*state, record, "I:1\nE:ID_PATH=pci-0000:00:1f.2\n", -1);
    assert_int_equal(identity_confirm_device(-1, healthy, NULL), 0);
    assert_false(answer(linked, ""));
    put(*state, record, "I:1\nE:ID_SERIAL=one\nE:ID_PATH=pci-0000:00:1f.2\n", -1);
    assert_int_equal(identity_confirm_device(-1, healthy, NULL), -1);
    /* Of two twins, either may have the link. */
    put(*state, record, "I:1\nE:ID_PATH=pci-0000:00:1f.2\n", -1);
    assert_int_equal(rename(other, ours), 0);
    assert_int_equal(identity_confirm_device(-1, healthy, NULL), -1);
    while (!answer(linked, "one"))
        g_usleep(1000);
    while (!answer(nameless, ""))
        g_usleep(1000);
    sysfs_set_root(*state);
    alarm(0);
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
        sysfs_test(test_drives_and_their_former_names),
        sysfs_test(test_an_eui_that_passes_swaps_nothing),
        sysfs_test(test_disks_with_one_wwid_are_no_twins),
        sysfs_test(test_zvols_are_known_whatever_their_numbers),
        sysfs_test(test_scsi_serial_and_partition),
        sysfs_test(test_unreadable_wwid_is_not_a_missing_one),
        sysfs_test(test_twins_and_multipath),
        sysfs_test(test_no_disk_is_skipped_that_has_the_identity),
        sysfs_test(test_a_sick_disk_is_no_twin_of_one_with_another_name),
        sysfs_test(test_a_hung_disk_of_the_same_size_is_no_twin),
        sysfs_test(test_a_hung_disk_is_waited_for_once_and_then_known),
        sysfs_test(test_udev_speaks_for_a_hung_disk),
        sysfs_test(test_missing_sysfs_is_not_a_missing_device),
        sysfs_test(test_health),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
