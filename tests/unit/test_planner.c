/* Walks every combination of facts, and checks each plan against the invariants. */
#include "tests/unit/unit.h"

#include "provisioner/local/planner.h"

#define REQUIRE(condition) ((condition) ? (void)0 : report(#condition, f, plan))

static void report(const char *condition, const Facts *f, Plan plan)
{
    fail_msg("not so: %s\ndisk %d origin %d pv %d deleting %d resized %d past %d share %d use %d content %d "
             "drift %d loss %d remains %d wanted %d lun %d policy %d unknownData %d: action %d, reason %s",
             condition, f->disk, f->origin, f->pv, f->deleting, f->resized, f->past, f->share, f->use,
             f->content, f->drift, f->loss, f->remains, f->wanted, f->lun, f->policy, f->unknown_data,
             plan.action, hold_reason_name(plan.reason));
}

/* Moves a fact on to its next value. False if it begins again at its first. */
#define NEXT(fact, count) ((int)(fact) + 1 < (count) ? ((fact) += 1, true) : ((fact) = 0, false))

/* Each is false past the last combination. */
static bool next_state(Facts *f)
{
    return NEXT(f->disk, DISK_COUNT) || NEXT(f->past, PAST_COUNT) || NEXT(f->share, SHARE_COUNT) ||
           NEXT(f->use, USE_COUNT) || NEXT(f->content, CONTENT_COUNT) || NEXT(f->wanted, 2) ||
           (f->origin != ORIGIN_NO_PV && (NEXT(f->pv, PV_RETAINED + 1) || NEXT(f->deleting, 2))) ||
           NEXT(f->origin, ORIGIN_COUNT);
}

static bool next_circumstances(Facts *f)
{
    return NEXT(f->resized, 2) || NEXT(f->lun, 2) || NEXT(f->policy, ORPHAN_PUBLISH + 1) ||
           NEXT(f->unknown_data, ORPHAN_PUBLISH + 1);
}

static bool is_recorded(const Facts *f)
{
    return f->origin == ORIGIN_RECORDED || f->origin == ORIGIN_MOVED;
}

/* No record speaks of a tenant, not even of one that may have come unseen. */
static bool has_no_tenant(const Facts *f)
{
    return f->past == PAST_NONE || f->past == PAST_CLEAN ||
           (f->past == PAST_UNSEEN && f->content != CONTENT_WRITTEN);
}

static bool is_proven_or_blank(const Facts *f)
{
    return f->content == CONTENT_PROVEN || f->content == CONTENT_BLANK;
}

static void check_wipe(const Facts *f, Plan plan)
{
    bool released = is_recorded(f) && f->pv == PV_RELEASED && f->past == PAST_RELEASED;
    bool orphan = f->policy == ORPHAN_WIPE && (f->past == PAST_CLAIMED || f->past == PAST_RELEASED);
    bool unknown = f->unknown_data == ORPHAN_WIPE && has_no_tenant(f) && !is_proven_or_blank(f) &&
                   f->content != CONTENT_UNKNOWN;

    REQUIRE(released || f->past == PAST_ORDERED ||
            (f->origin == ORIGIN_NO_PV && (f->past == PAST_ABANDONED || orphan || unknown)));
    REQUIRE(f->origin == ORIGIN_NO_PV || (is_recorded(f) && (f->pv == PV_RELEASED || f->pv == PV_RETAINED)));
    REQUIRE(f->disk == DISK_PRESENT || (f->disk == DISK_FAILING && !unknown));
    REQUIRE(f->share == SHARE_NONE || f->share == SHARE_DOOMED);
    REQUIRE(f->use == USE_FREE || (f->use == USE_LEFTOVER && !has_no_tenant(f)));
    REQUIRE((plan.action == ACTION_LOCK) == (f->lun && f->origin == ORIGIN_NO_PV));
}

static void check_publish(const Facts *f, Plan plan)
{
    bool clean = has_no_tenant(f) && (is_proven_or_blank(f) || f->unknown_data == ORPHAN_PUBLISH);
    bool orphan = f->past == PAST_CLAIMED || f->past == PAST_RETAINED || f->past == PAST_HANDED_ON;

    REQUIRE(clean || f->past == PAST_KEPT || (orphan && f->policy == ORPHAN_PUBLISH));
    REQUIRE(f->origin == ORIGIN_NO_PV && f->share == SHARE_NONE);
    REQUIRE(f->disk == DISK_PRESENT && f->wanted);
    REQUIRE(f->use == USE_FREE && f->content != CONTENT_UNKNOWN);
}

