#include "provisioner/local/job.h"

#include "lib/base/backoff.h"
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/block/mounts.h"
#include "lib/kube/list.h"
#include "lib/kube/watch.h"
#include "provisioner/local/clearance.h"

#include <string.h>

#define TOKEN_ANNOTATION "diskwarden.io/wipe"
#define NAME_PREFIX "cleanup-"
#define MAX_NAME 63
#define MAX_DETAIL 300
#define START_MINUTES 10
#define JOB_TARGET(job, name) (&(KubeTarget){ "/apis/batch/v1", "jobs", (job)->namespace, (name) })

struct CleanerJob {
    KubeClient *client;
    char *namespace;
    char *name;
    json_object *object;
    JobFinished finished;
    void *data;

    KubeWatch *watch;
    bool busy, again;    /* a request is in flight; the Job changed meanwhile */
    json_object *listed; /* what that request has found so far */
    bool may_exist;
    char *refusal;
    bool ran;
    bool started;        /* its pod was seen running */
    const char *trouble; /* known from the Job, while its pod is asked for the cause */
    bool over;           /* the outcome is known, and only the removal is left */
    GError *outcome;
    unsigned failures;
    guint retry;
    guint overdue;
};

char *job_name(const char *pv_name, const char *node_name, const char *key)
{
    if (pv_name && strlen(NAME_PREFIX) + strlen(pv_name) <= MAX_NAME)
        return g_strconcat(NAME_PREFIX, pv_name, NULL);
    /* Disks without a serial number have the same key on every node. */
    g_autofree char *text = g_strconcat(node_name, "/", key, NULL);
    g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, text, -1);

    return g_strdup_printf(NAME_PREFIX "%.32s", hash);
}

static void add_arguments(json_object *command, const JobSpec *spec)
{
    const WipeSpec *wipe = &spec->class->wipe;
    g_autoptr(json_object) identity = identity_to_json(spec->record->identity);
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_autofree char *passes = g_strdup_printf("%u", wipe->passes);
    g_autofree char *rate = g_strdup_printf("%" G_GUINT64_FORMAT, wipe->rate_limit);

    g_strv_builder_add_many(builder, "diskwarden", "wipe", spec->device, "--yes", "--json",
                            "--expect-identity", json_format(identity), NULL);
    if (wipe->method != WIPE_COMMAND)
        g_strv_builder_add_many(builder, "--method", wipe_method_name(wipe->method), "--verify",
                                wipe_verify_name(wipe->verify), NULL);
    if (wipe->method == WIPE_SHRED || wipe->method == WIPE_ZERO)
        g_strv_builder_add_many(builder, "--passes", passes, NULL);
    if (wipe->method != WIPE_COMMAND && wipe->rate_limit)
        g_strv_builder_add_many(builder, "--rate-limit", rate, NULL);
    for (char **word = wipe->command; wipe->method == WIPE_COMMAND && *word; word++) {
        g_autofree char *flag = g_strconcat("--command=", *word, NULL);

        g_strv_builder_add(builder, flag);
    }
    g_auto(GStrv) words = g_strv_builder_end(builder);

    for (char **word = words; *word; word++) {
        /* The kubelet expands $(NAME) in a command, and reads $$ as $. */
        g_autoptr(GString) text = g_string_new(*word);

        g_string_replace(text, "$", "$$", 0);
        json_append_text(command, text->str);
    }
}

static void add_host_path(json_object *pod, json_object *container, const char *name, const char *host,
                          const char *inside)
{
    json_object *volume = json_append(json_list(pod, "volumes"));
    json_object *mount = json_append(json_list(container, "volumeMounts"));

    json_set_text(volume, "name", name);
    json_set_text(json_child(volume, "hostPath"), "path", host);
    json_set_text(mount, "name", name);
    json_set_text(mount, "mountPath", inside);
}

/* Nodes can share a hostname label, and a disk without a serial number has the same identity on each. */
static void pin_to_node(json_object *pod, const Node *node)
{
    json_object *required = json_child(json_child(json_child(pod, "affinity"), "nodeAffinity"),
                                       "requiredDuringSchedulingIgnoredDuringExecution");
    json_object *field =
        json_append(json_list(json_append(json_list(required, "nodeSelectorTerms")), "matchFields"));

    json_set_text(json_child(pod, "nodeSelector"), HOSTNAME_LABEL, node->hostname);
    json_set_text(field, "key", "metadata.name");
    json_set_text(field, "operator", "In");
    json_append_text(json_list(field, "values"), node->name);
}

