/* Calls that may block on a sick disk run beside the main loop. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct {
    void (*run)(void *data);  /* on a worker thread */
    void (*done)(void *data); /* on the main loop, once `run` has returned */
    void (*late)(
        void *data); /* on the main loop, at most once, if `run` outlasts the deadline; may be NULL */
    unsigned deadline_ms;
    bool bulk;       /* comes by the thousand, so any other work goes first */
    bool expendable; /* uses nothing that its owner frees, so once it is late, a stop need not wait for it */
    bool
        waits; /* mostly for a server, and its owner limits how many there are, so it gets a thread at once */
} WorkType;

/* A few threads serve all work, and one more is allowed for each call that is stuck, so a hung device
 * delays nothing else. Work cannot be cancelled: `data` must last until `done`. Main loop only. */
void work_start(const WorkType *type, void *data);

/* How many calls have not reached their `done`, without the expendable ones that are late. */
unsigned work_pending(void);

/* For a start, before the main loop runs: waits until the calls of this type have had their `done`, or else
 * until the monotonic time `until`, and then returns false. No other `done` is called. */
bool work_finish(const WorkType *type, gint64 until);
