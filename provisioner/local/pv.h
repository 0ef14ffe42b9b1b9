/* What the agent needs to know of a PersistentVolume, and how it makes one. */
#pragma once

#include "lib/block/identity.h"
#include "provisioner/local/template.h"

#define PV_NODE_LABEL "diskwarden.io/node"
#define PV_VOLUME_ANNOTATION "diskwarden.io/volume"
#define PV_ANNOTATION_VERSION 1
#define PV_PROVISIONER_ANNOTATION "pv.kubernetes.io/provisioned-by"
#define PV_PROVISIONER_PREFIX "local-volume-provisioner-"

typedef enum {
    PV_AVAILABLE,
    PV_RESERVED, /* its claimRef names a claim, but no UID */
    PV_BOUND,    /* or being bound */
    PV_RELEASED, /* with the reclaim policy Delete */
    PV_RETAINED, /* released with any other policy, or failed */
} PvState;

typedef enum {
    LABEL_NONE,
    LABEL_OURS, /* PV_NODE_LABEL names this node */
    LABEL_OTHER,
} PvLabel;

typedef struct {
    char *namespace; /* all three are NULL when there is no claim */
    char *name;
    char *uid;
} Claim;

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
    bool managed; /* made by us or by the old provisioner, not by hand, */
    bool owned;   /* and for this node, or for a disk whose record names it */
    bool here;    /* a pod on this node can use it, or it has this node's label */
    PvLabel label;
    Identity *identity; /* these four are from our annotation, and may be NULL */
    char *nonce;
    json_object *root;
    bool blank; /* when it was offered */
    Template template;
    uint32_t agent; /* as in the Settings that it was made with, or 0 */
    char *fs_type;  /* these two are NULL unless it is Available and has no template */
    json_object *labels;
    bool unsure; /* the index is finding out whether it still exists */
} Pv;

/* NULL unless the object is a PV of the kind local or hostPath. With no node, it is neither here nor owned.
 */
Pv *pv_parse(json_object *object, const Node *node);
/* Says whether a managed PV is this node's own, whichever node it was made for. */
void pv_set_owned(Pv *pv, bool owned, json_object *object);
Pv *pv_ref(Pv *pv);
void pv_unref(Pv *pv);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Pv, pv_unref)

static inline bool pv_claimed(const Pv *pv)
{
    return pv->state != PV_AVAILABLE && pv->state != PV_RESERVED;
}

/* Whether the agent with these settings made it, and not a second one on the node. */
bool pv_is_made_with(const Pv *pv, const Settings *settings);

/* The node's name, or a hash of one that is too long for a label value. */
char *pv_label_value(const char *node);

typedef struct {
    const char *name;
    const char *path;
    uint64_t size;
    const Identity *identity;
    const char *nonce;
    const char *policy;
    const Claim *claim; /* who it is reserved for, or NULL */
    const Node *node;
    const Settings *settings;
    const VolumeClass *class;
    const StorageClass *storage_class;
    json_object *root; /* of a directory, or NULL */
    bool blank;
} PvOffer;

char *pv_name(const char *entry, const char *node, const char *class);
/* The same on every node, so that the API server refuses a second PV for the LUN. */
char *pv_lun_name(const Identity *identity);
uint64_t pv_capacity(uint64_t size);
char *pv_provisioner_name(const Node *node, const Settings *settings);
/* A PV as the sig-storage local provisioner makes it, plus our label and annotation. */
json_object *pv_build(const PvOffer *offer);
