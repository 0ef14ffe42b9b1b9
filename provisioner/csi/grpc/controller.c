/* The Controller service: translates between protobuf's messages and provisioner/csi/volumes.h. */
#include "provisioner/csi/grpc/controller.h"

#define TOKEN_LENGTH 32
#define RPC(name) CSI__V1__CONTROLLER_RPC__TYPE__##name

typedef Csi__V1__ControllerRpc__Type ControllerRpc;

static const VolumeCapability *const *read_capabilities(Call *call, Csi__V1__VolumeCapability **messages,
                                                        size_t count)
{
    const VolumeCapability **list = call_keep(call, g_new0(const VolumeCapability *, count + 1), g_free);

    for (size_t i = 0; i < count; i++)
        list[i] = csi_capability(call, messages[i]);
    return list;
}

static int compare_pairs(const void *a, const void *b)
{
    return strcmp((*(Csi__V1__Pair *const *)a)->key, (*(Csi__V1__Pair *const *)b)->key);
}

/* Go sends the entries of a map in any order, so they are sorted before two are compared. */
static void add_topologies(Call *call, json_object *list, GHashTable *seen, Csi__V1__Topology **topologies,
                           size_t count)
{
    for (size_t i = 0; i < count; i++) {
        size_t length = topologies[i]->n_segments;

        if (!length)
            continue;
        g_autofree Csi__V1__Pair **pairs = g_memdup2(topologies[i]->segments, length * sizeof(*pairs));

        qsort(pairs, length, sizeof(*pairs), compare_pairs);
        json_object *map = csi_pairs_to_json(call, pairs, length);

        if (g_hash_table_add(seen, g_strdup(json_format(map))))
            json_object_array_add(list, json_object_get(map));
    }
}

/* Points into `volume`. */
static Csi__V1__Volume *describe_volume(Call *call, const RemoteVolume *volume)
{
    Csi__V1__Volume *message = csi_new(call, &csi__v1__volume__descriptor);
    size_t count = json_length(volume->topologies);

    message->volume_id = volume->handle;
    message->capacity_bytes = (int64_t)volume->size;
    csi_set_map(call, message, volume_context, volume->context);
    message->n_accessible_topology = count;
    message->accessible_topology = csi_new_list(call, &csi__v1__topology__descriptor, count);
    for (size_t i = 0; i < count; i++)
        csi_set_map(call, message->accessible_topology[i], segments,
                    json_object_array_get_idx(volume->topologies, i));
    return message;
}

static void fill_volume_entry(Call *call, Csi__V1__VolumeEntry *entry, const RemoteVolume *volume)
{
    Csi__V1__VolumeCondition *condition = csi_new(call, &csi__v1__volume_condition__descriptor);

    condition->abnormal = volume->trouble != NULL;
    condition->message = volume->trouble ?: "the volume is healthy";
    entry->volume = describe_volume(call, volume);
    entry->status = csi_new(call, &csi__v1__volume_status__descriptor);
    entry->status->volume_condition = condition;
    entry->status->published_node_ids = volume->nodes;
    entry->status->n_published_node_ids = volume->nodes ? g_strv_length(volume->nodes) : 0;
}

static void fill_snapshot_entry(Call *call, Csi__V1__SnapshotEntry *entry, const RemoteSnapshot *snapshot)
{
    Csi__V1__Snapshot *message = entry->snapshot = csi_new(call, &csi__v1__snapshot__descriptor);

    message->snapshot_id = snapshot->handle;
    message->source_volume_id = snapshot->volume;
    message->size_bytes = (int64_t)snapshot->size;
    message->ready_to_use = snapshot->ready;
    message->creation_time = csi_new(call, &csi__v1__timestamp__descriptor);
    message->creation_time->seconds = snapshot->created;
}

