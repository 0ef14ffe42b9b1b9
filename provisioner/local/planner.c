/* tests/guards.py removes each condition that is marked "guard", and expects a test to notice. */
#include "provisioner/local/planner.h"

static const HoldReason disk_reasons[DISK_COUNT] = {
    [DISK_UNMANAGED] = HOLD_NO_CLASS,    [DISK_MISSING] = HOLD_MISSING,
    [DISK_UNMOUNTED] = HOLD_NOT_MOUNTED, [DISK_UNSUITABLE] = HOLD_UNSUITABLE,
    [DISK_UNREADABLE] = HOLD_UNREADABLE, [DISK_OTHER] = HOLD_IDENTITY_CHANGED,
    [DISK_TWIN] = HOLD_AMBIGUOUS,        [DISK_FAILING] = HOLD_FAILING,
    [DISK_BROKEN] = HOLD_FAILING,        [DISK_READ_ONLY] = HOLD_READ_ONLY,
};

HoldReason planner_disk_reason(DiskFact disk)
{
    return disk_reasons[disk];
}

static Plan hold(HoldReason reason)
{
    return (Plan){ ACTION_HOLD, reason, DEPTH_IDENTITY };
}

static Plan withdraw(const Facts *f, HoldReason reason)
{
    return (Plan){ f->deleting ? ACTION_WAIT : ACTION_WITHDRAW, reason, DEPTH_IDENTITY };
}

static bool is_due_for_wipe(const Facts *f)
{
    if (f->origin == ORIGIN_NO_PV)
        return f->past == PAST_ABANDONED || f->past == PAST_ORDERED ||
               (f->policy == ORPHAN_WIPE && (f->past == PAST_CLAIMED || f->past == PAST_RELEASED));
    return (f->pv == PV_RELEASED && f->past == PAST_RELEASED) ||
           ((f->pv == PV_RELEASED || f->pv == PV_RETAINED) && f->past == PAST_ORDERED);
}

/* Why the disk and its PV cannot be trusted to belong together, and to nothing else. */
static HoldReason obstacle(const Facts *f)
{
    /* A failing disk is about to leave the building, and should not take a tenant's data along. */
    bool fit = f->disk == DISK_PRESENT || (f->disk == DISK_FAILING && is_due_for_wipe(f));

    /* guard: right-disk */
    if (!fit)
        return disk_reasons[f->disk];
    /* guard: damaged-record */
    if (f->past == PAST_DAMAGED)
        return HOLD_RECORD_DAMAGED;
    /* guard: one-disk-one-pv */
    if (f->share == SHARE_PV || f->share == SHARE_ENTRY)
        return f->origin == ORIGIN_NO_PV ? HOLD_DUPLICATE : HOLD_SHARED;
    /* guard: recorded-pv */
    if (f->origin == ORIGIN_UNRECORDED)
        return HOLD_PV_MISMATCH;
    if (f->past == PAST_CONTESTED)
        return HOLD_CONTESTED;
    /* guard: overlapping-data */
    if (f->share == SHARE_DATA)
        return HOLD_OVERLAP;
    return HOLD_NONE;
}

static Plan if_unused(const Facts *f, Plan plan)
{
    if (f->use == USE_UNKNOWN)
        return (Plan){ ACTION_WAIT, HOLD_NONE, plan.depth };
    bool wipes = plan.action == ACTION_WIPE || plan.action == ACTION_LOCK;

    /* guard: in-use */
    if (f->use == USE_BUSY || (f->use == USE_LEFTOVER && !wipes))
        return (Plan){ ACTION_HOLD, HOLD_IN_USE, DEPTH_USE };
    return plan;
}

static Plan wipe(const Facts *f)
{
    if (f->share == SHARE_YIELDING)
        return hold(HOLD_SHARED);
    /* guard: lun-lock */
    if (f->lun && f->origin == ORIGIN_NO_PV)
        return if_unused(f, (Plan){ ACTION_LOCK, HOLD_NONE, DEPTH_USE });
    return if_unused(f, (Plan){ ACTION_WIPE, HOLD_NONE, DEPTH_USE });
}

static Plan publish(const Facts *f)
{
    if (!f->wanted)
        return (Plan){ ACTION_KEEP, HOLD_NONE, DEPTH_IDENTITY };
    if (f->share != SHARE_NONE)
        return hold(f->share == SHARE_DOOMED ? HOLD_OVERLAP : HOLD_DUPLICATE);
    return if_unused(
        f, (Plan){ f->content == CONTENT_UNKNOWN ? ACTION_WAIT : ACTION_PUBLISH, HOLD_NONE, DEPTH_CONTENT });
}

