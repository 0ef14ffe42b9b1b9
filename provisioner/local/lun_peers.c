/* Other nodes may reach a LUN. Its PV has the same name on all of them, so whoever holds that name has it. */
#include "provisioner/local/pass.h"

#include "lib/base/text.h"

/* What our record says of the LUN is out of date, and a wipe that it orders could hit another node's tenant.
 */
static void yield(Volume *volume, json_object *object)
{
    Store *store = volume->owner->store;
    Record *record = store_find(store, volume_identity(volume), NULL);
    const char *by = json_text(object, "metadata", "labels", PV_NODE_LABEL);
    g_autofree char *name =
        g_strdup_printf("%s of node %s", json_text(object, "metadata", "name"), by ?: "unknown");
    g_autofree char *cause = g_strconcat("PV ", name, NULL);

    volume_fail_step(volume, HOLD_OTHER_NODE, cause);
    if (json_text(object, "spec", "claimRef", "uid") || (record && record_is_dirty(record))) {
        record = record ?: volume_add_record(volume, volume_identity(volume), volume->path);
        record_add_rival(record, json_text(object, "metadata", "uid"), name);
    } else if (record && !volume->pv) {
        store_remove(store, record);
        volumes_unlink_records(volume->owner);
    }
}

static void on_read(json_object *object, const GError *error, void *data)
{
    Volume *volume = data;
    Provisioner *provisioner = volume->owner;

    if (error && error->code == 404) {
        volume->step.lun_read = volume->requesting;
    } else if (error) {
        step_api_failed(volume, "look for another node's PV", error);
    } else if (pv_index_learn(provisioner->index, object, volume->requesting)) {
        volume->step.lun_read = volume->requesting;
    } else if (volume_is_lun(volume) && volume->class) {
        yield(volume, object);
    }
    volume->requesting = 0;
    pass_request(provisioner);
}

bool step_read_peers(Volume *volume)
{
    if (!volume_is_lun(volume) || volume->step.lun_read >= step_since(volume))
        return true;
    g_autofree char *name = pv_lun_name(volume_identity(volume));

    if (volume->pv && text_equal(volume->pv->name, name))
        return true;
    volume->requesting = g_get_monotonic_time();
    kube_get(volume->owner->options.client, PV_TARGET(.name = name), on_read, volume);
    return false;
}
