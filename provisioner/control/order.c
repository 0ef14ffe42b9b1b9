#include "provisioner/control/order.h"

#include "lib/base/text.h"
#include "provisioner/control/parameters.h"
#include "provisioner/control/topology.h"

#include <inttypes.h>

#define ALLOW_MODE_CHANGE "snapshot.storage.kubernetes.io/allow-volume-mode-change"
#define refuse(error, ...) grpc_fail((error), GRPC_INVALID_ARGUMENT, __VA_ARGS__)
#define not_yet(error, ...) grpc_fail((error), GRPC_FAILED_PRECONDITION, __VA_ARGS__)

void volume_order_clear(VolumeOrder *order)
{
    json_object_put(order->request.parameters);
    json_object_put(order->request.topologies);
    json_object_put(order->pv);
}

const char *source_finalizer(ObjectKind kind)
{
    return kind == KIND_CLAIM ? CLONE_FINALIZER : RESTORE_FINALIZER;
}

static const char *volume_mode(json_object *object)
{
    return json_text(object, "spec", "volumeMode") ?: "Filesystem";
}

static json_object *new_pv(const ClaimFacts *facts, const char *policy)
{
    json_object *claim = facts->claim, *class = facts->class, *pv = object_new(KIND_PV);
    json_object *spec = json_child(pv, "spec"), *reference = object_new(KIND_CLAIM);
    g_autofree char *name = claim_volume_name(claim);

    json_set_text(json_child(pv, "metadata"), "name", name);
    object_annotate(pv, PROVISIONED_BY, facts->driver);
    object_set_finalizer(pv, PV_FINALIZER, text_equal(policy, "Delete"));
    json_set_text(reference, "namespace", object_namespace(claim));
    json_set_text(reference, "name", kube_name(claim));
    json_set_text(reference, "uid", object_uid(claim));
    json_set(spec, "claimRef", reference);
    json_set(spec, "accessModes", json_copy(json_at(claim, "spec", "accessModes")));
    json_set_text(spec, "volumeMode", volume_mode(claim));
    json_set_text(spec, "storageClassName", claim_class_name(claim));
    json_set_text(spec, "persistentVolumeReclaimPolicy", policy);
    json_set(spec, "mountOptions", json_copy(json_at(class, "mountOptions")));
    json_set_text(json_child(spec, "csi"), "driver", facts->driver);
    return pv;
}

static int read_clone(const ClaimFacts *facts, CreateRequest *request, GError **error)
{
    json_object *source = facts->source, *pv = facts->source_backing;
    const char *name = kube_name(source);

    /* guard: clone-source-bound */
    if (!object_phase_is(source, "Bound") || !reference_matches(json_at(pv, "spec", "claimRef"), source))
        return not_yet(error, "the claim %s, which it is to be a clone of, is not bound", name);
    if (!pv_is_of(pv, facts->driver))
        return refuse(error, "the claim %s is not of the driver %s, so it cannot be cloned", name,
                      facts->driver);
    if (!text_equal(volume_mode(pv), volume_mode(facts->claim)))
        return refuse(error, "a clone of the claim %s needs its volumeMode, %s", name, volume_mode(pv));
    if (storage_bytes(json_at(source, "spec", "resources", "requests")) > request->size.required)
        return refuse(error, "a clone must ask for at least as much as the claim %s does", name);
    request->source_volume = pv_handle(pv) ?: "";
    return 0;
}

