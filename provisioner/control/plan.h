/* What the controller does next with an object. Each decision is a pure function of the objects, which may
 * be NULL where they do not exist. `driver` is the driver's name. */
#pragma once

#include "provisioner/control/objects.h"

typedef enum {
    CLAIM_WAIT,
    CLAIM_CREATE,  /* its volume, and then its PV */
    CLAIM_MOVE,    /* settle attempts that asked for something else, and create if they made nothing */
    CLAIM_HAND_ON, /* settle this node's attempts, and release it to another node if they made nothing */
    CLAIM_SETTLE,  /* an attempt that it no longer waits for, and then release it */
    CLAIM_RELEASE, /* remove our mark */
} ClaimStep;

/* Whether the claim may yet get a PV, from any driver. */
bool claim_may_bind(json_object *claim);
/* Whether the claim waits for this driver to make a volume. */
bool claim_is_pending(const char *driver, json_object *claim);
/* Whether it has this driver's mark of an attempt: the annotation, the finalizer, or both. */
bool claim_is_marked(const char *driver, json_object *claim);
/* Whether it has been bound to the volume of its own name. A tenant can set volumeName, but not the phase. */
bool claim_has_had_volume(json_object *claim);
/* The claim's mark for its next attempt, as a new string. It says what that asks for, and what has differed
 * from earlier ones. `places` is from claim_places(). */
char *claim_fingerprint(const char *driver, json_object *claim, json_object *class, const char *places);
/* Whether the next attempt asks for the same as the last. */
bool claim_repeats_attempt(const char *driver, json_object *claim, json_object *class, const char *places);
/* Whether the attempts in its mark asked for different things, and whether under different classes. */
bool claim_has_moved(json_object *claim);
bool claim_has_changed_class(json_object *claim);
/* Whether they were all made under this very class. */
bool claim_was_tried_with(json_object *claim, json_object *class);
/* Whether it is being deleted, and names no PV but that of its own volume. */
bool claim_goes_unserved(json_object *claim);
/* The reclaim policy for a volume that an earlier attempt made, and that may since have been used. Here and
 * below, `pv` is what has the name of the claim's volume. */
const char *claim_found_policy(const char *driver, json_object *claim, json_object *class, json_object *pv);
/* Whether its annotation tells of an attempt that no PV has ended. */
bool claim_has_open_attempt(const char *driver, json_object *claim, json_object *pv);
ClaimStep claim_decide(const char *driver, json_object *claim, json_object *class, const char *places,
                       json_object *pv);
/* What becomes of that step in an agent whose node is not the one that is selected for the claim. */
ClaimStep claim_decide_elsewhere(const char *driver, json_object *claim, ClaimStep step);
/* A driver that names volumes by a template may answer with one that an earlier claim had. This fails if one
 * of the PVs with its handle keeps it from getting the PV `name`. */
int claim_check_rivals(const char *name, json_object *twins, GError **error);

typedef enum {
    RECLAIM_WAIT,
    RECLAIM_PROTECT,   /* add the provisioner's finalizer */
    RECLAIM_UNPROTECT, /* remove it, and leave the volume */
    RECLAIM_DESTROY,   /* the volume and then the PV, unless reclaim_obstacle() finds one */
} ReclaimStep;

ReclaimStep reclaim_decide(const char *driver, json_object *pv);
/* Why a released PV's volume must stay for now, as a new sentence, or NULL. `claim` is what has the name in
 * its claimRef, `attachments` are those that name it, and `twins` are the PVs with its handle. */
char *reclaim_obstacle(const char *driver, json_object *pv, json_object *claim, json_object *attachments,
                       json_object *twins);

typedef enum {
    ATTACHMENT_WAIT,
    ATTACHMENT_ATTACH,
    ATTACHMENT_DETACH,
} AttachmentStep;

/* `lost` says that the server does not list the volume as attached to that node. */
AttachmentStep attachment_decide(const char *driver, json_object *attachment, bool lost);

typedef enum {
    RESIZE_WAIT,
    RESIZE_EXPAND,
    RESIZE_TIDY, /* remove the PV's note of its former size */
} ResizeStep;

#define RESIZE_IN_PROGRESS "ControllerResizeInProgress"
#define RESIZE_ERROR "ControllerResizeError"
#define RESIZE_NODE_PENDING "FileSystemResizePending"

bool claim_wants_growth(json_object *claim);
/* Sets *ret_size for RESIZE_EXPAND. */
ResizeStep resize_decide(const char *driver, json_object *claim, json_object *pv, uint64_t *ret_size);

typedef enum {
    CONTENT_WAIT,
    CONTENT_CREATE,
    CONTENT_LOOK_UP, /* a snapshot that was made elsewhere */
    CONTENT_TIDY,    /* remove the mark of a creation that has ended */
    /* These end with the removal of its finalizer. */
    CONTENT_DESTROY,
    CONTENT_DISCARD, /* what a creation may have made, whose handle is not known */
    CONTENT_RELEASE,
} ContentStep;

ContentStep content_decide(const char *driver, json_object *content);
/* Of the contents with its handle, one that keeps its snapshot from being destroyed, or NULL. */
json_object *content_rival(const char *driver, json_object *content, json_object *twins);
/* Fails with a sentence that says so. */
int content_refuse_for(json_object *content, json_object *rival, GError **error);

/* Of all contents, one that names the snapshot which a creation of that name makes, or NULL. */
json_object *content_naming(const char *name, json_object *contents);

/* Whether an operation that failed so is sure to have ended, and to have changed nothing. */
bool failure_is_final(const GError *error);