static Plan orphan(const Facts *f)
{
    /* guard: retain-is-never-wiped */
    if (f->policy == ORPHAN_WIPE && (f->past == PAST_RETAINED || f->past == PAST_HANDED_ON))
        return hold(HOLD_ORPHAN);
    if (f->policy == ORPHAN_WIPE)
        return wipe(f);
    /* A released disk may be half wiped, and its tenant was promised a wipe. */
    if (f->policy == ORPHAN_PUBLISH && f->past != PAST_RELEASED)
        return publish(f);
    return hold(HOLD_ORPHAN);
}

static Plan publish_if_clean(const Facts *f)
{
    Plan plan = publish(f);

    /* guard: proven-or-blank */
    if (plan.action == ACTION_PUBLISH && f->content != CONTENT_PROVEN && f->content != CONTENT_BLANK &&
        f->unknown_data != ORPHAN_PUBLISH)
        plan = f->unknown_data == ORPHAN_WIPE ? wipe(f) : hold(HOLD_UNKNOWN_DATA);
    if (plan.action != ACTION_KEEP && plan.reason != HOLD_DUPLICATE && plan.reason != HOLD_OVERLAP)
        plan.depth = DEPTH_CONTENT;
    return plan;
}

static Plan decide_without_pv(const Facts *f)
{
    if (obstacle(f) != HOLD_NONE)
        return hold(obstacle(f));
    if (f->past == PAST_ABANDONED || f->past == PAST_ORDERED)
        return wipe(f);
    /* guard: orphan */
    if (f->past == PAST_CLAIMED || f->past == PAST_RETAINED || f->past == PAST_HANDED_ON ||
        f->past == PAST_RELEASED)
        return orphan(f);
    /* guard: changed-unseen */
    if (f->past == PAST_UNSEEN && f->content == CONTENT_WRITTEN)
        return (Plan){ ACTION_HOLD, HOLD_ORPHAN, DEPTH_CONTENT };
    return f->past == PAST_KEPT ? publish(f) : publish_if_clean(f);
}

/* A PV stays on offer as it is for as long as no other could take its place. */
static Plan follow_class(const Facts *f)
{
    if (f->drift == DRIFT_FOUND)
        return withdraw(f, HOLD_CLASS_CHANGED);
    if (f->drift == DRIFT_STUCK)
        return (Plan){ ACTION_HOLD, HOLD_NO_STORAGE_CLASS, DEPTH_USE };
    return (Plan){ f->drift == DRIFT_UNSURE ? ACTION_WAIT : ACTION_KEEP, HOLD_NONE, DEPTH_USE };
}

static Plan decide_available(const Facts *f)
{
    if (f->disk == DISK_UNMANAGED)
        return hold(HOLD_NO_CLASS);
    if (obstacle(f) != HOLD_NONE)
        return withdraw(f, obstacle(f));
    if (f->share == SHARE_DOOMED)
        return withdraw(f, HOLD_OVERLAP);
    if (f->origin == ORIGIN_MOVED)
        return withdraw(f, HOLD_NONE);
    if (f->past == PAST_HANDED_ON)
        return (Plan){ ACTION_KEEP, HOLD_NONE, DEPTH_IDENTITY };
    /* guard: cleared-claim */
    if (f->past != PAST_CLEAN)
        return withdraw(f, f->past == PAST_ORDERED ? HOLD_NONE : HOLD_ORPHAN);
    if (f->resized)
        return withdraw(f, HOLD_RESIZED);
    if (f->use == USE_BUSY || f->use == USE_LEFTOVER)
        return (Plan){ withdraw(f, HOLD_IN_USE).action, HOLD_IN_USE, DEPTH_USE };
    if (f->content == CONTENT_WRITTEN || f->content == CONTENT_STRAYS)
        return withdraw(f, f->content == CONTENT_WRITTEN ? HOLD_UNKNOWN_DATA : HOLD_STRAY_FILES);
    return follow_class(f);
}

/* A PV that is a claim's, or promised to one, is never touched: all we can do is to tell. */
static Plan decide_in_service(const Facts *f)
{
    if (obstacle(f) != HOLD_NONE)
        return hold(obstacle(f));
    if (f->origin == ORIGIN_MOVED)
        return hold(HOLD_NODE_RENAMED);
    return f->resized ? hold(HOLD_RESIZED) : (Plan){ ACTION_KEEP, HOLD_NONE, DEPTH_IDENTITY };
}

