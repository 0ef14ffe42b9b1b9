#include "agent/smoke/run.h"

#include "agent/doctor/pools.h"
#include "agent/doctor/rollout.h"
#include "lib/base/text.h"
#include "provisioner/control/objects.h"
#include "provisioner/drivers/pool/names.h"

#define REPORT_VERSION 1
#define PULSE_MS 1000
#define POLL_MS 500
#define TRIES 5
/* A run is over if its claim's pulse stands still for this long while we watch, so the clocks of two machines
 * need not agree. */
#define SWEEP_SECONDS 10
#define CLEANUP (60 * G_TIME_SPAN_SECOND)
#define CLEANUP_REMOTE (120 * G_TIME_SPAN_SECOND) /* to detach and delete a CSI volume */
#define CLEANUP_UNANSWERED (5 * G_TIME_SPAN_SECOND)

typedef struct {
    KubeSync *sync;
    SmokeSpec spec;
    SmokeFacts facts;
    json_object *agents;
    json_object *model; /* the PV that the spec borrows from */
    json_object *report;
    GHashTable *samples; /* a claim's UID -> PulseSample; NULL until the namespace is chosen */
    bool swept;
    Trouble trouble;
    GError *unanswered; /* the failure of the last poll */
    bool quiet;
    bool may_exist; /* the claim */
    guint pulse_timer;
    unsigned pulses;
} SmokeRun;

#define say(run, ...) ((run)->quiet ? (void)0 : print_line(__VA_ARGS__))

/* Takes over a new value, unless there is none. */
static void renew(json_object **field, json_object *value)
{
    if (!value)
        return;
    json_object_put(*field);
    *field = value;
}

static int fail(SmokeRun *run, Trouble trouble)
{
    run->trouble = trouble;
    return -1;
}

static json_object *keep_volume(json_object *pv, const void *class)
{
    return text_equal(json_text(pv, "spec", "storageClassName"), class) ? json_object_get(pv) : NULL;
}

/* Someone who may not list PVs can still run the test. */
static void list_volumes(SmokeRun *run)
{
    renew(&run->facts.volumes, kube_sync_list(run->sync, PV_TARGET(), keep_volume, run->spec.class, NULL));
}

static int choose_image(SmokeRun *run)
{
    g_autoptr(GError) error = NULL;
    SmokeSpec *spec = &run->spec;

    run->agents = rollout_agents(run->sync, NULL, &error);
    spec->agent = json_length(run->agents) > 0 ? json_object_array_get_idx(run->agents, 0) : NULL;
    /* Pull secrets work only in their own namespace. */
    if (!spec->namespace && !spec->image &&
        json_length(json_at(spec->agent, "spec", "template", "spec", "imagePullSecrets")) > 0)
        spec->namespace = json_text(spec->agent, "metadata", "namespace");
    spec->namespace = spec->namespace ?: kube_client_namespace(run->sync->client) ?: "default";
    spec->image = spec->image ?: json_text(smoke_agent_container(spec->agent), "image");
    if (spec->image)
        return 0;
    if (error && !kube_error_is(error, 403))
        return fail(run, trouble_of_request("list DaemonSets", error));
    return fail(
        run, trouble_new("no-image",
                         "give --image with any image that has a shell and coreutils, or install the agent",
                         "there is no image to run: %s",
                         error ? error->message : "the cluster has no DaemonSet of diskwarden"));
}

static int read_class(SmokeRun *run, gint64 patience)
{
    g_autoptr(GError) error = NULL;
    SmokeFacts *facts = &run->facts;
    gint64 until = g_get_monotonic_time() + patience;

    facts->class =
        kube_sync_get(run->sync, STORAGE_TARGET("storageclasses", .name = run->spec.class), &error);
    if (error && !kube_error_is(error, 404) && !kube_error_is(error, 403))
        return fail(run, trouble_of_request("read the StorageClass", error));
    list_volumes(run);
    /* PVs bind by the name of their class even if there is no such object. */
    if (kube_error_is(error, 404) && json_length(facts->volumes) == 0)
        return fail(run, trouble_new("no-class", "create it, or choose one from `kubectl get storageclass`",
                                     "StorageClass %s does not exist", run->spec.class));
    /* An agent that was installed a moment ago has yet to show which mode its PVs have. */
    while (!run->spec.mode && !smoke_provisioner(facts) && facts->volumes &&
           json_length(facts->volumes) == 0 && g_get_monotonic_time() < until &&
           kube_sync_pause(run->sync, 2 * POLL_MS))
        list_volumes(run);
    return 0;
}

