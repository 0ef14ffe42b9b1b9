/* Starts, follows and concludes the wipe of a volume. */
#include "provisioner/local/pass.h"

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/base/work.h"
#include "provisioner/local/job.h"
#include "provisioner/local/receipts.h"

struct Cleaning {
    Volume *volume;
    Identity *identity;
    char *token; /* NULL when it only removes a leftover Job */
    Wipe *wipe;
    Job *job;
    bool cancelled;
    gint64 began;
    json_object *receipt; /* all but the wipe's own report */
    WipeOutcome outcome;
};

static Record *record_of(const Cleaning *cleaning)
{
    return store_find(cleaning->volume->owner->store, cleaning->identity, NULL);
}

/* NULL if anything has happened since the start that makes this wipe void. */
static Record *backing_record(const Cleaning *cleaning)
{
    Record *record = record_of(cleaning);

    return record && cleaning->token && text_equal(record->wipe_token, cleaning->token) ? record : NULL;
}

static void cleaning_free(Cleaning *cleaning)
{
    Volume *volume = cleaning->volume;

    volume->cleaning = NULL;
    volume->progress = (WipeProgress){ 0 };
    volume->owner->wipes--;
    volume_distrust(volume);
    job_free(cleaning->job);
    identity_unref(cleaning->identity);
    json_object_put(cleaning->receipt);
    g_free(cleaning->token);
    g_free(cleaning);
}

typedef struct {
    char *dir;
    json_object *receipt;
    GError *error;
} Filing;

static void filing_run(void *data)
{
    Filing *filing = data;

    (void)receipts_append(filing->dir, filing->receipt, &filing->error);
}

static void filing_done(void *data)
{
    g_autofree Filing *filing = data;

    if (filing->error)
        log_warning("cannot keep the receipt of a wipe: %s", filing->error->message);
    g_clear_error(&filing->error);
    json_object_put(filing->receipt);
    g_free(filing->dir);
}

static void issue_receipt(const Cleaning *cleaning, const Record *record, json_object *report)
{
    static const WorkType type = { .run = filing_run, .done = filing_done };
    const Volume *volume = cleaning->volume;
    json_object *receipt = cleaning->receipt;
    Filing *filing = g_new0(Filing, 1);

    json_object_object_foreach (report, key, value)
        json_set(receipt, key, json_object_get(value));
    log_write(LOG_LEVEL_INFO, receipt, "%s: wiped", volume->path);
    step_event(volume, false, "VolumeWiped",
               "%s (%s) was wiped: method %s, %" G_GUINT64_FORMAT
               " bytes, from %s to %s, verification %s, claim %s",
               volume->path, cleaning->identity->id, json_text(receipt, "method"),
               json_number(receipt, "bytes"), json_text(receipt, "started"), json_text(receipt, "finished"),
               json_text(receipt, "verification", "level") ?: "none", json_text(receipt, "claim") ?: "none");
    filing->dir = g_strdup(record->dir);
    filing->receipt = json_copy(receipt);
    work_start(&type, filing);
}

static void count(Cleaning *cleaning, json_object *report)
{
    const ProvisionerOptions *options = &cleaning->volume->owner->options;

    cleaning->outcome.method = json_text(report, "method") ?: cleaning->outcome.method;
    cleaning->outcome.seconds = (double)(g_get_real_time() - cleaning->began) / G_USEC_PER_SEC;
    cleaning->outcome.failed = !report;
    if (options->wiped)
        options->wiped(&cleaning->outcome, options->data);
}

static void on_finished(json_object *report, const GError *error, void *data)
{
    Cleaning *cleaning = data;
    Volume *volume = cleaning->volume;
    Record *record = backing_record(cleaning);

    /* guard: finished-wipe */
    if (error && record && !cleaning->cancelled) {
        log_error("%s: the wipe failed: %s", volume->path, error->message);
        step_event(volume, true, "VolumeFailedDelete", "%s: the wipe failed: %s", volume->path,
                   error->message);
        volume_fail_step(volume, HOLD_WIPE_FAILED, error->message);
        count(cleaning, NULL);
    } else if (!record || (error && cleaning->cancelled)) {
        if (cleaning->token)
            log_info("%s: the wipe was stopped", volume->path);
        volume->step.since = 0;
    } else {
        record_set_state(record, RECORD_CLEAN);
        record->pv_gone |= !record->pv_uid;
        if (report)
            issue_receipt(cleaning, record, report);
        count(cleaning, report);
    }
    cleaning_free(cleaning);
    pass_request(volume->owner);
}

static void on_progress(const WipeProgress *progress, void *data)
{
    ((Cleaning *)data)->volume->progress = *progress;
}

static void on_checkpoint(json_object *checkpoint, void *data)
{
    const Cleaning *cleaning = data;
    Record *record = backing_record(cleaning);

    if (!record)
        return;
    json_object_put(record->checkpoint);
    record->checkpoint = json_copy(checkpoint);
    record->sequence++;
    store_flush(cleaning->volume->owner->store);
}

