/* The calls that change a volume which exists. */
#include "provisioner/csi/controller_calls.h"

#include <string.h>

#define MAX_NODE_ID 256

int csi_check_config_current(const CsiController *controller, GError **error)
{
    /* guard: csi-delete-by-current-config */
    if (g_atomic_int_get(&controller->outdated))
        return grpc_fail(error, GRPC_UNAVAILABLE,
                         "nothing is deleted until the controller uses its new configuration; if that has an "
                         "error, the controller's log names it");
    return 0;
}

int csi_delete_volume(void *self, CsiCall *call, const void *in, void *out G_GNUC_UNUSED, GError **error)
{
    CsiController *controller = self;
    const Csi__V1__DeleteVolumeRequest *request = in;

    if (lock_for_call(&controller->locks, call, "volume", request->volume_id, LOCK_EXCLUSIVE, error) < 0 ||
        csi_check_config_current(controller, error) < 0)
        return -1;
    return controller->driver->volumes->destroy(controller->server, call, request->volume_id, error);
}

static int find_node(const CsiController *controller, CsiCall *call, AttachRequest *order, GError **error)
{
    if (order->node_id && strlen(order->node_id) > MAX_NODE_ID)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "node_id is longer than %d bytes", MAX_NODE_ID);
    if (!order->node_id || !controller->nodes)
        return 0;
    g_autofree char *name = g_strndup(order->node_id, strcspn(order->node_id, "/"));

    if (node_lookup_get(controller->nodes, name, &order->node, error) < 0)
        return -1;
    (void)csi_keep(call, order->node, json_release);
    return 0;
}

int csi_attach_volume(void *self, CsiCall *call, const void *in, void *out, GError **error)
{
    CsiController *controller = self;
    const Csi__V1__ControllerPublishVolumeRequest *request = in;
    Csi__V1__ControllerPublishVolumeResponse *reply = out;
    AttachRequest order = { request->volume_id, request->node_id,
                            .context = csi_map(call, request, volume_context),
                            .read_only = request->readonly };

    if (lock_for_call(&controller->locks, call, "volume", request->volume_id, LOCK_EXCLUSIVE, error) < 0 ||
        csi_check_capability(request->volume_capability, error) < 0 ||
        find_node(controller, call, &order, error) < 0)
        return -1;
    order.block = !request->volume_capability->mount;
    g_autoptr(json_object) context =
        controller->driver->volumes->attach(controller->server, call, &order, error);

    csi_set_map(call, reply, publish_context, context);
    return *error ? -1 : 0;
}

int csi_detach_volume(void *self, CsiCall *call, const void *in, void *out G_GNUC_UNUSED, GError **error)
{
    CsiController *controller = self;
    const Csi__V1__ControllerUnpublishVolumeRequest *request = in;
    AttachRequest order = { request->volume_id, csi_optional(request->node_id) };

    if (lock_for_call(&controller->locks, call, "volume", request->volume_id, LOCK_EXCLUSIVE, error) < 0 ||
        find_node(controller, call, &order, error) < 0)
        return -1;
    return controller->driver->volumes->detach(controller->server, call, &order, error);
}

int csi_expand_volume(void *self, CsiCall *call, const void *in, void *out, GError **error)
{
    CsiController *controller = self;
    const Csi__V1__ControllerExpandVolumeRequest *request = in;
    Csi__V1__ControllerExpandVolumeResponse *reply = out;
    SizeRange range = { request->capacity_range->required_bytes, request->capacity_range->limit_bytes };
    bool block = !request->volume_capability || !request->volume_capability->mount;
    uint64_t size;

    if (lock_for_call(&controller->locks, call, "volume", request->volume_id, LOCK_EXCLUSIVE, error) < 0 ||
        csi_check_range(request->capacity_range, error) < 0)
        return -1;
    if (!range.required && !range.limit)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "capacity_range gives no size");
    if (controller->driver->volumes->expand(controller->server, call, request->volume_id, range, block, &size,
                                            error) < 0)
        return -1;
    reply->capacity_bytes = (int64_t)size;
    /* Also for a raw device: the node's kernel has to read the size again. */
    reply->node_expansion_required = true;
    return 0;
}