static int create_volume(void *self, Call *call, const void *in, void *out, GError **error)
{
    const Csi__V1__CreateVolumeRequest *request = in;
    Csi__V1__CreateVolumeResponse *reply = out;
    Csi__V1__ContentSource *source = request->volume_content_source;
    const Csi__V1__TopologyRequirement *places = request->accessibility_requirements;
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(json_object) topologies = json_object_new_array();
    CreateRequest wanted = { request->name, csi_size_range(request->capacity_range),
                             .parameters = csi_map(call, request, parameters), .topologies = topologies,
                             .has_attributes_class = request->n_mutable_parameters > 0 };

    if (places) {
        add_topologies(call, topologies, seen, places->preferred, places->n_preferred);
        add_topologies(call, topologies, seen, places->requisite, places->n_requisite);
    }
    if (source) {
        wanted.source_volume = source->volume ? source->volume->volume_id : "";
        wanted.source_snapshot = source->snapshot ? source->snapshot->snapshot_id : "";
    }
    RemoteVolume *volume = controller_create(
        self, call, wanted,
        read_capabilities(call, request->volume_capabilities, request->n_volume_capabilities), error);

    if (!volume)
        return -1;
    reply->volume = describe_volume(call, volume);
    reply->volume->content_source = source;
    return 0;
}

static int delete_volume(void *self, Call *call, const void *in, void *out G_GNUC_UNUSED, GError **error)
{
    return controller_delete(self, call, ((const Csi__V1__DeleteVolumeRequest *)in)->volume_id, error);
}

static int attach_volume(void *self, Call *call, const void *in, void *out, GError **error)
{
    const Csi__V1__ControllerPublishVolumeRequest *request = in;
    Csi__V1__ControllerPublishVolumeResponse *reply = out;
    AttachRequest wanted = { request->volume_id, request->node_id,
                             .context = csi_map(call, request, volume_context),
                             .read_only = request->readonly };
    json_object *context;

    if (controller_attach(self, call, wanted, csi_capability(call, request->volume_capability), &context,
                          error) < 0)
        return -1;
    csi_set_map(call, reply, publish_context, context);
    return 0;
}

static int detach_volume(void *self, Call *call, const void *in, void *out G_GNUC_UNUSED, GError **error)
{
    const Csi__V1__ControllerUnpublishVolumeRequest *request = in;

    return controller_detach(self, call, (AttachRequest){ request->volume_id, request->node_id }, error);
}

static int expand_volume(void *self, Call *call, const void *in, void *out, GError **error)
{
    const Csi__V1__ControllerExpandVolumeRequest *request = in;
    Csi__V1__ControllerExpandVolumeResponse *reply = out;
    SizeRange range = csi_size_range(request->capacity_range);
    uint64_t size = 0;

    if (controller_expand(self, call, request->volume_id, request->capacity_range ? &range : NULL,
                          csi_capability(call, request->volume_capability), &size, error) < 0)
        return -1;
    reply->capacity_bytes = (int64_t)size;
    /* Also for a raw device: the node's kernel has to read the size again. */
    reply->node_expansion_required = true;
    return 0;
}

static int get_volume(void *self, Call *call, const void *in, void *out, GError **error)
{
    const Csi__V1__ControllerGetVolumeRequest *request = in;
    RemoteVolume *volume = controller_get(self, call, request->volume_id, error);

    if (volume)
        fill_volume_entry(call, out, volume);
    return volume ? 0 : -1;
}

static int validate_volume(void *self, Call *call, const void *in, void *out, GError **error)
{
    const Csi__V1__ValidateVolumeCapabilitiesRequest *request = in;
    Csi__V1__ValidateVolumeCapabilitiesResponse *reply = out;
    char *lacking = NULL;

    if (controller_validate(
            self, call, request->volume_id,
            read_capabilities(call, request->volume_capabilities, request->n_volume_capabilities), &lacking,
            error) < 0)
        return -1;
    if (lacking) {
        reply->message = lacking;
        return 0;
    }
    reply->confirmed = csi_new(call, &csi__v1__confirmed__descriptor);
    reply->confirmed->volume_capabilities = request->volume_capabilities;
    reply->confirmed->n_volume_capabilities = request->n_volume_capabilities;
    return 0;
}

