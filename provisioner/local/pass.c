/* One pass over all volumes: records, facts, plan, step. */
#include "provisioner/local/pass.h"

#include "lib/base/cpu_time.h"
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "provisioner/local/aliases.h"
#include "provisioner/local/pace.h"

/* The API server forgets an Event after an hour. */
#define HOLD_REMINDER (30 * G_TIME_SPAN_MINUTE)
/* A deleted PV normally goes within milliseconds. */
#define TERMINATION_WAIT (5 * G_TIME_SPAN_SECOND)

void pass_request_at(Provisioner *provisioner, gint64 time)
{
    gint64 planned = g_source_get_ready_time(provisioner->timer);

    if (planned < 0 || time < planned)
        g_source_set_ready_time(provisioner->timer, time);
}

void pass_request(Provisioner *provisioner)
{
    pass_request_at(provisioner, provisioner->pass_due);
}

static void show_hold(Volume *volume, HoldReason reason, const char *cause)
{
    const Provisioner *provisioner = volume->owner;
    gint64 now = g_get_monotonic_time();

    if (reason == HOLD_NONE) {
        if (volume->hold.reason != HOLD_NONE && !provisioner->options.read_only)
            log_info("%s: no longer held (%s)", volume->path, hold_reason_name(volume->hold.reason));
        hold_clear(&volume->hold);
        return;
    }
    Hold hold = hold_explain(volume, reason, cause);
    /* The words of a connection error change from one try to the next. */
    bool news = reason != volume->hold.reason ||
                (reason != HOLD_API_UNREACHABLE && !text_equal(hold.message, volume->hold.message));

    hold_clear(&volume->hold);
    volume->hold = hold;
    if (news && !provisioner->options.read_only)
        log_warning("%s: held (%s): %s. To end this: %s", volume->path, hold_reason_name(reason),
                    hold.message, hold.remedy);
    if (news || now - volume->hold_told > HOLD_REMINDER) {
        volume->hold_told = now;
        step_event(volume, true, "VolumeHeld", "%s is held (%s): %s. To end this: %s", volume->path,
                   hold_reason_name(reason), hold.message, hold.remedy);
    }
}

/* An order to wipe or publish is refused while the disk is in use, so its use has to be known before one
 * comes. */
static bool awaits_order(const Volume *volume)
{
    const Facts *facts = &volume->facts;

    return volume->plan.action == ACTION_HOLD && facts->share == SHARE_NONE &&
           facts->origin != ORIGIN_FOREIGN &&
           (facts->disk == DISK_PRESENT || (facts->disk == DISK_OTHER && !volume->pv)) &&
           (!volume->pv || facts->pv == PV_RELEASED || facts->pv == PV_RETAINED);
}

static ProbeFlags probe_flags(const Volume *volume)
{
    /* While a wipe has the disk, it would only find that wipe. */
    if (volume->cleaning || (volume->record && volume->record->job))
        return 0;
    /* Listing a directory wakes no disk, so one that is on offer is listed at every look. */
    if (volume->plan.depth == DEPTH_CONTENT || proof_awaits_look(volume) ||
        (volume->plan.depth == DEPTH_USE && volume_is_directory(volume) && volume->facts.pv == PV_AVAILABLE))
        return PROBE_USE | PROBE_CONTENT;
    bool for_order = awaits_order(volume) || g_get_monotonic_time() < volume->order_due;

    return volume->plan.depth == DEPTH_USE || for_order ? PROBE_USE : 0;
}

/* What a look at the disk found must outlast the look. */
static void note_findings(Volume *volume)
{
    if (volume->pv || !volume->record || volume->facts.disk != DISK_PRESENT)
        return;
    if (volume->facts.past == PAST_UNSEEN && volume->plan.reason == HOLD_ORPHAN) {
        record_note_unseen_tenant(volume->record);
        pass_request(volume->owner);
    }
    if (volume->facts.share < SHARE_YIELDING)
        volume_place_record(volume->record, volume);
}

static bool is_stuck_terminating(Volume *volume)
{
    gint64 now = g_get_monotonic_time();
    PlanAction action = volume->plan.action;
    bool lingers = volume->facts.deleting && volume->facts.pv != PV_BOUND && !volume->cleaning &&
                   (action == ACTION_WAIT || action == ACTION_KEEP);

    volume->lingering = lingers ? volume->lingering ?: now : 0;
    if (lingers && now < volume->lingering + TERMINATION_WAIT)
        pass_request_at(volume->owner, volume->lingering + TERMINATION_WAIT);
    return lingers && now >= volume->lingering + TERMINATION_WAIT;
}

