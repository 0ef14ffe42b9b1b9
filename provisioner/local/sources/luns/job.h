/* The blocking steps in a LUN's life. Each runs on a worker thread and touches only its job. */
#pragma once

#include "provisioner/local/sources/luns/attachment.h"
#include "provisioner/local/sources/luns/lists.h"
#include "provisioner/local/sources/selectors/entries.h"

typedef struct Lun Lun;
typedef struct LunJob LunJob;

/* A failure goes into the job's `error`. */
typedef void (*LunStep)(LunJob *job);

struct LunJob {
    Lun *lun; /* for the main loop alone */
    LunStep step;
    Settings *settings;  /* which owns the next two */
    const LunList *list; /* NULL, like the class, for a LUN that is only kept, or leaving */
    const VolumeClass *class;
    IscsiLun route;     /* where the LUN is sought; without an NAA, any will do */
    GPtrArray *portals; /* an IscsiPortal for each of the route's */
    LunAttachment *attachment;
    bool may_log_out; /* no PV is left */
    bool may_relink;  /* if not, removing the link is how an admin lets the LUN go */

    Entries *entries;    /* read when first needed */
    BlockDevice *device; /* that the link leads to */
    bool finished;       /* nothing of the attachment is left */
    GError *error;
};

/* Takes the job's step, and follows the link. */
void lun_job_run(void *job);
void lun_job_free(LunJob *job);

/* Asks the target at each portal. A portal's failure stays with that portal. */
void lun_step_check(LunJob *job);
/* Attaches the LUN through the portals that passed, and links it. */
void lun_step_attach(LunJob *job);
/* Removes the link; or, if that is gone and the job may, detaches and forgets the LUN. */
void lun_step_leave(LunJob *job);
/* Removes the link and nothing else. */
void lun_step_unlink(LunJob *job);
