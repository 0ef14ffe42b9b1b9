#include "agent/smoke/reclaim.h"
#include "agent/smoke/run_state.h"
#include "lib/base/text.h"

#define CLEANUP_REMOTE (120 * G_TIME_SPAN_SECOND) /* to detach and delete a CSI volume */
#define CLEANUP_UNANSWERED (5 * G_TIME_SPAN_SECOND)

static void add_note(Run *run, char *text)
{
    g_autofree char *note = text;

    json_append_text(json_list(run->report, "notes"), note);
    say(run, "Note: %s.", note);
}

static void note_retained(Run *run)
{
    const char *name = json_text(run->facts.claim, "spec", "volumeName");
    g_autoptr(json_object) pv = name ? kube_sync_get(run->sync, VOLUME_TARGET(name), NULL) : NULL;
    const char *policy = json_text(pv, "spec", "persistentVolumeReclaimPolicy")
                             ?: json_text(run->facts.class, "reclaimPolicy");

    if (name && text_equal(policy, "Retain"))
        add_note(
            run,
            g_strdup_printf(
                "PV %s has the reclaim policy Retain, so it stays Released and out of use. To erase it and "
                "have it back: kubectl patch pv %s -p "
                "'{\"spec\":{\"persistentVolumeReclaimPolicy\":\"Delete\"}}'",
                name, name));
}

/* The claim goes only once its pod has, so its end is the end of all three. */
static int remove_objects(Run *run, GError **error)
{
    const KubeTarget *claim = CLAIM_TARGET(run->spec.namespace, run->spec.name);
    g_autoptr(GError) refusal = NULL;

    if (kube_sync_delete(run->sync, JOB_TARGET(claim->namespace, claim->name),
                         &(KubeDeletion){ .propagation = "Background" }, &refusal) < 0 &&
        !kube_error_is(refusal, 403)) {
        g_propagate_error(error, g_steal_pointer(&refusal));
        return -1;
    }
    /* Signals often come in pairs, and must not separate the two deletions. */
    run->sync->interrupted = false;
    if (kube_sync_delete(run->sync, claim, NULL, error) < 0)
        return -1;
    do {
        g_autoptr(GError) failure = NULL;

        renew(&run->facts.claim, kube_sync_get(run->sync, claim, &failure));
        if (kube_error_is(failure, 404))
            return 0;
    } while (kube_sync_pause(run->sync, POLL_MS / 2, NULL));
    return dw_fail(error, ETIMEDOUT, "they are marked for deletion, but not gone yet");
}

/* The provisioner removes the PV only after the volume. */
static bool await_volume_gone(Run *run, const char *name)
{
    say(run, "Waiting for the driver to delete the volume %s...", name);
    run->sync->deadline = g_get_monotonic_time() + CLEANUP_REMOTE;
    do {
        g_autoptr(GError) error = NULL;
        g_autoptr(json_object) pv = kube_sync_get(run->sync, VOLUME_TARGET(name), &error);

        if (kube_error_is(error, 404))
            return true;
    } while (kube_sync_pause(run->sync, POLL_MS, NULL));
    return false;
}

/* Returns false if a volume of ours is left on a server. `owned` is what smoke_reclaim() gave while the claim
 * existed. */
static bool finish_volume(Run *run, int owned)
{
    json_object *claim = run->facts.claim;
    g_autofree char *name = smoke_volume_name(claim);

    /* The provisioner may have finished while the claim went. */
    if (owned > 0 || smoke_reclaim(run->sync, claim, NULL) > 0) {
        bool gone = await_volume_gone(run, name);

        if (gone)
            say(run, "The volume is deleted");
        else
            add_note(run,
                     g_strdup_printf("PV %s is not gone yet. It has the reclaim policy Delete, so its driver "
                                     "goes on trying; `kubectl describe pv %s` says how that goes",
                                     name, name));
        return gone;
    }
    if (!json_text(claim, "spec", "volumeName") &&
        text_equal(json_text(run->facts.class, "reclaimPolicy"), "Retain") &&
        json_at(claim, "metadata", "annotations", "volume.kubernetes.io/storage-provisioner"))
        add_note(run, g_strdup_printf(
                          "if the provisioner still makes PV %s, give that the reclaim policy Delete", name));
    note_retained(run);
    return true;
}

void smoke_clean_up(Run *run)
{
    g_autoptr(GError) error = NULL;

    /* A further signal ends the wait for the objects to go. */
    run->sync->interrupted = false;
    run->sync->deadline = g_get_monotonic_time() + (run->unanswered ? CLEANUP_UNANSWERED : CLEANUP);

    /* First, since a later run finds the PV only through the claim. */
    int owned = run->facts.claim && !run->unanswered ? smoke_reclaim(run->sync, run->facts.claim, NULL) : 0;

    if (run->may_exist && remove_objects(run, &error) == 0)
        say(run, "Removed the claim and the Job");
    if (error) {
        add_note(run, g_strdup_printf("claim and Job %s/%s are left: %s. The next run removes them",
                                      run->spec.namespace, run->spec.name, error->message));
        note_retained(run);
    }
    json_set_flag(run->report, "cleanedUp", !error && (!run->facts.claim || finish_volume(run, owned)));
}