static void check_withdraw(const Facts *f, Plan plan)
{
    bool dealt_with = is_recorded(f) && (f->past == PAST_CLEAN || f->past == PAST_KEPT);

    REQUIRE(is_recorded(f) || f->origin == ORIGIN_UNRECORDED);
    REQUIRE(f->pv == PV_AVAILABLE || ((f->pv == PV_RELEASED || f->pv == PV_RETAINED) && dealt_with));
}

static void check_keep(const Facts *f, Plan plan)
{
    REQUIRE(f->disk == DISK_PRESENT);
    if (f->origin == ORIGIN_NO_PV) {
        REQUIRE(!f->wanted);
        return;
    }
    REQUIRE(f->origin == ORIGIN_RECORDED && f->pv != PV_RELEASED && f->pv != PV_RETAINED);
    if (f->pv == PV_AVAILABLE)
        REQUIRE(f->past == PAST_HANDED_ON || (f->past == PAST_CLEAN && f->use < USE_BUSY && !f->resized &&
                                              f->content != CONTENT_WRITTEN && f->content != CONTENT_STRAYS));
}

/* Only for a fact that a look at the disk, or the API server, is about to give. */
static void check_wait(const Facts *f, Plan plan)
{
    REQUIRE(f->disk == DISK_UNKNOWN || f->origin == ORIGIN_UNSURE || f->deleting ||
            f->drift == DRIFT_UNSURE || (f->use == USE_UNKNOWN && plan.depth >= DEPTH_USE) ||
            (f->content == CONTENT_UNKNOWN && plan.depth == DEPTH_CONTENT));
}

static void check_hold(const Facts *f, Plan plan)
{
    REQUIRE(plan.reason != HOLD_NONE && *hold_reason_name(plan.reason));
    REQUIRE(plan.reason != HOLD_IN_USE || plan.depth >= DEPTH_USE);
}

/* Wear changes nothing about the wipe of a tenant's data. */
static void check_worn(const Facts *f, Plan plan)
{
    Facts sound = *f;

    sound.disk = DISK_PRESENT;
    PlanAction otherwise = decide(&sound).action;

    if ((otherwise == ACTION_WIPE || otherwise == ACTION_LOCK) && !has_no_tenant(f))
        REQUIRE(plan.action == otherwise);
}

static Plan checked_plan(const Facts *f)
{
    static void (*const checks[])(const Facts *, Plan) = {
        [ACTION_KEEP] = check_keep,       [ACTION_WAIT] = check_wait,         [ACTION_HOLD] = check_hold,
        [ACTION_PUBLISH] = check_publish, [ACTION_WITHDRAW] = check_withdraw, [ACTION_WIPE] = check_wipe,
        [ACTION_LOCK] = check_wipe,
    };
    Plan plan = decide(f);

    REQUIRE(plan.action < G_N_ELEMENTS(checks));
    checks[plan.action](f, plan);
    if (f->disk == DISK_FAILING)
        check_worn(f, plan);
    /* Even the moment's claim of a look could make a pod's own open fail. */
    if (f->origin != ORIGIN_NO_PV && (f->pv == PV_BOUND || f->pv == PV_RESERVED))
        REQUIRE(plan.depth == DEPTH_IDENTITY);
    return plan;
}

static void test_every_plan_keeps_the_invariants(void **state G_GNUC_UNUSED)
{
    unsigned seen[ACTION_LOCK + 1] = { 0 };
    Facts facts = { 0 };

    do
        seen[checked_plan(&facts).action]++;
    while (next_state(&facts) || next_circumstances(&facts));
    for (size_t i = 0; i < G_N_ELEMENTS(seen); i++)
        assert_true(seen[i] > 0);
}

static bool is_same(Plan a, Plan b)
{
    return a.action == b.action && a.reason == b.reason && a.depth == b.depth;
}

static void test_only_a_free_pv_follows_its_class(void **state G_GNUC_UNUSED)
{
    static const PlanAction outcomes[DRIFT_COUNT] = { ACTION_KEEP, ACTION_WITHDRAW, ACTION_HOLD,
                                                      ACTION_WAIT };
    Facts facts = { 0 };
    const Facts *f = &facts;

    do {
        Plan otherwise = decide(f);
        bool is_free = f->origin == ORIGIN_RECORDED && f->pv == PV_AVAILABLE && f->past == PAST_CLEAN &&
                       otherwise.action == ACTION_KEEP;

        while (NEXT(facts.drift, DRIFT_COUNT)) {
            Plan plan = checked_plan(f);

            REQUIRE(is_free ? f->deleting || plan.action == outcomes[f->drift] : is_same(plan, otherwise));
            /* One that stays on offer is still watched for writes. */
            REQUIRE(!is_free || f->drift == DRIFT_FOUND || plan.depth == DEPTH_USE);
        }
    } while (next_state(&facts));
}

