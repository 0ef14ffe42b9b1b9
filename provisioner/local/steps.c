/* The checks that come before a step's one irreversible act. */
#include "provisioner/local/pass.h"

#include "lib/base/log.h"
#include "lib/base/text.h"

bool step_is_due(Volume *volume, Delay *delay)
{
    const VolumeStep *step = &volume->step;

    if (step->failure)
        *delay = (Delay){ step->reason, step->failure };
    if (g_get_monotonic_time() < step->retry_at) {
        pass_request_at(volume->owner, step->retry_at);
        return false;
    }
    return !volume->requesting;
}

gint64 step_since(Volume *volume)
{
    volume->step.since = volume->step.since ?: g_get_monotonic_time();
    return volume->step.since;
}

static void on_census(const RivalPv *rival, const GError *error, void *data)
{
    Volume *volume = data;

    if (error)
        step_api_failed(volume, "list the PVs", error);
    else if (!rival)
        volume->step.counted = volume->requesting;
    /* An entry that changed meanwhile began another step. */
    else if (volume->step.since && volume->step.since <= volume->requesting && volume_identity(volume) &&
             volume->class)
        volume_add_rival(volume, rival, true);
    volume->requesting = 0;
    pass_request(volume->owner);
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
        const CensusQuery query = { purpose, volume_identity(volume), volume_is_lun(volume), since,
                                    volume->record ? volume->record->nonce : NULL };

        volume->requesting = g_get_monotonic_time();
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

void step_api_failed(Volume *volume, const char *what, const GError *error)
{
    g_autofree char *cause = g_strdup_printf("cannot %s: %s", what, error->message);

    volume_fail_step(
        volume, error->code >= 400 && error->code < 500 ? HOLD_API_REFUSED : HOLD_API_UNREACHABLE, cause);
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
        volume->step.claim_read = volume->requesting;
        text_set(&volume->step.claim_uid,
                 took_another(object, volume->record) ? NULL : json_text(object, "metadata", "uid"));
    }
    volume->requesting = 0;
    pass_request(volume->owner);
}

bool step_read_claim(Volume *volume, const Claim *claim)
{
    const KubeTarget target = { "/api/v1", "persistentvolumeclaims", claim->namespace, claim->name };

    if (!claim->namespace || !claim->name || volume->step.claim_read >= step_since(volume))
        return true;
    volume->requesting = g_get_monotonic_time();
    kube_get(volume->owner->options.client, &target, on_claim, volume);
    return false;
}

bool step_is_saved(const Volume *volume, Delay *delay)
{
    if (volume->record->problem && !store_is_saved(volume->record))
        *delay = (Delay){ HOLD_RECORD_UNSAVED, volume->record->problem };
    return store_is_saved(volume->record);
}

void step_event(const Volume *volume, bool warning, const char *reason, const char *format, ...)
{
    va_list args;

    if (!volume->owner->events)
        return;
    va_start(args, format);
    g_autofree char *message = g_strdup_vprintf(format, args);
    va_end(args);
    const Node *node = cluster_node(volume->owner->cluster);
    KubeEvent event = { "Node", node->name, node->uid, warning, reason, message };

    if (volume->pv)
        event =
            (KubeEvent){ "PersistentVolume", volume->pv->name, volume->pv->uid, warning, reason, message };
    kube_events_emit(volume->owner->events, &event);
}

void step_warn(const Volume *volume, const char *reason, const char *warning)
{
    log_warning("%s %s", volume->path, warning);
    step_event(volume, true, reason, "%s %s", volume->path, warning);
}
