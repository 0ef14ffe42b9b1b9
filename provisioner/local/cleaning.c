#include "provisioner/local/cleaning.h"

#include "cleaner/rate.h"
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/base/work.h"
#include "provisioner/local/clearance.h"
#include "provisioner/local/context.h"
#include "provisioner/local/dismantling.h"
#include "provisioner/local/job.h"
#include "provisioner/local/receipts.h"
#include "provisioner/local/wipe_monitor.h"

struct Cleaning {
    Volume *volume;
    Identity *identity;
    char *token; /* NULL when it only removes a leftover Job */
    Wipe *wipe;
    CleanerJob *job;
    Clearance *clearance; /* for the Job, or NULL */
    WipeMonitor *monitor;
    bool cancelled;
    gint64 began;
    json_object *receipt; /* all but the wipe's own report */
    WipeMethod method;
    WipeOutcome outcome;

    /* Once the wipe has succeeded: the look at the disk that becomes its proof. */
    json_object *report;
    char *path;
    Probe *proof;
};

typedef struct {
    Provisioner *provisioner;
    char *dir;
    json_object *receipt;
} ReceiptWrite;

static void write_receipt(void *data)
{
    ReceiptWrite *write = data;
    g_autoptr(GError) error = NULL;

    if (receipts_append(write->dir, write->receipt, &error) < 0)
        log_warning("cannot keep a receipt: %s", error->message);
}

static void on_receipt_written(void *data)
{
    g_autofree ReceiptWrite *write = data;

    json_object_put(write->receipt);
    g_free(write->dir);
    write->provisioner->receipt_writes--;
    replies_send(write->provisioner);
}

/* Copies the receipt into the record's state directory. */
static void keep_receipt(Provisioner *provisioner, const Record *record, json_object *receipt)
{
    static const WorkType type = { .run = write_receipt, .done = on_receipt_written };
    ReceiptWrite *write = g_new(ReceiptWrite, 1);

    *write = (ReceiptWrite){ provisioner, g_strdup(record->dir), json_copy(receipt) };
    provisioner->receipt_writes++;
    work_start(&type, write);
}

/* A receipt that says which disk it is about, and whose data. */
static json_object *receipt_new(const Volume *volume, const Record *record, const char *trigger)
{
    json_object *receipt = json_object_new_object();
    g_autofree char *claim = record_tenant(record);

    json_set_number(receipt, "version", RECEIPT_VERSION);
    json_set_text(receipt, "node", volume->owner->options.node_name);
    json_set_text(receipt, "entry", volume->entry);
    json_set_text(receipt, "class", volume_class_name(volume));
    json_set(receipt, "identity", record->identity ? identity_to_json(record->identity) : NULL);
    json_set_text(receipt, "trigger", trigger);
    json_set_text(receipt, "pv", record->pv_name);
    json_set_text(receipt, "claim", claim);
    return receipt;
}

static void note_unwiped(const Volume *volume, const Record *record, const char *trigger, const char *fate)
{
    g_autoptr(json_object) receipt = receipt_new(volume, record, trigger);
    g_autofree char *now = text_time(g_get_real_time());
    g_autofree char *note =
        g_strdup_printf("%s, and never wiped by the agent: the data may still be on the disk", fate);

    json_set_text(receipt, "method", "none");
    json_set_flag(receipt, "wiped", false);
    json_set_text(receipt, "note", note);
    json_set_text(receipt, "finished", now);
    log_write(LOG_LEVEL_WARNING, receipt, "%s: %s, and never wiped by the agent", volume->path, fate);
    keep_receipt(volume->owner, record, receipt);
}

void cleaning_note_forgotten(const Volume *volume, const Record *record)
{
    note_unwiped(volume, record, "forget", "forgotten");
}

