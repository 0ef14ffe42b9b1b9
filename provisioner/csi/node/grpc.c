#include "provisioner/csi/node/grpc.h"

#include "provisioner/csi/node/volumes.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define MAX_FS_TYPE 32

static int get_capabilities(void *self, Call *call, const void *request G_GNUC_UNUSED, void *data,
                            GError **error G_GNUC_UNUSED)
{
    /* No VOLUME_MOUNT_GROUP: see docs/csi-node.md. Staging is last, to be left off. */
    static const Csi__V1__NodeRpc__Type types[] = {
        CSI__V1__NODE_RPC__TYPE__GET_VOLUME_STATS,     CSI__V1__NODE_RPC__TYPE__EXPAND_VOLUME,
        CSI__V1__NODE_RPC__TYPE__VOLUME_CONDITION,     CSI__V1__NODE_RPC__TYPE__SINGLE_NODE_MULTI_WRITER,
        CSI__V1__NODE_RPC__TYPE__STAGE_UNSTAGE_VOLUME,
    };
    Csi__V1__NodeGetCapabilitiesResponse *reply = data;

    reply->n_capabilities = G_N_ELEMENTS(types) - !((NodeService *)self)->driver->node->stages;
    reply->capabilities = csi_new_list(call, &csi__v1__node_capability__descriptor, reply->n_capabilities);
    for (size_t i = 0; i < reply->n_capabilities; i++) {
        reply->capabilities[i]->rpc = csi_new(call, &csi__v1__node_rpc__descriptor);
        reply->capabilities[i]->rpc->type = types[i];
    }
    return 0;
}

static int get_info(void *self, Call *call, const void *request G_GNUC_UNUSED, void *data,
                    GError **error G_GNUC_UNUSED)
{
    const NodeInfo *info = &((NodeService *)self)->info;
    Csi__V1__NodeGetInfoResponse *reply = data;

    reply->node_id = csi_text(call, info->id);
    reply->max_volumes_per_node = info->max_volumes;
    reply->accessible_topology = csi_topology(call, info->topology);
    return 0;
}

static VolumeOperation operation_for(const NodeService *self, const char *handle)
{
    return (VolumeOperation){ self->driver, self->records, { handle } };
}

/* One spelling for each path, as the key in a record. */
static const char *tidy(Call *call, const char *path)
{
    if (*path != '/')
        return path;
    return call_keep(call, g_canonicalize_filename(path + strspn(path, "/"), "/"), g_free);
}

/* Whether one of the directories above the path is the kubelet's, by any name, and no link on the way leads
 * nowhere. The path itself is not touched: it may be a mount that hangs. */
static bool is_in_sight(const char *kubelet_dir, const char *path)
{
    g_autofree char *root = realpath(kubelet_dir, NULL);
    bool inside = false;

    for (const char *slash = path; root && (slash = strchr(slash + 1, '/'));) {
        g_autofree char *above = g_strndup(path, (size_t)(slash - path));
        g_autofree char *real = realpath(above, NULL);

        if (!real)
            return inside && !g_file_test(above, G_FILE_TEST_IS_SYMLINK);
        inside |= g_str_equal(real, root);
    }
    return inside;
}

/* Elsewhere the kubelet may have a mount where we see nothing, which would pass for unmounted. */
static int check_in_sight(const NodeService *self, const char *path, GrpcStatus status, GError **error)
{
    /* guard: csi-inside-kubelet-dir */
    if (*path == '/' && !g_str_equal(path, self->kubelet_dir) && !is_in_sight(self->kubelet_dir, path))
        return grpc_fail(
            error, status,
            "%s lies outside kubeletDir, %s, so the agent cannot tell what is mounted there: set "
            "kubeletDir to the kubelet's --root-dir, as that path spells it, and let the agent see "
            "all of that directory",
            path, self->kubelet_dir);
    return 0;
}