static void add_pod(json_object *pod, const JobSpec *spec)
{
    json_object *container = json_append(json_list(pod, "containers"));
    json_object *variable = json_append(json_list(container, "env"));

    json_set_text(variable, "name", "MY_NODE_NAME");
    json_set_text(variable, "value", spec->node->name);
    variable = json_append(json_list(container, "env"));
    json_set_text(variable, "name", CLEARANCE_VARIABLE);
    json_set_text(variable, "value", spec->record->wipe_token);
    json_set_text(container, "name", "cleaner");
    json_set_text(container, "image", spec->image);
    json_set_text(container, "terminationMessagePolicy", "FallbackToLogsOnError");
    json_set_flag(json_child(container, "securityContext"), "privileged", true);
    add_arguments(json_list(container, "command"), spec);
    add_host_path(pod, container, "dev", "/dev", "/dev");
    if (!path_within(spec->class->mount_dir, "/dev") ||
        !text_equal(spec->class->host_dir, spec->class->mount_dir))
        add_host_path(pod, container, "disks", spec->class->host_dir, spec->class->mount_dir);
    /* Each further try needs the agent's word that the volume is still released. */
    json_set_text(pod, "restartPolicy", "Never");
    json_set_flag(pod, "automountServiceAccountToken", false);
    pin_to_node(pod, spec->node);
    json_set(pod, "tolerations", json_copy(spec->settings->job_tolerations));
}

json_object *job_build(const JobSpec *spec)
{
    json_object *job = json_object_new_object();
    json_object *metadata = json_child(job, "metadata");
    g_autofree char *node = pv_label_value(spec->node->name);
    g_autofree char *pv = spec->record->pv_name ? pv_label_value(spec->record->pv_name) : NULL;
    g_autofree char *now = text_time(g_get_real_time());

    json_set_text(job, "apiVersion", "batch/v1");
    json_set_text(job, "kind", "Job");
    json_set_text(metadata, "name", spec->record->job);
    json_set_text(json_child(metadata, "labels"), HOSTNAME_LABEL, node);
    json_set_text(json_child(metadata, "labels"), "pv", pv);
    json_set_text(json_child(metadata, "labels"), "pvuuid", spec->record->pv_uid);
    json_set_text(json_child(metadata, "annotations"), "device", spec->device);
    json_set_text(json_child(metadata, "annotations"), "start-time", now);
    json_set_text(json_child(metadata, "annotations"), TOKEN_ANNOTATION, spec->record->wipe_token);
    json_set_number(json_child(job, "spec"), "backoffLimit", 0);
    add_pod(json_child(json_child(json_child(job, "spec"), "template"), "spec"), spec);
    return job;
}

static void refresh(CleanerJob *job);

static void conclude(CleanerJob *job, int code, const char *cause)
{
    if (!job->over && cause)
        dw_fail(&job->outcome, code, "Job %s/%s: %s", job->namespace, job->name, cause);
    job->over = true;
}

static void on_retry(void *data)
{
    CleanerJob *job = data;

    job->retry = 0;
    refresh(job);
}

static void retry_later(CleanerJob *job, const GError *error)
{
    if (job->failures == 0)
        log_warning("Job %s/%s: %s", job->namespace, job->name, error->message);
    if (error->code == 403 && !job->refusal)
        job->refusal =
            g_strdup_printf("Job %s/%s may still run: %s", job->namespace, job->name, error->message);
    job->retry = g_timeout_add_once(backoff_ms(++job->failures, 250, 15000), on_retry, job);
}

static void on_created(json_object *object G_GNUC_UNUSED, const GError *error, void *data)
{
    CleanerJob *job = data;

    job->busy = false;
    job->ran |= !error;
    if (error && error->code >= 400 && error->code < 500 && error->code != 409 && error->code != 429)
        conclude(job, EIO, error->message);
    if (error && !job->over)
        retry_later(job, error);
    else
        refresh(job);
}

static void on_deleted(json_object *object G_GNUC_UNUSED, const GError *error, void *data)
{
    CleanerJob *job = data;

    job->busy = false;
    if (error && error->code != 404)
        retry_later(job, error);
    else if (error || job->again)
        refresh(job);
}

