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
           g_str_has_suffix(kube_name(pv), uid);
}

char *smoke_volume_name(json_object *claim)
{
    const char *bound = json_text(claim, "spec", "volumeName");

    return bound ? g_strdup(bound) : g_strconcat("pvc-", json_text(claim, "metadata", "uid"), NULL);
}

static bool reclaim_once(KubeSync *sync, json_object *claim, GError **error)
{
    g_autofree char *name = smoke_volume_name(claim);
    g_autoptr(json_object) pv = kube_sync_get(sync, PV_TARGET(.name = name), error);

    if (!pv)
        return false;
    /* guard: smoke-owns-volume */
    if (!smoke_owns_volume(claim, pv))
        return false;
    if (text_equal(json_text(pv, "spec", "persistentVolumeReclaimPolicy"), "Delete"))
        return true;
    g_autoptr(json_object) patch = json_object_new_object();

    /* Only the PV as we have just seen it. */
    json_set_text(json_child(patch, "metadata"), "resourceVersion",
                  json_text(pv, "metadata", "resourceVersion"));
    json_set_text(json_child(patch, "spec"), "persistentVolumeReclaimPolicy", "Delete");

    g_autoptr(json_object) patched = kube_sync_patch(sync, PV_TARGET(.name = name), patch, error);

    return patched != NULL;
}

bool smoke_reclaim(KubeSync *sync, json_object *claim)
{
    for (int tries = 1;; tries++) {
        g_autoptr(GError) error = NULL;
        bool owned = reclaim_once(sync, claim, &error);

        if (!kube_error_is(error, 409) || tries == TRIES)
            return owned;
    }
}

typedef struct {
    char *pulse;
    gint64 since;
    bool settled; /* alive, or removed */
} PulseSample;

static void sample_free(void *data)
{
    g_free(((PulseSample *)data)->pulse);
    g_free(data);
}

static bool remove_run(const Sweep *sweep, KubeSync *sync, json_object *claim)
{
    json_object *metadata = json_at(claim, "metadata");
    const char *name = json_text(metadata, "name");
    /* A pulse since the list changes the version, and saves the run. */
    KubeDeletion unchanged = { json_text(metadata, "uid"), json_text(metadata, "resourceVersion") };

    /* Harmless for a run that turns out to live, which would do the same. */
    (void)smoke_reclaim(sync, claim);
    if (kube_sync_delete(sync, CLAIM_TARGET(sweep->namespace, name), &unchanged, NULL) < 0)
        return false;
    g_autoptr(GError) error = NULL;
    g_autoptr(json_object) job = kube_sync_get(sync, JOB_TARGET(sweep->namespace, name), &error);
    KubeDeletion same = { json_text(job, "metadata", "uid"), NULL, "Background" };

    if (!job)
        return kube_error_is(error, 404);
    return !smoke_made(job) || kube_sync_delete(sync, JOB_TARGET(sweep->namespace, name), &same, NULL) >= 0;
}

/* Returns whether the claim needs no further look. */
static bool sweep_claim(Sweep *sweep, KubeSync *sync, json_object *claim, gint64 asked_at,
                        json_object *removed)
{
    json_object *metadata = json_at(claim, "metadata");
    const char *pulse = json_text(metadata, "annotations", SMOKE_PULSE), *uid = json_text(metadata, "uid");

    if (!smoke_made(claim) || !pulse || !uid || text_equal(json_text(metadata, "name"), sweep->own))
        return true;
    PulseSample *seen = g_hash_table_lookup(sweep->samples, uid);

    if (!seen) {
        seen = g_new(PulseSample, 1);
        *seen = (PulseSample){ g_strdup(pulse), g_get_monotonic_time() };
        g_hash_table_insert(sweep->samples, g_strdup(uid), seen);
    }
    seen->settled |= !text_equal(seen->pulse, pulse);
    if (!seen->settled && asked_at - seen->since >= SWEEP_SECONDS * G_TIME_SPAN_SECOND &&
        remove_run(sweep, sync, claim)) {
        json_append_text(removed, json_text(metadata, "name"));
        seen->settled = true;
    }
    return seen->settled;
}

bool sweep_step(Sweep *sweep, KubeSync *sync, json_object *removed)
{
    if (sweep->done)
        return false;
    sweep->samples = sweep->samples ?: g_hash_table_new_full(g_str_hash, g_str_equal, g_free, sample_free);

    const KubeTarget *target = CLAIM_TARGET(sweep->namespace, .labels = SMOKE_LABEL);
    gint64 asked_at = g_get_monotonic_time();
    g_autoptr(json_object) claims = kube_sync_list(sync, target, NULL, NULL, NULL);

    /* While the API server was away, nobody could show a pulse. */
    if (!claims) {
        g_hash_table_remove_all(sweep->samples);
        return false;
    }
    sweep->done = true;
    json_each (claim, claims)
        sweep->done &= sweep_claim(sweep, sync, claim, asked_at, removed);
    return !sweep->done;
}
