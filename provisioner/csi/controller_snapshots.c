#include "provisioner/csi/controller_calls.h"
#include "provisioner/csi/paging.h"

static void fill_entry(CsiCall *call, Csi__V1__SnapshotEntry *entry, const RemoteSnapshot *snapshot)
{
    Csi__V1__Snapshot *message = entry->snapshot = csi_new(call, &csi__v1__snapshot__descriptor);

    message->snapshot_id = snapshot->handle;
    message->source_volume_id = snapshot->volume;
    message->size_bytes = (int64_t)snapshot->size;
    message->ready_to_use = snapshot->ready;
    message->creation_time = csi_new(call, &csi__v1__timestamp__descriptor);
    message->creation_time->seconds = snapshot->created;
}

int csi_create_snapshot(void *self, CsiCall *call, const void *in, void *out, GError **error)
{
    CsiController *controller = self;
    const Csi__V1__CreateSnapshotRequest *request = in;
    json_object *parameters = csi_map(call, request, parameters);

    if (csi_check_name(request->name, error) < 0 ||
        backend_check_parameters(controller->driver->volumes, controller->server, parameters, true, error) <
            0 ||
        lock_for_call(&controller->locks, call, "snapshot name", request->name, LOCK_EXCLUSIVE, error) < 0 ||
        lock_for_call(&controller->locks, call, "volume", request->source_volume_id, LOCK_EXCLUSIVE, error) <
            0)
        return -1;
    RemoteSnapshot *snapshot = controller->driver->volumes->snapshot(
        controller->server, call, request->name, request->source_volume_id, parameters, error);

    if (!csi_keep(call, snapshot, (GDestroyNotify)remote_snapshot_free))
        return -1;
    fill_entry(call, out, snapshot);
    return 0;
}

int csi_delete_snapshot(void *self, CsiCall *call, const void *in, void *out G_GNUC_UNUSED, GError **error)
{
    CsiController *controller = self;
    const Csi__V1__DeleteSnapshotRequest *request = in;

    if (csi_check_config_current(controller, error) < 0 ||
        lock_for_call(&controller->locks, call, "snapshot", request->snapshot_id, LOCK_EXCLUSIVE, error) < 0)
        return -1;
    return controller->driver->volumes->destroy_snapshot(controller->server, call, request->snapshot_id,
                                                         error);
}

static const char *handle_of(const void *snapshot)
{
    return ((const RemoteSnapshot *)snapshot)->handle;
}

int csi_list_snapshots(void *self, CsiCall *call, const void *in, void *out, GError **error)
{
    CsiController *controller = self;
    const Csi__V1__ListSnapshotsRequest *request = in;
    Csi__V1__ListSnapshotsResponse *reply = out;

    if (paging_check(request->max_entries, request->starting_token, error) < 0)
        return -1;
    GPtrArray *all = controller->driver->volumes->list_snapshots(
        controller->server, call, csi_optional(request->snapshot_id), csi_optional(request->source_volume_id),
        error);

    if (!csi_keep(call, all, (GDestroyNotify)g_ptr_array_unref))
        return -1;
    g_auto(Page) page = paging_cut(all, handle_of, request->max_entries, request->starting_token);

    reply->next_token = csi_text(call, page.next_token);
    reply->n_entries = page.items->len;
    reply->entries = csi_new_list(call, &csi__v1__snapshot_entry__descriptor, reply->n_entries);
    for (size_t i = 0; i < reply->n_entries; i++)
        fill_entry(call, reply->entries[i], page.items->pdata[i]);
    return 0;
}
