#include "provisioner/local/pass.h"

#include "lib/base/cpu_time.h"
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "provisioner/local/aliases.h"
#include "provisioner/local/cleaning.h"
#include "provisioner/local/context.h"
#include "provisioner/local/losses.h"
#include "provisioner/local/matching.h"
#include "provisioner/local/offer.h"
#include "provisioner/local/proof.h"

/* A deleted PV normally goes within milliseconds. */
#define TERMINATION_WAIT (5 * G_TIME_SPAN_SECOND)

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
    if (news || now - volume->pass.hold_told > HOLD_REMINDER) {
        volume->pass.hold_told = now;
        volume_event(volume, true, "VolumeHeld", "%s is held (%s): %s. To end this: %s", volume->path,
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

    volume->pass.lingering = lingers ? volume->pass.lingering ?: now : 0;
    if (lingers && now < volume->pass.lingering + TERMINATION_WAIT)
        pass_request_at(volume->owner, volume->pass.lingering + TERMINATION_WAIT);
    return lingers && now >= volume->pass.lingering + TERMINATION_WAIT;
}

static void act(Volume *volume)
{
    PlanAction action = volume->plan.action;
    Delay delay = { action == ACTION_HOLD ? volume->plan.reason : HOLD_NONE, NULL };

    if (action != ACTION_WAIT && action != volume->step.action)
        step_reset(volume, action);
    note_findings(volume);
    directory_review(volume);
    cleaning_review(volume, true);
    if (action == ACTION_PUBLISH || action == ACTION_LOCK)
        offer_publish(volume, &delay);
    else if (action == ACTION_WITHDRAW)
        offer_withdraw(volume, &delay);
    else if (action == ACTION_WIPE)
        cleaning_wipe(volume, &delay);
    else if (action == ACTION_WRITE_OFF)
        loss_write_off(volume, &delay);
    else if (action == ACTION_WAIT)
        offer_anticipate(volume);
    /* A wipe under way speaks for itself, whatever the plan. */
    bool known = cleaning_delay(volume, &delay) ||
                 (action != ACTION_WAIT && !(awaits_order(volume) && volume->facts.use == USE_UNKNOWN));
    bool stuck = is_stuck_terminating(volume);

    known |= discovery_delay(volume, &delay);
    /* guard: hold-is-told */
    if (stuck || known)
        show_hold(volume, stuck ? HOLD_PV_TERMINATING : delay.reason, delay.cause);
    volume->pass.needs = probe_flags(volume);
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
    bool informed = pv_index_ready(provisioner->index);
    const char *outage = provisioner_outage(provisioner);

    facts_gather(provisioner, owners);
    for (Volume *volume = scope_first(provisioner); volume; volume = scope_next(volume)) {
        if (!volume_is_listed(volume)) {
            volume->plan = (Plan){ ACTION_KEEP };
            volume->pass.needs = 0;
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

char *provisioner_unready(const Provisioner *provisioner)
{
    const char *problem = provisioner_outage(provisioner) ?: discovery_problem(provisioner);
    const Cluster *cluster = provisioner->cluster;

    if (problem)
        return g_strdup(problem);
    if (provisioner->stopping)
        return g_strdup("the agent is stopping");
    if (!provisioner->decided || (cluster && !cluster_knows_classes(cluster)))
        return g_strdup((cluster ? cluster_classes_problem(cluster) : NULL) ?: "the agent is starting");
    for (guint i = 0; cluster && i < provisioner->settings->classes->len; i++) {
        const VolumeClass *class = provisioner->settings->classes->pdata[i];
        g_autoptr(GError) error = NULL;

        if (!cluster_storage_class(cluster, class->name, &error))
            return g_strdup(error->message);
    }
    return NULL;
}

static void remove_taint(Provisioner *provisioner)
{
    const Settings *settings = provisioner->settings;

    if (!provisioner->cluster || provisioner->options.read_only || !settings->remove_taint ||
        !settings->taint_key)
        return;
    g_autofree char *unready = provisioner_unready(provisioner);

    if (!unready)
        cluster_remove_taint(provisioner->cluster, settings->taint_key);
}

/* Such a volume is part of every pass, so what it waits for need only ask for one. */
static bool has_work(const Volume *volume)
{
    const ProbeState *probing = &volume->probing;
    PlanAction action = volume->plan.action;

    if (probing->changed_at ? !probing->late : probing->due && !probing->running)
        return true;
    return volume->cleaning || volume->pass.lingering || g_get_monotonic_time() < volume->order_due ||
           (!probing->running && (volume->pass.needs & ~probing->valid)) ||
           (volume->owner->cluster && action != ACTION_KEEP && action != ACTION_HOLD);
}

static void look_at_scope(Provisioner *provisioner)
{
    bool steady =
        !provisioner->cluster || (pv_index_ready(provisioner->index) && !provisioner_outage(provisioner));

    /* An outage concerns every volume, and so does its end. */
    if (!steady || !provisioner->steady)
        scope_touch_all(provisioner->scope);
    provisioner->steady = steady;
    scope_open(provisioner->scope);
    matching_anchor(provisioner);
    if (inventory_is_settled(provisioner)) {
        plan_all(provisioner);
    } else {
        /* Nothing starts while an entry is in flux, but a wipe that has become void stops. */
        for (Volume *volume = scope_first(provisioner); volume; volume = scope_next(volume))
            cleaning_review(volume, false);
    }
    provisioner->decided |= provisioner->current;
    inventory_tend(provisioner);
    for (Volume *volume = scope_first(provisioner); volume; volume = scope_next(volume))
        if (has_work(volume))
            scope_touch_volume(volume);
    scope_close(provisioner->scope, provisioner->current);
}

void pass_run(Provisioner *provisioner)
{
    gint64 began = cpu_time();

    g_source_set_ready_time(provisioner->timer, -1);
    provisioner->current = false;
    if (!provisioner->stopping)
        look_at_scope(provisioner);
    g_clear_pointer(&provisioner->host, host_unref);
    census_resume(provisioner->census);
    store_flush(provisioner->store);
    replies_send(provisioner);
    remove_taint(provisioner);
    pace_charge(&provisioner->pass_due, g_get_monotonic_time(), cpu_time() - began);
    if (provisioner->options.settled && provisioner->current && provisioner->probes == 0)
        provisioner->options.settled(provisioner->options.data);
}
