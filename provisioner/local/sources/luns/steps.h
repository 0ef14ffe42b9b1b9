/* The blocking steps in a LUN's life. Each runs on a worker thread and touches only its job. */
#pragma once

#include "lib/iscsi/check.h"
#include "provisioner/local/sources/luns/attachment.h"
#include "provisioner/local/sources/luns/lists.h"

/* The way to a LUN through one portal. */
typedef struct {
    char *portal;
    GError *error;  /* why it is closed */
    bool answered;  /* the portal did, whatever it said */
    LunFacts facts; /* all 0 unless the check passed */
} LunPath;

/* An array of LunPath. */
GPtrArray *lun_paths_new(char *const *portals);

typedef struct {
    Wish *wish; /* NULL for a LUN that is only kept, or leaving */
    Settings *settings;
    char *target;
    int number;
    GPtrArray *paths;
    Attachment *attachment;
    GPtrArray *siblings; /* the Attachment of each other LUN of this target: they share its sessions */
    bool may_log_out;    /* no PV is left */
    bool may_relink;     /* if not, removing the link is how an admin lets the LUN go */

    BlockDevice *device; /* that the link leads to */
    bool finished;       /* nothing of the attachment is left */
    GError *error;
} LunJob;

typedef int (*LunStep)(LunJob *job, GError **error);

/* examine.c: asks the target at each portal. A portal's failure goes into its path. */
int lun_examine(LunJob *job, GError **error);
/* connect.c: logs in on each path that is open and has no session, waits for the device, and links it. */
int lun_connect(LunJob *job, GError **error);
/* leave.c: removes the link; or, if that is gone and the job may, logs out and forgets the LUN. */
int lun_leave(LunJob *job, GError **error);
/* leave.c: removes the link and nothing else. */
int lun_unlink(LunJob *job, GError **error);