static int read_restore(const ClaimFacts *facts, CreateRequest *request, GError **error)
{
    json_object *snapshot = facts->source, *content = facts->source_backing;
    const char *name = kube_name(snapshot), *mode = json_text(content, "spec", "sourceVolumeMode");
    uint64_t size = json_number(content, "status", "restoreSize");

    request->source_snapshot = json_text(content, "status", "snapshotHandle");
    if (!json_flag(snapshot, "status", "readyToUse") || !request->source_snapshot)
        return not_yet(error, "the VolumeSnapshot %s is not ready", name);
    /* guard: restore-source-bound */
    if (!reference_matches(json_at(content, "spec", "volumeSnapshotRef"), snapshot))
        return not_yet(error, "the VolumeSnapshotContent %s belongs to another VolumeSnapshot than %s",
                       kube_name(content), name);
    if (!text_equal(json_text(content, "spec", "driver"), facts->driver))
        return refuse(error, "the VolumeSnapshot %s is not of the driver %s", name, facts->driver);
    if (size > request->size.required)
        return refuse(error, "it must ask for at least the %" PRIu64 " bytes of the VolumeSnapshot %s", size,
                      name);
    if (mode && !text_equal(mode, volume_mode(facts->claim)) &&
        g_ascii_strcasecmp(object_annotation(content, ALLOW_MODE_CHANGE) ?: "", "true") != 0)
        return refuse(
            error,
            "the VolumeSnapshot %s is of a %s volume. To allow another volumeMode: kubectl annotate "
            "volumesnapshotcontent %s " ALLOW_MODE_CHANGE "=true",
            name, mode, kube_name(content));
    return 0;
}

static int read_source(const ClaimFacts *facts, CreateRequest *request, GError **error)
{
    json_object *reference = claim_source(facts->claim);
    const char *name = json_text(reference, "name") ?: "", *own = object_namespace(facts->claim);
    int kind = claim_source_kind(facts->claim);

    if (!reference)
        return 0;
    if (kind < 0 || !text_equal(json_text(reference, "namespace") ?: own, own))
        return refuse(error, "its source must be a claim or a VolumeSnapshot in its own namespace");
    if (!facts->takes_source)
        return refuse(error, "the controller of %s makes no volumes from a %s", facts->driver,
                      object_kinds[kind].name);
    if (!facts->source)
        return not_yet(error, "there is no %s %s to make it from", object_kinds[kind].name, name);
    /* An attempt that has begun goes on: its source is kept for just that. */
    if (object_is_deleted(facts->source) && !(object_has_finalizer(facts->claim, PROVISIONING) &&
                                              object_has_finalizer(facts->source, source_finalizer(kind))))
        return not_yet(error, "the %s %s is being deleted", object_kinds[kind].name, name);
    return (kind == KIND_CLAIM ? read_clone : read_restore)(facts, request, error);
}

/* A selected node is the only place, since a volume elsewhere would be of no use to its pod. */
static int read_places(const ClaimFacts *facts, CreateRequest *request, GError **error)
{
    const char *name = csi_optional(object_annotation(facts->claim, SELECTED_NODE));

    if (!facts->has_topology)
        return 0;
    if (!name) {
        request->topologies = topology_spread(facts->claim, facts->class, facts->segments, error);
        return request->topologies ? 0 : -1;
    }
    if (!facts->node || !facts->csi_node)
        return grpc_fail(error, GRPC_RESOURCE_EXHAUSTED, "the selected node %s has no %s", name,
                         facts->node ? "CSINode" : "Node");
    if (!topology_allows(facts->class, facts->node))
        return grpc_fail(error, GRPC_RESOURCE_EXHAUSTED,
                         "the selected node %s is outside the class's allowedTopologies", name);
    json_object *segment = topology_of_node(facts->driver, facts->node, facts->csi_node);

    if (!segment)
        return not_yet(
            error, "the driver has not registered on the selected node %s, or that lacks its labels", name);
    request->topologies = json_object_new_array();
    return json_object_array_add(request->topologies, segment);
}

char *claim_places(const ClaimFacts *facts)
{
    CreateRequest request = { 0 };

    (void)read_places(facts, &request, NULL);
    g_autoptr(json_object) places = request.topologies;

    return places ? short_hash(json_format(places), 8) : NULL;
}

static int check_class(const ClaimFacts *facts, GError **error)
{
    if (!text_equal(json_text(facts->class, "provisioner"), facts->driver))
        return not_yet(error, "there is no such StorageClass for the driver %s", facts->driver);
    return 0;
}

