/* CreateVolume: from the request to a CreateRequest. */
#include "provisioner/csi/controller_calls.h"

#include <string.h>

int csi_check_name(const char *name, GError **error)
{
    if (strlen(name) > CSI_MAX_NAME)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "name is longer than %d bytes", CSI_MAX_NAME);
    for (const char *at = name; *at; at = g_utf8_next_char(at))
        if (g_unichar_iscntrl(g_utf8_get_char(at)) && !strchr("\t\n\r", *at))
            return grpc_fail(error, GRPC_INVALID_ARGUMENT, "name holds a control character");
    return 0;
}

static int read_capabilities(const Csi__V1__CreateVolumeRequest *request, CreateRequest *order,
                             GError **error)
{
    order->block = true;
    for (size_t i = 0; i < request->n_volume_capabilities; i++) {
        const Csi__V1__VolumeCapability *capability = request->volume_capabilities[i];
        const char *fs_type = capability->mount ? csi_optional(capability->mount->fs_type) : NULL;

        if (csi_check_capability(capability, error) < 0)
            return -1;
        if (fs_type && order->fs_type && !g_str_equal(fs_type, order->fs_type))
            return grpc_fail(error, GRPC_INVALID_ARGUMENT, "a volume cannot be both %s and %s",
                             order->fs_type, fs_type);
        order->block &= !capability->mount;
        order->fs_type = fs_type ?: order->fs_type;
    }
    return 0;
}

/* A source that is not understood must never end in an empty volume. */
static int read_source(const Driver *driver, const Csi__V1__ContentSource *source, CreateRequest *order,
                       GError **error)
{
    if (!source)
        return 0;
    order->source_snapshot = source->snapshot ? csi_optional(source->snapshot->snapshot_id) : NULL;
    order->source_volume = source->volume ? csi_optional(source->volume->volume_id) : NULL;
    if (!order->source_snapshot == !order->source_volume)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT,
                         "volume_content_source needs one snapshot or one volume");
    /* guard: csi-source-supported */
    if (order->source_volume ? !driver->volumes->clones : !driver->volumes->snapshot)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "the %s back end cannot make a volume from %s",
                         driver->name, order->source_volume ? "another volume" : "a snapshot");
    if (order->source_volume && g_str_equal(order->source_volume, order->name))
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "a volume cannot be its own source");
    return 0;
}

static int compare_pairs(const void *a, const void *b)
{
    return strcmp((*(Csi__V1__Pair *const *)a)->key, (*(Csi__V1__Pair *const *)b)->key);
}

/* Go sends the entries of a map in any order, so they are sorted before two are compared. */
static void add_topologies(CsiCall *call, json_object *list, GHashTable *seen, Csi__V1__Topology **topologies,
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

static json_object *read_topologies(CsiCall *call, const Csi__V1__TopologyRequirement *wanted)
{
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    json_object *list = csi_keep(call, json_object_new_array(), json_release);

    if (wanted) {
        add_topologies(call, list, seen, wanted->preferred, wanted->n_preferred);
        add_topologies(call, list, seen, wanted->requisite, wanted->n_requisite);
    }
    return list;
}

/* Many volumes may be made from one source at once, but nothing may change or delete it meanwhile. */
static int lock_order(Locks *locks, Call *call, const CreateRequest *order, GError **error)
{
    if (lock_for_call(locks, call, "volume", order->name, LOCK_EXCLUSIVE, error) < 0)
        return -1;
    if (order->source_volume)
        return lock_for_call(locks, call, "volume", order->source_volume, LOCK_SHARED, error);
    return order->source_snapshot
               ? lock_for_call(locks, call, "snapshot", order->source_snapshot, LOCK_SHARED, error)
               : 0;
}

int csi_create_volume(void *self, CsiCall *call, const void *in, void *out, GError **error)
{
    CsiController *controller = self;
    const Csi__V1__CreateVolumeRequest *request = in;
    const Csi__V1__CapacityRange *range = request->capacity_range;
    Csi__V1__CreateVolumeResponse *reply = out;
    CreateRequest order = { request->name, .parameters = csi_map(call, request, parameters) };

    if (request->n_mutable_parameters)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "a VolumeAttributesClass is not supported");
    if (csi_check_name(request->name, error) < 0 || csi_check_range(range, error) < 0 ||
        read_capabilities(request, &order, error) < 0 ||
        read_source(controller->driver, request->volume_content_source, &order, error) < 0 ||
        backend_check_parameters(controller->driver->volumes, controller->server, order.parameters, false,
                                 error) < 0 ||
        lock_order(&controller->locks, call, &order, error) < 0)
        return -1;
    if (range)
        order.size = (SizeRange){ range->required_bytes, range->limit_bytes };
    order.topologies = read_topologies(call, request->accessibility_requirements);
    RemoteVolume *volume = controller->driver->volumes->create(controller->server, call, &order, error);

    if (!csi_keep(call, volume, (GDestroyNotify)remote_volume_free))
        return -1;
    reply->volume = csi_describe_volume(call, volume);
    reply->volume->content_source = request->volume_content_source;
    return 0;
}
