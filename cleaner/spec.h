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

const char *wipe_method_name(WipeMethod method);
int wipe_method_parse(const char *name, WipeMethod *ret_method, GError **error);
unsigned wipe_default_passes(WipeMethod method);
const char *wipe_verify_name(WipeVerify verify);
int wipe_verify_parse(const char *name, WipeVerify *ret_verify, GError **error);
