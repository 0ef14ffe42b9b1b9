#include "provisioner/csi/node/grpc.h"

#include "provisioner/csi/node/volumes.h"

#define VOLUME_OF(call, request)                                                                             \
    ((NodeVolume){ (request)->volume_id, csi_map(call, request, volume_context),                             \
                   csi_map(call, request, publish_context), csi_map(call, request, secrets) })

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

static int stage(void *self, Call *call, const void *data, void *reply G_GNUC_UNUSED, GError **error)
{
    const Csi__V1__NodeStageVolumeRequest *request = data;

    return node_volume_stage(self, call, VOLUME_OF(call, request), request->staging_target_path,
                             csi_capability(call, request->volume_capability), error);
}

static int unstage(void *self, Call *call, const void *data, void *reply G_GNUC_UNUSED, GError **error)
{
    const Csi__V1__NodeUnstageVolumeRequest *request = data;

    return node_volume_unstage(self, call, request->volume_id, request->staging_target_path, error);
}

static int publish(void *self, Call *call, const void *data, void *reply G_GNUC_UNUSED, GError **error)
{
    const Csi__V1__NodePublishVolumeRequest *request = data;

    return node_volume_publish(self, call, VOLUME_OF(call, request), request->staging_target_path,
                               request->target_path, csi_capability(call, request->volume_capability),
                               request->readonly, error);
}

static int unpublish(void *self, Call *call, const void *data, void *reply G_GNUC_UNUSED, GError **error)
{
    const Csi__V1__NodeUnpublishVolumeRequest *request = data;

    return node_volume_unpublish(self, call, request->volume_id, request->target_path, error);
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
    VolumeStats stats;

    if (node_volume_stats(self, call, request->volume_id, request->volume_path, &stats, error) < 0)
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
    return 0;
}

static int expand(void *self, Call *call, const void *data, void *reply, GError **error)
{
    const Csi__V1__NodeExpandVolumeRequest *request = data;
    uint64_t size = 0;

    if (node_volume_expand(self, call, request->volume_id, request->volume_path,
                           csi_size_range(request->capacity_range), csi_map(call, request, secrets), &size,
                           error) < 0)
        return -1;
    ((Csi__V1__NodeExpandVolumeResponse *)reply)->capacity_bytes = (int64_t)size;
    return 0;
}

const CsiMethod node_methods[] = {
    { "NodeGetCapabilities", get_capabilities, CSI_QUICK },
    { "NodeGetInfo", get_info, CSI_QUICK },
    { "NodeStageVolume", stage, CSI_CHANGES },
    { "NodeUnstageVolume", unstage, CSI_CHANGES },
    { "NodePublishVolume", publish, CSI_CHANGES },
    { "NodeUnpublishVolume", unpublish, CSI_CHANGES },
    { "NodeGetVolumeStats", get_stats, CSI_READS },
    { "NodeExpandVolume", expand, CSI_CHANGES },
    { NULL },
};
