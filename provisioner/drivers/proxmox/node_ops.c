/* On the node. A disk that we attached bears the volume's serial number. One that the old driver attached has
 * only the WWN of its slot. */
#include "provisioner/drivers/node_ops.h"
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/block/scsi.h"
#include "lib/block/sysfs.h"
#include "provisioner/drivers/proxmox/class.h"
#include "provisioner/drivers/proxmox/names.h"
#include "provisioner/transports/scsi/disk.h"

#define VENDOR "QEMU"
#define WWID_PREFIX "naa."
#define DEFAULT_MAX_VOLUMES 24
#define PATIENCE_MS 15000

/* The region's label is set on the nodes of every cloud, and the agent does not know the config's regions.
 * All that it can hold against the labels is the Node's providerID. That alone proves nothing: Proxmox may
 * itself run on a cloud's server, and its VMs then have QEMU's firmware. */
static int check_provider(const char *node_name, json_object *node, GError **error)
{
    static const char *const clouds[] = { "aws://",      "azure://",  "digitalocean://", "gce://",
                                          "hcloud://",   "hrobot://", "linode://",       "openstack://",
                                          "scaleway://", "vsphere://" };
    const char *provider = json_text(node, "spec", "providerID") ?: "";
    const char *region = proxmox_region_of(json_at(node, "metadata", "labels"));
    g_autofree char *vendor = sysfs_label(sysfs_root(), "class/dmi/id/sys_vendor");

    for (size_t i = 0; vendor && !text_equal(vendor, VENDOR) && i < G_N_ELEMENTS(clouds); i++)
        if (g_str_has_prefix(provider, clouds[i]))
            return grpc_fail(error, GRPC_FAILED_PRECONDITION,
                             "the Node %s is no Proxmox VM: its providerID begins with %s", node_name,
                             clouds[i]);
    g_auto(GStrv) parts = g_strsplit(provider, "/", -1);

    /* Only a warning: the cloud controller has a config of its own, which may call the cluster otherwise. */
    if (region && g_str_has_prefix(provider, PROXMOX_PROVIDER_PREFIX) && g_strv_length(parts) == 4 &&
        proxmox_is_name(parts[2]) && !text_equal(parts[2], region))
        log_warning(
            "the Node %s is labelled with the region %s, but its providerID has %s: it gets Proxmox volumes "
            "only if the label is a region of the controller's config",
            node_name, region, parts[2]);
    return 0;
}

static int describe(const char *node_name, json_object *node, NodeInfo *ret_info, GError **error)
{
    json_object *labels = json_at(node, "metadata", "labels");
    const char *limit = json_text(labels, "csi.proxmox.sinextra.dev/max-volume-attachments");
    g_autofree char *serial = sysfs_label(sysfs_root(), "class/dmi/id/product_serial");
    unsigned vmid = proxmox_smbios_vmid(serial);
    guint64 max_volumes = DEFAULT_MAX_VOLUMES;

    if (!node)
        return grpc_fail(error, GRPC_UNAVAILABLE, "the Node %s cannot be read, and its labels are needed",
                         node_name);
    if (check_provider(node_name, node, error) < 0)
        return -1;
    if (!proxmox_region_of(labels) || !proxmox_zone_of(labels))
        return grpc_fail(error, GRPC_FAILED_PRECONDITION,
                         "the Node %s needs the labels " PROXMOX_REGION_KEY
                         " (the config's region) and " PROXMOX_ZONE_KEY " (the Proxmox member that runs it)",
                         node_name);
    if (limit)
        (void)parse_number(limit, 0, PROXMOX_LAST_SLOT, &max_volumes);
    *ret_info = (NodeInfo){
        .id = vmid ? g_strdup_printf("%s/%u", node_name, vmid) : g_strdup(node_name),
        .topology = proxmox_topology(proxmox_region_of(labels), proxmox_zone_of(labels)),
        .max_volumes = (unsigned)max_volumes,
    };
    return 0;
}

static char *serial_of(const NodeVolume *volume, GError **error)
{
    g_autoptr(ProxmoxHandle) handle = proxmox_handle_parse(volume->handle);

    if (handle)
        return proxmox_serial(handle->volid);
    (void)grpc_fail(error, GRPC_NOT_FOUND, "the volume id does not have the form region/zone/storage/disk");
    return NULL;
}