/* All that disks which do not last change is to end some holds. */
static void check_loss(const Facts *f, Plan plan, Plan otherwise)
{
    bool has_pv = f->origin != ORIGIN_NO_PV;
    bool kept = has_pv ? f->pv == PV_RETAINED && f->past != PAST_ORDERED
                       : f->past == PAST_RETAINED || f->past == PAST_HANDED_ON || f->past == PAST_KEPT ||
                             f->past == PAST_CONTESTED;
    bool absent = f->disk == DISK_OTHER || f->disk == DISK_MISSING || f->disk == DISK_UNMOUNTED;

    REQUIRE(otherwise.action == ACTION_HOLD && f->past != PAST_DAMAGED);
    REQUIRE(!has_pv || (is_recorded(f) && (f->pv == PV_RELEASED || f->pv == PV_RETAINED)));
    REQUIRE(f->loss == LOSS_IN_PLACE ? f->disk == DISK_PRESENT || f->disk == DISK_FAILING : absent);
    REQUIRE(f->loss != LOSS_MOVED || (has_pv && f->pv == PV_RELEASED && f->past == PAST_RELEASED));
    if (plan.action == ACTION_WRITE_OFF) {
        bool orders_wipe = f->loss == LOSS_IN_PLACE || f->remains != REMAINS_NONE;

        REQUIRE(f->loss != LOSS_WRITTEN_OFF && f->remains != REMAINS_UNREAD);
        REQUIRE(f->remains != REMAINS_POSSIBLE || (!kept && f->loss != LOSS_IN_PLACE));
        REQUIRE(!orders_wipe || f->use == USE_FREE);
    } else if (plan.action == ACTION_WITHDRAW) {
        REQUIRE(has_pv && f->loss == LOSS_WRITTEN_OFF);
    } else if (plan.action == ACTION_WAIT) {
        REQUIRE(f->deleting || plan.depth == DEPTH_CONTENT);
    } else {
        REQUIRE(plan.action == ACTION_HOLD);
        check_hold(f, plan);
    }
}

static void test_a_loss_touches_no_claim_and_no_kept_data(void **state G_GNUC_UNUSED)
{
    Facts facts = { 0 };
    const Facts *f = &facts;

    do {
        Plan otherwise = decide(f);
        bool spent = is_recorded(f) && f->pv == PV_RELEASED && f->past == PAST_RELEASED;

        while (NEXT(facts.remains, REMAINS_COUNT) || NEXT(facts.loss, LOSS_COUNT)) {
            Plan plan = decide(f);

            if (!is_same(plan, otherwise)) {
                REQUIRE(f->loss != LOSS_NONE);
                check_loss(f, plan, otherwise);
            }
            /* A released volume whose disk was replaced comes back. */
            if (spent && f->disk == DISK_OTHER && f->loss == LOSS_GONE && f->use < USE_BUSY)
                REQUIRE(plan.action != ACTION_HOLD);
        }
    } while (next_state(&facts));
}

static void test_the_plain_cycle_moves_on(void **state G_GNUC_UNUSED)
{
    static const struct {
        OriginFact origin;
        PvState pv;
        PastFact past;
        PlanAction action;
    } steps[] = {
        { ORIGIN_NO_PV, 0, PAST_NONE, ACTION_PUBLISH },
        { ORIGIN_RECORDED, PV_AVAILABLE, PAST_CLEAN, ACTION_KEEP },
        { ORIGIN_RECORDED, PV_BOUND, PAST_CLAIMED, ACTION_KEEP },
        { ORIGIN_RECORDED, PV_RELEASED, PAST_RELEASED, ACTION_WIPE },
        { ORIGIN_NO_PV, 0, PAST_ABANDONED, ACTION_WIPE },
        { ORIGIN_RECORDED, PV_RELEASED, PAST_CLEAN, ACTION_WITHDRAW },
        { ORIGIN_NO_PV, 0, PAST_CLEAN, ACTION_PUBLISH },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(steps); i++) {
        const Facts facts = { .origin = steps[i].origin,
                              .pv = steps[i].pv,
                              .past = steps[i].past,
                              .use = USE_FREE,
                              .content = CONTENT_BLANK,
                              .wanted = true };

        assert_int_equal(decide(&facts).action, steps[i].action);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_plan_keeps_the_invariants),
        cmocka_unit_test(test_only_a_free_pv_follows_its_class),
        cmocka_unit_test(test_a_loss_touches_no_claim_and_no_kept_data),
        cmocka_unit_test(test_the_plain_cycle_moves_on),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
