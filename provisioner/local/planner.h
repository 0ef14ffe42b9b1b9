/* The one place that decides what happens to a volume. Pure: tests walk every combination of facts. */
#pragma once

#include "provisioner/local/holds.h"
#include "provisioner/local/pv.h"

typedef enum {
    DISK_PRESENT,    /* the recorded disk, or one with no record, and fit for its class */
    DISK_UNKNOWN,    /* not looked at yet */
    DISK_UNMANAGED,  /* no configured class covers the path */
    DISK_MISSING,    /* no entry, or a link to nothing */
    DISK_UNMOUNTED,  /* a directory with nothing mounted on it */
    DISK_UNSUITABLE, /* neither device nor directory, or the wrong one */
    DISK_UNREADABLE, /* looking failed, or hangs */
    DISK_OTHER,      /* not the disk that the entry had */
    DISK_TWIN,       /* another device has the same identity */
    DISK_FAILING,    /* by its own report, which no admin has accepted; it may well take writes */
    DISK_BROKEN,     /* failing, and takes none */
    DISK_READ_ONLY,
    DISK_COUNT,
} DiskFact;

typedef enum {
    ORIGIN_NO_PV,      /* there is no PV */
    ORIGIN_RECORDED,   /* the PV is the one in the record */
    ORIGIN_MOVED,      /* and it names the node that this one was before a rename, or that had the disk */
    ORIGIN_UNRECORDED, /* it is this node's provisioner's, but the record names another */
    ORIGIN_FOREIGN,    /* someone made it by hand */
    ORIGIN_UNSURE,     /* it may have just been deleted */
    ORIGIN_COUNT,
} OriginFact;

typedef enum {
    PAST_NONE,      /* no record */
    PAST_CLEAN,     /* no tenant's data */
    PAST_UNSEEN,    /* clean when last seen, but its PV went unseen and may have been claimed first */
    PAST_CLAIMED,   /* a tenant's data */
    PAST_RETAINED,  /* a tenant's data that no policy may wipe */
    PAST_HANDED_ON, /* a tenant's data that an admin offered to the next */
    PAST_RELEASED,  /* a tenant's data, and the PV was last seen Released with the policy Delete */
    PAST_ABANDONED, /* and was seen deleted in that state */
    PAST_ORDERED,   /* a wipe was ordered */
    PAST_KEPT,      /* an offer to the old claim was ordered */
    PAST_CONTESTED, /* another PV's tenant could write to it */
    PAST_DAMAGED,
    PAST_COUNT,
} PastFact;

/* What else lays claim to the same bytes, in rising order of weight. */
typedef enum {
    SHARE_NONE,
    SHARE_DOOMED,   /* an overlapping volume that waits for its own wipe */
    SHARE_YIELDING, /* an Available PV that is to be withdrawn in favour of this one */
    SHARE_ENTRY,    /* another entry, which goes first */
    SHARE_DATA,     /* an overlapping volume that holds a tenant's data */
    SHARE_PV,
    SHARE_COUNT,
} ShareFact;

typedef enum {
    USE_UNKNOWN,
    USE_FREE,
    USE_BUSY,
    USE_LEFTOVER, /* busy only with what a tenant left active, which is removed for a wipe and for nothing
                     else */
    USE_COUNT,
} UseFact;

typedef enum {
    CONTENT_UNKNOWN,
    CONTENT_PROVEN,  /* as when the record last knew it clean */
    CONTENT_BLANK,   /* no record vouches for it, but it is blank */
    CONTENT_DATA,    /* no record vouches for it, and it is not blank */
    CONTENT_WRITTEN, /* written to since the record last knew it clean */
    CONTENT_STRAYS,  /* only with a PV: there are files under its mount */
    CONTENT_COUNT,
} ContentFact;

/* Whether a free PV differs from what its class would publish. */
typedef enum {
    DRIFT_NONE,
    DRIFT_FOUND,
    DRIFT_STUCK,  /* and the class cannot publish */
    DRIFT_UNSURE, /* and it is not known yet whether it can */
    DRIFT_COUNT,
} DriftFact;

/* What has become of the recorded disk, in a class whose disks do not last. */
typedef enum {
    LOSS_NONE,
    LOSS_IN_PLACE,    /* the entry has its identity, but perhaps not its content */
    LOSS_MOVED,       /* it is at another entry */
    LOSS_GONE,        /* it has left the node, or was replaced */
    LOSS_WRITTEN_OFF, /* one of the last two, and all that is left of it is its PV */
    LOSS_COUNT,
} LossFact;

/* What its tenant may have left on the disk that is at the entry now. */
typedef enum {
    REMAINS_NONE, /* nothing, or that disk's own record decides */
    REMAINS_UNREAD,
    REMAINS_VACANT, /* the tenant could reach it, and it holds nothing */
    REMAINS_POSSIBLE,
    REMAINS_COUNT,
} RemainsFact;

typedef struct {
    DiskFact disk;
    OriginFact origin;
    PvState pv; /* these three say nothing when there is no PV */
    bool deleting;
    bool resized;
    PastFact past;
    ShareFact share;
    UseFact use;
    ContentFact content;
    DriftFact drift;
    LossFact loss;
    RemainsFact remains;
    bool wanted; /* a class's namePattern takes the entry */
    bool lun;    /* other nodes may reach the disk */
    OrphanPolicy policy;
    OrphanPolicy unknown_data;
} Facts;

typedef enum {
    ACTION_KEEP, /* all is as it should be */
    ACTION_WAIT, /* for a fact */
    ACTION_HOLD,
    ACTION_PUBLISH,
    ACTION_WITHDRAW, /* delete the PV */
    ACTION_WIPE,
    ACTION_LOCK, /* create a PV that is released from birth, so that no node offers the LUN during its wipe */
    ACTION_WRITE_OFF, /* give the recorded disk up, and order a wipe of any remains at the entry */
} PlanAction;

/* How closely the disk has to be looked at for a plan to be made, and to stay right. */
typedef enum {
    DEPTH_IDENTITY,
    DEPTH_USE,
    DEPTH_CONTENT,
} ProbeDepth;

typedef struct {
    PlanAction action;
    HoldReason reason; /* of a hold, or of a withdrawal that is not routine */
    ProbeDepth depth;
} Plan;

Plan decide(const Facts *facts);

/* HOLD_NONE for a disk that is present or unknown. */
HoldReason planner_disk_reason(DiskFact disk);
