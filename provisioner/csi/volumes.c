#include "provisioner/csi/volumes.h"

#define MAX_NAME 128
#define MAX_NODE_ID 256

static int lock(CsiController *controller, Call *call, const char *kind, const char *name, unsigned holders,
                GError **error)
{
    return call_check(call, error) < 0 ? -1
                                       : lock_for_call(&controller->locks, call, kind, name, holders, error);
}

/* The name that a caller gives a new volume or snapshot. */
static int check_name(const char *name, GError **error)
{
    if (strlen(name) > MAX_NAME)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "name is longer than %d bytes", MAX_NAME);
    if (!g_utf8_validate(name, -1, NULL))
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "name holds text that is not UTF-8");
    for (const char *at = name; *at; at = g_utf8_next_char(at))
        if (g_unichar_iscntrl(g_utf8_get_char(at)) && !strchr("\t\n\r", *at))
            return grpc_fail(error, GRPC_INVALID_ARGUMENT, "name holds a control character");
    return 0;
}

static int require_capabilities(const VolumeCapability *const *capabilities, GError **error)
{
    return *capabilities ? 0 : csi_require("volume_capabilities", NULL, error);
}

static int read_capabilities(const VolumeCapability *const *capabilities, CreateRequest *request,
                             GError **error)
{
    request->block = true;
    request->fs_type = NULL;
    for (; *capabilities; capabilities++) {
        const char *fs_type = (*capabilities)->fs_type;

        if (capability_check(*capabilities, error) < 0)
            return -1;
        if (fs_type && request->fs_type && !g_str_equal(fs_type, request->fs_type))
            return grpc_fail(error, GRPC_INVALID_ARGUMENT, "a volume cannot be both %s and %s",
                             request->fs_type, fs_type);
        request->block &= (*capabilities)->block;
        request->fs_type = fs_type ?: request->fs_type;
    }
    return 0;
}

/* A source that is not understood must never end in an empty volume. */
static int read_source(const Driver *driver, CreateRequest *request, GError **error)
{
    if (!request->source_snapshot && !request->source_volume)
        return 0;
    request->source_snapshot = csi_optional(request->source_snapshot);
    request->source_volume = csi_optional(request->source_volume);
    if (!request->source_snapshot == !request->source_volume)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT,
                         "volume_content_source needs one snapshot or one volume");
    /* guard: csi-source-supported */
    if (request->source_volume ? !driver->volumes->clones : !driver->volumes->snapshot)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "the %s back end cannot make a volume from %s",
                         driver->name, request->source_volume ? "another volume" : "a snapshot");
    if (request->source_volume && g_str_equal(request->source_volume, request->name))
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "a volume cannot be its own source");
    return 0;
}

RemoteVolume *controller_create(CsiController *controller, Call *call, CreateRequest request,
                                const VolumeCapability *const *capabilities, GError **error)
{
    const VolumeOps *ops = controller->driver->volumes;

    if (csi_require("name", request.name, error) < 0 || require_capabilities(capabilities, error) < 0)
        return NULL;
    if (request.has_attributes_class) {
        (void)grpc_fail(error, GRPC_INVALID_ARGUMENT, "a VolumeAttributesClass is not supported");
        return NULL;
    }
    if (check_name(request.name, error) < 0 || size_range_check(request.size, error) < 0 ||
        read_capabilities(capabilities, &request, error) < 0 ||
        read_source(controller->driver, &request, error) < 0 ||
        create_request_fit_filesystem(&request, error) < 0 ||
        driver_check_parameters(ops, controller->server, request.parameters, false, error) < 0 ||
        lock(controller, call, "volume", request.name, LOCK_EXCLUSIVE, error) < 0)
        return NULL;
    const char *source = request.source_volume ?: request.source_snapshot;

    /* Many volumes may be made from one source at once, but nothing may change or delete it meanwhile. */
    if (source &&
        lock(controller, call, request.source_volume ? "volume" : "snapshot", source, LOCK_SHARED, error) < 0)
        return NULL;
    return call_keep(call, ops->create(controller->server, call, &request, error),
                     (GDestroyNotify)remote_volume_free);
}

/* The newer config may say to retain. */
static int check_config_current(const CsiController *controller, GError **error)
{
    /* guard: csi-delete-by-current-config */
    if (g_atomic_int_get(&controller->outdated))
        return grpc_fail(error, GRPC_UNAVAILABLE,
                         "nothing is deleted until the controller uses its new configuration; if that has an "
                         "error, the controller's log names it");
    return 0;
}

int controller_delete(CsiController *controller, Call *call, const char *handle, GError **error)
{
    if (csi_require("volume_id", handle, error) < 0 ||
        lock(controller, call, "volume", handle, LOCK_EXCLUSIVE, error) < 0 ||
        check_config_current(controller, error) < 0)
        return -1;
    return controller->driver->volumes->destroy(controller->server, call, handle, error);
}

int controller_discard(CsiController *controller, Call *call, const char *name, json_object *parameters,
                       GError **error)
{
    if (csi_require("name", name, error) < 0 ||
        lock(controller, call, "volume", name, LOCK_EXCLUSIVE, error) < 0 ||
        check_config_current(controller, error) < 0)
        return -1;
    return controller->driver->volumes->discard(controller->server, call, name, parameters, false, error);
}

int controller_discard_snapshot(CsiController *controller, Call *call, const char *name, const char *volume,
                                GError **error)
{
    if (csi_require("name", name, error) < 0 || csi_require("source_volume_id", volume, error) < 0 ||
        lock(controller, call, "snapshot name", name, LOCK_EXCLUSIVE, error) < 0 ||
        lock(controller, call, "volume", volume, LOCK_EXCLUSIVE, error) < 0 ||
        check_config_current(controller, error) < 0)
        return -1;
    return controller->driver->volumes->discard_snapshot(controller->server, call, name, volume, error);
}

