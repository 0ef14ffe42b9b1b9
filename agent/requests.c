#include "agent/requests.h"

#include "agent/pools/orders.h"
#include "cleaner/survivors.h"
#include "lib/base/text.h"
#include "provisioner/local/cleaning.h"
#include "provisioner/local/wipe_monitor.h"

#define LISTING_VERSION 1

static void add_wipe(json_object *status, const Volume *volume)
{
    WipeForecast forecast = volume_forecast(volume);
    int64_t left = cleaning_seconds_left(volume);

    if (forecast.method) {
        json_object *outlook = json_child(status, "wipeForecast");

        json_set_text(outlook, "method", forecast.method);
        json_set_text(outlook, "mechanism", forecast.mechanism);
        if (forecast.seconds)
            json_set_number(outlook, "seconds", forecast.seconds);
    }
    if (volume->slot.waiting)
        json_set_flag(status, "waitingForSlot", true);
    if (!volume->cleaning)
        return;
    json_object *wipe = json_child(status, "wipe");

    json_set_text(wipe, "phase", volume->progress.phase);
    json_set_number(wipe, "done", volume->progress.done);
    json_set_number(wipe, "total", volume->progress.total);
    if (left >= 0)
        json_set_number(wipe, "secondsLeft", left);
}

static void add_volume(json_object *status, const Volume *volume)
{
    g_autofree char *claim = claim_format(volume_claim(volume));
    bool duplicate = volume->hold.reason == HOLD_DUPLICATE; /* then the record is the other entry's */

    json_set_text(status, "entry", volume->entry);
    json_set_text(status, "path", volume->path);
    json_set_text(status, "class", volume_class_name(volume));
    json_set_text(status, "state", volume_state_names[volume_state(volume)]);
    json_set_flag(status, "present", volume_identity(volume) != NULL);
    if (volume_identity(volume)) {
        Health health = volume_health(volume);

        json_set_text(status, "kind", volume_is_directory(volume) ? "directory" : "device");
        json_set_text(status, "device", volume->probe->device);
        json_set_number(status, "size", volume->probe->size);
        json_set_text(status, "model", volume->probe->model);
        json_set(status, "identity", identity_to_json(volume->probe->identity));
        json_set(status, "health", health_to_json(&health));
    } else if (volume->record && volume->record->identity) {
        json_set(status, "identity", identity_to_json(volume->record->identity));
    }
    json_set_text(status, "pv", volume_pv_exists(volume) && !duplicate ? volume_pv_name(volume) : NULL);
    json_set_text(status, "claim", duplicate ? NULL : claim);
    if (volume->hold.reason != HOLD_NONE) {
        json_object *hold = json_child(status, "hold");

        json_set_text(hold, "reason", hold_reason_name(volume->hold.reason));
        json_set_text(hold, "message", volume->hold.message);
        json_set_text(hold, "holder", volume->hold.holder);
        json_set_text(hold, "remedy", volume->hold.remedy);
    }
    add_wipe(status, volume);
}

json_object *requests_listing(const Provisioner *provisioner, const char *node_name)
{
    g_autoptr(GPtrArray) volumes = provisioner_volumes(provisioner);
    json_object *listing = json_object_new_object();

    json_set_number(listing, "version", LISTING_VERSION);
    json_set_text(listing, "node", node_name);

    json_object *rows = json_list(listing, "volumes");

    for (guint i = 0; i < volumes->len; i++)
        add_volume(json_append(rows), volumes->pdata[i]);
    return listing;
}

static void answer_list(ControlCall *call, const Agent *agent)
{
    g_autoptr(json_object) listing = requests_listing(agent->provisioner, agent->options.node_name);
    g_autofree char *unready = agent_unready(agent);
    g_autoptr(json_object) pools = pool_service_describe(agent->pools);

    luns_describe(agent->luns, listing);
    if (json_length(pools) > 0)
        json_set(listing, "pools", g_steal_pointer(&pools));
    csi_node_describe(agent->csi, listing);
    json_set_flag(listing, "running", true);
    json_set_text(listing, "unready", unready);
    control_answer(call, listing, NULL);
}

static void answer_identities(ControlCall *call, const Agent *agent)
{
    g_autoptr(GPtrArray) identities = provisioner_identities(agent->provisioner);
    g_autoptr(json_object) answer = json_object_new_object();

    if (identities) {
        json_object *rows = json_list(answer, "identities");

        for (guint i = 0; i < identities->len; i++)
            (void)json_object_array_add(rows, identity_to_json(identities->pdata[i]));
    }
    control_answer(call, answer, NULL);
}

static void on_order_done(const char *message, const GError *error, void *call)
{
    g_autoptr(json_object) answer = json_object_new_object();

    json_set_text(answer, "message", message);
    control_answer(call, answer, error);
}

static void on_erasure_checked(const char *claim, const GError *error, void *call)
{
    g_autoptr(json_object) answer = json_object_new_object();

    json_set_text(answer, "claim", claim);
    control_answer(call, answer, error);
}

void requests_handle(ControlCall *call, json_object *request, void *agent)
{
    Provisioner *provisioner = ((Agent *)agent)->provisioner;
    PoolService *pools = ((Agent *)agent)->pools;
    const char *command = json_text(request, "command");
    g_autoptr(GError) error = NULL;

    if (text_equal(command, "list")) {
        answer_list(call, agent);
    } else if (text_equal(command, "identities")) {
        answer_identities(call, agent);
    } else if (text_equal(command, "erasure")) {
        g_autoptr(Identity) identity = identity_from_json(json_at(request, "identity"), &error);

        if (identity) {
            /* We shall not see how a wipe by hand ends. */
            survivors_suspect(identity);
            provisioner_check_erasure(provisioner, identity, json_flag(request, "lun"), on_erasure_checked,
                                      call);
        }
    } else if (text_equal(command, "release")) {
        int order = text_lookup(order_names, ORDER_COUNT, json_text(request, "order") ?: "", &error);
        const char *name = json_text(request, "entry") ?: "";

        if (order >= 0 && !pool_orders_release(pools, call, name, order))
            provisioner_order(provisioner, name, order, on_order_done, call);
    } else if (text_equal(command, "recover")) {
        pool_orders_recover(pools, call, json_flag(request, "dryRun"));
    } else {
        dw_fail(&error, ENOTSUP, "the running agent, %s, does not know this command", PACKAGE_STRING);
    }
    if (error)
        control_answer(call, NULL, error);
}
