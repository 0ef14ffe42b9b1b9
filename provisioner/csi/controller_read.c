/* The calls that only look at volumes. They take no lock. */
#include "provisioner/csi/controller_calls.h"
#include "provisioner/csi/paging.h"

Csi__V1__Volume *csi_describe_volume(CsiCall *call, const RemoteVolume *volume)
{
    Csi__V1__Volume *message = csi_new(call, &csi__v1__volume__descriptor);
    size_t places = json_length(volume->topologies);

    message->volume_id = volume->handle;
    message->capacity_bytes = (int64_t)volume->size;
    csi_set_map(call, message, volume_context, volume->context);
    message->n_accessible_topology = places;
    message->accessible_topology = csi_new_list(call, &csi__v1__topology__descriptor, places);
    for (size_t i = 0; i < places; i++)
        csi_set_map(call, message->accessible_topology[i], segments,
                    json_object_array_get_idx(volume->topologies, i));
    return message;
}

static void fill_entry(CsiCall *call, Csi__V1__VolumeEntry *entry, const RemoteVolume *volume)
{
    Csi__V1__VolumeCondition *condition = csi_new(call, &csi__v1__volume_condition__descriptor);

    condition->abnormal = volume->trouble != NULL;
    condition->message = volume->trouble ?: "the volume is healthy";
    entry->volume = csi_describe_volume(call, volume);
    entry->status = csi_new(call, &csi__v1__volume_status__descriptor);
    entry->status->volume_condition = condition;
    entry->status->published_node_ids = volume->nodes;
    entry->status->n_published_node_ids = volume->nodes ? g_strv_length(volume->nodes) : 0;
}

static RemoteVolume *get(const CsiController *controller, CsiCall *call, const char *handle, GError **error)
{
    return csi_keep(call, controller->driver->volumes->get(controller->server, call, handle, error),
                    (GDestroyNotify)remote_volume_free);
}

int csi_get_volume(void *self, CsiCall *call, const void *in, void *out, GError **error)
{
    const Csi__V1__ControllerGetVolumeRequest *request = in;
    RemoteVolume *volume = get(self, call, request->volume_id, error);

    if (!volume)
        return -1;
    fill_entry(call, out, volume);
    return 0;
}

static const char *handle_of(const void *volume)
{
    return ((const RemoteVolume *)volume)->handle;
}

int csi_list_volumes(void *self, CsiCall *call, const void *in, void *out, GError **error)
{
    const CsiController *controller = self;
    const Csi__V1__ListVolumesRequest *request = in;
    Csi__V1__ListVolumesResponse *reply = out;

    if (paging_check(request->max_entries, request->starting_token, error) < 0)
        return -1;
    GPtrArray *all = controller->driver->volumes->list(controller->server, call, error);

    if (!csi_keep(call, all, (GDestroyNotify)g_ptr_array_unref))
        return -1;
    g_auto(Page) page = paging_cut(all, handle_of, request->max_entries, request->starting_token);

    reply->next_token = csi_text(call, page.next_token);
    reply->n_entries = page.items->len;
    reply->entries = csi_new_list(call, &csi__v1__volume_entry__descriptor, reply->n_entries);
    for (size_t i = 0; i < reply->n_entries; i++)
        fill_entry(call, reply->entries[i], page.items->pdata[i]);
    return 0;
}

/* A capability that is well formed and that we lack is no error, but the answer. */
int csi_validate_volume(void *self, CsiCall *call, const void *in, void *out, GError **error)
{
    const Csi__V1__ValidateVolumeCapabilitiesRequest *request = in;
    Csi__V1__ValidateVolumeCapabilitiesResponse *reply = out;
    g_autoptr(GError) lacking = NULL;

    for (size_t i = 0; i < request->n_volume_capabilities; i++) {
        const Csi__V1__VolumeCapability *capability = request->volume_capabilities[i];

        if (csi_check_capability(capability, lacking ? NULL : &lacking) < 0 && !csi_spans_nodes(capability))
            return csi_check_capability(capability, error);
    }
    if (!get(self, call, request->volume_id, error))
        return -1;
    if (lacking) {
        reply->message = csi_text(call, lacking->message);
        return 0;
    }
    reply->confirmed = csi_new(call, &csi__v1__confirmed__descriptor);
    reply->confirmed->volume_capabilities = request->volume_capabilities;
    reply->confirmed->n_volume_capabilities = request->n_volume_capabilities;
    return 0;
}

/* The provisioner asks with an access mode of UNKNOWN, so the capabilities are not checked in full. */
int csi_get_capacity(void *self, CsiCall *call, const void *in, void *out, GError **error)
{
    const CsiController *controller = self;
    const Csi__V1__GetCapacityRequest *request = in;
    const Csi__V1__Topology *place = request->accessible_topology;
    Csi__V1__GetCapacityResponse *reply = out;
    uint64_t bytes;

    for (size_t i = 0; i < request->n_volume_capabilities; i++)
        if (csi_spans_nodes(request->volume_capabilities[i]))
            return 0;
    if (controller->driver->volumes->capacity(controller->server, call, csi_map(call, request, parameters),
                                              place ? csi_map(call, place, segments) : NULL, &bytes,
                                              error) < 0)
        return -1;
    reply->available_capacity = (int64_t)MIN(bytes, INT64_MAX);
    return 0;
}