static void on_listed(json_object *object, void *data)
{
    CleanerJob *job = data;

    json_object_put(job->listed);
    job->listed = json_object_get(object);
}

static json_object *first(json_object *array)
{
    return json_length(array) > 0 ? json_object_array_get_idx(array, 0) : NULL;
}

char *job_pod_problem(json_object *pod)
{
    json_object *state = json_at(first(json_at(pod, "status", "containerStatuses")), "state");
    const char *texts[] = {
        json_text(state, "terminated", "message"),
        json_text(pod, "status", "message"),
        json_text(state, "terminated", "reason"),
        json_text(state, "waiting", "message"),
        json_text(state, "waiting", "reason"),
        json_text(first(json_at(pod, "status", "conditions")), "message"),
    };

    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
        g_autofree char *text = g_strchomp(g_strdup(texts[i] ?: ""));
        const char *newline = strrchr(text, '\n');
        g_autofree char *last_line = g_strndup(newline ? newline + 1 : text, MAX_DETAIL);

        if (*last_line)
            return text_printable(last_line);
    }
    return NULL;
}

static void on_pods_read(const char *version G_GNUC_UNUSED, const GError *error, void *data)
{
    CleanerJob *job = data;
    g_autoptr(json_object) pod = g_steal_pointer(&job->listed);
    g_autofree char *problem = error && error->code == 403
                                   ? g_strdup("to say why, the agent needs the right to list pods")
                                   : job_pod_problem(pod);
    g_autofree char *cause = g_strjoin(": ", job->trouble, problem, NULL);

    job->busy = false;
    conclude(job, EIO, cause);
    refresh(job);
}

/* The pod and its log go with the Job, so this is the last chance to learn the cause. */
static void ask_pod(CleanerJob *job, json_object *object)
{
    static const KubeListHandlers handlers = { on_listed, on_pods_read };
    g_autofree char *labels = g_strconcat("controller-uid=", json_text(object, "metadata", "uid"), NULL);

    job->busy = true;
    kube_list(job->client, POD_TARGET(job->namespace, NULL, labels), &handlers, job);
}

static void on_overdue(void *data)
{
    CleanerJob *job = data;

    job->overdue = 0;
    refresh(job);
}

/* A pod that cannot be scheduled, or whose image cannot be pulled, would wait in silence for ever. */
static void await_start(CleanerJob *job, json_object *status)
{
    g_autoptr(GDateTime) began = g_date_time_new_from_iso8601(json_text(status, "startTime") ?: "", NULL);

    g_clear_handle_id(&job->overdue, g_source_remove);
    job->started |= json_number(status, "ready") > 0;
    if (job->started || !began || !json_at(status, "ready") || json_number(status, "succeeded") > 0 ||
        json_at(status, "uncountedTerminatedPods", "succeeded"))
        return;
    gint64 left = g_date_time_to_unix(began) + START_MINUTES * 60L - g_get_real_time() / G_USEC_PER_SEC;

    if (left > 0)
        job->overdue = g_timeout_add_once((guint)MIN(left, START_MINUTES * 60L) * 1000, on_overdue, job);
    else
        job->trouble = "its pod did not start within " G_STRINGIFY(START_MINUTES) " minutes";
}

static void read_status(CleanerJob *job, json_object *status)
{
    job->ran = true;
    await_start(job, status);
    json_each (condition, json_at(status, "conditions")) {
        if (!text_equal(json_text(condition, "status"), "True"))
            continue;
        if (text_equal(json_text(condition, "type"), "Complete"))
            conclude(job, 0, NULL);
        else if (text_equal(json_text(condition, "type"), "Failed"))
            job->trouble = "its pod failed";
    }
}

/* The words of a Job's command from the first that says how it wipes. */
static json_object *method_of(json_object *job)
{
    json_object *container = first(json_at(job, "spec", "template", "spec", "containers"));
    json_object *words = json_object_new_array();

    json_each (word, json_at(container, "command")) {
        const char *text = json_as_text(word) ?: "";

        if (json_length(words) > 0 || text_equal(text, "--method") || g_str_has_prefix(text, "--command="))
            json_append_text(words, text);
    }
    return words;
}

