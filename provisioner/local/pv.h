/* What the agent needs to know of a PersistentVolume. */
#pragma once

#include "lib/block/identity.h"
#include "provisioner/local/settings.h"

#define PV_NODE_LABEL "diskwarden.io/node"
#define PV_VOLUME_ANNOTATION "diskwarden.io/volume"
#define PV_ANNOTATION_VERSION 1
#define PV_PROVISIONER_ANNOTATION "pv.kubernetes.io/provisioned-by"
#define PV_PROVISIONER_PREFIX "local-volume-provisioner-"
#define HOSTNAME_LABEL "kubernetes.io/hostname"

typedef enum {
    PV_AVAILABLE,
    PV_RESERVED, /* its claimRef names a claim, but no UID */
    PV_BOUND,    /* or being bound */
    PV_RELEASED, /* with the reclaim policy Delete */
    PV_RETAINED, /* released with any other policy, or failed */
} PvState;

typedef struct {
    char *namespace; /* all three are NULL when there is no claim */
    char *name;
    char *uid;
} Claim;

void claim_copy(Claim *to, const Claim *from);
void claim_clear(Claim *claim);
void claim_read(Claim *claim, json_object *object);
json_object *claim_to_json(const Claim *claim);
/* "namespace/name", or NULL. */
char *claim_format(const Claim *claim);

typedef struct {
    char *name;
    char *uid;
    uint64_t version; /* resourceVersion */
    char *path;       /* cleaned */
    char *class;
    VolumeMode mode;
    uint64_t capacity;
    PvState state;
    bool retain; /* its policy is not Delete, or it is not ours to wipe */
    Claim claim;
    bool was_bound; /* it has the mark of a binding, which clearing the claimRef leaves behind */
    bool deleting;
    bool owned;         /* made for this node by us or by the old provisioner, not by hand */
    bool labelled;      /* carries our label */
    Identity *identity; /* these two are from our annotation, and may be NULL */
    char *nonce;
    bool unsure; /* the index is finding out whether it still exists */
} Pv;

/* NULL unless the object is a local PV of this node. */
Pv *pv_parse(json_object *object, const char *node, const char *hostname);
Pv *pv_ref(Pv *pv);
void pv_unref(Pv *pv);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Pv, pv_unref)

static inline bool pv_claimed(const Pv *pv)
{
    return pv->state != PV_AVAILABLE && pv->state != PV_RESERVED;
}

/* The node's name, or a hash of one that is too long for a label value. */
char *pv_label_value(const char *node);
/* The borrowed values of a node selector's requirement if it is "KEY In VALUES", else NULL. */
json_object *pv_required_values(json_object *requirement, const char *key);
