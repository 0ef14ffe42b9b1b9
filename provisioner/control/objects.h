/* The Kubernetes objects that the controller works on, and the marks that it shares with the stock sidecars.
 * Every reader accepts NULL. No I/O. */
#pragma once

#include "lib/kube/client.h"
#include "provisioner/csi/request.h"

#define STORAGE_PROVISIONER "volume.kubernetes.io/storage-provisioner"
#define BETA_STORAGE_PROVISIONER "volume.beta.kubernetes.io/storage-provisioner"
#define SELECTED_NODE "volume.kubernetes.io/selected-node"
#define PROVISIONED_BY "pv.kubernetes.io/provisioned-by"
#define PRE_RESIZE_CAPACITY "volume.alpha.kubernetes.io/pre-resize-capacity"
#define NODE_ID "csi.alpha.kubernetes.io/node-id"
#define CAPACITY_DRIVER_LABEL "csi.storage.k8s.io/drivername"
#define SNAPSHOT_BEING_CREATED "snapshot.storage.kubernetes.io/volumesnapshot-being-created"
#define SNAPSHOT_BEING_DELETED "snapshot.storage.kubernetes.io/volumesnapshot-being-deleted"

#define PV_FINALIZER "external-provisioner.volume.kubernetes.io/finalizer"
#define CLONE_FINALIZER "provisioner.storage.kubernetes.io/cloning-protection"
#define RESTORE_FINALIZER "provisioner.storage.kubernetes.io/volumesnapshot-as-source-protection"
#define CONTENT_FINALIZER "snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection"

/* A claim has this as a finalizer from before its volume is asked for until its PV exists,
 * so that a claim cannot go and leave a volume behind. As an annotation it says what was asked for. */
#define PROVISIONING "diskwarden.io/provisioning"
/* On a PV or a content: an earlier attempt to make it may still have been under way at that time. */
#define RETRIED "diskwarden.io/retried"

/* On a PV that `diskwarden recover` has made: the time. */
#define RECOVERED "diskwarden.io/recovered"
/* On a PV or a content whose volume is on a node: the controller, which sees the whole cluster, has found
 * that nothing else names the volume. Its value is the object's UID. */
#define UNSHARED "diskwarden.io/unshared"

#define SNAPSHOT_GROUP "snapshot.storage.k8s.io"

typedef enum {
    /* Those that are watched come first. */
    KIND_CLAIM,
    KIND_PV,
    KIND_CLASS,
    KIND_ATTACHMENT,
    KIND_CSI_NODE,
    KIND_NODE,
    KIND_SNAPSHOT,
    KIND_CONTENT,
    WATCHED_KINDS,
    KIND_SNAPSHOT_CLASS = WATCHED_KINDS,
    KIND_CSI_DRIVER,
    KIND_CAPACITY,
    KIND_LEASE,
} ObjectKind;

typedef enum {
    ROLE_PROVISIONER,
    ROLE_ATTACHER,
    ROLE_RESIZER,
    ROLE_SNAPSHOTTER,
    ROLES,
} ControlRole;

typedef struct {
    const char *name; /* "PersistentVolume" */
    const char *api_version, *api, *resource;
    bool patched; /* the sidecars' roles allow a patch of it, and otherwise an update */
} KindInfo;

extern const KindInfo object_kinds[];

KubeTarget object_target(ObjectKind kind, const char *namespace, const char *name);
/* A new object with its apiVersion and kind. */
json_object *object_new(ObjectKind kind);

#define object_namespace(object) json_text((object), "metadata", "namespace")
#define object_uid(object) json_text((object), "metadata", "uid")
#define object_is_deleted(object) (json_at((object), "metadata", "deletionTimestamp") != NULL)
#define object_annotation(object, key) json_text((object), "metadata", "annotations", (key))
#define object_label(object, key) json_text((object), "metadata", "labels", (key))
#define object_is_unshared(object)                                                                           \
    (object_uid(object) && g_strcmp0(object_annotation((object), UNSHARED), object_uid(object)) == 0)
#define object_has_finalizer(object, name) json_has_text(json_at((object), "metadata", "finalizers"), (name))
#define object_phase_is(object, phase) (g_strcmp0(json_text((object), "status", "phase"), (phase)) == 0)

/* A value of NULL removes it. */
void object_annotate(json_object *object, const char *key, const char *value);
void object_set_label(json_object *object, const char *key, const char *value);
void object_note_retry(json_object *object);
/* Adds none to an object that is being deleted, which the API server would refuse. */
void object_set_finalizer(json_object *object, const char *name, bool present);
/* Whether a claimRef or the like names this very object. */
bool reference_matches(json_object *reference, json_object *object);
/* Sets `key` to { message, time }, as attachments and snapshots report an error. */
void status_set_error(json_object *status, const char *key, const char *message);

/* The bytes under "storage" in a list of resources, or 0. */
uint64_t storage_bytes(json_object *resources);
void storage_set(json_object *resources, uint64_t bytes);

/* The driver's name as it stands in the names of Leases and finalizers. */
char *driver_dashed(const char *driver);
/* The name of the Lease that the role's sidecar uses. */
char *role_lease_name(ControlRole role, const char *driver);
char *attacher_finalizer(const char *driver);

/* "pvc-UID", the name of its volume and of its PV. */
char *claim_volume_name(json_object *claim);
const char *claim_class_name(json_object *claim);
/* Its dataSourceRef or dataSource, or NULL. */
json_object *claim_source(json_object *claim);
/* KIND_CLAIM or KIND_SNAPSHOT, or -1 if there is no source or it is for a populator. */
int claim_source_kind(json_object *claim);

#define class_policy(class) (json_text((class), "reclaimPolicy") ?: "Delete")

#define pv_handle(pv) json_text((pv), "spec", "csi", "volumeHandle")
#define pv_is_of(pv, driver) (g_strcmp0(json_text((pv), "spec", "csi", "driver"), (driver)) == 0)
/* How a PV is used. It borrows from the PV. */
VolumeCapability pv_capability(json_object *pv);

/* The snapshot that a content names, also before its status says so. */
#define content_handle(content)                                                                              \
    (json_text((content), "status", "snapshotHandle")                                                        \
         ?: json_text((content), "spec", "source", "snapshotHandle"))

/* The driver's entry in a CSINode, or NULL. */
json_object *csi_node_entry(json_object *csi_node, const char *driver);
