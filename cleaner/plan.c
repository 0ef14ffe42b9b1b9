#include "cleaner/plan.h"

static bool is_refused(const ErasePosition *known, ZeroMechanism mechanism)
{
    return (known->unsupported & 1U << mechanism) || known->errors[mechanism] != 0;
}

bool mechanism_is_ruled_out(const ErasePosition *known, ZeroMechanism mechanism)
{
    return is_refused(known, mechanism) || (known->left_data & 1U << mechanism);
}

static ZeroMechanism choose_mechanism(const EraseRequest *request, const ErasePosition *known)
{
    const ZeroMechanism *ladder = wipe_methods[request->method].ladder;

    /* Whoever asks for a shred wants every block overwritten at least once. */
    if (request->method == WIPE_SHRED && request->passes == 0)
        return ZERO_BY_WRITE;
    for (size_t i = 0; i < G_N_ELEMENTS(wipe_methods[0].ladder); i++)
        if (!mechanism_is_ruled_out(known, ladder[i]))
            return ladder[i];
    return ZERO_BY_WRITE;
}

ErasePlan erase_plan(const EraseRequest *request, const ErasePosition *known)
{
    const DiskTraits *traits = &request->traits;
    ErasePlan plan = { .random_passes = request->method == WIPE_SHRED ? request->passes : 0,
                       .zero_passes = request->method == WIPE_ZERO ? MAX(request->passes, 1) : 1,
                       .mechanism = choose_mechanism(request, known) };
    bool full = request->verify == WIPE_VERIFY_FULL;
    bool discarded = plan.mechanism == ZERO_BY_DISCARD || plan.mechanism == ZERO_BY_SECURE_DISCARD;
    /* A discard that left data may only have skipped some blocks, which does no harm once they are zeroes. */
    bool can_trim = traits->discards && !is_refused(known, ZERO_BY_DISCARD) && request->method != WIPE_QUICK;
    bool offload_ends_in_reading = can_trim && !traits->offload_unmaps && !traits->unmapped_zero;

    /* A device may honour any part of a discard and ignore the rest, which no sample rules out. */
    if (discarded && !full && !mechanism_is_ruled_out(known, ZERO_BY_OFFLOAD) && !offload_ends_in_reading)
        plan.confirmation = CONFIRM_BY_OFFLOAD;
    else if (discarded || full)
        plan.confirmation = CONFIRM_BY_READING;

    bool offloaded = plan.mechanism == ZERO_BY_OFFLOAD || plan.confirmation == CONFIRM_BY_OFFLOAD;

    plan.trims = can_trim && (plan.mechanism == ZERO_BY_WRITE || (offloaded && !traits->offload_unmaps));
    /* A trimmed block can show what lies beneath it, such as an image that a thin disk was cloned from. A
     * promise of zeroes counts like that of an offload, unless the device has been caught out. */
    plan.reads_after_trim = plan.trims && (full || !traits->unmapped_zero || known->left_data != 0);
    return plan;
}

unsigned plan_steps(const ErasePlan *plan)
{
    return plan->random_passes + plan->zero_passes + (plan->confirmation != CONFIRM_NOTHING) + plan->trims +
           plan->reads_after_trim;
}