static void shape_claim(SmokeRun *run)
{
    SmokeSpec *spec = &run->spec;
    bool on_demand =
        smoke_provisioner(&run->facts) || (!run->facts.class && json_length(run->facts.volumes) == 0);

    run->model = on_demand ? NULL : json_object_get(smoke_model(run->facts.volumes, spec->mode));
    spec->mode = spec->mode ?: json_text(run->model, "spec", "volumeMode") ?: "Filesystem";
    spec->size = spec->size ?: on_demand ? "1Gi" : "1Mi";
    json_each (mode, json_at(run->model, "spec", "accessModes"))
        if (!spec->access_mode || text_equal(spec->access_mode, "ReadOnlyMany"))
            spec->access_mode = json_as_text(mode);
    spec->access_mode = spec->access_mode ?: "ReadWriteOnce";
}

static gboolean on_pulse(void *data)
{
    SmokeRun *run = data;
    g_autoptr(json_object) patch = json_object_new_object();
    g_autofree char *pulse = g_strdup_printf("%u", ++run->pulses);

    json_set_text(json_child(json_child(patch, "metadata"), "annotations"), SMOKE_PULSE, pulse);
    kube_patch(run->sync->client, CLAIM_TARGET(run->spec.namespace, run->spec.name), patch, NULL, NULL);
    return G_SOURCE_CONTINUE;
}

static int create(SmokeRun *run)
{
    const SmokeSpec *spec = &run->spec;
    g_autoptr(GError) error = NULL;
    g_autoptr(json_object) claim = smoke_claim(spec);

    if (run->sync->interrupted)
        return -1;
    run->facts.claim = kube_sync_create(run->sync, CLAIM_TARGET(spec->namespace, NULL), claim, &error);
    run->may_exist = !error || error->code == 0 || error->code >= 500;
    if (error)
        return fail(run, trouble_of_request("create the claim", error));
    run->pulse_timer = g_timeout_add(PULSE_MS, on_pulse, run);

    g_autoptr(json_object) job = smoke_job(spec, json_text(run->facts.claim, "metadata", "uid"));

    run->facts.job = kube_sync_create(run->sync, JOB_TARGET(spec->namespace, NULL), job, &error);
    if (error)
        return fail(run, trouble_of_request("create the Job", error));
    say(run, "Made claim and Job %s/%s: class %s, %s, %s, image %s", spec->namespace, spec->name, spec->class,
        spec->mode, spec->size, spec->image);
    return 0;
}

static int poll_objects(SmokeRun *run, GError **error)
{
    const SmokeSpec *spec = &run->spec;
    g_autofree char *labels = g_strconcat(SMOKE_LABEL "=", spec->name, NULL);
    const KubeTarget *target = POD_TARGET(spec->namespace, .labels = labels);
    g_autoptr(json_object) pods = kube_sync_list(run->sync, target, NULL, NULL, error);
    json_object *claim =
        pods ? kube_sync_get(run->sync, CLAIM_TARGET(spec->namespace, spec->name), error) : NULL;

    if (!claim)
        return -1;
    renew(&run->facts.claim, claim);
    if (json_length(pods) > 0)
        renew(&run->facts.pod, json_object_get(json_object_array_get_idx(pods, 0)));
    return 0;
}

static bool succeeded(const SmokeRun *run)
{
    return text_equal(json_text(run->facts.pod, "status", "phase"), "Succeeded");
}

/* The name that the claim's PV has, or would get from the stock provisioner. */
static char *volume_name(json_object *claim)
{
    const char *bound = json_text(claim, "spec", "volumeName");

    return bound ? g_strdup(bound) : g_strconcat("pvc-", json_text(claim, "metadata", "uid"), NULL);
}

