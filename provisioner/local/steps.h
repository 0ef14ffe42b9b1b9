/* What the steps share: their progress, and the checks that come before a step's one irreversible act. The
 * steps themselves are in offer.c, cleaning.c and directories.c. */
#pragma once

#include "provisioner/local/census.h"
#include "provisioner/local/planner.h"

/* The progress of one action over several passes. It starts afresh whenever the plan changes. */
typedef struct {
    PlanAction action;
    gint64 began;
    gint64 since; /* 0, or the time after which the cluster must have been read */
    gint64
        requesting; /* 0, or when the API request that refers to this volume began; outlasts a fresh start */
    bool announced;
    unsigned failures;
    gint64 retry_at;
    HoldReason reason; /* of the last failure */
    char *failure;
    gint64 lun_read;   /* when the last read that found no other node's PV for the LUN began */
    gint64 claim_read; /* when the last read of the claim began, */
    char *claim_uid;   /* and the UID that it found */
    gint64 counted;    /* when the last census that found nobody in the way was asked for */
    bool anticipated;  /* that was before the plan called for it */
    gint64 vacated;    /* 0, or since when no claim has had the directory */
    gint64 quiet;      /* when the last look that found nothing at work in it began */
    gint64 mount_point_cleared;
} VolumeStep;

/* What keeps a step from going on, if it is more than a matter of moments. */
typedef struct {
    HoldReason reason;
    const char *cause;
} Delay;

void step_reset(Volume *volume, PlanAction action);
/* Notes a failure of the step, which is then held and tried again after a back-off. */
void step_fail(Volume *volume, HoldReason reason, const char *cause);
void step_api_failed(Volume *volume, const char *what, const GError *error);
/* The answer to the volume's API request has been taken in. */
void step_end_request(Volume *volume);
/* The time after which what the step relies on must have been read. */
gint64 step_since(Volume *volume);

/* Each of these is true when the step may go on. Otherwise it starts what is lacking, or sets the delay. */
bool step_is_due(Volume *volume, Delay *delay);
bool step_is_informed(Volume *volume, Delay *delay);
bool step_is_saved(const Volume *volume, Delay *delay);
bool step_confirm_node(Volume *volume, Delay *delay);
bool step_read_claim(Volume *volume, const Claim *claim);
/* Other nodes may reach a LUN. Its PV has the same name on all of them, so whoever holds that name has it. */
bool step_read_peers(Volume *volume);
/* The check before anything is erased or offered: that the facts include every PV which reaches the disk. */
bool step_confirm_pvs(Volume *volume, CensusPurpose purpose);
