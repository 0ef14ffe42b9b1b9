/* How the agent and the controller begin and end. */
#pragma once

#include "agent/options.h"

/* Has the signal set *flag, from the main loop. */
void daemon_flag_signal(int number, bool *flag);

/* Sets up the heap and the log. SIGTERM and SIGINT set *stopping, from the main loop. */
void daemon_prepare(const DaemonOptions *options, bool *stopping);

/* Runs the main loop until `is_idle`. If that takes too long, it logs that it leaves `stuck` behind and
 * exits. */
void daemon_drain(bool (*is_idle)(void *data), void *data, const char *stuck);