static int find_node(CsiController *controller, Call *call, AttachRequest *request, GError **error)
{
    if (request->node_id && strlen(request->node_id) > MAX_NODE_ID)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "node_id is longer than %d bytes", MAX_NODE_ID);
    if (!request->node_id || !controller->kube.client)
        return 0;
    g_autofree char *name = node_id_name(request->node_id);
    KubeSync kube = { controller->kube.client, .call = call, .parent = &controller->kube };
    KubeTarget target = { "/api/v1", "nodes", .name = name };
    g_autoptr(GError) failure = NULL;

    /* The API server answers some names that no Node can have with an error that would be retried for ever.
     */
    if (g_ascii_isalnum(name[0]) && !strchr(name, '%'))
        request->node = call_keep(call, kube_sync_get(&kube, &target, &failure), json_release);
    if (failure && !kube_error_is(failure, 404))
        return grpc_fail(error, GRPC_UNAVAILABLE, "cannot read the Node %s: %s", name, failure->message);
    return 0;
}

int controller_attach(CsiController *controller, Call *call, AttachRequest request,
                      const VolumeCapability *capability, json_object **ret_context, GError **error)
{
    if (csi_require("volume_id", request.handle, error) < 0 ||
        csi_require("node_id", request.node_id, error) < 0 ||
        lock(controller, call, "volume", request.handle, LOCK_EXCLUSIVE, error) < 0 ||
        capability_check(capability, error) < 0 || find_node(controller, call, &request, error) < 0)
        return -1;
    request.block = capability->block;
    *ret_context = call_keep(
        call, controller->driver->volumes->attach(controller->server, call, &request, error), json_release);
    return *error ? -1 : 0;
}

int controller_detach(CsiController *controller, Call *call, AttachRequest request, GError **error)
{
    request.node_id = csi_optional(request.node_id);
    if (csi_require("volume_id", request.handle, error) < 0 ||
        lock(controller, call, "volume", request.handle, LOCK_EXCLUSIVE, error) < 0 ||
        find_node(controller, call, &request, error) < 0)
        return -1;
    return controller->driver->volumes->detach(controller->server, call, &request, error);
}

int controller_expand(CsiController *controller, Call *call, const char *handle, const SizeRange *range,
                      const VolumeCapability *capability, uint64_t *ret_size, GError **error)
{
    if (csi_require("volume_id", handle, error) < 0)
        return -1;
    if (!range)
        return csi_require("capacity_range", NULL, error);
    if (lock(controller, call, "volume", handle, LOCK_EXCLUSIVE, error) < 0 ||
        size_range_check(*range, error) < 0)
        return -1;
    if (!range->required && !range->limit)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "capacity_range gives no size");
    return controller->driver->volumes->expand(controller->server, call, handle, *range,
                                               !capability || !capability->mount, ret_size, error);
}

RemoteVolume *controller_get(CsiController *controller, Call *call, const char *handle, GError **error)
{
    if (csi_require("volume_id", handle, error) < 0)
        return NULL;
    return call_keep(call, controller->driver->volumes->get(controller->server, call, handle, error),
                     (GDestroyNotify)remote_volume_free);
}

int controller_validate(CsiController *controller, Call *call, const char *handle,
                        const VolumeCapability *const *capabilities, char **ret_lacking, GError **error)
{
    g_autoptr(GError) lacking = NULL;

    if (csi_require("volume_id", handle, error) < 0 || require_capabilities(capabilities, error) < 0)
        return -1;
    for (; *capabilities; capabilities++)
        if (capability_check(*capabilities, lacking ? NULL : &lacking) < 0 &&
            !access_spans_nodes((*capabilities)->mode))
            return capability_check(*capabilities, error);
    *ret_lacking = lacking ? call_keep(call, g_strdup(lacking->message), g_free) : NULL;
    return controller_get(controller, call, handle, error) ? 0 : -1;
}

/* The provisioner asks with an access mode of UNKNOWN, so the capabilities are not checked in full. */
int controller_capacity(CsiController *controller, Call *call, const VolumeCapability *const *capabilities,
                        json_object *parameters, json_object *topology, uint64_t *ret_bytes, GError **error)
{
    *ret_bytes = 0;
    for (; *capabilities; capabilities++)
        if (access_spans_nodes((*capabilities)->mode))
            return 0;
    return controller->driver->volumes->capacity(controller->server, call, parameters, topology, ret_bytes,
                                                 error);
}

RemoteSnapshot *controller_snapshot(CsiController *controller, Call *call, const char *name,
                                    const char *volume, json_object *parameters, GError **error)
{
    const VolumeOps *ops = controller->driver->volumes;

    if (csi_require("name", name, error) < 0 || csi_require("source_volume_id", volume, error) < 0 ||
        check_name(name, error) < 0 ||
        driver_check_parameters(ops, controller->server, parameters, true, error) < 0 ||
        lock(controller, call, "snapshot name", name, LOCK_EXCLUSIVE, error) < 0 ||
        lock(controller, call, "volume", volume, LOCK_EXCLUSIVE, error) < 0)
        return NULL;
    return call_keep(call, ops->snapshot(controller->server, call, name, volume, parameters, error),
                     (GDestroyNotify)remote_snapshot_free);
}

int controller_delete_snapshot(CsiController *controller, Call *call, const char *handle, GError **error)
{
    if (csi_require("snapshot_id", handle, error) < 0 || check_config_current(controller, error) < 0 ||
        lock(controller, call, "snapshot", handle, LOCK_EXCLUSIVE, error) < 0)
        return -1;
    return controller->driver->volumes->destroy_snapshot(controller->server, call, handle, error);
}
