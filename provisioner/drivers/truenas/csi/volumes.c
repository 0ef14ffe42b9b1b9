/* What is done with a volume between its creation and its deletion. */
#include "provisioner/drivers/truenas/csi/operations.h"

#include "lib/base/text.h"
#include "provisioner/drivers/truenas/csi/holder.h"

RemoteVolume *nas_csi_get(TruenasClient *client, const char *handle, GError **error)
{
    g_auto(Zvol) zvol = { 0 };

    return zvol_read_live(client, handle, &zvol, error) < 0 ? NULL : zvol_as_remote(&zvol, error);
}

GPtrArray *nas_csi_list(TruenasClient *client, GError **error)
{
    g_autoptr(GPtrArray) volumes = g_ptr_array_new_with_free_func((GDestroyNotify)remote_volume_free);
    g_autoptr(json_object) parent = nas_parent_read(client, error);
    g_autofree char *below = g_strconcat(client->config->parent, "/", NULL);
    g_auto(NasInventory) inventory = { 0 };

    if (!parent || nas_inventory_read(client, below, &inventory, error) < 0)
        return NULL;
    json_each (item, inventory.zvols) {
        const char *dataset = json_text(item, "id") ?: "";
        g_auto(Zvol) zvol = { 0 };

        if (!g_str_has_prefix(dataset, below) || !name_is_plain(dataset + strlen(below)))
            continue;
        if (zvol_find(client, &inventory, dataset, &zvol, error) < 0)
            return NULL;
        if (!zvol_is_volume(&zvol) || !zvol_is_live(&zvol))
            continue;
        RemoteVolume *volume = zvol_as_remote(&zvol, error);

        if (!volume)
            return NULL;
        g_ptr_array_add(volumes, volume);
    }
    return g_steal_pointer(&volumes);
}

/* A node that Kubernetes has given up may still be writing. */
static int check_sessions(const Zvol *zvol, const AttachRequest *request, GError **error)
{
    g_autofree char *iqn = zvol_iqn(zvol);
    g_autoptr(GPtrArray) sessions = nas_sessions_read(zvol->client, iqn, error);
    const Applicant applicant = { request->node_id, request->node, holder_is(zvol, request->node_id),
                                  zvol_get(zvol, LAST_HOLDER) };

    for (guint i = 0; sessions && i < sessions->len; i++) {
        const TruenasSession *session = sessions->pdata[i];

        /* guard: nas-csi-no-other-login */
        if (!session_belongs_to(session, &applicant))
            return grpc_fail(error, GRPC_FAILED_PRECONDITION,
                             "%s is in use: %s is logged in from %s; log that node out, or turn it off",
                             zvol->dataset, session->initiator, session->address);
    }
    return sessions ? 0 : -1;
}

/* The node logs in where the PV says. */
static TruenasVolume *check_context(const Zvol *zvol, json_object *context, GError **error)
{
    g_autoptr(TruenasVolume) volume = zvol_describe(zvol, error);
    const char *iqn = json_text(context, "iqn"), *lun = json_text(context, "lun");

    /* guard: nas-csi-context */
    if (volume && iqn &&
        (g_ascii_strcasecmp(iqn, volume->iqn) != 0 ||
         (lun && zvol->mapping && g_ascii_strtoull(lun, NULL, 10) != volume->lun))) {
        (void)grpc_fail(error, GRPC_FAILED_PRECONDITION,
                        "%s is LUN %u of %s, but its PV names LUN %s of %s: restore the export, or make "
                        "the PV anew",
                        volume->dataset, volume->lun, volume->iqn, lun ?: "0", iqn);
        return NULL;
    }
    return g_steal_pointer(&volume);
}

int nas_csi_expand(TruenasClient *client, const char *handle, SizeRange range, uint64_t *ret_size,
                   GError **error)
{
    g_auto(Zvol) zvol = { 0 };

    if (zvol_read_live(client, handle, &zvol, error) < 0)
        return -1;
    const SizeRules rules = { MAX(zvol.zvol_block_size, zvol.record.block_size), zvol.size, MAX_VOLUME_SIZE,
                              zvol.size };

    if (backend_choose_size(range, &rules, &zvol.wanted_size, error) < 0 ||
        (zvol.wanted_size > zvol.size && (zvol_check_space(&zvol, error) < 0 || zvol_grow(&zvol, error) < 0)))
        return -1;
    *ret_size = zvol.size;
    return 0;
}

json_object *nas_csi_attach(TruenasClient *client, Call *call, const AttachRequest *request, GError **error)
{
    g_auto(Zvol) zvol = { 0 };

    if (zvol_read_live(client, request->handle, &zvol, error) < 0)
        return NULL;
    if (!request->node && !node_id_initiator(request->node_id)) {
        (void)grpc_fail(error, GRPC_NOT_FOUND, "there is no node %s", request->node_id);
        return NULL;
    }
    /* Whoever uses another export of the zvol does not show among this target's sessions. */
    /* guard: nas-csi-one-export */
    if (zvol_check_exclusive(&zvol, error) < 0)
        return NULL;
    g_autoptr(TruenasVolume) before = check_context(&zvol, request->context, error);

    if (!before || holder_check(&zvol, request->node_id, error) < 0 ||
        check_sessions(&zvol, request, error) < 0 || call_check(call, error) < 0 ||
        holder_take(&zvol, request->node_id, error) < 0 || zvol_finish(&zvol, error) < 0)
        return NULL;
    g_autoptr(TruenasVolume) volume = check_context(&zvol, request->context, error);

    if (!volume)
        return NULL;
    json_object *context = json_object_new_object();

    /* Not in the volume's context, which cannot change: an extent that is made again has a new one. */
    json_set_text(context, "naa", volume->naa);
    return context;
}

int nas_csi_detach(TruenasClient *client, Call *call, const AttachRequest *request, GError **error)
{
    g_auto(Zvol) zvol = { 0 };

    if (!name_is_plain(request->handle))
        return 0;
    if (zvol_read_volume(client, request->handle, &zvol, error) < 0)
        return -1;
    if (!zvol_is_volume(&zvol))
        return 0;
    /* A node that was cut off has no session, but logs in again when it returns, and goes on writing. */
    /* guard: nas-csi-node-let-go */
    if (node_may_still_use(request->node, request->handle))
        return grpc_fail(error, GRPC_FAILED_PRECONDITION,
                         "the node %s may still have %s mounted: bring it back, or turn it off and give it "
                         "the taint " OUT_OF_SERVICE "=nodeshutdown:NoExecute",
                         request->node_id, zvol.dataset);
    return call_check(call, error) < 0 ? -1 : holder_release(&zvol, request->node_id, error);
}