int volume_order_make(const ClaimFacts *facts, VolumeOrder *order, GError **error)
{
    json_object *spec = json_at(facts->claim, "spec");

    if (check_class(facts, error) < 0)
        return -1;
    if (json_at(spec, "selector"))
        return refuse(error, "a claim with a selector binds only to a PV that exists");
    if (csi_optional(json_text(spec, "volumeAttributesClassName")))
        return refuse(error, "a VolumeAttributesClass is not supported");
    order->pv = new_pv(facts, class_policy(facts->class));
    order->request = (CreateRequest){ kube_name(order->pv),
                                      { storage_bytes(json_at(spec, "resources", "requests")) },
                                      .parameters = parameters_for_driver(facts->class, facts->claim) };
    if (order->request.size.required == 0)
        return refuse(error, "the size that it asks for is out of range");
    if (parameters_apply(facts->class, facts->claim, order->pv, error) < 0)
        return -1;
    order->capability = pv_capability(order->pv);
    if (capability_check(&order->capability, error) < 0 || read_source(facts, &order->request, error) < 0)
        return -1;
    /* A refusal is better found here, while the claim has no finalizer. */
    order->request.block = order->capability.block;
    order->request.fs_type = order->capability.fs_type;
    if (create_request_fit_filesystem(&order->request, error) < 0)
        return -1;
    return read_places(facts, &order->request, error);
}

static void set_volume(json_object *pv, const RemoteVolume *volume, uint64_t asked)
{
    json_object *spec = json_at(pv, "spec"), *csi = json_at(spec, "csi");

    storage_set(json_child(spec, "capacity"), volume->size ?: asked);
    json_set(spec, "nodeAffinity", topology_affinity(volume->topologies));
    json_set_text(csi, "volumeHandle", volume->handle);
    json_set(csi, "volumeAttributes", json_copy(volume->context));
    json_set_text(json_child(csi, "volumeAttributes"), "storage.kubernetes.io/csiProvisionerIdentity",
                  "diskwarden");
}

static int check_size(const RemoteVolume *volume, uint64_t asked, GError **error)
{
    if (volume->size && volume->size < asked)
        return grpc_fail(error, GRPC_OUT_OF_RANGE,
                         "the server made the volume %s with only %" PRIu64 " bytes", volume->handle,
                         volume->size);
    return 0;
}

int volume_order_fulfil(VolumeOrder *order, const RemoteVolume *volume, GError **error)
{
    set_volume(order->pv, volume, order->request.size.required);
    return check_size(volume, order->request.size.required, error);
}

json_object *found_volume_pv(const ClaimFacts *facts, const RemoteVolume *volume, FoundUse use,
                             const char *policy, GError **error)
{
    g_autoptr(json_object) pv = new_pv(facts, policy);
    json_object *reference = json_at(pv, "spec", "claimRef");
    uint64_t asked = storage_bytes(json_at(facts->claim, "spec", "resources", "requests"));

    set_volume(pv, volume, asked);
    if (use != FOUND_TO_SET_ASIDE)
        object_note_retry(pv);
    if (use == FOUND_TO_SERVE)
        return check_class(facts, error) < 0 || check_size(volume, asked, error) < 0 ||
                       parameters_apply(facts->class, facts->claim, pv, error) < 0
                   ? NULL
                   : g_steal_pointer(&pv);
    /* No pod gets it, so a class that has gone or is wrong must not keep the claim. */
    (void)parameters_apply(facts->class, facts->claim, pv, NULL);
    if (use == FOUND_TO_SET_ASIDE) {
        g_autofree char *hash = short_hash(volume->handle, 8);
        g_autofree char *name = g_strjoin("-", kube_name(pv), hash, NULL);

        json_set_text(json_at(pv, "metadata"), "name", name);
        /* No claim has that UID, so the PV is Released from the start. */
        json_set_text(reference, "uid", name);
    }
    return g_steal_pointer(&pv);
}

bool pv_is_set_aside(json_object *pv)
{
    return text_equal(json_text(pv, "spec", "claimRef", "uid"), kube_name(pv));
}