static Plan decide_left_data(const Facts *f)
{
    if (obstacle(f) != HOLD_NONE)
        return hold(obstacle(f));
    /* guard: released-with-delete */
    if (f->past != PAST_ORDERED && !(f->pv == PV_RELEASED && f->past == PAST_RELEASED))
        return hold(HOLD_RETAINED);
    return wipe(f);
}

static Plan decide_spent(const Facts *f)
{
    /* guard: unfinished-wipe */
    if (f->origin == ORIGIN_UNRECORDED || (f->past != PAST_CLEAN && f->past != PAST_KEPT))
        return decide_left_data(f);
    /* Its disk is dealt with, wherever that is now. */
    return withdraw(f, HOLD_NONE);
}

static Plan decide_lasting(const Facts *f)
{
    if (f->disk == DISK_UNKNOWN || f->origin == ORIGIN_UNSURE)
        return (Plan){ ACTION_WAIT, HOLD_NONE, DEPTH_IDENTITY };
    if (f->origin == ORIGIN_NO_PV)
        return decide_without_pv(f);
    if (f->origin == ORIGIN_FOREIGN)
        return hold(HOLD_FOREIGN_PV);
    if (f->pv == PV_AVAILABLE)
        return decide_available(f);
    if (f->pv == PV_RESERVED || f->pv == PV_BOUND)
        return decide_in_service(f);
    return decide_spent(f);
}

/* Whether a hold is only for the sake of a disk that is lost, and that no claim has. */
static bool is_held_for_loss(const Facts *f, HoldReason reason)
{
    bool spent = (f->origin == ORIGIN_RECORDED || f->origin == ORIGIN_MOVED) &&
                 (f->pv == PV_RELEASED || f->pv == PV_RETAINED);

    /* guard: loss-spares-claims */
    if ((!spent && f->origin != ORIGIN_NO_PV) || f->past == PAST_DAMAGED)
        return false;
    if (f->loss == LOSS_IN_PLACE)
        return reason == HOLD_ORPHAN || reason == HOLD_RETAINED || reason == HOLD_CONTESTED;
    if (reason != HOLD_IDENTITY_CHANGED && reason != HOLD_MISSING && reason != HOLD_NOT_MOUNTED)
        return false;
    /* A released disk that has moved is wiped where it is, once its PV has gone. */
    if (f->loss == LOSS_MOVED)
        return spent && f->pv == PV_RELEASED && f->past == PAST_RELEASED;
    return f->loss == LOSS_GONE || (f->loss == LOSS_WRITTEN_OFF && spent);
}

/* Whether what the tenant wrote at the entry may be wiped. */
static bool is_given_up(const Facts *f)
{
    if (f->loss == LOSS_IN_PLACE)
        return false;
    if (f->origin != ORIGIN_NO_PV)
        return f->pv == PV_RELEASED || f->past == PAST_ORDERED;
    return f->past == PAST_CLAIMED || f->past == PAST_RELEASED || f->past == PAST_ABANDONED ||
           f->past == PAST_ORDERED;
}

static Plan decide_loss(const Facts *f, HoldReason held)
{
    if (f->loss == LOSS_WRITTEN_OFF)
        return withdraw(f, HOLD_NONE);
    if (f->remains == REMAINS_NONE && f->loss != LOSS_IN_PLACE)
        return (Plan){ ACTION_WRITE_OFF, HOLD_NONE, DEPTH_CONTENT };
    /* guard: loss-spares-kept-data */
    if (f->remains == REMAINS_POSSIBLE && !is_given_up(f))
        return (Plan){ ACTION_HOLD, held, DEPTH_CONTENT };
    Plan plan = if_unused(
        f, (Plan){ f->remains == REMAINS_UNREAD ? ACTION_WAIT : ACTION_WRITE_OFF, HOLD_NONE, DEPTH_CONTENT });

    return plan.action == ACTION_HOLD && f->loss == LOSS_IN_PLACE ? (Plan){ ACTION_HOLD, held, DEPTH_USE }
                                                                  : plan;
}

Plan decide(const Facts *f)
{
    Plan plan = decide_lasting(f);

    return plan.action == ACTION_HOLD && is_held_for_loss(f, plan.reason) ? decide_loss(f, plan.reason)
                                                                          : plan;
}