static void act(Volume *volume)
{
    PlanAction action = volume->plan.action;
    Delay delay = { action == ACTION_HOLD ? volume->plan.reason : HOLD_NONE, NULL };

    if (action != ACTION_WAIT && action != volume->step.action)
        volume_reset_step(volume, action);
    note_findings(volume);
    directory_review(volume);
    cleaning_review(volume, true);
    if (action == ACTION_PUBLISH || action == ACTION_LOCK)
        step_publish(volume, &delay);
    else if (action == ACTION_WITHDRAW)
        step_withdraw(volume, &delay);
    else if (action == ACTION_WIPE)
        step_wipe(volume, &delay);
    if (cleaning_refusal(volume))
        delay = (Delay){ HOLD_API_REFUSED, cleaning_refusal(volume) };
    bool stuck = is_stuck_terminating(volume);

    /* guard: hold-is-told */
    if (stuck || (action != ACTION_WAIT && !(awaits_order(volume) && volume->facts.use == USE_UNKNOWN)))
        show_hold(volume, stuck ? HOLD_PV_TERMINATING : delay.reason, delay.cause);
    volume->look = probe_flags(volume);
}

/* With no PVs to go by, only what is wrong with the disk itself can be told. */
static void observe(Volume *volume, const char *outage)
{
    HoldReason reason = planner_disk_reason(volume->facts.disk);

    volume->plan = (Plan){ ACTION_WAIT };
    if (reason == HOLD_NONE && volume->facts.past == PAST_DAMAGED)
        reason = HOLD_RECORD_DAMAGED;
    if (reason == HOLD_NONE && !volume->owner->cluster && volume->facts.share == SHARE_ENTRY)
        reason = HOLD_DUPLICATE;
    if (reason == HOLD_NONE && outage)
        show_hold(volume, HOLD_API_UNREACHABLE, outage);
    else
        show_hold(volume, reason, NULL);
}

static void plan_all(Provisioner *provisioner)
{
    aliases_pin_records(provisioner);
    g_autoptr(GHashTable) owners = matching_update(provisioner);
    g_autoptr(GPtrArray) volumes = inventory_list(provisioner);
    bool informed = pv_index_ready(provisioner->index);
    const char *outage = provisioner_outage(provisioner);

    facts_gather(provisioner, volumes, owners);
    for (guint i = 0; i < volumes->len; i++) {
        Volume *volume = volumes->pdata[i];

        if (!volume_is_listed(volume)) {
            volume->plan = (Plan){ ACTION_KEEP };
            volume->look = 0;
            cleaning_review(volume, true);
            hold_clear(&volume->hold);
            continue;
        }
        /* guard: pvs-unknown */
        if (!informed || provisioner->options.read_only) {
            observe(volume, outage);
            continue;
        }
        volume->plan = decide(&volume->facts);
        act(volume);
    }
    provisioner->current = informed || !provisioner->cluster;
}

/* Nothing starts while an entry is in flux, but a wipe that has become void stops. */
static void suspend_plans(GPtrArray *volumes)
{
    for (guint i = 0; i < volumes->len; i++)
        cleaning_review(volumes->pdata[i], false);
}

static bool has_looked(const Provisioner *provisioner)
{
    g_autoptr(GPtrArray) volumes = inventory_list(provisioner);

    for (guint i = 0; i < volumes->len; i++) {
        const Volume *volume = volumes->pdata[i];

        if (volume->probing && !volume->late)
            return false;
    }
    return provisioner->current && !provisioner->probes_wait;
}

void pass_run(Provisioner *provisioner)
{
    gint64 began = cpu_time();

    g_source_set_ready_time(provisioner->timer, -1);
    provisioner->current = false;
    if (!provisioner->stopping) {
        matching_anchor(provisioner);

        g_autoptr(GPtrArray) volumes = inventory_list(provisioner);

        if (inventory_is_settled(provisioner, volumes))
            plan_all(provisioner);
        else
            suspend_plans(volumes);
        provisioner->decided |= provisioner->current;
        inventory_tend(provisioner);
    }
    g_clear_pointer(&provisioner->host, host_unref);
    census_resume(provisioner->census);
    store_flush(provisioner->store);
    orders_answer(provisioner);
    provisioner_finish_startup(provisioner);
    pace_charge(&provisioner->pass_due, g_get_monotonic_time(), cpu_time() - began);
    if (provisioner->options.settled && has_looked(provisioner))
        provisioner->options.settled(provisioner->options.data);
}
