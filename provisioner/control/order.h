/* From a claim to the request for its volume, and from the volume to its PV. No I/O. */
#pragma once

#include "provisioner/control/objects.h"

/* The objects that bear on a claim. Each is NULL if it does not exist or does not apply. */
typedef struct {
    const char *driver;
    bool has_topology;
    bool takes_source; /* the controller makes volumes from that kind of source */
    json_object *claim, *class;
    json_object *node, *csi_node; /* of the selected node */
    json_object *segments;        /* of all nodes, if none is selected */
    json_object *source;          /* the claim or VolumeSnapshot that it is made from */
    json_object *source_backing;  /* the PV or VolumeSnapshotContent of that */
    const char *places;           /* from claim_places() */
} ClaimFacts;

/* A new word that stands for the places where its volume would be asked for, or NULL if there are none. */
char *claim_places(const ClaimFacts *facts);

/* It borrows from the facts. */
typedef struct {
    CreateRequest request;
    VolumeCapability capability;
    json_object *pv; /* as far as it is known without the volume */
} VolumeOrder;

void volume_order_clear(VolumeOrder *order);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(VolumeOrder, volume_order_clear)

/* Fills in an order of zeroes, which has to be cleared also after a failure. The error is RESOURCE_EXHAUSTED
 * if the scheduler should select another node. */
int volume_order_make(const ClaimFacts *facts, VolumeOrder *order, GError **error);

/* Completes the order's PV. */
int volume_order_fulfil(VolumeOrder *order, const RemoteVolume *volume, GError **error);

typedef enum {
    FOUND_TO_SERVE,     /* the claim waits for it */
    FOUND_TO_RECLAIM,   /* the claim is being deleted */
    FOUND_TO_SET_ASIDE, /* the PV has another name than the claim's own, and never binds to it */
} FoundUse;

/* A new PV for a volume that an earlier attempt made. Of the facts it needs only the claim and any class. */
json_object *found_volume_pv(const ClaimFacts *facts, const RemoteVolume *volume, FoundUse use,
                             const char *policy, GError **error);
bool pv_is_set_aside(json_object *pv);

/* The finalizer that keeps a claim's source while the claim's volume is made. */
const char *source_finalizer(ObjectKind kind);
