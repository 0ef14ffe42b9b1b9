#include "agent/smoke/reclaim.h"

#include "agent/smoke/objects.h"
#include "lib/base/text.h"

#define TRIES 5

bool smoke_owns_volume(json_object *claim, json_object *pv)
{
    const char *uid = json_text(claim, "metadata", "uid"), *driver = json_text(pv, "spec", "csi", "driver");

    return smoke_made(claim) && uid && *uid && driver &&
           text_equal(json_text(pv, "spec", "claimRef", "uid"), uid) &&
           text_equal(json_text(pv, "metadata", "annotations", "pv.kubernetes.io/provisioned-by"), driver) &&
           g_str_has_suffix(json_text(pv, "metadata", "name") ?: "", uid);
}

char *smoke_volume_name(json_object *claim)
{
    const char *bound = json_text(claim, "spec", "volumeName");

    return bound ? g_strdup(bound) : g_strconcat("pvc-", json_text(claim, "metadata", "uid"), NULL);
}

static int reclaim_once(KubeSync *sync, json_object *claim, GError **error)
{
    g_autofree char *name = smoke_volume_name(claim);
    g_autoptr(json_object) pv = kube_sync_get(sync, VOLUME_TARGET(name), error);

    if (!pv)
        return -1;
    /* guard: smoke-owns-volume */
    if (!smoke_owns_volume(claim, pv))
        return 0;
    if (text_equal(json_text(pv, "spec", "persistentVolumeReclaimPolicy"), "Delete"))
        return 1;
    g_autoptr(json_object) patch = json_object_new_object();

    /* Only the PV as we have just seen it. */
    json_set_text(json_child(patch, "metadata"), "resourceVersion",
                  json_text(pv, "metadata", "resourceVersion"));
    json_set_text(json_child(patch, "spec"), "persistentVolumeReclaimPolicy", "Delete");

    g_autoptr(json_object) patched = kube_sync_patch(sync, VOLUME_TARGET(name), patch, error);

    return patched ? 1 : -1;
}

int smoke_reclaim(KubeSync *sync, json_object *claim, GError **error)
{
    for (int tries = 1;; tries++) {
        g_autoptr(GError) failure = NULL;
        int owned = reclaim_once(sync, claim, &failure);

        if (owned >= 0 || kube_error_is(failure, 404))
            return MAX(owned, 0);
        if (!kube_error_is(failure, 409) || tries == TRIES) {
            g_propagate_error(error, g_steal_pointer(&failure));
            return -1;
        }
    }
}
