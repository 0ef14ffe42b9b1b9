#include "tests/unit/unit.h"

#include "lib/base/text.h"
#include "provisioner/local/sources/selectors/verdict.h"
#include "tests/unit/selector_fixtures.h"

#include <string.h>

typedef struct {
    const char *node;
    const char *transport;
    const char *vendor;
    const char *model;
    const char *serial;
    const char *wwid;
    unsigned nsid;
} Sample;

static HostDisk *disk_of(const Sample *sample)
{
    HostDisk *disk = host_disk_new(sample->node);

    disk->transport = sample->transport;
    disk->vendor = g_strdup(sample->vendor);
    disk->model = g_strdup(sample->model);
    disk->serial = g_strdup(sample->serial);
    disk->wwid = g_strdup(sample->wwid);
    disk->nsid = sample->nsid;
    return disk;
}

static void test_foreign_devices(void **state G_GNUC_UNUSED)
{
    static const struct {
        const char *kind; /* NULL for a disk of the node's own */
        Sample sample;
    } cases[] = {
        { "loop", { "/dev/loop3" } },
        { "device-mapper", { "/dev/dm-0" } },
        { "md array", { "/dev/md127" } },
        { "ZFS", { "/dev/zd16" } },
        { "RAM", { "/dev/zram0" } },
        { "optical", { "/dev/sr0", "sata" } },
        { "RBD", { "/dev/rbd0" } },
        { "network block", { "/dev/nbd0" } },
        { "DRBD", { "/dev/drbd1000" } },
        { "not a SCSI", { "/dev/xvdf" } },
        { "not a SCSI", { "/dev/ublkb0" } },
        { "not a SCSI", { "/dev/pxd/pxd1" } },
        { "not a SCSI", { "/dev/mmcblk0", "mmc" } },
        { "Hetzner", { "/dev/sdb", NULL, "HC", "Volume", "101234567" } },
        { "DigitalOcean", { "/dev/sda", NULL, "DO", "Volume", "db-data" } },
        { "Linode", { "/dev/sdc", NULL, "Linode", "Volume", "pvc0123" } },
        { "Scaleway", { "/dev/sdb", NULL, "SCW", "sbs", "volume-1" } },
        { "Scaleway", { "/dev/sdb", NULL, "SCW", "b_ssd", "volume-1" } },
        { "EBS", { "/dev/nvme1n1", "nvme", NULL, "Amazon Elastic Block Store", "vol04bfba0a58c4ffdae" } },
        { "Google", { "/dev/sdb", NULL, "Google", "PersistentDisk", "data" } },
        { "Google", { "/dev/nvme0n2", "nvme", NULL, "nvme_card-pd", "nvme_card-pd" } },
        { "Azure", { "/dev/sdc", NULL, "Msft", "Virtual Disk" } },
        { "Azure", { "/dev/nvme0n2", "nvme", NULL, "MSFT NVMe Accelerator v1.0" } },
        { "Oracle", { "/dev/sdb", NULL, "ORACLE", "BlockVolume" } },
        { "Alibaba", { "/dev/nvme1n1", "nvme", NULL, "Alibaba Cloud Elastic Block Storage" } },
        { "Tencent", { "/dev/vdb", "virtio", "0x1af4", NULL, "disk-a1b2c3d4" } },
        { "Vultr", { "/dev/vdb", "virtio", "0x1af4", NULL, "ewr-2f5d7a314fe44f" } },
        { "Nutanix", { "/dev/sdb", NULL, "NUTANIX", "VDISK" } },
        { "vSphere", { "/dev/sdb", "spi", "VMware", "Virtual disk" } },
        { "vSphere", { "/dev/nvme0n2", "nvme", NULL, "VMware Virtual NVMe Disk" } },
        { "Proxmox", { "/dev/sdb", NULL, "QEMU", "QEMU HARDDISK", NULL, "naa.5056432d49443031" } },
        { "CSI", { "/dev/sda", NULL, "QEMU", "QEMU HARDDISK", "pvc-0c1d2e3f-4a5b" } },
        { "Cinder", { "/dev/vdb", "virtio", "0x1af4", NULL, "0c1d2e3f-4a5b-4c6d-8" } },
        { "Cinder", { "/dev/sdb", NULL, "QEMU", "QEMU HARDDISK", "0c1d2e3f-4a5b-4c6d-8e7f-0123456789ab" } },
        { "cloud volume", { "/dev/vdb", "virtio", "0x1af4", NULL, "0c1d2e3f4a5b4c6d8e7f" } },
        { "Longhorn", { "/dev/sdb", "iscsi", "IET", "VIRTUAL-DISK", "beaf11" } },
        { "TrueNAS", { "/dev/sdb", NULL, "TrueNAS", "iSCSI Disk" } },
        { "SCSI target", { "/dev/sdb", NULL, "LIO-ORG", "disk0" } },
        { "SPDK", { "/dev/nvme1n1", "nvme", NULL, "SPDK bdev Controller" } },
        { "iSCSI", { "/dev/sdb", "iscsi", "NETAPP", "LUN C-Mode" } },
        { "Fibre", { "/dev/sdb", "fc", "PURE", "FlashArray" } },
        { "Fibre", { "/dev/sdb", "fcoe", "PURE", "FlashArray" } },
        { "RDMA", { "/dev/sdb", "srp", "DDN" } },

        { NULL, { "/dev/sdaa", "sas", "SEAGATE", "ST8000NM0075", "ZA1234560000R7" } },
        { NULL, { "/dev/nvme0n1", "nvme", NULL, "INTEL SSDPE2KX040T8", "PHLJ012345674P0DGN00" } },
        { NULL, { "/dev/nvme1n1", "nvme", NULL, "Amazon EC2 NVMe Instance Storage", "AWS1234567890" } },
        { NULL, { "/dev/nvme0n1", "nvme", NULL, "nvme_card", "nvme_card" } },
        { NULL, { "/dev/sdb", NULL, "Google", "EphemeralDisk", "local-ssd-0" } },
        { NULL, { "/dev/nvme1n1", "nvme", NULL, "Microsoft NVMe Direct Disk v2" } },
        { NULL, { "/dev/sdb", NULL, "QEMU", "QEMU HARDDISK", "data1", "naa.5000c50000000001" } },
        { NULL, { "/dev/vdb", "virtio", "0x1af4", NULL, "data1" } },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(HostDisk) disk = disk_of(&cases[i].sample);
        const char *kind = foreign_kind(disk);

        if (cases[i].kind ? !kind || !strstr(kind, cases[i].kind) : kind != NULL)
            fail_msg("case %zu, %s: %s", i, disk->node, kind ? kind : "taken for a local disk");
    }
}

