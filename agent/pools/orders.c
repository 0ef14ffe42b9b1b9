#include "agent/pools/orders.h"

#include "agent/pools/recovery.h"
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/base/work.h"
#include "provisioner/control/objects.h"
#include "provisioner/drivers/pool/status.h"

/* The command waits for two minutes. */
#define DEADLINE_USEC (100 * G_TIME_SPAN_SECOND)

typedef struct {
    PoolService *service;
    ControlCall *call;
    KubeSync sync;
    json_object *items;
    json_object *only; /* one of those, or NULL */
    bool wipes, dry_run;
    json_object *pvs;
    json_object *answer;
    GError *error;
} PoolOrder;

static json_object *keep_related(json_object *pv, const void *data)
{
    json_object *items = (json_object *)data;
    const char *claim = json_text(pv, "spec", "claimRef", "name");
    bool related = json_find(items, pv_handle(pv) ?: "", "handle") || json_find(items, kube_name(pv), "pv") ||
                   (claim && !json_text(pv, "spec", "claimRef", "uid") &&
                    json_find(items, claim, "spec", "claimRef", "name"));

    return related ? json_copy(pv) : NULL;
}

static json_object *read_claim(PoolOrder *order, json_object *item)
{
    json_object *reference = json_at(item, "spec", "claimRef");
    json_object *claim =
        reference
            ? kube_sync_get(&order->sync,
                            CLAIM_TARGET(json_text(reference, "namespace"), json_text(reference, "name")),
                            &order->error)
            : NULL;

    (void)kube_error_ignore(&order->error, 404);
    return claim;
}

static int patch_pv(PoolOrder *order, json_object *pv, const char *text)
{
    g_autoptr(json_object) patch = json_parse(text, strlen(text), NULL);

    json_set_text(json_child(patch, "metadata"), "uid", object_uid(pv));
    json_object_put(kube_sync_patch(&order->sync, PV_TARGET(.name = kube_name(pv)), patch, &order->error));
    (void)kube_error_ignore(&order->error, 404);
    return order->error ? -1 : 0;
}

/* A PV's node cannot be changed. Retain comes first, so that no agent takes the deletion for a release. */
static int remove_pv(PoolOrder *order, json_object *pv)
{
    if (patch_pv(order, pv, "{\"spec\": {\"persistentVolumeReclaimPolicy\": \"Retain\"}}") < 0 ||
        kube_sync_delete(&order->sync, PV_TARGET(.name = kube_name(pv)), &(KubeDeletion){ object_uid(pv) },
                         &order->error) < 0)
        return -1;
    return patch_pv(order, pv, "{\"metadata\": {\"finalizers\": null}}");
}

static void recover_volume(PoolOrder *order, json_object *item)
{
    static const char *const actions[] = { [RECOVERY_SKIP] = "skip",
                                           [RECOVERY_RESERVE] = "reserve",
                                           [RECOVERY_RETAIN] = "retain",
                                           [RECOVERY_MOVE] = "move" };
    bool has_pv = json_find(order->pvs, json_text(item, "handle"), "spec", "csi", "volumeHandle");
    g_autoptr(json_object) claim = has_pv ? NULL : read_claim(order, item);
    g_auto(Recovery) plan =
        recovery_plan(&(RecoveryFacts){ order->service->node_value, item, order->items, order->pvs, claim });

    if (order->error || plan.step == RECOVERY_NONE)
        return;
    if (plan.pv && !order->dry_run && (!plan.old || remove_pv(order, plan.old) == 0))
        json_object_put(kube_sync_create(&order->sync, PV_TARGET(), plan.pv, &order->error));
    if (order->error) {
        g_prefix_error(&order->error, "%s: ", json_text(item, "name"));
        return;
    }
    json_object *row = json_append(json_list(order->answer, "volumes")),
                *reference = json_at(plan.pv ?: item, "spec", "claimRef");
    g_autofree char *claim_name = reference ? g_strjoin("/", json_text(reference, "namespace") ?: "",
                                                        json_text(reference, "name"), NULL)
                                            : NULL;

    json_set_text(row, "name", json_text(item, "name"));
    json_set_text(row, "pv", plan.pv ? kube_name(plan.pv) : NULL);
    json_set_text(row, "claim", claim_name);
    json_set_text(row, "action", actions[plan.step]);
    json_set_text(row, "note", plan.note);
    if (plan.pv && !order->dry_run)
        log_write(LOG_LEVEL_INFO, row, "recovered %s", json_text(item, "name"));
}

static json_object *keep_naming(json_object *content, const void *item)
{
    const char *uid = json_text(content, "spec", "volumeSnapshotRef", "uid"),
               *handle = json_text((json_object *)item, "handle");

    return text_equal(content_handle(content), handle) || (csi_optional(uid) && g_str_has_suffix(handle, uid))
               ? json_copy(content)
               : NULL;
}

