/* How a device is to be wiped. */
#pragma once

#include "lib/base/json.h"

typedef enum {
    WIPE_AUTO,
    WIPE_DISCARD,
    WIPE_SECURE_DISCARD,
    WIPE_ZERO,
    WIPE_SHRED,
    WIPE_QUICK,
    WIPE_NVME_FORMAT,
    WIPE_COMMAND, /* an external program; it has no name in wipe_method_parse() */
} WipeMethod;

typedef enum {
    WIPE_VERIFY_SAMPLE,
    WIPE_VERIFY_FULL,
} WipeVerify;

#define WIPE_MAX_PASSES 100

typedef struct {
    WipeMethod method;
    unsigned passes; /* shred: random passes before the zero pass; zero: zero passes, at least 1 */
    WipeVerify verify;
    uint64_t rate_limit; /* bytes a second, or 0 */
    char **command;      /* WIPE_COMMAND: the argv, owned by whoever made the spec */
} WipeSpec;

/* Whether it asks for more than the deletion of files, which is all that a directory gets. */
static inline bool wipe_needs_device(const WipeSpec *spec)
{
    return (spec->method != WIPE_AUTO && spec->method != WIPE_QUICK) || spec->verify == WIPE_VERIFY_FULL;
}

/* Whether another method may do the work in its place. */
static inline bool wipe_may_fall_back(WipeMethod method)
{
    return method != WIPE_ZERO && method != WIPE_SHRED && method != WIPE_QUICK && method != WIPE_COMMAND;
}

const char *wipe_method_name(WipeMethod method);
int wipe_method_parse(const char *name, WipeMethod *ret_method, GError **error);
unsigned wipe_default_passes(WipeMethod method);
const char *wipe_verify_name(WipeVerify verify);
int wipe_verify_parse(const char *name, WipeVerify *ret_verify, GError **error);