static void test_stable_link(void **state G_GNUC_UNUSED)
{
    static const Sample sata = { "/dev/sdb", "sata", "ATA", "WDC WD40", "WD-WX 11", "naa.50014ee2b" };
    static const Sample bare = { "/dev/sdb", NULL, "QEMU", "QEMU HARDDISK" };
    static const Sample long_wwn = { "/dev/sdb", "sas", "HP",
                                     "LV",       NULL,  "naa.600508b1001c00000000000000000002" };
    static const Sample usb = { "/dev/sdb", "usb", "ASMT", "2115", NULL, "naa.5000000000000001" };
    static const Sample virtio = { "/dev/vdb", "virtio", NULL, NULL, "data" };
    static const Sample nvme = { "/dev/nvme0n2", "nvme", NULL, "Fast One", "S1", "eui.0025", 2 };
    static const Sample plain_nvme = {
        "/dev/nvme0n1", "nvme", NULL, "M", "S1", "nvme.1b36-5331-4d-00000001", 1
    };
    static const struct {
        const Sample *sample;
        const char *names;
        const char *best;
    } cases[] = {
        { &sata, "ata-WDC_WD40_WD-WX_11 scsi-350014ee2b wwn-0x50014ee2b", "wwn-0x50014ee2b" },
        { &sata, "ata-WDC_WD40_WD-WX_11 scsi-350014ee2b", "scsi-350014ee2b" },
        { &sata, "ata-WDC_WD40_WD-WX_11 wwn-0x50014ee2c", "ata-WDC_WD40_WD-WX_11" },
        { &sata, "ata-WDC_WD40_AWD-WX_11 ata-WDC_WD40_WD-WX_11-part1 lvm-pv-uuid-WD-WX_11", NULL },
        { &sata, "../by-label/wwn-0x50014ee2b", NULL },
        { &bare, "scsi-0QEMU_QEMU_HARDDISK_drive-scsi1", NULL },
        { &long_wwn, "wwn-0x600508b1001c0000", NULL },
        { &usb, "usb-ASMT_2115_0000-0:0 wwn-0x5000000000000001", NULL },
        { &virtio, "virtio-data virtio-old-data", "virtio-data" },
        { &virtio, "virtio-old-data", NULL },
        { &nvme, "nvme-Fast_One_S1 nvme-Fast_One_S1_2 nvme-eui.0025", "nvme-eui.0025" },
        { &nvme, "nvme-Fast_One_S1 nvme-Fast_One_S1_2", "nvme-Fast_One_S1_2" },
        { &nvme, "nvme-Fast_One_S1 nvme-Fast_One_S1_1 nvme-eui.0026", NULL },
        { &plain_nvme, "nvme-M_S1 nvme-M_S1_1 nvme-nvme.1b36-5331-4d-00000001", "nvme-M_S1_1" },
        { &plain_nvme, "nvme-M_S1 nvme-nvme.1b36-5331-4d-00000001", "nvme-nvme.1b36-5331-4d-00000001" },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(HostDisk) disk = disk_of(cases[i].sample);
        g_auto(GStrv) names = g_strsplit(cases[i].names, " ", 0);

        for (char **name = names; *name; name++)
            g_ptr_array_add(disk->links, g_canonicalize_filename(*name, "/dev/disk/by-id"));
        const char *link = host_disk_stable_link(disk);

        if (!text_equal(link ? strrchr(link, '/') + 1 : NULL, cases[i].best))
            fail_msg("of %s, chose %s", cases[i].names, link ? link : "none");
    }
}

