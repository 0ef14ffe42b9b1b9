/* Whether a device may be erased by hand. The running agent says; if there is none, a look at its records and
 * at the cluster does. */
#pragma once

#include "agent/commands/wipe.h"
#include "lib/block/probe.h"

typedef struct {
    const char *basis; /* a static phrase: who was asked */
    char *claim;       /* whose data the device may hold, or NULL */
} WipeVerdict;

int wipe_check(const WipeOptions *options, const Probe *probe, WipeVerdict *verdict, GError **error);

void wipe_verdict_clear(WipeVerdict *verdict);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(WipeVerdict, wipe_verdict_clear)