static bool reclaim_once(KubeSync *sync, json_object *claim, GError **error)
{
    g_autofree char *name = volume_name(claim);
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

/* Gives the claim's PV the reclaim policy Delete if a CSI driver made it for a test, even in a Retain class.
 * Returns false if there is no such PV, or a request fails. */
static bool reclaim(KubeSync *sync, json_object *claim)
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

static bool remove_run(KubeSync *sync, const char *namespace, json_object *claim)
{
    json_object *metadata = json_at(claim, "metadata");
    const char *name = json_text(metadata, "name");
    /* A pulse since the list changes the version, and saves the run. */
    KubeDeletion unchanged = { json_text(metadata, "uid"), json_text(metadata, "resourceVersion") };

    /* Harmless for a run that turns out to live, which would do the same. */
    (void)reclaim(sync, claim);
    if (kube_sync_delete(sync, CLAIM_TARGET(namespace, name), &unchanged, NULL) < 0)
        return false;
    g_autoptr(GError) error = NULL;
    g_autoptr(json_object) job = kube_sync_get(sync, JOB_TARGET(namespace, name), &error);
    KubeDeletion same = { json_text(job, "metadata", "uid"), NULL, "Background" };

    if (!job)
        return kube_error_is(error, 404);
    return !smoke_made(job) || kube_sync_delete(sync, JOB_TARGET(namespace, name), &same, NULL) >= 0;
}

/* Returns whether the claim needs no further look. */
static bool sweep_claim(SmokeRun *run, json_object *claim, gint64 asked_at)
{
    json_object *metadata = json_at(claim, "metadata");
    const char *pulse = json_text(metadata, "annotations", SMOKE_PULSE), *uid = json_text(metadata, "uid");

    if (!smoke_made(claim) || !pulse || !uid || text_equal(kube_name(claim), run->spec.name))
        return true;
    PulseSample *seen = g_hash_table_lookup(run->samples, uid);

    if (!seen) {
        seen = g_new(PulseSample, 1);
        *seen = (PulseSample){ g_strdup(pulse), g_get_monotonic_time() };
        g_hash_table_insert(run->samples, g_strdup(uid), seen);
    }
    seen->settled |= !text_equal(seen->pulse, pulse);
    if (!seen->settled && asked_at - seen->since >= SWEEP_SECONDS * G_TIME_SPAN_SECOND &&
        remove_run(run->sync, run->spec.namespace, claim)) {
        json_append_text(json_list(run->report, "swept"), kube_name(claim));
        say(run, "Removed %s, which an aborted run left behind", kube_name(claim));
        seen->settled = true;
    }
    return seen->settled;
}

/* Looks once for the objects of runs that were aborted, and removes them. Returns whether there is more to
 * do. */
static bool sweep(SmokeRun *run)
{
    (void)json_list(run->report, "swept"); /* reported even if it stays empty */
    if (run->swept)
        return false;
    const KubeTarget *target = CLAIM_TARGET(run->spec.namespace, .labels = SMOKE_LABEL);
    gint64 asked_at = g_get_monotonic_time();
    g_autoptr(json_object) claims = kube_sync_list(run->sync, target, NULL, NULL, NULL);

    /* While the API server was away, nobody could show a pulse. */
    if (!claims) {
        g_hash_table_remove_all(run->samples);
        return false;
    }
    run->swept = true;
    json_each (claim, claims)
        run->swept &= sweep_claim(run, claim, asked_at);
    return !run->swept;
}

static void await(SmokeRun *run)
{
    do {
        g_autoptr(GError) error = NULL;

        (void)sweep(run);
        /* A poll that our own deadline cuts short says nothing about the server. */
        if (poll_objects(run, &error) < 0 && kube_sync_over(run->sync))
            return;
        g_clear_error(&run->unanswered);
        run->unanswered = g_steal_pointer(&error);

        g_auto(Trouble) trouble = trouble_of_pod(run->facts.pod);

        if (succeeded(run) || trouble.lasting || kube_error_is(run->unanswered, 403) ||
            kube_error_is(run->unanswered, 404))
            return;
    } while (kube_sync_pause(run->sync, POLL_MS));
}

static json_object *keep_attachment(json_object *item, const void *pv)
{
    const char *attached = json_text(item, "spec", "source", "persistentVolumeName");

    return text_equal(attached, pv) ? json_object_get(item) : NULL;
}

static void explain(SmokeRun *run)
{
    SmokeFacts *facts = &run->facts;
    g_autoptr(GError) error = NULL;

    renew(&facts->job, kube_sync_get(run->sync, JOB_TARGET(run->spec.namespace, run->spec.name), &error));
    /* What we know may then be as old as the silence. */
    if (!run->unanswered && kube_error_is(error, 0))
        run->unanswered = g_steal_pointer(&error);
    evidence_add(run->report, run->sync, "PersistentVolumeClaim", facts->claim);
    evidence_add(run->report, run->sync, "Job", facts->job);
    if (facts->pod)
        evidence_add(run->report, run->sync, "Pod", facts->pod);
    list_volumes(run);
    if (text_equal(smoke_provisioner(facts), POOL_DRIVER))
        facts->capacities = pool_capacities(run->sync, NULL);

    const char *pv = json_text(facts->claim, "spec", "volumeName");
    g_autoptr(json_object) attachments =
        pv ? kube_sync_list(run->sync, STORAGE_TARGET("volumeattachments"), keep_attachment, pv, NULL) : NULL;

    if (json_length(attachments) > 0)
        facts->attachment = json_object_get(json_object_array_get_idx(attachments, 0));
    run->trouble = run->unanswered ? trouble_of_request("follow the claim and the pod", run->unanswered)
                                   : smoke_cause(&run->spec, facts, run->report);
}

static void conclude(SmokeRun *run)
{
    json_object *report = run->report;
    const SmokeSpec *spec = &run->spec;

    if (run->sync->interrupted && !succeeded(run)) {
        trouble_clear(&run->trouble);
        run->trouble = trouble_new("interrupted", "run it again", "the test was interrupted");
    }
    json_set_flag(report, "ok", succeeded(run));
    json_set_text(report, "storageClass", spec->class);
    json_set_text(report, "namespace", spec->namespace);
    json_set_text(report, "name", spec->name);
    json_set_text(report, "volumeMode", spec->mode);
    json_set_text(report, "image", spec->image);
    json_set_text(report, "volume", json_text(run->facts.claim, "spec", "volumeName"));
    json_set_text(report, "node", json_text(run->facts.pod, "spec", "nodeName"));
    if (succeeded(run)) {
        say(run, "ok: wrote 1 MiB to %s on node %s and read it back",
            json_text(report, "volume") ?: "the volume", json_text(report, "node") ?: "");
        return;
    }
    json_set_text(json_child(report, "cause"), "reason", run->trouble.reason);
    json_set_text(json_child(report, "cause"), "message", run->trouble.message);
    json_set_text(json_child(report, "cause"), "fix", run->trouble.fix);
    if (!run->quiet)
        evidence_print(report);
    say(run, "FAILED: %s", run->trouble.message);
    say(run, "  To fix: %s.", run->trouble.fix);
}

static void add_note(SmokeRun *run, char *text)
{
    g_autofree char *note = text;

    json_append_text(json_list(run->report, "notes"), note);
    say(run, "Note: %s.", note);
}

static void note_retained(SmokeRun *run)
{
    const char *name = json_text(run->facts.claim, "spec", "volumeName");
    g_autoptr(json_object) pv = name ? kube_sync_get(run->sync, PV_TARGET(.name = name), NULL) : NULL;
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
static int remove_objects(SmokeRun *run, GError **error)
{
    const KubeTarget *claim = CLAIM_TARGET(run->spec.namespace, run->spec.name);
    KubeDeletion with_pod = { .propagation = "Background" };

    if (kube_sync_delete(run->sync, JOB_TARGET(claim->namespace, claim->name), &with_pod, error) < 0 &&
        !kube_error_ignore(error, 403))
        return -1;
    /* Signals often come in pairs, and must not separate the two deletions. */
    run->sync->interrupted = false;
    if (kube_sync_delete(run->sync, claim, NULL, error) < 0)
        return -1;
    do {
        g_autoptr(GError) failure = NULL;

        renew(&run->facts.claim, kube_sync_get(run->sync, claim, &failure));
        if (kube_error_is(failure, 404))
            return 0;
    } while (kube_sync_pause(run->sync, POLL_MS / 2));
    return dw_fail(error, ETIMEDOUT, "they are marked for deletion, but not gone yet");
}

/* The provisioner removes the PV only after the volume. */
static bool await_volume_gone(SmokeRun *run, const char *name)
{
    say(run, "Waiting for the driver to delete the volume %s...", name);
    run->sync->deadline = g_get_monotonic_time() + CLEANUP_REMOTE;
    do {
        g_autoptr(GError) error = NULL;
        g_autoptr(json_object) pv = kube_sync_get(run->sync, PV_TARGET(.name = name), &error);

        if (kube_error_is(error, 404))
            return true;
    } while (kube_sync_pause(run->sync, POLL_MS));
    return false;
}

/* Returns false if a volume of ours is left on a server. `owned` is what reclaim() gave while the claim
 * existed. */
static bool finish_volume(SmokeRun *run, bool owned)
{
    json_object *claim = run->facts.claim;
    g_autofree char *name = volume_name(claim);

    /* The provisioner may have finished while the claim went. */
    if (owned || reclaim(run->sync, claim)) {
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

/* Removes what the run has made, and says in the report what is left. */
static void clean_up(SmokeRun *run)
{
    g_autoptr(GError) error = NULL;

    /* A further signal ends the wait for the objects to go. */
    run->sync->interrupted = false;
    run->sync->deadline = g_get_monotonic_time() + (run->unanswered ? CLEANUP_UNANSWERED : CLEANUP);

    /* First, since a later run finds the PV only through the claim. */
    bool owned = run->facts.claim && !run->unanswered && reclaim(run->sync, run->facts.claim);

    if (run->may_exist && remove_objects(run, &error) == 0)
        say(run, "Removed the claim and the Job");
    if (error) {
        add_note(run, g_strdup_printf("claim and Job %s/%s are left: %s. The next run removes them",
                                      run->spec.namespace, run->spec.name, error->message));
        if (json_has_text(json_at(run->facts.claim, "metadata", "finalizers"), PROVISIONING))
            add_note(run, g_strdup("the claim has the finalizer " PROVISIONING
                                   ", which the controller removes once "
                                   "it has seen that the server keeps nothing for the claim"));
        note_retained(run);
    }
    json_set_flag(run->report, "cleanedUp", !error && (!run->facts.claim || finish_volume(run, owned)));
}

static void run_clear(SmokeRun *run)
{
    json_object *held[] = { run->facts.class, run->facts.volumes, run->facts.claim,
                            run->facts.job,   run->facts.pod,     run->facts.attachment,
                            run->agents,      run->model,         run->facts.capacities };

    for (size_t i = 0; i < G_N_ELEMENTS(held); i++)
        json_object_put(held[i]);
    g_clear_handle_id(&run->pulse_timer, g_source_remove);
    g_clear_error(&run->unanswered);
    trouble_clear(&run->trouble);
    g_clear_pointer(&run->samples, g_hash_table_unref);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(SmokeRun, run_clear)

json_object *smoke_run(KubeSync *sync, const SmokeSpec *given, gint64 timeout_usec, bool quiet)
{
    g_autofree char *name = g_strdup_printf(SMOKE_PREFIX "%08x%04x", g_random_int(), g_random_int() >> 16);
    g_auto(SmokeRun) run = { sync, *given, .report = json_object_new_object(), .quiet = quiet };
    gint64 start = g_get_monotonic_time();

    json_set_number(run.report, "version", REPORT_VERSION);
    run.spec.name = name;
    run.spec.seconds = (timeout_usec + CLEANUP) / G_TIME_SPAN_SECOND;
    sync->deadline = start + rollout_patience(timeout_usec);
    if (read_class(&run, timeout_usec / 3) == 0 && choose_image(&run) == 0) {
        shape_claim(&run);
        run.samples = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, sample_free);
        if (create(&run) == 0)
            await(&run);
    }
    sync->deadline = start + timeout_usec - timeout_usec / 20;
    if (run.facts.job && !succeeded(&run) && !sync->interrupted)
        explain(&run);
    conclude(&run);
    /* Leftovers that were in nobody's way may not have been watched for long enough yet. */
    sync->deadline = start + rollout_patience(timeout_usec);
    while (run.samples && sweep(&run) && kube_sync_pause(sync, POLL_MS))
        continue;
    clean_up(&run);
    return run.report;
}