static int get_capacity(void *self, Call *call, const void *in, void *out, GError **error)
{
    const Csi__V1__GetCapacityRequest *request = in;
    Csi__V1__GetCapacityResponse *reply = out;
    const Csi__V1__Topology *topology = request->accessible_topology;
    uint64_t bytes;

    if (controller_capacity(
            self, call, read_capabilities(call, request->volume_capabilities, request->n_volume_capabilities),
            csi_map(call, request, parameters), topology ? csi_map(call, topology, segments) : NULL, &bytes,
            error) < 0)
        return -1;
    reply->available_capacity = (int64_t)MIN(bytes, INT64_MAX);
    return 0;
}

static int create_snapshot(void *self, Call *call, const void *in, void *out, GError **error)
{
    const Csi__V1__CreateSnapshotRequest *request = in;
    RemoteSnapshot *snapshot = controller_snapshot(self, call, request->name, request->source_volume_id,
                                                   csi_map(call, request, parameters), error);

    if (snapshot)
        fill_snapshot_entry(call, out, snapshot);
    return snapshot ? 0 : -1;
}

static int delete_snapshot(void *self, Call *call, const void *in, void *out G_GNUC_UNUSED, GError **error)
{
    return controller_delete_snapshot(self, call, ((const Csi__V1__DeleteSnapshotRequest *)in)->snapshot_id,
                                      error);
}

int paging_check(int32_t most, const char *token, GError **error)
{
    if (most < 0)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "max_entries is negative");
    if (*token && (strspn(token, "0123456789abcdef") != TOKEN_LENGTH || token[TOKEN_LENGTH]))
        return grpc_fail(error, GRPC_ABORTED, "starting_token is none of ours: list from the start");
    return 0;
}

GPtrArray *paging_cut(Call *call, const GPtrArray *list, size_t handle_offset, int32_t most,
                      const char *token, char **ret_next)
{
    g_autoptr(GTree) sorted = g_tree_new((GCompareFunc)strcmp);
    GPtrArray *page = call_keep(call, g_ptr_array_new(), (GDestroyNotify)g_ptr_array_unref);

    for (guint i = 0; i < list->len; i++) {
        char *hash = short_hash(G_STRUCT_MEMBER(char *, list->pdata[i], handle_offset), TOKEN_LENGTH);

        g_tree_insert(sorted, call_keep(call, hash, g_free), list->pdata[i]);
    }
    GTreeNode *next = g_tree_upper_bound(sorted, token);

    for (; next && (!most || page->len < (guint)most); next = g_tree_node_next(next))
        g_ptr_array_add(page, g_tree_node_value(next));
    *ret_next = next ? g_tree_node_key(g_tree_node_previous(next)) : "";
    return page;
}

static int list_volumes(void *self, Call *call, const void *in, void *out, GError **error)
{
    const Csi__V1__ListVolumesRequest *request = in;
    Csi__V1__ListVolumesResponse *reply = out;
    const CsiController *controller = self;

    if (paging_check(request->max_entries, request->starting_token, error) < 0)
        return -1;
    GPtrArray *all = controller->driver->volumes->list(controller->server, call, error);

    if (!call_keep(call, all, (GDestroyNotify)g_ptr_array_unref))
        return -1;
    GPtrArray *page = paging_cut(call, all, offsetof(RemoteVolume, handle), request->max_entries,
                                 request->starting_token, &reply->next_token);

    reply->n_entries = page->len;
    reply->entries = csi_new_list(call, &csi__v1__volume_entry__descriptor, page->len);
    for (guint i = 0; i < page->len; i++)
        fill_volume_entry(call, reply->entries[i], page->pdata[i]);
    return 0;
}

