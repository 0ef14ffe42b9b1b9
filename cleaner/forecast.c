#include "cleaner/forecast.h"

#include "cleaner/plan.h"

/* Bytes a second. These are assumptions, which docs/cleaning.md repeats. */
typedef struct {
    double write, read;
} Rates;

static const Rates hard_disk = { 200e6, 200e6 }, ssd = { 500e6, 500e6 }, nvme = { 2e9, 3e9 };
#define UNMAP_RATE 100e9

static double step_seconds(const WipeSpec *spec, uint64_t size, double rate)
{
    return (double)size / (spec->rate_limit ? MIN(rate, (double)spec->rate_limit) : rate);
}

static double plan_seconds(const ErasePlan *plan, const WipeSpec *spec, uint64_t size,
                           const DiskTraits *traits)
{
    const Rates *rates = traits->rotational ? &hard_disk : traits->nvme ? &nvme : &ssd;
    double write = step_seconds(spec, size, rates->write), read = step_seconds(spec, size, rates->read);
    double unmap = step_seconds(spec, size, UNMAP_RATE), offload = traits->offload_unmaps ? unmap : write;
    const double zero[ZERO_BY_COUNT] = {
        [ZERO_BY_WRITE] = write,
        [ZERO_BY_OFFLOAD] = offload,
        [ZERO_BY_DISCARD] = unmap,
        [ZERO_BY_SECURE_DISCARD] = unmap,
        [ZERO_BY_FORMAT] = (double)size / UNMAP_RATE, /* one command, which no limit slows */
    };
    const double confirm[] = { [CONFIRM_BY_OFFLOAD] = offload, [CONFIRM_BY_READING] = read };

    return plan->random_passes * write + plan->zero_passes * zero[plan->mechanism] +
           confirm[plan->confirmation] + plan->trims * unmap + plan->reads_after_trim * read;
}

WipeForecast wipe_forecast(const WipeSpec *spec, uint64_t size, const DiskTraits *traits)
{
    if (spec->method == WIPE_COMMAND || spec->method == WIPE_QUICK)
        return (WipeForecast){ wipe_method_name(spec->method), .seconds = spec->method == WIPE_QUICK };
    EraseRequest request = { 0, spec->method, spec->passes, spec->verify, .traits = *traits };
    /* sysfs does not show a secure discard, and hardly any disk has one. */
    ErasePosition known = { .unsupported = 1U << ZERO_BY_SECURE_DISCARD |
                                           (unsigned)!traits->offloads << ZERO_BY_OFFLOAD |
                                           (unsigned)!traits->discards << ZERO_BY_DISCARD |
                                           (unsigned)(!traits->nvme || traits->partition) << ZERO_BY_FORMAT };
    ErasePlan plan = erase_plan(&request, &known);
    double seconds = plan_seconds(&plan, spec, size, traits);

    return (WipeForecast){ wipe_method_used(spec->method, plan.mechanism),
                           zero_mechanism_name(plan.mechanism), (uint64_t)MIN(seconds, G_MAXUINT32) + 1 };
}
