/* The blocking steps in a LUN's life. They run on a worker thread, and touch only their job. Private to this
 * directory. */
#pragma once

#include "provisioner/local/sources/luns/attachment.h"
#include "provisioner/local/sources/luns/lists.h"
#include "provisioner/local/sources/selectors/entries.h"

typedef struct LunJob LunJob;

/* A failure goes into the job's `error`. */
typedef void (*LunStep)(LunJob *job);

struct LunJob {
    LunStep step;
    Settings *settings;  /* which owns the next two */
    const LunList *list; /* NULL, like the class, for a LUN that is only kept, or leaving */
    const VolumeClass *class;
    IscsiLun route;     /* where the LUN is sought; without an NAA, any will do */
    GPtrArray *portals; /* an IscsiPortal for each of the route's */
    LunAttachment *attachment;
    bool may_log_out; /* no PV is left */
    bool may_relink;  /* if not, removing the link is how an admin lets the LUN go */

    const char *in_use;  /* atomic: the file or directory that the step is at, or NULL */
    Entries *entries;    /* read when first needed */
    BlockDevice *device; /* that the link leads to */
    bool finished;       /* nothing of the attachment is left */
    GError *error;

    /* For the main loop alone. */
    struct Lun *lun;
    gint64 began;
    const char *seen_in_use;
    gint64 seen_since;
    bool late; /* its LUN's problem says what it waits for */
};

/* Takes the step of a LunJob. */
void lun_job_run(void *data);
void lun_job_free(LunJob *job);

/* Asks the target at each portal. A portal's failure stays with that portal. */
void lun_step_check(LunJob *job);
/* Attaches the LUN through the portals that passed, and links it. */
void lun_step_attach(LunJob *job);
void lun_step_unlink(LunJob *job);
/* Removes the link; or, if that is gone and the job may, detaches and forgets the LUN. */
void lun_step_leave(LunJob *job);
