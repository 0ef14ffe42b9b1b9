/* Wipes one device or empties one mounted directory, beside the main loop. Handlers run on the loop, and
 * never before wipe_start() returns. */
#pragma once

#include "cleaner/spec.h"
#include "lib/block/identity.h"

typedef struct Wipe Wipe;

typedef struct {
    const char *path;
    Identity *identity;   /* checked on the open descriptor before the first write, as is that it is unused */
    const WipeSpec *spec; /* a directory is emptied whatever this says */
    json_object *checkpoint; /* from an earlier try, or NULL; ignored unless the disk is as it was left */
    json_object *root;       /* for a directory: the description that root_restore() takes */
} WipeRequest;

typedef struct {
    const char *phase; /* a static word */
    uint64_t done;     /* bytes over all passes, or files for a directory */
    uint64_t total;    /* 0 if unknown */
} WipeProgress;

typedef struct {
    /* Each call is a sign of life: there is none while the wipe is stuck. */
    void (*progress)(const WipeProgress *progress, void *data);
    /* A borrowed object to keep for the next try. A stored format. */
    void (*checkpoint)(json_object *checkpoint, void *data);
    /* Called once, when nothing of the wipe can write any more and the device is closed; the Wipe is freed
     * afterwards. Either `report` or `error` is NULL. The error is EBUSY for a volume in use, ESTALE for
     * another volume than expected, EALREADY while a process of an earlier wipe lives, and ECANCELED after
     * wipe_cancel().
     *
     * The report has: method (what did the work), requested, bytes, started, finished, seconds,
     * verification {level, bytes} and, after a resume, resumedAt. */
    void (*finished)(json_object *report, const GError *error, void *data);
} WipeHandlers;

/* Copies the request. */
Wipe *wipe_start(const WipeRequest *request, const WipeHandlers *handlers, void *data);
void wipe_cancel(Wipe *wipe);