void cleaning_note_lost(const Volume *volume, const Record *record)
{
    note_unwiped(volume, record, "lost", "gone from the node");
}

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
    wipe_monitor_free(cleaning->monitor);
    inventory_distrust(volume);
    job_free(cleaning->job);
    g_clear_pointer(&cleaning->clearance, clearance_free);
    json_object_put(cleaning->report);
    g_free(cleaning->path);
    probe_free(cleaning->proof);
    identity_unref(cleaning->identity);
    json_object_put(cleaning->receipt);
    g_free(cleaning->token);
    g_free(cleaning);
}

static void issue_receipt(const Cleaning *cleaning, const Record *record, json_object *report)
{
    const Volume *volume = cleaning->volume;
    json_object *receipt = cleaning->receipt;

    json_object_object_foreach (report, key, value)
        json_set(receipt, key, json_object_get(value));
    log_write(LOG_LEVEL_INFO, receipt, "%s: wiped", volume->path);
    volume_event(volume, false, "VolumeWiped",
                 "%s (%s) was wiped: method %s, %" G_GUINT64_FORMAT
                 " bytes, from %s to %s, verification %s, claim %s",
                 volume->path, cleaning->identity->id, json_text(receipt, "method") ?: "unknown",
                 json_number(receipt, "bytes"), json_text(receipt, "started") ?: "an unknown time",
                 json_text(receipt, "finished"), json_text(receipt, "verification", "level") ?: "none",
                 json_text(receipt, "claim") ?: "none");
    keep_receipt(volume->owner, record, receipt);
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

static void conclude(Cleaning *cleaning, const GError *error)
{
    Volume *volume = cleaning->volume;
    Record *record = backing_record(cleaning);

    /* guard: finished-wipe */
    if (error && record && !cleaning->cancelled) {
        log_error("%s: the wipe failed: %s", volume->path, error->message);
        volume_event(volume, true, "VolumeFailedDelete", "%s: the wipe failed: %s", volume->path,
                     error->message);
        step_fail(volume, error->code == EALREADY ? HOLD_IN_USE : HOLD_WIPE_FAILED, error->message);
        count(cleaning, NULL);
    } else if (!record || (error && cleaning->cancelled) || !cleaning->proof) {
        if (cleaning->token)
            log_info("%s: the wipe was stopped", volume->path);
        volume->step.since = 0;
    } else {
        issue_receipt(cleaning, record, cleaning->report);
        count(cleaning, cleaning->report);
        record_finish_wipe(record, cleaning->proof);
    }
    cleaning_free(cleaning);
    pass_request_for(volume);
}

static void take_proof(void *data)
{
    Cleaning *cleaning = data;
    g_autoptr(Host) host = host_new();

    cleaning->proof = probe_entry(host, cleaning->path, PROBE_CONTENT);
}

static void on_proof(void *data)
{
    Cleaning *cleaning = data;
    const Probe *proof = cleaning->proof;
    /* A loop device can end in part of a sector, which the report leaves out. */
    uint64_t wiped = MAX(cleaning->outcome.bytes, json_number(cleaning->report, "bytes"));
    g_autoptr(GError) error = NULL;

    /* guard: proof-is-of-the-wipe */
    if (!identity_equal(proof->identity, cleaning->identity) ||
        (proof->kind == PROBE_DEVICE ? proof->size > wiped : !!proof->found))
        dw_fail(&error, ESTALE, "%s",
                proof->problem ?: "the volume changed or grew while it was being wiped");
    conclude(cleaning, error);
}

/* The record says clean only together with what proves it, so nothing written later can pass for wiped. */
static void on_finished(json_object *report, const GError *error, void *data)
{
    static const WorkType type = { take_proof, on_proof };
    Cleaning *cleaning = data;
    WipeProgress progress = cleaning->volume->progress;

    if (error) {
        conclude(cleaning, error);
        return;
    }
    cleaning->wipe = NULL;
    g_clear_pointer(&cleaning->job, job_free);
    wipe_monitor_follow(cleaning->monitor, NULL);
    progress.phase = "proof";
    wipe_monitor_report(cleaning->monitor, &progress);
    cleaning->report = json_object_get(report);
    work_start(&type, cleaning);
}

static void on_progress(const WipeProgress *progress, void *data)
{
    wipe_monitor_report(((Cleaning *)data)->monitor, progress);
}

static void on_checkpoint(json_object *checkpoint, void *data)
{
    const Cleaning *cleaning = data;
    Record *record = backing_record(cleaning);

    if (!record)
        return;
    record_set_object(record, &record->checkpoint, checkpoint);
    store_flush(cleaning->volume->owner->store);
}

/* The Job's own report is in its pod's log, which we have no right to read. So this leaves out which method
 * did the work unless only one can have, and when a Job began that an earlier agent made. */
static json_object *job_report(const Cleaning *cleaning, bool is_new)
{
    json_object *report = json_object_new_object();
    gint64 now = g_get_real_time();
    g_autofree char *started = text_time(cleaning->began);
    g_autofree char *finished = text_time(now);

    json_set_text(report, "method", wipe_may_fall_back(cleaning->method) ? NULL : cleaning->outcome.method);
    json_set_text(report, "requested", cleaning->outcome.method);
    json_set_number(report, "bytes", cleaning->outcome.bytes);
    json_set_text(report, "started", is_new ? started : NULL);
    json_set_text(report, "finished", finished);
    if (is_new)
        json_set(report, "seconds", json_object_new_double((double)(now - cleaning->began) / G_USEC_PER_SEC));
    return report;
}

static void on_job_finished(const GError *error, void *data)
{
    Cleaning *cleaning = data;
    Record *record = record_of(cleaning);
    g_autoptr(json_object) report = error ? NULL : job_report(cleaning, record && record->job_is_new);

    if (record)
        record_set_text(record, &record->job, NULL);
    g_clear_pointer(&cleaning->clearance, clearance_free);
    on_finished(report, error, cleaning);
}

static const char *trigger_of(const Record *record)
{
    if (record->state == RECORD_RELEASED)
        return "released";
    return record->unknown ? "unknown-data" : record->by_policy ? "orphan" : "order";
}

static Cleaning *cleaning_new(Volume *volume, const char *token)
{
    Cleaning *cleaning = g_new(Cleaning, 1);

    *cleaning = (Cleaning){
        .volume = volume,
        .identity = identity_ref(volume->record->identity),
        .token = g_strdup(token),
        .monitor = wipe_monitor_new(volume),
        .began = g_get_real_time(),
        .path = g_strdup(volume->mount_path),
    };
    volume->cleaning = cleaning;
    return cleaning;
}

/* With no object, it only removes the record's Job. */
static void follow_job(Cleaning *cleaning, json_object *object)
{
    const ProvisionerOptions *options = &cleaning->volume->owner->options;
    const Record *record = cleaning->volume->record;

    cleaning->job = job_start(options->client, options->job_namespace, record->job, object,
                              !record->job_is_new, on_job_finished, cleaning);
    wipe_monitor_follow(cleaning->monitor, cleaning->job);
}

static void start_job(Cleaning *cleaning)
{
    const Volume *volume = cleaning->volume;
    const JobSpec spec = {
        .record = volume->record,
        .image = volume->owner->options.job_image,
        .device = volume->mount_path,
        .node = cluster_node(volume->owner->cluster),
        .class = volume->class,
        .settings = volume->owner->settings,
    };
    const WipeSpec *wipe = &volume->class->wipe;
    const char *level = wipe->method == WIPE_COMMAND ? "none"
                        : wipe->method == WIPE_QUICK ? "signatures"
                                                     : wipe_verify_name(wipe->verify);

    json_set_text(json_child(cleaning->receipt, "verification"), "level", level);
    cleaning->clearance = clearance_new(cleaning->path, cleaning->token);
    follow_job(cleaning, job_build(&spec));
}

static void tell_start(const Volume *volume)
{
    WipeForecast forecast = volume_forecast(volume);
    g_autofree char *time = wipe_duration_text(forecast.seconds);
    g_autofree char *outlook =
        forecast.seconds ? g_strdup_printf("; by the method %s it takes about %s", forecast.method, time)
                         : g_strdup("");

    log_info("%s: wiping %s (%s)%s", volume->path, volume->probe->device, trigger_of(volume->record),
             outlook);
    volume_event(volume, false, "VolumeDelete", "%s: the wipe begins%s", volume->path, outlook);
}

static void start(Volume *volume)
{
    static const WipeHandlers handlers = { on_progress, on_checkpoint, on_finished };
    const Record *record = volume->record;
    const WipeRequest request = { volume->mount_path, record->identity, &volume->class->wipe,
                                  record->checkpoint, record->root };
    Cleaning *cleaning = cleaning_new(volume, record->wipe_token);
    bool device = volume->probe->kind == PROBE_DEVICE;

    cleaning->receipt = receipt_new(volume, record, trigger_of(record));
    json_set_text(cleaning->receipt, "device", volume->probe->device);
    json_set_text(cleaning->receipt, "job", record->job);
    cleaning->method = volume->class->wipe.method;
    cleaning->outcome = (WipeOutcome){
        .volume = volume,
        .mode = device ? VOLUME_BLOCK : VOLUME_FILESYSTEM,
        .job = record->job != NULL,
        .method = device ? wipe_method_name(volume->class->wipe.method) : "empty",
        .bytes = volume->probe->size,
    };
    tell_start(volume);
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
    if (!record_wants_wipe(volume->record) || (!volume->pv && volume->facts.past == PAST_RELEASED))
        record_order_by_policy(volume->record);
}

/* Writes down the wipe before it begins. */
static void announce(Volume *volume)
{
    Record *record = volume_ensure_record(volume);

    cleaning_order_by_policy(volume);
    record_begin_wipe(record);
    if (uses_job(volume) && !record->job) {
        g_autofree char *name = job_name(record->pv_name, volume->owner->options.node_name, record->key);

        record_set_text(record, &record->job, name);
        record->job_is_new = true;
    }
    volume_place_record(record, volume);
}

/* A PV can look released for a moment while it is being given to another claim. And nothing claims a
 * directory as a device is claimed, so a pod may start on it for as long as its claim exists. */
static bool claim_is_gone(Volume *volume, Delay *delay)
{
    const Record *record = volume->record;

    if (!record || (record->state != RECORD_RELEASED && volume->probe->kind == PROBE_DEVICE))
        return true;
    const Claim *claim = &record->claim;

    if (!step_read_claim(volume, claim))
        return false;
    /* guard: claim-is-gone */
    if (claim->uid && text_equal(claim->uid, volume->step.claim_uid)) {
        volume->step.vacated = 0;
        step_fail(volume, HOLD_CLAIM_EXISTS, "");
        return step_is_due(volume, delay);
    }
    return true;
}

/* The checks of the cluster that come before anything is changed on the disk. */
static bool is_cleared(Volume *volume, Delay *delay)
{
    PastFact past = volume->facts.past;
    /* Any node can reach a LUN, by a PV of any kind. */
    bool routine =
        (past == PAST_ABANDONED || (past == PAST_RELEASED && volume->pv)) && !volume_is_lun(volume);

    if (!step_is_informed(volume, delay) || !claim_is_gone(volume, delay) ||
        !directory_outwait_tenant(volume, delay) || !step_read_peers(volume))
        return false;
    /* guard: fresh-read */
    if (!step_confirm_pvs(volume, routine ? CENSUS_FOR_RELEASE : CENSUS_FOR_ORDER))
        return false;
    return true;
}

static void approach(Volume *volume, Delay *delay)
{
    if (uses_job(volume) && !volume->owner->options.job_image) {
        *delay = (Delay){ HOLD_WIPE_FAILED, "useJobForCleaning is set, but JOB_CONTAINER_IMAGE is not" };
        return;
    }
    if (volume->facts.use == USE_LEFTOVER) {
        slot_leave(volume);
        if (dismantling_is_wanted(volume, delay) && is_cleared(volume, delay))
            dismantling_begin(volume, delay);
        return;
    }
    /* These can last, and what was read of the cluster before them would be out of date after. */
    if ((volume->record && volume->record->problem && !directory_may_be_wiped(volume, delay)) ||
        !slot_await(volume)) {
        volume->step.since = 0;
        return;
    }
    if (!is_cleared(volume, delay))
        return;
    announce(volume);
    /* A probe in flight may have the exclusive claim that the wipe needs. If it hangs, the disk is held as
     * unreadable. */
    if (!directory_may_be_wiped(volume, delay) || volume->probing.running)
        return;
    *delay = (Delay){ 0 };
    start(volume);
}

void cleaning_wipe(Volume *volume, Delay *delay)
{
    if (volume->cleaning)
        return;
    if (step_is_due(volume, delay))
        approach(volume, delay);
    /* One that waits for something else stands in nobody's way. A retry still shows its last failure. */
    if (g_get_monotonic_time() < volume->step.retry_at ||
        (delay->reason != HOLD_NONE && delay->cause != volume->step.failure))
        slot_leave(volume);
}

static void cancel(Cleaning *cleaning)
{
    if (cleaning->cancelled)
        return;
    cleaning->cancelled = true;
    wipe_monitor_cancel(cleaning->monitor);
    if (cleaning->job)
        job_cancel(cleaning->job);
    else if (cleaning->wipe)
        wipe_cancel(cleaning->wipe);
}

/* A Job that has not begun to write waits while the agent cannot follow the PVs. */
static void review_clearance(Cleaning *cleaning)
{
    if (cleaning->clearance)
        clearance_set(cleaning->clearance,
                      !cleaning->cancelled && pv_index_is_current(cleaning->volume->owner->index));
}

void cleaning_review(Volume *volume, bool planned)
{
    const Provisioner *provisioner = volume->owner;
    const Record *record = volume->record;
    bool unwanted = planned && volume->plan.action != ACTION_WIPE && volume->plan.action != ACTION_WAIT;

    if (unwanted)
        slot_leave(volume);
    /* guard: stop-wipe */
    if (volume->cleaning && (unwanted || !backing_record(volume->cleaning)))
        cancel(volume->cleaning);
    if (volume->cleaning)
        review_clearance(volume->cleaning);
    /* A Job from before a restart, which nothing will take over. */
    if (planned && !volume->cleaning && record && record->job && text_equal(record->path, volume->path) &&
        (unwanted || !record->wipe_token || !provisioner->settings->use_jobs ||
         !provisioner->options.job_image))
        follow_job(cleaning_new(volume, NULL), NULL);
}

bool cleaning_delay(const Volume *volume, Delay *delay)
{
    const Cleaning *cleaning = volume->cleaning;

    if (cleaning && cleaning->job && job_refusal(cleaning->job))
        *delay = (Delay){ HOLD_API_REFUSED, job_refusal(cleaning->job) };
    else if (cleaning && wipe_monitor_stall(cleaning->monitor))
        *delay = (Delay){ HOLD_WIPE_STALLED, wipe_monitor_stall(cleaning->monitor) };
    else
        return volume->hold.reason == HOLD_WIPE_STALLED;
    return true;
}

int64_t cleaning_seconds_left(const Volume *volume)
{
    return volume->cleaning ? wipe_monitor_seconds_left(volume->cleaning->monitor) : -1;
}

bool cleaning_is_local(const Volume *volume)
{
    return volume->cleaning && !volume->cleaning->job;
}

void cleaning_stop(Volume *volume)
{
    if (cleaning_is_local(volume))
        cancel(volume->cleaning);
    else if (volume->cleaning)
        g_clear_pointer(&volume->cleaning->clearance, clearance_free);
}

void cleaning_abandon(Volume *volume)
{
    g_clear_pointer(&volume->cleaning, cleaning_free);
}