/* The Job's own report is in its pod's log, which we have no right to read. */
static json_object *job_report(const Cleaning *cleaning)
{
    json_object *report = json_object_new_object();
    gint64 now = g_get_real_time();
    g_autofree char *started = text_time(cleaning->began);
    g_autofree char *finished = text_time(now);

    json_set_text(report, "method", cleaning->outcome.method);
    json_set_text(report, "requested", cleaning->outcome.method);
    json_set_number(report, "bytes", cleaning->outcome.bytes);
    json_set_text(report, "started", started);
    json_set_text(report, "finished", finished);
    json_set(report, "seconds", json_object_new_double((double)(now - cleaning->began) / G_USEC_PER_SEC));
    return report;
}

static void on_job_finished(const GError *error, void *data)
{
    Cleaning *cleaning = data;
    Record *record = record_of(cleaning);
    g_autoptr(json_object) report = error ? NULL : job_report(cleaning);

    if (record)
        record->sequence += text_set(&record->job, NULL);
    on_finished(report, error, cleaning);
}

static const char *trigger_of(const Record *record)
{
    if (record->state == RECORD_RELEASED)
        return "released";
    return record->by_policy ? "orphan" : "order";
}

static Cleaning *cleaning_new(Volume *volume, const char *token)
{
    Cleaning *cleaning = g_new(Cleaning, 1);

    *cleaning = (Cleaning){
        .volume = volume,
        .identity = identity_ref(volume->record->identity),
        .token = g_strdup(token),
        .began = g_get_real_time(),
    };
    volume->cleaning = cleaning;
    volume->owner->wipes++;
    return cleaning;
}

static json_object *begin_receipt(const Volume *volume)
{
    const Record *record = volume->record;
    json_object *receipt = json_object_new_object();
    g_autofree char *claim = claim_format(&record->claim);

    json_set_number(receipt, "version", 1);
    json_set_text(receipt, "node", volume->owner->options.node_name);
    json_set_text(receipt, "entry", volume->entry);
    json_set_text(receipt, "class", volume->class->name);
    json_set_text(receipt, "device", volume->probe->device);
    json_set(receipt, "identity", identity_to_json(record->identity));
    json_set_text(receipt, "trigger", trigger_of(record));
    json_set_text(receipt, "pv", record->pv_name);
    json_set_text(receipt, "claim", claim);
    json_set_text(receipt, "job", record->job);
    return receipt;
}

static const char *verification_of(const WipeSpec *wipe)
{
    if (wipe->method == WIPE_COMMAND)
        return "none";
    return wipe->method == WIPE_QUICK ? "signatures" : wipe_verify_name(wipe->verify);
}

static void start_job(Cleaning *cleaning)
{
    const Volume *volume = cleaning->volume;
    const ProvisionerOptions *options = &volume->owner->options;
    const Record *record = volume->record;
    const JobSpec spec = {
        .name = record->job,
        .token = record->wipe_token,
        .image = options->job_image,
        .device = volume->mount_path,
        .identity = record->identity,
        .pv_name = record->pv_name,
        .pv_uid = record->pv_uid,
        .node = cluster_node(volume->owner->cluster),
        .class = volume->class,
        .settings = volume->owner->settings,
    };

    json_set_text(json_child(cleaning->receipt, "verification"), "level",
                  verification_of(&volume->class->wipe));
    cleaning->job = job_start(options->client, options->job_namespace, spec.name, job_build(&spec),
                              !record->job_is_new, on_job_finished, cleaning);
}

static void start(Volume *volume)
{
    static const WipeHandlers handlers = { on_progress, on_checkpoint, on_finished };
    const Record *record = volume->record;
    const WipeRequest request = { volume->mount_path, record->identity, &volume->class->wipe,
                                  record->checkpoint };
    Cleaning *cleaning = cleaning_new(volume, record->wipe_token);
    bool device = volume->probe->kind == PROBE_DEVICE;

    cleaning->receipt = begin_receipt(volume);
    cleaning->outcome = (WipeOutcome){
        .volume = volume,
        .mode = device ? VOLUME_BLOCK : VOLUME_FILESYSTEM,
        .job = record->job != NULL,
        .method = device ? wipe_method_name(volume->class->wipe.method) : "empty",
        .bytes = volume->probe->size,
    };
    volume->progress = (WipeProgress){ .phase = record->job ? "job" : "starting" };
    log_info("%s: wiping %s (%s)", volume->path, volume->probe->device, trigger_of(record));
    step_event(volume, false, "VolumeDelete", "%s: the wipe begins", volume->path);
    if (record->job)
        start_job(cleaning);
    else
        cleaning->wipe = wipe_start(&request, &handlers, cleaning);
}

static bool uses_job(const Volume *volume)
{
    return volume->owner->settings->use_jobs && volume->probe && volume->probe->kind == PROBE_DEVICE;
}

