#include "provisioner/local/steps.h"

#include "lib/base/backoff.h"
#include "lib/base/text.h"
#include "provisioner/local/context.h"

void step_reset(Volume *volume, PlanAction action)
{
    g_free(volume->step.failure);
    g_free(volume->step.claim_uid);
    volume->step = (VolumeStep){
        .action = action,
        .began = g_get_monotonic_time(),
        .requesting = volume->step.requesting,
    };
}

void step_fail(Volume *volume, HoldReason reason, const char *cause)
{
    VolumeStep *step = &volume->step;
    unsigned most_ms = reason == HOLD_WIPE_FAILED ? 300000 : 15000;

    step->reason = reason;
    text_set(&step->failure, cause);
    step->retry_at =
        g_get_monotonic_time() + backoff_ms(++step->failures, 1000, most_ms) * G_TIME_SPAN_MILLISECOND;
    step->since = 0;
    step->announced = false;
}

void step_api_failed(Volume *volume, const char *what, const GError *error)
{
    g_autofree char *cause = g_strdup_printf("cannot %s: %s", what, error->message);

    step_fail(volume, error->code >= 400 && error->code < 500 ? HOLD_API_REFUSED : HOLD_API_UNREACHABLE,
              cause);
}

void step_end_request(Volume *volume)
{
    volume->step.requesting = 0;
    pass_request_for(volume);
}

bool step_is_due(Volume *volume, Delay *delay)
{
    const VolumeStep *step = &volume->step;

    if (step->failure)
        *delay = (Delay){ step->reason, step->failure };
    if (g_get_monotonic_time() < step->retry_at) {
        pass_request_at(volume->owner, step->retry_at);
        return false;
    }
    return !volume->step.requesting;
}

gint64 step_since(Volume *volume)
{
    volume->step.since = volume->step.since ?: g_get_monotonic_time();
    return volume->step.since;
}

static void on_census(const RivalPv *rival, const GError *error, void *data)
{
    Volume *volume = data;

    if (!error && !rival)
        volume->step.counted = volume->step.requesting;
    /* It is asked again if the plan comes to need it. */
    else if (volume->step.anticipated || volume->step.action == ACTION_HOLD)
        volume->step.since = 0;
    else if (error)
        step_api_failed(volume, "list the PVs", error);
    /* An entry that changed meanwhile began another step. */
    else if (volume->step.since && volume->step.since <= volume->step.requesting && volume_identity(volume) &&
             volume->class)
        volume_add_rival(volume, rival, true);
    step_end_request(volume);
}

bool step_is_informed(Volume *volume, Delay *delay)
{
    const PvIndex *index = volume->owner->index;

    if (pv_index_is_current(index))
        return true;
    if (pv_index_problem(index))
        *delay = (Delay){ HOLD_API_UNREACHABLE, pv_index_problem(index) };
    /* What was read before the break would be out of date after it. */
    volume->step.since = 0;
    return false;
}

bool step_confirm_pvs(Volume *volume, CensusPurpose purpose)
{
    const Provisioner *provisioner = volume->owner;
    gint64 since = step_since(volume);

    /* guard: census */
    if (volume->step.counted < since) {
        bool follows_release = purpose == CENSUS_FOR_RELEASE && volume->pv;
        const CensusQuery query = {
            .purpose = purpose,
            .identity = volume_identity(volume),
            .lun = volume_is_lun(volume),
            .since = since,
            .nonce = volume->record ? volume->record->nonce : NULL,
            .version = follows_release ? pv_index_recent_version(provisioner->index, volume->pv, since) : 0,
        };

        volume->step.requesting = g_get_monotonic_time();
        census_ask(provisioner->census, &query, on_census, volume);
        return false;
    }
    return pv_index_confirm(provisioner->index, volume->pv ? volume->pv->name : NULL, since);
}

bool step_confirm_node(Volume *volume, Delay *delay)
{
    Cluster *cluster = volume->owner->cluster;
    const GError *error = cluster_node_error(cluster);

    if (cluster_confirm_node(cluster, step_since(volume)))
        return true;
    if (error)
        *delay = (Delay){ error->code == 404 ? HOLD_NODE_UNUSABLE : HOLD_API_UNREACHABLE, error->message };
    return false;
}

/* Of two PVs that were matched with one claim, Kubernetes releases the one that the claim did not take. A
 * claim's volumeName is set only once, so it never used that one. */
static bool took_another(json_object *claim, const Record *record)
{
    const char *taken = json_text(claim, "spec", "volumeName");

    return record && record->state == RECORD_RELEASED && record->pv_name && taken &&
           !text_equal(taken, record->pv_name);
}

static void on_claim(json_object *object, const GError *error, void *data)
{
    Volume *volume = data;

    /* Without the right to read claims, the PV's word has to do. */
    if (error && error->code != 404 && error->code != 403) {
        step_api_failed(volume, "read the claim", error);
    } else {
        volume->step.claim_read = volume->step.requesting;
        text_set(&volume->step.claim_uid,
                 took_another(object, volume->record) ? NULL : json_text(object, "metadata", "uid"));
    }
    step_end_request(volume);
}

bool step_read_claim(Volume *volume, const Claim *claim)
{
    if (!claim->namespace || !claim->name || volume->step.claim_read >= step_since(volume))
        return true;
    volume->step.requesting = g_get_monotonic_time();
    kube_get(volume->owner->options.client, CLAIM_TARGET(claim->namespace, claim->name), on_claim, volume);
    return false;
}

bool step_is_saved(const Volume *volume, Delay *delay)
{
    if (volume->record->problem && !store_is_saved(volume->record))
        *delay = (Delay){ HOLD_RECORD_UNSAVED, volume->record->problem };
    return store_is_saved(volume->record);
}

/* What our record says of the LUN is out of date, and a wipe that it orders could hit another node's tenant.
 */
static void yield_lun(Volume *volume, json_object *object)
{
    Store *store = volume->owner->store;
    Record *record = store_find(store, volume_identity(volume), NULL);
    const char *by = json_text(object, "metadata", "labels", PV_NODE_LABEL);
    g_autofree char *name =
        g_strdup_printf("%s of node %s", json_text(object, "metadata", "name"), by ?: "unknown");
    g_autofree char *cause = g_strconcat("PV ", name, NULL);

    step_fail(volume, HOLD_OTHER_NODE, cause);
    if (json_text(object, "spec", "claimRef", "uid") || (record && record_is_dirty(record))) {
        record = record ?: volume_add_record(volume, volume_identity(volume), volume->path);
        record_add_rival(record, json_text(object, "metadata", "uid"), name);
    } else if (record && !volume->pv) {
        store_remove(store, record);
        volumes_unlink_records(volume->owner);
    }
}

static void on_peer(json_object *object, const GError *error, void *data)
{
    Volume *volume = data;

    if (error ? error->code == 404 : pv_index_learn(volume->owner->index, object, volume->step.requesting))
        volume->step.lun_read = volume->step.requesting;
    else if (error)
        step_api_failed(volume, "look for another node's PV", error);
    else if (volume_is_lun(volume) && volume->class)
        yield_lun(volume, object);
    step_end_request(volume);
}

bool step_read_peers(Volume *volume)
{
    if (!volume_is_lun(volume) || volume->step.lun_read >= step_since(volume))
        return true;
    g_autofree char *name = pv_lun_name(volume_identity(volume));

    if (volume->pv && text_equal(volume->pv->name, name))
        return true;
    volume->step.requesting = g_get_monotonic_time();
    kube_get(volume->owner->options.client, PV_TARGET(.name = name), on_peer, volume);
    return false;
}
