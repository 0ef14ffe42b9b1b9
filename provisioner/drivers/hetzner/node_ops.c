/* A Hetzner Cloud server as a CSI node. It asks neither the API nor the metadata service. */
#include "provisioner/drivers/node_ops.h"
#include "lib/base/text.h"
#include "lib/block/sysfs.h"
#include "provisioner/drivers/hetzner/config.h"
#include "provisioner/drivers/hetzner/names.h"
#include "provisioner/transports/scsi/disk.h"

#include <inttypes.h>
#include <string.h>

#define CLOUD_PREFIX "hcloud://"
#define DISK_PATIENCE_MS 30000

static const char *label(json_object *node, const char *key)
{
    return json_text(node, "metadata", "labels", key);
}

static bool is_root_server(json_object *node)
{
    const char *provider_id = json_text(node, "spec", "providerID") ?: "";

    return g_str_has_prefix(provider_id, "hrobot://") || g_str_has_prefix(provider_id, CLOUD_PREFIX "bm-") ||
           text_equal(label(node, HETZNER_PROVIDED_BY_KEY), "robot") ||
           text_equal(label(node, "instance.hetzner.cloud/is-root-server"), "true");
}

static uint64_t id_of_provider(json_object *node)
{
    const char *provider_id = json_text(node, "spec", "providerID") ?: "";

    return g_str_has_prefix(provider_id, CLOUD_PREFIX) ? hetzner_parse_id(provider_id + strlen(CLOUD_PREFIX))
                                                       : 0;
}

/* Some root servers name Hetzner as their vendor too, but not this product. */
static uint64_t id_of_firmware(void)
{
    g_autofree char *vendor = sysfs_label(sysfs_root(), "class/dmi/id/sys_vendor");
    g_autofree char *product = sysfs_label(sysfs_root(), "class/dmi/id/product_name");
    g_autofree char *serial = sysfs_label(sysfs_root(), "class/dmi/id/product_serial");

    return text_equal(vendor, "Hetzner") && text_equal(product, "vServer") ? hetzner_parse_id(serial) : 0;
}

static int find_server(const char *name, json_object *node, uint64_t *ret_id, GError **error)
{
    uint64_t provided = id_of_provider(node), own = id_of_firmware();

    if (is_root_server(node))
        return grpc_fail(error, GRPC_FAILED_PRECONDITION,
                         "%s is a root server, which cannot use Hetzner Cloud volumes", name);
    if (provided && own && provided != own)
        return grpc_fail(error, GRPC_UNAVAILABLE,
                         "this is server %" PRIu64 ", but the Node %s has the providerID of server %" PRIu64
                         ": delete the Node and restart the kubelet",
                         own, name, provided);
    if (!provided && !own)
        return grpc_fail(
            error, GRPC_FAILED_PRECONDITION,
            "neither its firmware nor its Node shows %s to be a Hetzner Cloud server; if it is one, "
            "set the Node's spec.providerID to " CLOUD_PREFIX "SERVER_ID",
            name);
    *ret_id = provided ?: own;
    return 0;
}

/* The kubelet turns the answer into a label that it never changes, so a guess would last. The region counts
 * only where Hetzner's cloud controller may have set it. */
static const char *labelled_location(json_object *node)
{
    const char *region = label(node, "topology.kubernetes.io/region");

    return label(node, HETZNER_LOCATION_KEY)
               ?: id_of_provider(node) && hetzner_is_location(region) ? region
                                                                      : NULL;
}

static int describe(const char *node_name, json_object *node, NodeInfo *ret_info, GError **error)
{
    g_autoptr(GError) failure = NULL;
    g_autofree char *preset = NULL;
    bool provided_by = false;
    uint64_t id = 0;

    if (hetzner_default_location(&preset, &failure) < 0 || hetzner_provided_by(&provided_by, &failure) < 0)
        return grpc_fail(error, GRPC_UNAVAILABLE, "%s", failure->message);
    if (!node && (!preset || !id_of_firmware()))
        return grpc_fail(error, GRPC_UNAVAILABLE, "cannot read the Node %s, which has this server's location",
                         node_name);
    if (find_server(node_name, node, &id, error) < 0)
        return -1;
    const char *location = labelled_location(node) ?: preset;

    if (!hetzner_is_location(location))
        return grpc_fail(error, GRPC_UNAVAILABLE,
                         "the location of server %" PRIu64
                         " is unknown: find it with `hcloud server describe %" PRIu64
                         "`, and run `kubectl label --overwrite node %s " HETZNER_LOCATION_KEY "=LOCATION`",
                         id, id, node_name);
    *ret_info = (NodeInfo){ hetzner_format_id(id), hetzner_topology(location, provided_by),
                            HETZNER_VOLUMES_PER_SERVER };
    return 0;
}

/* The disk's serial number is the volume's id. The publish context adds nothing, and old ones are empty. */
static char *serial_of(const NodeVolume *volume, GError **error)
{
    uint64_t id = hetzner_volume_id(volume->handle, error);

    return id ? hetzner_format_id(id) : NULL;
}

#define DISK(number) (&(const ScsiDiskName){ .vendor = "HC", .model = "Volume", .serial = (number) })

static int connect_disk(const NodeVolume *volume, dev_t *ret_device, GError **error)
{
    g_autofree char *serial = serial_of(volume, error);

    return serial ? scsi_disk_wait(DISK(serial), DISK_PATIENCE_MS, ret_device, error) : -1;
}

static int verify(const NodeVolume *volume, dev_t device, GError **error)
{
    g_autofree char *serial = serial_of(volume, error);

    return serial ? scsi_disk_verify(DISK(serial), device, error) : -1;
}

static int rescan(const NodeVolume *volume, dev_t device, GError **error)
{
    return verify(volume, device, error) < 0 ? -1 : scsi_disk_set(device, "rescan", "1", error);
}

static int tune(const NodeVolume *volume, const char *fs_type, GPtrArray *mkfs,
                GPtrArray *mount G_GNUC_UNUSED, GError **error)
{
    const char *options = json_text(volume->context, HETZNER_FORMAT_OPTIONS);

    /* As with the old driver, an XFS made without options can be mounted by Linux 4.19. */
    if ((!options || !*options) && text_equal(fs_type, "xfs"))
        options = "-m bigtime=0,inobtcount=0,reflink=0,rmapbt=0 -i nrext64=0";
    return hetzner_split_options(options, mkfs, error);
}

static char *mapper_name(const NodeVolume *volume, dev_t device G_GNUC_UNUSED)
{
    return hetzner_device_name(hetzner_parse_id(volume->handle));
}

const NodeOps hetzner_node_ops = {
    .describe = describe,
    .connect = connect_disk,
    .verify = verify,
    .rescan = rescan,
    .tune = tune,
    .mapper_name = mapper_name,
    .luks_type = "luks1",
    .luks_first_line = true,
    .luks_discards = true,
    .luks_blocks = true,
};