static int read_path(const NodeService *self, Call *call, const char *field, const char *text,
                     const char **ret_path, GError **error)
{
    *ret_path = strlen(text) < PATH_MAX ? tidy(call, text) : "";
    if (**ret_path != '/' || !(*ret_path)[1])
        return grpc_fail(error, GRPC_INVALID_ARGUMENT,
                         "%s must be an absolute path of under %d bytes, and not /", field, PATH_MAX);
    return check_in_sight(self, *ret_path, GRPC_FAILED_PRECONDITION, error);
}

static int read_capability(Call *call, const Csi__V1__VolumeCapability *capability, MountRequest *order,
                           GError **error)
{
    if (csi_check_capability(capability, error) < 0)
        return -1;
    const Csi__V1__MountVolume *mount = capability->mount;
    size_t count = mount ? mount->n_mount_flags : 0;
    const char **flags = call_keep(call, g_new0(const char *, count + 1), g_free);
    char *type = call_keep(call, g_strstrip(g_ascii_strdown(mount ? mount->fs_type : "", -1)), g_free);

    if (strlen(type) > MAX_FS_TYPE || type[strspn(type, G_CSET_a_2_z G_CSET_DIGITS "_")])
        return grpc_fail(error, GRPC_INVALID_ARGUMENT,
                         "fs_type is not the name of a filesystem, such as ext4");
    for (size_t i = 0; i < count; i++)
        flags[i] = mount->mount_flags[i];
    order->block = !mount;
    order->fs_type = *type ? type : NULL;
    order->mount_flags = flags;
    order->never_written = capability->access_mode->mode == CSI__V1__MODE__SINGLE_NODE_READER_ONLY;
    order->alone = capability->access_mode->mode == CSI__V1__MODE__SINGLE_NODE_SINGLE_WRITER;
    return 0;
}

#define VOLUME_OF(call, request)                                                                             \
    ((NodeVolume){ (request)->volume_id, csi_map(call, request, volume_context),                             \
                   csi_map(call, request, publish_context), csi_map(call, request, secrets) })

static int check_stages(const VolumeOperation *op, GError **error)
{
    if (!op->driver->node->stages)
        return grpc_fail(error, GRPC_UNIMPLEMENTED, "%s volumes are not staged", op->driver->name);
    return 0;
}

static int stage(void *self, Call *call, const void *data, void *reply G_GNUC_UNUSED, GError **error)
{
    const Csi__V1__NodeStageVolumeRequest *request = data;
    g_auto(VolumeOperation) op = operation_for(self, request->volume_id);
    MountRequest order = { 0 };

    op.volume = VOLUME_OF(call, request);
    if (check_stages(&op, error) < 0 ||
        read_path(self, call, "staging_target_path", request->staging_target_path, &order.path, error) < 0 ||
        read_capability(call, request->volume_capability, &order, error) < 0 ||
        operation_begin(&op, error) < 0)
        return -1;
    return volume_stage(&op, &order, error);
}

static int unstage(void *self, Call *call, const void *data, void *reply G_GNUC_UNUSED, GError **error)
{
    const Csi__V1__NodeUnstageVolumeRequest *request = data;
    g_auto(VolumeOperation) op = operation_for(self, request->volume_id);
    const char *path;

    if (check_stages(&op, error) < 0 ||
        read_path(self, call, "staging_target_path", request->staging_target_path, &path, error) < 0 ||
        operation_begin(&op, error) < 0)
        return -1;
    return volume_unstage(&op, path, error);
}

static int publish(void *self, Call *call, const void *data, void *reply G_GNUC_UNUSED, GError **error)
{
    const Csi__V1__NodePublishVolumeRequest *request = data;
    g_auto(VolumeOperation) op = operation_for(self, request->volume_id);
    const char *staging = request->staging_target_path;
    MountRequest order = { .read_only = request->readonly };

    op.volume = VOLUME_OF(call, request);
    if (read_path(self, call, "target_path", request->target_path, &order.path, error) < 0 ||
        read_capability(call, request->volume_capability, &order, error) < 0)
        return -1;
    if (op.driver->node->stages && !*staging)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "staging_target_path is missing");
    if (op.driver->node->stages &&
        read_path(self, call, "staging_target_path", staging, &order.staging, error) < 0)
        return -1;
    if (g_strcmp0(order.staging, order.path) == 0)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "target_path is the staging path");
    return operation_begin(&op, error) < 0 ? -1 : volume_publish(&op, &order, error);
}

