/* What the three kinds of wipe share. wipe.c opens and checks the volume, hands it to one of them, and
 * closes it when that one calls wipe_conclude(). */
#pragma once

#include "cleaner/wipe.h"

struct Wipe {
    char *path;
    Identity *identity;
    WipeSpec spec;
    json_object *checkpoint;
    json_object *reached; /* the checkpoint for where this try is known to be, or NULL */
    json_object *root;
    WipeHandlers handlers;
    void *data;

    int fd; /* checked; for a built-in method also claimed, writable and direct */
    bool is_directory;
    char *node; /* the path with its links resolved */

    gint cancelled;          /* atomic */
    void (*stop)(void *job); /* hurries a cancelled job; may be NULL */
    void *job;

    int64_t started; /* real time */
    int64_t began;   /* monotonic time */
    json_object *report;
    GError *error;
};

void device_job_start(Wipe *wipe);
void command_job_start(Wipe *wipe);
void directory_job_start(Wipe *wipe);

void wipe_tell_progress(Wipe *wipe, const char *phase, uint64_t done, uint64_t total);

/* Fills in the part of the report that every success has. */
void wipe_describe(Wipe *wipe, const char *method, uint64_t bytes, const char *level, uint64_t verified);

/* Called by the job once nothing of it can write: after wipe_describe(), or with `error` or `cancelled` set.
 */
void wipe_conclude(Wipe *wipe);
