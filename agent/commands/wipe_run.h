/* The wipe of `diskwarden wipe`, with its progress bar and its receipt. */
#pragma once

#include "agent/commands/wipe_options.h"
#include "lib/block/probe.h"

/* Returns the exit status. The receipt is kept in the first of `dirs` (may be NULL) that exists. */
int wipe_in_foreground(const WipeOptions *options, const Probe *probe, const char *claim, char **dirs);
