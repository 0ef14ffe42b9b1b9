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
    bool bulk; /* comes by the thousand, so any other work goes first */
} WorkType;

/* A few threads serve all work, and one more is allowed for each call that is stuck, so a hung device
 * delays nothing else. Work cannot be cancelled: `data` must last until `done`. Main loop only. */
void work_start(const WorkType *type, void *data);

/* How many calls have not reached their `done`. */
unsigned work_pending(void);
