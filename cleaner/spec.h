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
    WIPE_COMMAND, /* an external program; it comes last, and wipe_method_parse() does not know it */
} WipeMethod;

/* The ways to make a device read as zeroes. Checkpoints store these numbers. */
typedef enum {
    ZERO_BY_WRITE,
    ZERO_BY_OFFLOAD, /* the device's write-zeroes command, which may unmap */
    ZERO_BY_DISCARD,
    ZERO_BY_SECURE_DISCARD,
    ZERO_BY_FORMAT,
    ZERO_BY_COUNT,
} ZeroMechanism;

typedef struct {
    const char *name;
    ZeroMechanism ladder[2]; /* what it tries, in order, before it comes to ZERO_BY_WRITE, which is 0 */
    unsigned passes;         /* by default; 0 if it takes no number of passes */
    bool falls_back;         /* another method may do the work in its place */
} WipeMethodInfo;

/* A row for each WipeMethod. */
extern const WipeMethodInfo wipe_methods[];

typedef enum {
    WIPE_VERIFY_SAMPLE,
    WIPE_VERIFY_FULL,
} WipeVerify;

/* A thin volume takes space for each write, so it gets no method. It is read, and wherever it holds data it
 * is discarded and read again. That gives its blocks back to a pool that zeroes them before their next use.
 */
typedef enum {
    WIPE_THIN_NO,
    WIPE_THIN_OVERWRITE, /* the data is overwritten first */
    WIPE_THIN_UNMAP,     /* its pool has no room for that, or the writes would go to other blocks */
} WipeThin;

#define WIPE_MAX_PASSES 100

typedef struct {
    WipeMethod method;
    unsigned passes; /* shred: random passes before the zero pass; zero: zero passes, at least 1 */
    WipeVerify verify;
    uint64_t rate_limit; /* bytes a second, or 0 */
    char **command;      /* WIPE_COMMAND: the argv, owned by whoever made the spec */
    WipeThin thin;
    uint64_t length; /* a built-in method erases only so many bytes from the start; 0 for all */
} WipeSpec;

/* Whether it asks for more than the deletion of files, which is all that a directory gets. */
static inline bool wipe_needs_device(const WipeSpec *spec)
{
    return (spec->method != WIPE_AUTO && spec->method != WIPE_QUICK) || spec->verify == WIPE_VERIFY_FULL;
}

bool wipe_may_fall_back(WipeMethod method);
const char *wipe_method_name(WipeMethod method);
const char *zero_mechanism_name(ZeroMechanism mechanism);
/* What a receipt calls the method, given the mechanism that made the zeroes. */
const char *wipe_method_used(WipeMethod requested, ZeroMechanism mechanism);
int wipe_method_parse(const char *name, WipeMethod *ret_method, GError **error);
unsigned wipe_default_passes(WipeMethod method);
const char *wipe_verify_name(WipeVerify verify);
int wipe_verify_parse(const char *name, WipeVerify *ret_verify, GError **error);
