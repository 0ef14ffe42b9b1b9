#include "cleaner/spec.h"

#include "lib/base/text.h"

static const char *const method_names[] = {
    "auto", "discard", "secure-discard", "zero", "shred", "quick", "nvme-format", "command",
};
static const char *const verify_names[] = { "sample", "full" };

const char *wipe_method_name(WipeMethod method)
{
    return method_names[method];
}

int wipe_method_parse(const char *name, WipeMethod *ret_method, GError **error)
{
    int method = text_lookup(method_names, WIPE_COMMAND, name, error);

    if (method < 0)
        return -1;
    *ret_method = method;
    return 0;
}

unsigned wipe_default_passes(WipeMethod method)
{
    return method == WIPE_SHRED ? 3 : 1;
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