static int list_snapshots(void *self, Call *call, const void *in, void *out, GError **error)
{
    const Csi__V1__ListSnapshotsRequest *request = in;
    Csi__V1__ListSnapshotsResponse *reply = out;
    const CsiController *controller = self;

    if (paging_check(request->max_entries, request->starting_token, error) < 0)
        return -1;
    GPtrArray *all = controller->driver->volumes->list_snapshots(
        controller->server, call, csi_optional(request->snapshot_id), csi_optional(request->source_volume_id),
        error);

    if (!call_keep(call, all, (GDestroyNotify)g_ptr_array_unref))
        return -1;
    GPtrArray *page = paging_cut(call, all, offsetof(RemoteSnapshot, handle), request->max_entries,
                                 request->starting_token, &reply->next_token);

    reply->n_entries = page->len;
    reply->entries = csi_new_list(call, &csi__v1__snapshot_entry__descriptor, page->len);
    for (guint i = 0; i < page->len; i++)
        fill_snapshot_entry(call, reply->entries[i], page->pdata[i]);
    return 0;
}

static bool offers(const VolumeOps *ops, ControllerRpc rpc)
{
    switch (rpc) {
    case RPC(CREATE_DELETE_VOLUME):
        return ops->create && ops->destroy;
    case RPC(PUBLISH_UNPUBLISH_VOLUME):
        return ops->attach && ops->detach;
    case RPC(LIST_VOLUMES):
    case RPC(LIST_VOLUMES_PUBLISHED_NODES):
        return ops->list;
    case RPC(GET_CAPACITY):
        return ops->capacity;
    case RPC(CREATE_DELETE_SNAPSHOT):
        return ops->snapshot && ops->destroy_snapshot;
    case RPC(LIST_SNAPSHOTS):
        return ops->list_snapshots;
    case RPC(CLONE_VOLUME):
        return ops->clones;
    case RPC(EXPAND_VOLUME):
        return ops->expand;
    case RPC(GET_VOLUME):
    case RPC(VOLUME_CONDITION):
        return ops->get;
    default:
        return true;
    }
}

static int get_capabilities(void *self, Call *call, const void *request G_GNUC_UNUSED, void *out,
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
    ControllerRpc needs;
    CsiMethod method;
} methods[] = {
    { RPC(UNKNOWN), { "ControllerGetCapabilities", get_capabilities, CSI_QUICK } },
    { RPC(CREATE_DELETE_VOLUME), { "CreateVolume", create_volume, CSI_CHANGES } },
    { RPC(CREATE_DELETE_VOLUME), { "DeleteVolume", delete_volume, CSI_CHANGES } },
    { RPC(PUBLISH_UNPUBLISH_VOLUME), { "ControllerPublishVolume", attach_volume, CSI_CHANGES } },
    { RPC(PUBLISH_UNPUBLISH_VOLUME), { "ControllerUnpublishVolume", detach_volume, CSI_CHANGES } },
    { RPC(EXPAND_VOLUME), { "ControllerExpandVolume", expand_volume, CSI_CHANGES } },
    { RPC(GET_VOLUME), { "ValidateVolumeCapabilities", validate_volume, CSI_READS } },
    { RPC(GET_VOLUME), { "ControllerGetVolume", get_volume, CSI_READS } },
    { RPC(LIST_VOLUMES), { "ListVolumes", list_volumes, CSI_READS } },
    { RPC(GET_CAPACITY), { "GetCapacity", get_capacity, CSI_READS } },
    { RPC(CREATE_DELETE_SNAPSHOT), { "CreateSnapshot", create_snapshot, CSI_CHANGES } },
    { RPC(CREATE_DELETE_SNAPSHOT), { "DeleteSnapshot", delete_snapshot, CSI_CHANGES } },
    { RPC(LIST_SNAPSHOTS), { "ListSnapshots", list_snapshots, CSI_READS } },
};

CsiMethod *csi_controller_methods(const VolumeOps *ops)
{
    CsiMethod *table = g_new0(CsiMethod, G_N_ELEMENTS(methods) + 1), *next = table;

    for (size_t i = 0; i < G_N_ELEMENTS(methods); i++)
        if (offers(ops, methods[i].needs))
            *next++ = methods[i].method;
    return table;
}
