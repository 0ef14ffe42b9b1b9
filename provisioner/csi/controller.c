/* Which methods and capabilities a back end gives the Controller service. */
#include "provisioner/csi/controller_calls.h"

#define RPC(name) CSI__V1__CONTROLLER_RPC__TYPE__##name

typedef Csi__V1__ControllerRpc__Type Rpc;

static bool offers(const Backend *backend, Rpc rpc)
{
    switch (rpc) {
    case RPC(CREATE_DELETE_VOLUME):
        return backend->create && backend->destroy;
    case RPC(PUBLISH_UNPUBLISH_VOLUME):
        return backend->attach && backend->detach;
    case RPC(LIST_VOLUMES):
    case RPC(LIST_VOLUMES_PUBLISHED_NODES):
        return backend->list;
    case RPC(GET_CAPACITY):
        return backend->capacity;
    case RPC(CREATE_DELETE_SNAPSHOT):
        return backend->snapshot && backend->destroy_snapshot;
    case RPC(LIST_SNAPSHOTS):
        return backend->list_snapshots;
    case RPC(CLONE_VOLUME):
        return backend->clones;
    case RPC(EXPAND_VOLUME):
        return backend->expand;
    case RPC(GET_VOLUME):
    case RPC(VOLUME_CONDITION):
        return backend->get;
    default:
        return true;
    }
}

static int get_capabilities(void *self, CsiCall *call, const void *request G_GNUC_UNUSED, void *out,
                            GError **error G_GNUC_UNUSED)
{
    const ProtobufCEnumDescriptor *all = &csi__v1__controller_rpc__type__descriptor;
    const CsiController *controller = self;
    Csi__V1__ControllerGetCapabilitiesResponse *reply = out;

    reply->capabilities = csi_new_list(call, &csi__v1__controller_capability__descriptor, all->n_values);
    for (unsigned i = 0; i < all->n_values; i++) {
        Csi__V1__ControllerRpc *rpc = csi_new(call, &csi__v1__controller_rpc__descriptor);

        rpc->type = all->values[i].value;
        if (rpc->type != RPC(UNKNOWN) && offers(controller->driver->volumes, rpc->type))
            reply->capabilities[reply->n_capabilities++]->rpc = rpc;
    }
    return 0;
}

static const struct {
    Rpc needs;
    CsiMethod method;
} methods[] = {
    { RPC(UNKNOWN), { "ControllerGetCapabilities", get_capabilities, CSI_QUICK } },
    { RPC(CREATE_DELETE_VOLUME),
      { "CreateVolume", csi_create_volume, CSI_CHANGES, { "name", "volume_capabilities" } } },
    { RPC(CREATE_DELETE_VOLUME), { "DeleteVolume", csi_delete_volume, CSI_CHANGES, { "volume_id" } } },
    { RPC(PUBLISH_UNPUBLISH_VOLUME),
      { "ControllerPublishVolume", csi_attach_volume, CSI_CHANGES, { "volume_id", "node_id" } } },
    { RPC(PUBLISH_UNPUBLISH_VOLUME),
      { "ControllerUnpublishVolume", csi_detach_volume, CSI_CHANGES, { "volume_id" } } },
    { RPC(EXPAND_VOLUME),
      { "ControllerExpandVolume", csi_expand_volume, CSI_CHANGES, { "volume_id", "capacity_range" } } },
    { RPC(GET_VOLUME),
      { "ValidateVolumeCapabilities",
        csi_validate_volume,
        CSI_READS,
        { "volume_id", "volume_capabilities" } } },
    { RPC(GET_VOLUME), { "ControllerGetVolume", csi_get_volume, CSI_READS, { "volume_id" } } },
    { RPC(LIST_VOLUMES), { "ListVolumes", csi_list_volumes, CSI_READS } },
    { RPC(GET_CAPACITY), { "GetCapacity", csi_get_capacity, CSI_READS } },
    { RPC(CREATE_DELETE_SNAPSHOT),
      { "CreateSnapshot", csi_create_snapshot, CSI_CHANGES, { "name", "source_volume_id" } } },
    { RPC(CREATE_DELETE_SNAPSHOT),
      { "DeleteSnapshot", csi_delete_snapshot, CSI_CHANGES, { "snapshot_id" } } },
    { RPC(LIST_SNAPSHOTS), { "ListSnapshots", csi_list_snapshots, CSI_READS } },
};

CsiMethod *csi_controller_methods(const Backend *backend)
{
    CsiMethod *table = g_new0(CsiMethod, G_N_ELEMENTS(methods) + 1), *next = table;

    for (size_t i = 0; i < G_N_ELEMENTS(methods); i++)
        if (offers(backend, methods[i].needs))
            *next++ = methods[i].method;
    return table;
}
