/* One path of a discovery directory, with whatever is at it: a disk, PVs, a record, or only some of those. */
#pragma once

#include "cleaner/wipe.h"
#include "lib/block/probe.h"
#include "provisioner/local/planner.h"
#include "provisioner/local/record.h"

typedef struct Provisioner Provisioner;
typedef struct Cleaning Cleaning;

/* The progress of one action over several passes. It starts afresh whenever the plan changes. */
typedef struct {
    PlanAction action;
    gint64 began;
    gint64 since; /* 0, or the time after which the cluster must have been read */
    bool announced;
    unsigned failures;
    gint64 retry_at;
    HoldReason reason; /* of the last failure */
    char *failure;
    gint64 lun_read;   /* when the last read that found no other node's PV for the LUN began */
    gint64 claim_read; /* when the last read of the claim began, */
    char *claim_uid;   /* and the UID that it found */
    gint64 counted;    /* when the last census that found nobody in the way was asked for */
    gint64 vacated;    /* 0, or since when no claim has had the directory */
    gint64 quiet;      /* when the last look that found nothing at work in it began */
    gint64 mount_point_cleared;
} VolumeStep;

/* What is known of the directory that a volume's mount hides. */
typedef enum {
    MOUNT_POINT_UNKNOWN,
    MOUNT_POINT_CHECKED,
    MOUNT_POINT_HAS_FILES,
} MountPointState;

struct Volume {
    Provisioner *owner;
    char *path;       /* as the host sees it */
    char *mount_path; /* as we see it */
    const char *entry;
    const VolumeClass *class; /* NULL if no class has its directory */
    bool wanted;              /* the class's namePattern takes it */

    /* The disk: inventory.c */
    Probe *probe;      /* NULL before the first look */
    ProbeFlags probed; /* which of the probe's deeper findings still count */
    ProbeFlags look;   /* which the plan needs */
    gint64 probed_at;
    gint64 probe_began;
    gint64 changed_at; /* 0, or when the entry was new or changed, until a probe shows how */
    unsigned epoch;    /* rises whenever a probe in flight loses its worth */
    bool due, probing, late;
    Health drive; /* from the last probe that asked the drive */
    gint64 drive_at;

    /* A directory: probing.c and directories.c */
    bool blind;   /* the pods' mounts of it cannot be seen */
    int watch_id; /* in the provisioner's FileWatch, or -1 */
    bool working; /* a task that refers to this volume is on a worker */
    MountPointState beneath;
    bool strays_told;

    /* Set anew by each pass: matching.c and facts.c */
    GPtrArray *pvs;
    Pv *pv;         /* the one of them that the plan is about */
    Record *record; /* that PV's, or else the disk's, or else `former` */
    Record *former; /* a tenant's data was at this path, on a disk that is now nowhere */
    bool anchored;  /* a PV names this path */
    char *neighbour;
    char *twin;
    const char *taint; /* a static phrase: why it is not clean though it may look blank, or NULL */
    bool undecided;    /* no policy applies: it had a tenant, or an overlapping entry's class has another */
    Facts facts;
    Plan plan;

    VolumeStep step;
    gint64 requesting; /* 0, or when the API request that refers to this volume began */
    Cleaning *cleaning;
    WipeProgress progress;
    gint64 lingering; /* 0, or since when only a deleted PV has been in the way */
    gint64 order_due; /* until then, an order that needs the disk's use is expected */
    Hold hold;
    gint64 hold_told;
};

Volume *volume_new(Provisioner *owner, const char *path);
void volume_free(Volume *volume);

/* That of the disk at the entry now, or NULL. */
Identity *volume_identity(const Volume *volume);
/* The same, or that of a plain directory at the path: what a PV with this path gives to a pod. */
const Identity *volume_reach(const Volume *volume);
bool volume_is_lun(const Volume *volume);
bool volume_is_directory(const Volume *volume);
/* Why what is at the entry cannot be a volume of its class, or NULL. */
const char *volume_flaw(const Volume *volume);
Health volume_health(const Volume *volume);
/* From the PV, or else from the config; may be NULL. */
const char *volume_class_name(const Volume *volume);
/* From the PV, or else from the record. */
const char *volume_pv_name(const Volume *volume);
const Claim *volume_claim(const Volume *volume);
/* Whether it is any of our business, and not only a hand-made PV's path or an entry that has gone. */
bool volume_is_listed(const Volume *volume);

/* What was found out about use and content no longer counts. */
void volume_distrust(Volume *volume);
void volume_reset_step(Volume *volume, PlanAction action);
/* Notes a failure of the step, which is then held and tried again after a back-off. */
void volume_fail_step(Volume *volume, HoldReason reason, const char *cause);