void cleaning_order_by_policy(Volume *volume)
{
    Record *record = volume->record;

    if (!record_wants_wipe(record) || (!volume->pv && volume->facts.past == PAST_RELEASED)) {
        record_set_state(record, RECORD_ORDERED);
        record_bind(record, NULL);
        record->by_policy = true;
    }
}

/* Writes down the wipe before it begins. */
static void announce(Volume *volume)
{
    Record *record = volume->record;

    cleaning_order_by_policy(volume);
    if (!record->wipe_token) {
        record->wipe_token = g_uuid_string_random();
        record->sequence++;
    }
    if (uses_job(volume) && !record->job) {
        record->job = job_name(record->pv_name, volume->owner->options.node_name, record->key);
        record->job_is_new = true;
        record->sequence++;
    }
    ledger_place(record, volume);
}

/* A PV can look released for a moment while it is being given to another claim. And a pod's use of a
 * directory cannot be seen from our own pod, so there the claim has to stand for it. */
static bool claim_is_gone(Volume *volume, Delay *delay)
{
    const Claim *claim = &volume->record->claim;

    if (volume->record->state != RECORD_RELEASED && volume->probe->kind == PROBE_DEVICE)
        return true;
    if (!step_read_claim(volume, claim))
        return false;
    /* guard: claim-is-gone */
    if (claim->uid && text_equal(claim->uid, volume->step.claim_uid)) {
        volume_fail_step(volume, HOLD_CLAIM_EXISTS, "");
        return step_is_due(volume, delay);
    }
    return true;
}

void step_wipe(Volume *volume, Delay *delay)
{
    const Provisioner *provisioner = volume->owner;
    PastFact past = volume->facts.past;
    bool routine =
        (past == PAST_ABANDONED || (past == PAST_RELEASED && volume->pv)) && !volume->step.was_held;

    if (volume->cleaning || !step_is_due(volume, delay))
        return;
    if (uses_job(volume) && !provisioner->options.job_image) {
        *delay = (Delay){ HOLD_WIPE_FAILED, "useJobForCleaning is set, but JOB_CONTAINER_IMAGE is not" };
        return;
    }
    /* These can last, and what was read of the cluster before them would be out of date after. */
    if (provisioner->wipes >= provisioner->settings->max_concurrent_wipes ||
        (volume->record->problem && !step_is_saved(volume, delay))) {
        volume->step.since = 0;
        return;
    }
    /* A claim may live on for days, and reading the PVs can mean a census. */
    if (volume->step.reason == HOLD_CLAIM_EXISTS && !claim_is_gone(volume, delay))
        return;
    /* guard: fresh-read */
    if (!step_confirm_pvs(volume, routine || volume->step.failures > 0 ? CONFIRM_WIPE : CONFIRM_DOUBT, delay))
        return;
    /* guard: fresh-read */
    if (!claim_is_gone(volume, delay) || !step_read_peers(volume))
        return;
    announce(volume);
    /* A probe in flight may have the exclusive claim that the wipe needs. */
    if (!step_is_saved(volume, delay) || volume->probing)
        return;
    *delay = (Delay){ 0 };
    start(volume);
}

static void cancel(Cleaning *cleaning)
{
    if (cleaning->cancelled)
        return;
    cleaning->cancelled = true;
    if (cleaning->job)
        job_cancel(cleaning->job);
    else
        wipe_cancel(cleaning->wipe);
}

void cleaning_review(Volume *volume, bool planned)
{
    const ProvisionerOptions *options = &volume->owner->options;
    const Record *record = volume->record;
    bool unwanted = planned && volume->plan.action != ACTION_WIPE && volume->plan.action != ACTION_WAIT;

    /* guard: stop-wipe */
    if (volume->cleaning && (unwanted || !backing_record(volume->cleaning)))
        cancel(volume->cleaning);
    /* A Job from before a restart, which nothing will take over. */
    if (planned && !volume->cleaning && record && record->job && text_equal(record->path, volume->path) &&
        (unwanted || !record->wipe_token || !volume->owner->settings->use_jobs || !options->job_image)) {
        Cleaning *cleaning = cleaning_new(volume, NULL);

        volume->progress = (WipeProgress){ .phase = "job" };
        cleaning->job = job_start(options->client, options->job_namespace, record->job, NULL,
                                  !record->job_is_new, on_job_finished, cleaning);
    }
}

const char *cleaning_refusal(const Volume *volume)
{
    return volume->cleaning && volume->cleaning->job ? job_refusal(volume->cleaning->job) : NULL;
}

bool cleaning_is_local(const Volume *volume)
{
    return volume->cleaning && volume->cleaning->wipe;
}

void cleaning_stop(Volume *volume)
{
    if (cleaning_is_local(volume))
        cancel(volume->cleaning);
}

void cleaning_abandon(Volume *volume)
{
    g_clear_pointer(&volume->cleaning, cleaning_free);
}
