/* The cleaner's child processes. They are this program run again, because a process with threads may do
 * next to nothing between fork and exec. */
#pragma once

#include "lib/base/error.h"

/* What the hidden subcommand runs; argv[0] is its name. Every program that calls wipe_start() must hand
 * over to this when its first argument is CHILD_COMMAND. */
#define CHILD_COMMAND "cleaner-child"
int child_main(int argc, char **argv);

/* Starts `diskwarden cleaner-child WORDS...` with the descriptors `from` at the numbers `to` and no others
 * but standard error. Main loop only: the signal at a parent's death follows the thread that spawned. */
int child_spawn(const char *const *words, char **environment, const int *from, const int *to, size_t count,
                GPid *ret_pid, GError **error);

/* "exited with status 3" or "was ended by signal 9 (Killed)". */
char *child_describe_status(int wait_status);

/* Puts the calling thread's I/O behind everyone else's, or back to the default. */
void child_set_idle_io(bool idle);