static void handle_present(CleanerJob *job, json_object *object)
{
    const char *token = json_text(job->object, "metadata", "annotations", TOKEN_ANNOTATION);
    g_autoptr(json_object) wanted = method_of(job->object);
    g_autoptr(json_object) found = method_of(object);
    /* The receipt names the method that the class has now, so a Job with another one is replaced. */
    bool ours = token && text_equal(json_text(object, "metadata", "annotations", TOKEN_ANNOTATION), token) &&
                json_object_equal(wanted, found);

    job->may_exist = true;
    if (ours)
        read_status(job, json_at(object, "status"));
    if (job->trouble && !job->over) {
        ask_pod(job, object);
    } else if ((job->over || !ours) && !json_text(object, "metadata", "deletionTimestamp")) {
        /* In the foreground, so that the Job is gone only when its pod is. */
        const KubeDeletion deletion = { .uid = json_text(object, "metadata", "uid"),
                                        .propagation = "Foreground" };

        job->busy = true;
        kube_delete(job->client, JOB_TARGET(job, job->name), &deletion, on_deleted, job);
    } else if (job->again) {
        refresh(job);
    }
}

static void handle_absent(CleanerJob *job)
{
    if (job->ran)
        conclude(job, EIO, "it was deleted before it finished");
    if (job->over) {
        job->finished(job->outcome, job->data);
        return;
    }
    job->busy = job->may_exist = true;
    kube_create(job->client, JOB_TARGET(job, NULL), job->object, on_created, job);
}

static void on_read(const char *version G_GNUC_UNUSED, const GError *error, void *data)
{
    CleanerJob *job = data;
    g_autoptr(json_object) object = g_steal_pointer(&job->listed);

    job->busy = false;
    if (!error)
        g_clear_pointer(&job->refusal, g_free);
    if (!error && object) {
        handle_present(job, object);
    } else if (!error) {
        handle_absent(job);
    } else if (error->code == 403 && !job->may_exist) {
        conclude(job, EIO, error->message);
        handle_absent(job);
    } else {
        retry_later(job, error);
    }
}

/* By a list, because roles that were written for the old provisioner need not allow a get. */
static void refresh(CleanerJob *job)
{
    static const KubeListHandlers handlers = { on_listed, on_read };

    job->again = job->busy;
    if (job->busy || job->retry)
        return;
    job->busy = true;
    kube_list(job->client, JOB_TARGET(job, job->name), &handlers, job);
}

static void on_event(json_object *object G_GNUC_UNUSED, void *data)
{
    refresh(data);
}

static void on_synced(void *data)
{
    refresh(data);
}

/* A watch that is refused tries again, and so makes us poll. */
static void on_watch_failed(const GError *error G_GNUC_UNUSED, void *data)
{
    refresh(data);
}

CleanerJob *job_start(KubeClient *client, const char *namespace, const char *name, json_object *object,
                      bool inherited, JobFinished finished, void *data)
{
    static const KubeWatchHandlers handlers = {
        .changed = on_event, .deleted = on_event, .synced = on_synced, .failed = on_watch_failed
    };
    CleanerJob *job = g_new(CleanerJob, 1);

    *job = (CleanerJob){ client, g_strdup(namespace), g_strdup(name), object, finished, data };
    job->may_exist = inherited;
    if (!object)
        job_cancel(job);
    job->watch = kube_watch_new(client, JOB_TARGET(job, job->name), NULL, &handlers, job);
    refresh(job);
    return job;
}

const char *job_refusal(const CleanerJob *job)
{
    return job->refusal;
}

JobStage job_stage(const CleanerJob *job)
{
    return job->over ? JOB_ENDING : job->started ? JOB_RUNNING : JOB_STARTING;
}

void job_cancel(CleanerJob *job)
{
    conclude(job, ECANCELED, "it is no longer wanted");
    refresh(job);
}

void job_free(CleanerJob *job)
{
    if (!job)
        return;
    kube_watch_free(job->watch);
    g_clear_handle_id(&job->retry, g_source_remove);
    g_clear_handle_id(&job->overdue, g_source_remove);
    g_clear_error(&job->outcome);
    json_object_put(job->listed);
    json_object_put(job->object);
    g_free(job->namespace);
    g_free(job->name);
    g_free(job->refusal);
    g_free(job);
}
