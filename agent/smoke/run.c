#include "agent/smoke/run.h"

#include "agent/doctor/admin.h"
#include "agent/doctor/evidence.h"
#include "agent/smoke/run_state.h"
#include "lib/base/text.h"

#define REPORT_VERSION 1
#define PULSE_MS 1000

static int fail(Run *run, Trouble trouble)
{
    run->trouble = trouble;
    return -1;
}

static json_object *keep_volume(json_object *pv, const void *class)
{
    return text_equal(json_text(pv, "spec", "storageClassName"), class) ? json_object_get(pv) : NULL;
}

/* Someone who may not list PVs can still run the test. */
static void list_volumes(Run *run)
{
    renew(&run->facts.volumes, kube_sync_list(run->sync, &(KubeTarget){ "/api/v1", "persistentvolumes" },
                                              keep_volume, run->spec.class, NULL));
}

static int choose_image(Run *run)
{
    g_autoptr(GError) error = NULL;
    SmokeSpec *spec = &run->spec;

    run->agents = admin_find_agents(run->sync, NULL, &error);
    spec->agent = json_length(run->agents) > 0 ? json_object_array_get_idx(run->agents, 0) : NULL;
    /* Pull secrets work only in their own namespace. */
    if (!spec->namespace && !spec->image &&
        json_length(json_at(spec->agent, "spec", "template", "spec", "imagePullSecrets")) > 0)
        spec->namespace = json_text(spec->agent, "metadata", "namespace");
    spec->namespace = spec->namespace ?: kube_client_namespace(run->sync->client) ?: "default";
    spec->image = spec->image ?: json_text(admin_agent_container(spec->agent), "image");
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

static int study_class(Run *run, gint64 patience)
{
    g_autoptr(GError) error = NULL;
    SmokeFacts *facts = &run->facts;
    gint64 until = g_get_monotonic_time() + patience;

    facts->class = kube_sync_get(
        run->sync, &(KubeTarget){ "/apis/storage.k8s.io/v1", "storageclasses", NULL, run->spec.class },
        &error);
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
           kube_sync_pause(run->sync, 2 * POLL_MS, NULL))
        list_volumes(run);
    return 0;
}

static void shape_claim(Run *run)
{
    SmokeSpec *spec = &run->spec;
    bool on_demand =
        smoke_provisioner(&run->facts) || (!run->facts.class && json_length(run->facts.volumes) == 0);

    run->model = on_demand ? NULL : json_object_get(smoke_model(run->facts.volumes, spec->mode));

    json_object *modes = json_at(run->model, "spec", "accessModes");

    spec->mode = spec->mode ?: json_text(run->model, "spec", "volumeMode") ?: "Filesystem";
    spec->size = spec->size ?: on_demand ? "1Gi" : "1Mi";
    json_each (mode, modes)
        if (!spec->access_mode || text_equal(spec->access_mode, "ReadOnlyMany"))
            spec->access_mode = json_as_text(mode);
    spec->access_mode = spec->access_mode ?: "ReadWriteOnce";
}

static gboolean on_pulse(void *data)
{
    Run *run = data;
    g_autoptr(json_object) patch = json_object_new_object();
    g_autofree char *pulse = g_strdup_printf("%u", ++run->pulses);

    json_set_text(json_child(json_child(patch, "metadata"), "annotations"), SMOKE_PULSE, pulse);
    kube_patch(run->sync->client, CLAIM_TARGET(run->spec.namespace, run->spec.name), patch, NULL, NULL);
    return G_SOURCE_CONTINUE;
}

static int create(Run *run)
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

static int look(Run *run, GError **error)
{
    const SmokeSpec *spec = &run->spec;
    g_autofree char *labels = g_strconcat(SMOKE_LABEL "=", spec->name, NULL);
    KubeTarget target = { "/api/v1", "pods", spec->namespace, .labels = labels };
    g_autoptr(json_object) pods = kube_sync_list(run->sync, &target, NULL, NULL, error);
    json_object *claim =
        pods ? kube_sync_get(run->sync, CLAIM_TARGET(spec->namespace, spec->name), error) : NULL;

    if (!claim)
        return -1;
    renew(&run->facts.claim, claim);
    if (json_length(pods) > 0)
        renew(&run->facts.pod, json_object_get(json_object_array_get_idx(pods, 0)));
    return 0;
}

