#include "provisioner/local/sources/selectors/foreign.h"

#include <fnmatch.h>

#define HEX4 "[0-9a-f][0-9a-f][0-9a-f][0-9a-f]"

/* A row applies when all of its globs match, in any letter case. The first that applies is reported. */
typedef struct {
    const char *kind;
    const char *node;
    const char *transport;
    const char *vendor;
    const char *model;
    const char *serial;
    const char *wwid;
    const char *backend; /* ours that attaches such disks */
} Sign;

static const Sign signs[] = {
    { "a loop device", .node = "/dev/loop*" },
    { "a device-mapper device", .node = "/dev/dm-*" },
    { "an md array", .node = "/dev/md*" },
    { "a ZFS volume", .node = "/dev/zd*" },
    { "a RAM disk", .node = "/dev/zram*" },
    { "a RAM disk", .node = "/dev/ram*" },
    { "an optical drive", .node = "/dev/sr*" },
    { "a Ceph RBD image", .node = "/dev/rbd*" },
    { "a network block device", .node = "/dev/nbd*" },
    { "a DRBD device", .node = "/dev/drbd*" },

    { "a Hetzner Cloud volume", .vendor = "HC", .model = "Volume*", .backend = "hetzner" },
    { "a DigitalOcean volume", .vendor = "DO", .model = "Volume*" },
    { "a Linode volume", .vendor = "Linode", .model = "Volume*" },
    { "a Scaleway volume", .vendor = "SCW", .model = "sbs*" },
    { "a Scaleway volume", .vendor = "SCW", .model = "b_ssd*" },
    { "an Amazon EBS volume", .model = "Amazon Elastic Block Store*" },
    { "a Google persistent disk", .vendor = "Google", .model = "PersistentDisk*" },
    { "a Google persistent disk", .model = "nvme_card-pd*" },
    { "an Azure or Hyper-V virtual disk", .vendor = "Msft", .model = "Virtual Disk*" },
    { "an Azure managed disk", .model = "MSFT NVMe Accelerator*" },
    { "an Oracle Cloud block volume", .vendor = "ORACLE", .model = "BlockVolume*" },
    { "an Alibaba Cloud disk", .model = "Alibaba Cloud Elastic Block Storage*" },
    { "a Tencent Cloud disk", .transport = "virtio", .serial = "disk-????????" },
    { "a Vultr volume", .transport = "virtio", .serial = "[a-z][a-z][a-z]-" HEX4 HEX4 HEX4 "*" },
    { "a Nutanix virtual disk", .vendor = "NUTANIX" },
    /* Nothing in the guest tells the volumes of vSphere's CSI driver from the VM's other disks. */
    { "a VMware virtual disk, as vSphere CSI volumes are", .vendor = "VMware" },
    { "a VMware virtual disk, as vSphere CSI volumes are", .model = "VMware Virtual*" },
    /* "PVC-ID" in ASCII, and then the slot. */
    { "a Proxmox CSI volume", .wwid = "naa.5056432d4944*", .backend = "proxmox" },
    { "a CSI volume, by the claim's name in its serial", .serial = "pvc-*" },
    { "a Cinder, KubeVirt or oVirt volume, by the UUID in its serial",
      .serial = HEX4 HEX4 "-" HEX4 "-" HEX4 "-*" },
    /* Clouds cut a volume's id to the 20 bytes that virtio has for a serial. */
    { "probably a cloud volume, by its virtio serial of full length", .transport = "virtio",
      .serial = "????????????????????" },

    /* These are LUNs even where a hypervisor passes them on and hides the transport. */
    { "a Longhorn volume or another tgt LUN", .vendor = "IET" },
    { "a TrueNAS LUN", .vendor = "TrueNAS" },
    { "a TrueNAS LUN", .vendor = "FreeNAS" },
    { "a LUN of a Linux SCSI target", .vendor = "LIO-ORG" },
    { "an SPDK volume, as Longhorn's and Mayastor's are", .model = "SPDK*" },
    { "an iSCSI LUN", .transport = "iscsi" },
    { "a Fibre Channel LUN", .transport = "fc" },
    { "a Fibre Channel LUN", .transport = "fcoe" },
    { "a SCSI RDMA LUN", .transport = "srp" },
};

static bool fits(const char *pattern, const char *text)
{
    return !pattern || (text && fnmatch(pattern, text, FNM_CASEFOLD) == 0);
}

static const Sign *find_sign(const Disk *disk)
{
    for (const Sign *sign = signs; sign < signs + G_N_ELEMENTS(signs); sign++) {
        if (fits(sign->node, disk->node) && fits(sign->transport, disk->transport) &&
            fits(sign->vendor, disk->vendor) && fits(sign->model, disk->model) &&
            fits(sign->serial, disk->serial) && fits(sign->wwid, disk->wwid))
            return sign;
    }
    return NULL;
}

const char *foreign_backend(const Disk *disk)
{
    const Sign *sign = find_sign(disk);

    return sign ? sign->backend : NULL;
}

const char *foreign_kind(const Disk *disk)
{
    const Sign *sign = find_sign(disk);

    if (sign)
        return sign->kind;
    if (disk->fabric)
        return "an NVMe over Fabrics namespace";
    /* Storage products keep bringing block drivers of their own, so only these three are trusted. */
    if (!fits("/dev/sd[a-z]*", disk->node) && !fits("/dev/vd[a-z]*", disk->node) &&
        !fits("/dev/nvme[0-9]*", disk->node))
        return "not a SCSI, SATA, NVMe or virtio disk";
    return NULL;
}