static void test_a_disk_that_goes_by_its_serial_is_linked_by_it(void **state G_GNUC_UNUSED)
{
    static const Sample sata = { "/dev/sdb", "sata", "ATA", "M", "S1", "naa.51" };
    static const Sample sata_twin = { "/dev/sdc", "sata", "ATA", "M", "S2", "naa.51" };
    static const Sample nvme = { "/dev/nvme0n1", "nvme", NULL, "M", "S1", "eui.01", 1 };
    static const Sample sibling = { "/dev/nvme0n2", "nvme", NULL, "M", "S1", "eui.02", 2 };
    static const struct {
        const Sample *samples[2];
        const char *names;
        const char *best;
        bool first_can_pass;
    } cases[] = {
        { { &sata }, "wwn-0x51 ata-M_S1", "ata-M_S1", true },
        { { &sata }, "scsi-351 wwn-0x51", "wwn-0x51" },
        { { &sata, &sata_twin }, "wwn-0x51 ata-M_S1", "ata-M_S1" },
        { { &sata, &sata_twin }, "wwn-0x51", NULL },
        { { &nvme }, "nvme-eui.01 nvme-M_S1 nvme-M_S1_1", "nvme-M_S1_1", true },
        { { &nvme }, "nvme-eui.01 nvme-M_S1", "nvme-M_S1", true },
        { { &nvme, &sibling }, "nvme-eui.01 nvme-M_S1", "nvme-eui.01" },
    };
    Identity identity = { .id = "new", .disk = "new", .alias = "old" };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GPtrArray) disks = g_ptr_array_new_with_free_func((GDestroyNotify)host_disk_free);
        g_auto(GStrv) names = g_strsplit(cases[i].names, " ", 0);

        for (size_t j = 0; j < 2 && cases[i].samples[j]; j++) {
            g_ptr_array_add(disks, disk_of(cases[i].samples[j]));
            ((HostDisk *)disks->pdata[j])->identity = identity_copy(&identity);
        }
        HostDisk *disk = disks->pdata[0];

        for (char **name = names; *name; name++)
            g_ptr_array_add(disk->links, g_canonicalize_filename(*name, "/dev/disk/by-id"));
        host_disks_find_twins(disks);
        const char *link = host_disk_stable_link(disk);

        if (!text_equal(link ? strrchr(link, '/') + 1 : NULL, cases[i].best) || disk->same_wwid ||
            host_disk_link_can_pass(disk, disk->links->pdata[0]) != cases[i].first_can_pass)
            fail_msg("case %zu: of %s, chose %s", i, cases[i].names, link ? link : "none");
    }
}

static void test_twins(void **state G_GNUC_UNUSED)
{
    static const struct {
        Sample sample;
        bool same_wwid;
        bool same_label;
    } cases[] = {
        { { "/dev/sda", "sas", "V", "M", "A", "naa.1" }, true, false },
        { { "/dev/sdb", "sas", "V", "M", "B", "naa.1" }, true, false },
        { { "/dev/sdc", "sas", "V", "M", "C", "naa.1" }, true, false },
        { { "/dev/sdd", "sas", "V", "RAID", "CARD", "naa.2" }, false, true },
        { { "/dev/sde", "sas", "V", "RAID", "CARD", "naa.3" }, false, true },
        { { "/dev/vda", "virtio", NULL, NULL, "a b" }, false, true },
        { { "/dev/vdb", "virtio", NULL, NULL, "a_b" }, false, true },
        { { "/dev/vdc", "virtio" }, false, false },
        { { "/dev/vdd", "virtio" }, false, false },
        { { "/dev/nvme0n1", "nvme", NULL, "M", "S", "eui.1", 1 }, false, false },
        { { "/dev/nvme0n2", "nvme", NULL, "M", "S", "eui.2", 2 }, false, false },
    };
    g_autoptr(GPtrArray) disks = g_ptr_array_new_with_free_func((GDestroyNotify)host_disk_free);

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        g_ptr_array_add(disks, disk_of(&cases[i].sample));
    host_disks_find_twins(disks);
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        const HostDisk *disk = disks->pdata[i];

        if ((disk->same_wwid != NULL) != cases[i].same_wwid ||
            (disk->same_label != NULL) != cases[i].same_label)
            fail_msg("%s", disk->node);
    }

    /* The logical drives of one RAID card compete for the link that is named after its serial. */
    HostDisk *drive = disks->pdata[3];

    g_ptr_array_add(drive->links, g_strdup("/dev/disk/by-id/scsi-SV_RAID_CARD"));
    assert_null(host_disk_stable_link(drive));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_foreign_devices),
        cmocka_unit_test(test_stable_link),
        cmocka_unit_test(test_a_disk_that_goes_by_its_serial_is_linked_by_it),
        cmocka_unit_test(test_twins),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