static int refuse_if_named(PoolOrder *order, json_object *item)
{
    json_object *pv = json_find(order->pvs, json_text(item, "handle"), "spec", "csi", "volumeHandle");
    KubeTarget target = object_target(KIND_CONTENT, NULL, NULL);

    /* guard: pool-order-no-pv */
    if (pv)
        return dw_fail(&order->error, EBUSY,
                       "PV %s names it, so that PV's policy says what becomes of it. To erase it, delete its "
                       "claim and run: kubectl patch pv %s -p "
                       "'{\"spec\":{\"persistentVolumeReclaimPolicy\":\"Delete\"}}'",
                       kube_name(pv), kube_name(pv));
    g_autoptr(json_object) contents =
        json_flag(item, "snapshot") ? kube_sync_list(&order->sync, &target, keep_naming, item, &order->error)
                                    : NULL;

    (void)kube_error_ignore(&order->error, 404);
    if (json_length(contents) > 0)
        return dw_fail(&order->error, EBUSY,
                       "the VolumeSnapshotContent %s names it; give that the deletionPolicy Delete, and "
                       "delete its VolumeSnapshot",
                       kube_name(json_object_array_get_idx(contents, 0)));
    g_autoptr(json_object) claim = order->error ? NULL : read_claim(order, item);
    g_autofree char *own = claim ? claim_volume_name(claim) : NULL;

    /* guard: pool-order-no-claim */
    if (claim &&
        text_equal(csi_optional(json_text(claim, "spec", "volumeName")) ?: own, json_text(item, "pv")))
        return dw_fail(&order->error, EBUSY,
                       "its claim %s/%s still exists; `diskwarden recover` gives the volume back to it",
                       object_namespace(claim), kube_name(claim));
    return order->error ? -1 : 0;
}

static void describe_release(PoolOrder *order)
{
    json_object *rows = json_at(order->answer, "volumes"),
                *row = json_length(rows) ? json_object_array_get_idx(rows, 0) : NULL;
    g_autofree char *message =
        order->wipes ? g_strdup_printf("%s will be erased", json_text(order->only, "name"))
        : !row
            ? g_strdup_printf("%s has its PV", json_text(order->only, "name"))
            : g_strdup_printf("%s has the PV %s again", json_text(row, "name"), json_text(row, "pv") ?: "");

    if (row && !json_text(row, "pv"))
        dw_fail(&order->error, EINVAL, "%s gets no PV: %s", json_text(row, "name"), json_text(row, "note"));
    json_set_text(order->answer, "message", message);
}

static void run(void *data)
{
    PoolOrder *order = data;

    order->pvs = kube_sync_list(&order->sync, PV_TARGET(), keep_related, order->items, &order->error);
    if (order->pvs && order->wipes && refuse_if_named(order, order->only) == 0)
        (void)pools_order_erasure(order->service->pools, json_text(order->only, "handle"), &order->error);
    json_each (item, order->wipes ? NULL : order->items)
        if (!order->error && (order->only ? item == order->only : !json_flag(item, "snapshot")))
            recover_volume(order, item);
    if (order->only && !order->error)
        describe_release(order);
    if (order->error && order->error->domain != DW_ERROR)
        *order->error = (GError){ DW_ERROR, EIO, order->error->message };
}

static void finish(void *data)
{
    g_autofree PoolOrder *order = data;

    control_answer(order->call, order->answer, order->error);
    json_object_put(order->items);
    json_object_put(order->pvs);
    json_object_put(order->answer);
    g_clear_error(&order->error);
}

static void start(PoolOrder order)
{
    static const WorkType work = { run, finish, .waits = true };

    order.sync = (KubeSync){ order.service->client, g_get_monotonic_time() + DEADLINE_USEC };
    order.answer = json_object_new_object();
    json_set_text(order.answer, "node", order.service->node_name);
    (void)json_list(order.answer, "volumes");
    if (!order.error && !order.service->client)
        dw_fail(&order.error, ENOTSUP, "the agent is standalone, so it cannot know which PVs there are");
    if (order.error)
        finish(g_memdup2(&order, sizeof(order)));
    else
        work_start(&work, g_memdup2(&order, sizeof(order)));
}

void pool_orders_recover(PoolService *service, ControlCall *call, bool dry_run)
{
    PoolOrder order = { service, call, .dry_run = dry_run };

    order.items = pools_inventory(service->pools, &order.error);
    start(order);
}

bool pool_orders_release(PoolService *service, ControlCall *call, const char *name, ReleaseOrder given)
{
    g_autoptr(json_object) items = pools_inventory(service->pools, NULL);
    PoolOrder order = { service, call, .wipes = given == ORDER_WIPE };
    unsigned matches = 0;

    json_each (item, items) {
        if (text_equal(json_text(item, "name"), name) || text_equal(json_text(item, "pv"), name) ||
            text_equal(json_text(item, "handle"), name)) {
            order.only = item;
            matches++;
        }
    }
    if (matches == 0)
        return false;
    if (matches > 1)
        dw_fail(&order.error, EINVAL,
                "%u volumes have that name; give the handle from `diskwarden list --json`", matches);
    else if (!order.wipes && (given != ORDER_KEEP_DATA || json_flag(order.only, "snapshot")))
        dw_fail(&order.error, EINVAL, "--%s does not apply to this volume of a pool", order_names[given]);
    order.items = g_steal_pointer(&items);
    start(order);
    return true;
}