static int unpublish(void *self, Call *call, const void *data, void *reply G_GNUC_UNUSED, GError **error)
{
    const Csi__V1__NodeUnpublishVolumeRequest *request = data;
    g_auto(VolumeOperation) op = operation_for(self, request->volume_id);
    const char *path;

    if (read_path(self, call, "target_path", request->target_path, &path, error) < 0 ||
        operation_begin(&op, error) < 0)
        return -1;
    return volume_unpublish(&op, path, error);
}

static void set_usage(Csi__V1__VolumeUsage *usage, Csi__V1__VolumeUsage__Unit unit, VolumeUsage amounts)
{
    usage->unit = unit;
    usage->total = (int64_t)amounts.total;
    usage->used = (int64_t)amounts.used;
    usage->available = (int64_t)amounts.available;
}

static int get_stats(void *self, Call *call, const void *data, void *out, GError **error)
{
    const Csi__V1__NodeGetVolumeStatsRequest *request = data;
    Csi__V1__NodeGetVolumeStatsResponse *reply = out;
    g_auto(VolumeOperation) op = operation_for(self, request->volume_id);
    const char *path = tidy(call, request->volume_path);
    VolumeStats stats;

    if (check_in_sight(self, path, GRPC_NOT_FOUND, error) < 0 || volume_measure(&op, path, &stats, error) < 0)
        return -1;
    /* The kubelet drops the condition of a reply that has no usage. */
    reply->n_usage = stats.inodes.total ? 2 : 1;
    reply->usage = csi_new_list(call, &csi__v1__volume_usage__descriptor, 2);
    set_usage(reply->usage[0], CSI__V1__VOLUME_USAGE__UNIT__BYTES, stats.bytes);
    set_usage(reply->usage[1], CSI__V1__VOLUME_USAGE__UNIT__INODES, stats.inodes);
    reply->volume_condition = csi_new(call, &csi__v1__volume_condition__descriptor);
    reply->volume_condition->abnormal = stats.trouble != NULL;
    reply->volume_condition->message =
        call_keep(call, g_utf8_make_valid(stats.trouble ?: "healthy", -1), g_free);
    g_free(stats.trouble);
    return 0;
}

static int expand(void *self, Call *call, const void *data, void *reply, GError **error)
{
    const Csi__V1__NodeExpandVolumeRequest *request = data;
    const Csi__V1__CapacityRange *range = request->capacity_range;
    g_auto(VolumeOperation) op = operation_for(self, request->volume_id);
    const char *path = tidy(call, request->volume_path);
    uint64_t size = 0;

    op.volume.secrets = csi_map(call, request, secrets);
    if (csi_check_range(range, error) < 0 || check_in_sight(self, path, GRPC_NOT_FOUND, error) < 0 ||
        operation_begin(&op, error) < 0 ||
        volume_expand(&op, path, range ? range->required_bytes : 0, &size, error) < 0)
        return -1;
    ((Csi__V1__NodeExpandVolumeResponse *)reply)->capacity_bytes = (int64_t)size;
    return 0;
}

const CsiMethod node_methods[] = {
    { "NodeGetCapabilities", get_capabilities, CSI_QUICK },
    { "NodeGetInfo", get_info, CSI_QUICK },
    { "NodeStageVolume", stage, CSI_CHANGES, { "volume_id", "staging_target_path", "volume_capability" } },
    { "NodeUnstageVolume", unstage, CSI_CHANGES, { "volume_id", "staging_target_path" } },
    { "NodePublishVolume", publish, CSI_CHANGES, { "volume_id", "target_path", "volume_capability" } },
    { "NodeUnpublishVolume", unpublish, CSI_CHANGES, { "volume_id", "target_path" } },
    { "NodeGetVolumeStats", get_stats, CSI_READS, { "volume_id", "volume_path" } },
    { "NodeExpandVolume", expand, CSI_CHANGES, { "volume_id", "volume_path" } },
    { NULL },
};
