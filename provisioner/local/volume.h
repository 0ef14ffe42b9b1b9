/* One path of a discovery directory, with whatever is at it: a disk, PVs, a record, or only some of those. */
#pragma once

#include "cleaner/wipe.h"
#include "provisioner/local/directories.h"
#include "provisioner/local/facts.h"
#include "provisioner/local/inventory.h"
#include "provisioner/local/pass.h"
#include "provisioner/local/slots.h"
#include "provisioner/local/steps.h"

typedef struct Cleaning Cleaning;

/* Each group is what one stage finds, which all may read, and then that stage's own state. */
struct Volume {
    /* inventory.c */
    Provisioner *owner;
    GTreeNode *node;
    char *path;       /* as the host sees it */
    char *mount_path; /* as we see it */
    const char *entry;
    const VolumeClass *class; /* NULL if no class has its directory */
    bool wanted;              /* the class's namePattern takes it */
    Probe *probe;             /* NULL before the first look */
    ProbeState probing;

    /* matching.c, anew in each pass that looks at it */
    GPtrArray *pvs;
    Pv *pv;         /* the one of them that the plan is about */
    Record *record; /* that PV's, or else the disk's, or else `former` */
    Record *former; /* a tenant's data was at this path, on a disk that is now nowhere */
    bool anchored;  /* a PV names this path */

    /* facts.c, likewise */
    Facts facts;
    OverlapState overlap;

    /* pass.c */
    Plan plan;
    Hold hold;
    PassState pass;

    /* The steps */
    VolumeStep step;
    DirectoryState directory;
    gint64 leftovers_checked; /* when it last passed the checks of a wipe with leftovers on it */
    bool dismantling;         /* they are being removed */
    Cleaning *cleaning;       /* NULL unless a wipe is under way */
    WipeProgress progress;
    SlotState slot;

    /* orders.c */
    gint64 order_due; /* until then, an order that needs the disk's use is expected */
};

/* All volumes in order of path, and then NULL. */
Volume *volume_first(const Provisioner *provisioner);
Volume *volume_next(const Volume *volume);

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
/* Outside a cluster, as far as the record says. */
bool volume_pv_exists(const Volume *volume);
/* Whether a PV at this path is the agent's: it takes the entry, has the PV's class, or made the PV. Another
 * provisioner on this node may serve the rest of a directory. */
bool volume_serves(const Volume *volume, const Pv *pv);
/* Whether it is any of our business, and not only the path of another's PV or an entry that has gone. */
bool volume_is_listed(const Volume *volume);
/* Whether taking its disk away could take a tenant's data, or a wipe, with it. */
bool volume_may_hold_data(const Volume *volume);

/* In the order of their names. Outside a cluster a volume is held, or else has one of the states that its
 * record can tell: claimed, offered, released or unpublished. */
typedef enum {
    VOLUME_STATE_AVAILABLE,
    VOLUME_STATE_BOUND,
    VOLUME_STATE_CLAIMED,
    VOLUME_STATE_HELD,
    VOLUME_STATE_OFFERED,
    VOLUME_STATE_PENDING,
    VOLUME_STATE_RELEASED,
    VOLUME_STATE_RETAINED,
    VOLUME_STATE_UNPUBLISHED,
    VOLUME_STATE_WIPING,
    VOLUME_STATE_COUNT,
} VolumeState;

extern const char *const volume_state_names[VOLUME_STATE_COUNT];
VolumeState volume_state(const Volume *volume);

/* A new record in the volume's state directory, in place of any for that disk. */
Record *volume_add_record(const Volume *volume, Identity *identity, const char *path);
/* Its record, which is made for the disk at the entry if there is none. */
Record *volume_ensure_record(Volume *volume);
/* Notes that the record's disk is at this volume's entry. */
void volume_place_record(Record *record, const Volume *volume);
/* Notes that the tenant of another PV could write to the disk at the entry. `is_its_disk`: no other disk is
 * known to be that PV's, so the data may be its claim's. */
void volume_add_rival(Volume *volume, const RivalPv *rival, bool is_its_disk);

/* An Event on the volume's PV, or on the Node if it has none. */
void volume_event(const Volume *volume, bool warning, const char *reason, const char *format, ...)
    G_GNUC_PRINTF(4, 5);
/* The same as a warning, and in the log. The text goes on from the volume's path. */
void volume_warn(const Volume *volume, const char *reason, const char *format, ...) G_GNUC_PRINTF(3, 4);
