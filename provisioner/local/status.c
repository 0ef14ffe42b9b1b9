/* A volume as `diskwarden list` shows it. */
#include "provisioner/local/pass.h"

const char *const volume_states[] = { "available", "bound",   "retained", "released",
                                      "wiping",    "pending", "held",     NULL };

static const char *state_outside_cluster(const Volume *volume)
{
    if (volume->hold.reason != HOLD_NONE)
        return "held";
    if (!volume->record || (!record_is_dirty(volume->record) && volume->record->pv_gone))
        return "unpublished";
    if (record_wants_wipe(volume->record))
        return "released";
    return record_is_dirty(volume->record) ? "claimed" : "offered";
}

const char *volume_state(const Volume *volume)
{
    const Pv *pv = volume->pv && volume->pv->owned ? volume->pv : NULL;

    if (!volume->owner->cluster)
        return state_outside_cluster(volume);
    if (volume->cleaning)
        return "wiping";
    if (pv && pv->state == PV_BOUND)
        return "bound";
    if (volume->hold.reason != HOLD_NONE)
        return volume->hold.reason == HOLD_RETAINED ? "retained" : "held";
    if (pv && !pv_claimed(pv) && !pv->deleting)
        return "available";
    return record_wants_wipe(volume->record) ? "released" : "pending";
}

static void add_disk(json_object *status, const Volume *volume)
{
    const Probe *probe = volume->probe;
    Health health = volume_health(volume);

    json_set_text(status, "kind", probe->kind == PROBE_DEVICE ? "device" : "directory");
    json_set_text(status, "device", probe->device);
    json_set_number(status, "size", probe->size);
    json_set_text(status, "model", probe->model);
    json_set(status, "identity", identity_to_json(probe->identity));
    json_set(status, "health", health_to_json(&health));
}

json_object *volume_status(const Volume *volume)
{
    json_object *status = json_object_new_object();
    g_autofree char *claim = claim_format(volume_claim(volume));
    bool duplicate = volume->hold.reason == HOLD_DUPLICATE; /* then the record is the other entry's */
    bool pv_exists = volume->pv || (!volume->owner->cluster && volume->record && !volume->record->pv_gone);

    json_set_text(status, "entry", volume->entry);
    json_set_text(status, "path", volume->path);
    json_set_text(status, "class", volume_class_name(volume));
    json_set_text(status, "state", volume_state(volume));
    json_set_flag(status, "present", volume_identity(volume) != NULL);
    if (volume_identity(volume))
        add_disk(status, volume);
    else if (volume->record && volume->record->identity)
        json_set(status, "identity", identity_to_json(volume->record->identity));
    json_set_text(status, "pv", pv_exists && !duplicate ? volume_pv_name(volume) : NULL);
    json_set_text(status, "claim", duplicate ? NULL : claim);
    if (volume->hold.reason != HOLD_NONE) {
        json_object *hold = json_child(status, "hold");

        json_set_text(hold, "reason", hold_reason_name(volume->hold.reason));
        json_set_text(hold, "message", volume->hold.message);
        json_set_text(hold, "holder", volume->hold.holder);
        json_set_text(hold, "remedy", volume->hold.remedy);
    }
    if (volume->cleaning) {
        json_object *wipe = json_child(status, "wipe");

        json_set_text(wipe, "phase", volume->progress.phase);
        json_set_number(wipe, "done", volume->progress.done);
        json_set_number(wipe, "total", volume->progress.total);
    }
    return status;
}
