/* mkfs, cryptsetup and their like. */
#pragma once

#include "lib/net/grpc_status.h"

#define PROGRAM_MAX_INPUT 4096

/* Runs a program from PATH or the system's directories to its end, with `input` (may be NULL) on a pipe. The
 * error of one that fails quotes what it printed. Blocks. */
int program_run(const char *const *argv, const char *input, GError **error);
