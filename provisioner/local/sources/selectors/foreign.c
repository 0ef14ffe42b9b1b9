#include "provisioner/local/sources/selectors/foreign.h"

#include "provisioner/drivers/driver.h"

#define HEX4 "[0-9a-f][0-9a-f][0-9a-f][0-9a-f]"

/* The first sign that applies is reported: one of these, then a driver's, then one of the volumes below. */
static const DiskSign virtual_devices[] = {
    { "a loop device", { .node = "/dev/loop*" } },
    { "a device-mapper device", { .node = "/dev/dm-*" } },
    { "an md array", { .node = "/dev/md*" } },
    { "a ZFS volume", { .node = "/dev/zd*" } },
    { "a RAM disk", { .node = "/dev/zram*" } },
    { "a RAM disk", { .node = "/dev/ram*" } },
    { "an optical drive", { .node = "/dev/sr*" } },
    { "a Ceph RBD image", { .node = "/dev/rbd*" } },
    { "a network block device", { .node = "/dev/nbd*" } },
    { "a DRBD device", { .node = "/dev/drbd*" } },
    { 0 },
};

static const DiskSign volumes[] = {
    { "a DigitalOcean volume", { .vendor = "DO", .model = "Volume*" } },
    { "a Linode volume", { .vendor = "Linode", .model = "Volume*" } },
    { "a Scaleway volume", { .vendor = "SCW", .model = "sbs*" } },
    { "a Scaleway volume", { .vendor = "SCW", .model = "b_ssd*" } },
    { "an Amazon EBS volume", { .model = "Amazon Elastic Block Store*" } },
    { "a Google persistent disk", { .vendor = "Google", .model = "PersistentDisk*" } },
    { "a Google persistent disk", { .model = "nvme_card-pd*" } },
    { "an Azure or Hyper-V virtual disk", { .vendor = "Msft", .model = "Virtual Disk*" } },
    { "an Azure managed disk", { .model = "MSFT NVMe Accelerator*" } },
    { "an Oracle Cloud block volume", { .vendor = "ORACLE", .model = "BlockVolume*" } },
    { "an Alibaba Cloud disk", { .model = "Alibaba Cloud Elastic Block Storage*" } },
    { "a Tencent Cloud disk", { .transport = "virtio", .serial = "disk-????????" } },
    { "a Vultr volume", { .transport = "virtio", .serial = "[a-z][a-z][a-z]-" HEX4 HEX4 HEX4 "*" } },
    { "a Nutanix virtual disk", { .vendor = "NUTANIX" } },
    /* Nothing in the guest tells the volumes of vSphere's CSI driver from the VM's other disks. */
    { "a VMware virtual disk, as vSphere CSI volumes are", { .vendor = "VMware" } },
    { "a VMware virtual disk, as vSphere CSI volumes are", { .model = "VMware Virtual*" } },
    { "a CSI volume, by the claim's name in its serial", { .serial = "pvc-*" } },
    { "a Cinder, KubeVirt or oVirt volume, by the UUID in its serial",
      { .serial = HEX4 HEX4 "-" HEX4 "-" HEX4 "-*" } },
    /* Clouds cut a volume's id to the 20 bytes that virtio has for a serial. */
    { "probably a cloud volume, by its virtio serial of full length",
      { .transport = "virtio", .serial = "????????????????????" } },

    /* These are LUNs even where a hypervisor passes them on and hides the transport. */
    { "a Longhorn volume or another tgt LUN", { .vendor = "IET" } },
    { "a LUN of a Linux SCSI target", { .vendor = "LIO-ORG" } },
    { "an SPDK volume, as Longhorn's and Mayastor's are", { .model = "SPDK*" } },
    { "an iSCSI LUN", { .transport = "iscsi" } },
    { "a Fibre Channel LUN", { .transport = "fc" } },
    { "a Fibre Channel LUN", { .transport = "fcoe" } },
    { "a SCSI RDMA LUN", { .transport = "srp" } },
    { 0 },
};

const char *foreign_kind(const Disk *disk)
{
    const DiskLabels labels = { disk->node,  disk->transport, disk->vendor,
                                disk->model, disk->serial,    disk->wwid };
    const DiskSign *sign = disk_sign_find(virtual_devices, &labels);

    for (size_t i = 0; !sign && all_drivers[i]; i++)
        sign = disk_sign_find(all_drivers[i]->signs, &labels);
    sign = sign ?: disk_sign_find(volumes, &labels);
    if (sign)
        return sign->kind;
    if (disk->fabric)
        return "an NVMe over Fabrics namespace";
    /* Storage products keep bringing block drivers of their own, so only these three are trusted. */
    if (!g_regex_match_simple("^/dev/(sd[a-z]|vd[a-z]|nvme[0-9])", disk->node, 0, 0))
        return "not a SCSI, SATA, NVMe or virtio disk";
    return NULL;
}