static bool succeeded(const Run *run)
{
    return text_equal(json_text(run->facts.pod, "status", "phase"), "Succeeded");
}

static bool sweep(Run *run)
{
    json_object *removed = json_list(run->report, "swept");
    size_t before = json_length(removed);
    bool more = sweep_step(run->sweep, run->sync, removed);

    for (size_t i = before; i < json_length(removed); i++)
        say(run, "Removed %s, which an aborted run left behind",
            json_as_text(json_object_array_get_idx(removed, i)));
    return more;
}

static void await(Run *run)
{
    do {
        g_autoptr(GError) error = NULL;

        (void)sweep(run);
        /* A look that our own deadline cuts short says nothing about the server. */
        if (look(run, &error) < 0 && kube_sync_over(run->sync))
            return;
        g_clear_error(&run->unanswered);
        run->unanswered = g_steal_pointer(&error);

        g_auto(Trouble) trouble = trouble_of_pod(run->facts.pod);

        if (succeeded(run) || trouble.lasting || kube_error_is(run->unanswered, 403) ||
            kube_error_is(run->unanswered, 404))
            return;
    } while (kube_sync_pause(run->sync, POLL_MS, NULL));
}

static json_object *keep_attachment(json_object *item, const void *pv)
{
    return text_equal(json_text(item, "spec", "source", "persistentVolumeName"), pv) ? json_object_get(item)
                                                                                     : NULL;
}

static void find_attachment(Run *run)
{
    const char *pv = json_text(run->facts.claim, "spec", "volumeName");
    KubeTarget target = { "/apis/storage.k8s.io/v1", "volumeattachments" };
    g_autoptr(json_object) found = pv ? kube_sync_list(run->sync, &target, keep_attachment, pv, NULL) : NULL;

    if (json_length(found) > 0)
        renew(&run->facts.attachment, json_object_get(json_object_array_get_idx(found, 0)));
}

static void explain(Run *run)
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
    find_attachment(run);
    run->trouble = run->unanswered ? trouble_of_request("follow the claim and the pod", run->unanswered)
                                   : smoke_cause(&run->spec, facts, run->report);
}

static void conclude(Run *run)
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

static void run_clear(Run *run)
{
    json_object *held[] = { run->facts.class, run->facts.volumes,    run->facts.claim, run->facts.job,
                            run->facts.pod,   run->facts.attachment, run->agents,      run->model };

    for (size_t i = 0; i < G_N_ELEMENTS(held); i++)
        json_object_put(held[i]);
    g_clear_handle_id(&run->pulse_timer, g_source_remove);
    g_clear_error(&run->unanswered);
    trouble_clear(&run->trouble);
    sweep_free(run->sweep);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Run, run_clear)

json_object *smoke_run(KubeSync *sync, const SmokeSpec *wish, gint64 timeout_usec, bool quiet)
{
    g_autofree char *name = g_strdup_printf(SMOKE_PREFIX "%08x%04x", g_random_int(), g_random_int() >> 16);
    g_auto(Run) run = { sync, *wish, .report = json_object_new_object(), .quiet = quiet };
    gint64 start = g_get_monotonic_time();

    json_set_number(run.report, "version", REPORT_VERSION);
    run.spec.name = name;
    run.spec.seconds = (timeout_usec + CLEANUP) / G_TIME_SPAN_SECOND;
    sync->deadline = start + admin_patience(timeout_usec);
    if (study_class(&run, timeout_usec / 3) == 0 && choose_image(&run) == 0) {
        shape_claim(&run);
        run.sweep = sweep_new(run.spec.namespace, name);
        if (create(&run) == 0)
            await(&run);
    }
    sync->deadline = start + timeout_usec - timeout_usec / 20;
    if (run.facts.job && !succeeded(&run) && !sync->interrupted)
        explain(&run);
    conclude(&run);
    /* Leftovers that were in nobody's way may not have been watched for long enough yet. */
    sync->deadline = start + admin_patience(timeout_usec);
    while (run.sweep && sweep(&run) && kube_sync_pause(sync, POLL_MS, NULL))
        continue;
    smoke_clean_up(&run);
    return run.report;
}
