/* Walks every combination of facts, and checks each plan against the invariants. */
#include "tests/unit/unit.h"

#include "provisioner/local/planner.h"

#define REQUIRE(condition) ((condition) ? (void)0 : report(#condition, f, plan))

static void report(const char *condition, const Facts *f, Plan plan)
{
    fail_msg("not so: %s\ndisk %d origin %d pv %d deleting %d resized %d past %d share %d use %d content %d "
             "wanted %d lun %d policy %d unknownData %d: action %d, reason %s",
             condition, f->disk, f->origin, f->pv, f->deleting, f->resized, f->past, f->share, f->use,
             f->content, f->wanted, f->lun, f->policy, f->unknown_data, plan.action,
             hold_reason_name(plan.reason));
}

static unsigned take(unsigned *number, unsigned base)
{
    unsigned digit = *number % base;

    *number /= base;
    return digit;
}

/* False past the last combination. */
static bool combination(unsigned number, Facts *f)
{
    f->disk = take(&number, DISK_COUNT);
    f->origin = take(&number, ORIGIN_COUNT);
    f->pv = take(&number, PV_RETAINED + 1);
    f->deleting = take(&number, 2);
    f->resized = take(&number, 2);
    f->past = take(&number, PAST_COUNT);
    f->share = take(&number, SHARE_COUNT);
    f->use = take(&number, USE_COUNT);
    f->content = take(&number, CONTENT_COUNT);
    f->wanted = take(&number, 2);
    f->lun = take(&number, 2);
    f->policy = take(&number, ORPHAN_PUBLISH + 1);
    f->unknown_data = take(&number, ORPHAN_PUBLISH + 1);
    return number == 0;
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
    REQUIRE(f->use == USE_FREE);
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
        REQUIRE(f->past == PAST_HANDED_ON || (f->past == PAST_CLEAN && f->use != USE_BUSY && !f->resized &&
                                              f->content != CONTENT_WRITTEN && f->content != CONTENT_STRAYS));
}

/* Only for a fact that a look at the disk, or the API server, is about to give. */
static void check_wait(const Facts *f, Plan plan)
{
    REQUIRE(f->disk == DISK_UNKNOWN || f->origin == ORIGIN_UNSURE || f->deleting ||
            (f->use == USE_UNKNOWN && plan.depth >= DEPTH_USE) ||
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

static void test_every_plan_keeps_the_invariants(void **state G_GNUC_UNUSED)
{
    static void (*const checks[])(const Facts *, Plan) = {
        [ACTION_KEEP] = check_keep,       [ACTION_WAIT] = check_wait,         [ACTION_HOLD] = check_hold,
        [ACTION_PUBLISH] = check_publish, [ACTION_WITHDRAW] = check_withdraw, [ACTION_WIPE] = check_wipe,
        [ACTION_LOCK] = check_wipe,
    };
    unsigned seen[G_N_ELEMENTS(checks)] = { 0 };
    Facts facts;

    for (unsigned number = 0; combination(number, &facts); number++) {
        const Facts *f = &facts;
        Plan plan = decide(f);

        checks[plan.action](f, plan);
        seen[plan.action]++;
        if (f->disk == DISK_FAILING)
            check_worn(f, plan);
        /* Even the moment's claim of a look could make a pod's own open fail. */
        if (f->origin != ORIGIN_NO_PV && (f->pv == PV_BOUND || f->pv == PV_RESERVED))
            REQUIRE(plan.depth == DEPTH_IDENTITY);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(seen); i++)
        assert_true(seen[i] > 0);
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
        cmocka_unit_test(test_the_plain_cycle_moves_on),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
