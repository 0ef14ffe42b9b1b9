#include "cleaner/spec.h"

#include "lib/base/text.h"

const WipeMethodInfo wipe_methods[] = {
    [WIPE_AUTO] = { "auto", { ZERO_BY_OFFLOAD, ZERO_BY_DISCARD }, .falls_back = true },
    [WIPE_DISCARD] = { "discard", { ZERO_BY_DISCARD, ZERO_BY_OFFLOAD }, .falls_back = true },
    [WIPE_SECURE_DISCARD] = { "secure-discard",
                              { ZERO_BY_SECURE_DISCARD, ZERO_BY_OFFLOAD },
                              .falls_back = true },
    [WIPE_ZERO] = { "zero", { ZERO_BY_OFFLOAD }, .passes = 1 },
    [WIPE_SHRED] = { "shred", { ZERO_BY_OFFLOAD }, .passes = 3 },
    [WIPE_QUICK] = { "quick" },
    [WIPE_NVME_FORMAT] = { "nvme-format", { ZERO_BY_FORMAT, ZERO_BY_OFFLOAD }, .falls_back = true },
    [WIPE_COMMAND] = { "command" },
};
static const char *const mechanism_names[ZERO_BY_COUNT] = {
    "zero", "zero-offload", "discard", "secure-discard", "nvme-format",
};
static const char *const verify_names[] = { "sample", "full" };

const char *wipe_method_name(WipeMethod method)
{
    return wipe_methods[method].name;
}

const char *zero_mechanism_name(ZeroMechanism mechanism)
{
    return mechanism_names[mechanism];
}

const char *wipe_method_used(WipeMethod requested, ZeroMechanism mechanism)
{
    if (requested == WIPE_SHRED)
        return wipe_method_name(requested);
    return mechanism_names[mechanism == ZERO_BY_OFFLOAD ? ZERO_BY_WRITE : mechanism];
}

bool wipe_may_fall_back(WipeMethod method)
{
    return wipe_methods[method].falls_back;
}

int wipe_method_parse(const char *name, WipeMethod *ret_method, GError **error)
{
    const char *names[WIPE_COMMAND];

    for (size_t i = 0; i < WIPE_COMMAND; i++)
        names[i] = wipe_methods[i].name;
    int method = text_lookup(names, WIPE_COMMAND, name, error);

    if (method < 0)
        return -1;
    *ret_method = method;
    return 0;
}

unsigned wipe_default_passes(WipeMethod method)
{
    return MAX(wipe_methods[method].passes, 1);
}

const char *wipe_verify_name(WipeVerify verify)
{
    return verify_names[verify];
}

int wipe_verify_parse(const char *name, WipeVerify *ret_verify, GError **error)
{
    int verify = text_lookup(verify_names, G_N_ELEMENTS(verify_names), name, error);

    if (verify < 0)
        return -1;
    *ret_verify = verify;
    return 0;
}