static bool is_slot_wwid(const char *wwid)
{
    return wwid && g_str_has_prefix(wwid, WWID_PREFIX) && proxmox_is_slot_wwn(wwid + strlen(WWID_PREFIX));
}

/* The WWID in the publish context of the old driver's attachment, or NULL. */
static char *adopted_wwid(const NodeVolume *volume)
{
    const char *path = json_text(volume->publish_context, "DevicePath");

    if (json_text(volume->publish_context, "serial") || !path ||
        !g_str_has_prefix(path, PROXMOX_LINK_PREFIX) ||
        !proxmox_is_slot_wwn(path + strlen(PROXMOX_LINK_PREFIX)))
        return NULL;
    return g_strconcat(WWID_PREFIX, path + strlen(PROXMOX_LINK_PREFIX), NULL);
}

static int verify(const NodeVolume *volume, dev_t device, GError **error)
{
    g_autofree char *serial = serial_of(volume, error), *found_serial = NULL;
    g_autoptr(BlockDevice) disk = block_device_new(device, NULL);

    if (!serial)
        return -1;
    g_autofree char *found_wwid = disk ? sysfs_label(disk->dir, "device/wwid") : NULL;
    /* With no context, the device is the one that the old driver has mounted for this volume. */
    bool context = json_text(volume->publish_context, "DevicePath");
    g_autofree char *wwid = context                    ? adopted_wwid(volume)
                            : is_slot_wwid(found_wwid) ? g_strdup(found_wwid)
                                                       : NULL;

    /* A slot is given out again, so its WWN counts for nothing on a disk that names its volume. */
    /* guard: pve-slot-reused */
    if (!disk || scsi_serial(disk->dir, &found_serial, NULL) < 0 || proxmox_is_serial(found_serial))
        g_clear_pointer(&wwid, g_free);
    return scsi_disk_verify(&(ScsiDiskName){ .vendor = VENDOR, .wwid = wwid, .serial = wwid ? NULL : serial },
                            device, error);
}

/* The old driver tries to set a disk offline when it has unmounted it. */
static int revive(const ScsiDiskName *name, GError **error)
{
    dev_t device;

    if (scsi_disk_find(name, &device, NULL) < 0)
        return 0;
    g_autoptr(BlockDevice) disk = block_device_new(device, NULL);
    g_autofree char *state = disk ? sysfs_label(disk->dir, "device/state") : NULL;

    return text_equal(state, "offline") ? scsi_disk_set(device, "state", "running\n", error) : 0;
}

static int rescan(const NodeVolume *volume, dev_t device, GError **error)
{
    return verify(volume, device, error) < 0 ? -1 : scsi_disk_set(device, "rescan", "1", error);
}

static int connect_volume(const NodeVolume *volume, dev_t *ret_device, GError **error)
{
    g_autofree char *serial = serial_of(volume, error), *wwid = adopted_wwid(volume);
    ScsiDiskName name = { .vendor = VENDOR, .serial = serial };
    dev_t device;

    if (!serial)
        return -1;
    /* The serial comes first: a lost attachment of the old driver's may have been repaired in another slot.
     */
    if (wwid && scsi_disk_find(&name, &device, NULL) < 0)
        name = (ScsiDiskName){ .vendor = VENDOR, .wwid = wwid };
    /* A growth that waited for this attachment came just after the kernel had read the size. */
    if (revive(&name, error) < 0 || scsi_disk_wait(&name, PATIENCE_MS, &device, error) < 0 ||
        rescan(volume, device, error) < 0)
        return -1;
    *ret_device = device;
    return 0;
}

static int tune(const NodeVolume *volume, const char *fs_type, GPtrArray *mkfs, GPtrArray *mount,
                GError **error)
{
    g_autoptr(json_object) class = proxmox_class_read(volume->context, true, error);

    if (!class)
        return -1;
    proxmox_class_tune(class, fs_type, mkfs, mount);
    return 0;
}

static char *mapper_name(const NodeVolume *volume G_GNUC_UNUSED, dev_t device)
{
    g_autoptr(BlockDevice) disk = block_device_new(device, NULL);
    g_autofree char *name = g_path_get_basename(disk ? disk->node : "missing");

    return g_strconcat(name, "-encrypted", NULL);
}

const NodeOps proxmox_node_ops = {
    .stages = true,
    .describe = describe,
    .connect = connect_volume,
    .verify = verify,
    .rescan = rescan,
    .tune = tune,
    .mapper_name = mapper_name,
    .luks_type = "luks2",
};
