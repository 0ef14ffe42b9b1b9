/* The cleaner's child processes. They are this program run again, because a process with threads may do
 * next to nothing between fork and exec. */
#pragma once

#include "lib/base/error.h"

/* What the hidden subcommand runs; argv[0] is its name. Every program that calls wipe_start() must hand
 * over to this when its first argument is CHILD_COMMAND. */
#define CHILD_COMMAND "cleaner-child"
int cleaner_child_main(int argc, char **argv);
