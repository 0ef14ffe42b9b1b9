/* Runs another program under a deadline, from its arguments and never through a shell. It has a session of
 * its own, so that a script can be killed together with the commands that it runs. */
#pragma once

#include "lib/base/error.h"

#define CHILD_MAX_INPUT 4096
/* What a program prints is kept in memory, so its writes past this fail. */
#define CHILD_MAX_PRINTED (16 << 20)

typedef struct {
    const char *const *argv;        /* the program is looked up in the PATH of `environment` */
    const char *const *environment; /* all that it gets */
    const char *input;              /* for its standard input, where no other process sees it; may be NULL */
    unsigned deadline_ms;
    bool outlives_us; /* otherwise it is killed when the thread that started it ends */

    /* May be NULL. Once this fails, the program has `grace_ms` more, and then this is the error. */
    int (*check_cancelled)(GError **error);
    unsigned grace_ms;

    /* May be NULL. For a program that must not die at just any moment: it is deaf to SIGTERM, SIGINT and
     * SIGHUP, and is killed while it is stopped and this returns true, or else after another `grace_ms`. */
    bool (*may_kill)(void);

    /* May be NULL. For child_run(): gets the whole standard output, which is then apart from the rest. */
    GString *answer;
} ChildOptions;

/* Runs a system program in "/". Returns its exit status, and the beginning of what it printed as one line.
 * Fails if a signal ends it, and with ETIMEDOUT at the deadline. Blocks until the process is gone. */
int child_run(const ChildOptions *options, char **ret_printed, GError **error);

/* The same in steps, for the main loop and for a program of the user's that answers on its standard output.
 * That one shares our working directory and standard error, and is looked up in our own PATH. */
typedef struct Child Child;

Child *child_start(const ChildOptions *options, size_t max_answer, GError **error);
/* Returns 0 while it runs and 1 with the answer, which is borrowed, once it has succeeded. Never blocks. The
 * error calls the program "it". */
int child_poll(Child *child, const GString **ret_answer, GError **error);
/* Kills it if it still runs. Accepts NULL. */
void child_free(Child *child);
