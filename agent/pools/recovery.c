#include "agent/pools/recovery.h"

#include "lib/base/text.h"
#include "provisioner/control/route.h"
#include "provisioner/control/topology.h"
#include "provisioner/drivers/pool/names.h"

void recovery_clear(Recovery *recovery)
{
    json_object_put(recovery->pv);
    g_free(recovery->note);
}

static bool names_same_claim(json_object *one, json_object *other)
{
    json_object *a = json_at(one, "spec", "claimRef"), *b = json_at(other, "spec", "claimRef");

    return a && text_equal(json_text(a, "name"), json_text(b, "name")) &&
           text_equal(json_text(a, "namespace"), json_text(b, "namespace"));
}

/* Takes over the spec. */
static json_object *new_pv(const RecoveryFacts *facts, const char *name, json_object *spec, json_object *old)
{
    json_object *pv = object_new(KIND_PV), *metadata = json_child(pv, "metadata");
    g_autoptr(json_object) segments = json_object_new_array();
    g_autofree char *now = text_time(g_get_real_time());

    json_set_text(metadata, "name", name);
    json_set(metadata, "labels", json_copy(json_at(old, "metadata", "labels")));
    json_set(metadata, "annotations", json_copy(json_at(old, "metadata", "annotations")));
    json_set(pv, "spec", spec);
    json_set_text(json_append(segments), POOL_NODE_LABEL, facts->node_value);
    json_set(spec, "nodeAffinity", topology_affinity(segments));
    object_set_label(pv, POOL_NODE_LABEL, facts->node_value);
    object_annotate(pv, PROVISIONED_BY, POOL_DRIVER);
    object_annotate(pv, RECOVERED, now);
    object_annotate(pv, UNSHARED, NULL);
    return pv;
}

/* Another volume that would be reserved for the same claim, of which Kubernetes would bind either. */
static const char *find_rival(const RecoveryFacts *facts)
{
    json_object *item = facts->item;

    json_each (pv, facts->pvs)
        if (names_same_claim(item, pv) && !json_text(pv, "spec", "claimRef", "uid"))
            return kube_name(pv);
    json_each (other, facts->items) {
        bool later = json_number(other, "made") > json_number(item, "made") ||
                     (json_number(other, "made") == json_number(item, "made") &&
                      g_strcmp0(json_text(other, "handle"), json_text(item, "handle")) > 0);

        if (later && names_same_claim(item, other) && !json_flag(other, "released") &&
            !json_at(other, "unfit") &&
            !json_find(facts->pvs, json_text(other, "handle"), "spec", "csi", "volumeHandle"))
            return json_text(other, "pv");
    }
    return NULL;
}

static Recovery plan_new(const RecoveryFacts *facts)
{
    const char *name = json_text(facts->item, "pv"),
               *bound = csi_optional(json_text(facts->claim, "spec", "volumeName"));
    json_object *spec = json_copy(json_at(facts->item, "spec")), *reference = json_child(spec, "claimRef");
    g_autofree char *own = facts->claim ? claim_volume_name(facts->claim) : NULL;
    bool awaited = text_equal(bound ?: own, name);
    const char *rival = awaited ? NULL : find_rival(facts);
    Recovery recovery = { RECOVERY_RESERVE, .pv = new_pv(facts, name, spec, NULL) };

    /* guard: recover-keeps-released */
    if (!awaited && (json_flag(facts->item, "released") || rival || !json_text(reference, "name"))) {
        recovery.step = RECOVERY_RETAIN;
        recovery.note = rival && !json_flag(facts->item, "released")
                            ? g_strdup_printf("PV %s is reserved for the same claim", rival)
                            : NULL;
        /* No claim has that UID. */
        json_set_text(reference, "uid", name);
        json_set_text(reference, "name", json_text(reference, "name") ? NULL : name);
        json_set_text(reference, "namespace", json_text(reference, "namespace") ? NULL : "default");
        json_set_text(spec, "persistentVolumeReclaimPolicy", "Retain");
    } else if (awaited && bound) {
        json_set_text(reference, "uid", object_uid(facts->claim));
    } else if (bound) {
        recovery.note = g_strdup_printf(
            "its claim is bound to PV %s now. It gets this one if you delete it and make it anew", bound);
    }
    return recovery;
}

static Recovery plan_move(const RecoveryFacts *facts, json_object *old)
{
    json_object *spec = json_copy(json_at(old, "spec"));
    bool released = object_phase_is(old, "Released") || object_phase_is(old, "Failed");

    /* The claim may have been deleted only to let its pod start elsewhere. */
    /* guard: recover-moves-released-as-retained */
    if (released)
        json_set_text(spec, "persistentVolumeReclaimPolicy", "Retain");
    return (Recovery){ RECOVERY_MOVE, old, new_pv(facts, kube_name(old), spec, old),
                       g_strdup_printf("it was on node %s. %s", route_of_volume(POOL_NODE_LABEL, old) ?: "?",
                                       released ? "Its claim has gone, so its policy is now Retain"
                                                : "Delete any pod that is still there with its claim") };
}

Recovery recovery_plan(const RecoveryFacts *facts)
{
    json_object *item = facts->item, *old = NULL;

    json_each (pv, facts->pvs) {
        if (!pv_is_of(pv, POOL_DRIVER) || !text_equal(pv_handle(pv), json_text(item, "handle")))
            continue;
        /* guard: recover-no-second-pv */
        if (text_equal(route_of_volume(POOL_NODE_LABEL, pv), facts->node_value))
            return (Recovery){ RECOVERY_NONE };
        old = pv;
    }
    if (old)
        return plan_move(facts, old);
    if (json_text(item, "unfit"))
        return (Recovery){ RECOVERY_SKIP, .note = g_strdup(json_text(item, "unfit")) };
    if (json_find(facts->pvs, json_text(item, "pv"), "metadata", "name"))
        return (
            Recovery){ RECOVERY_SKIP,
                       .note = g_strdup_printf(
                           "another volume has a PV of its name. Delete PV %s first, if that volume is gone",
                           json_text(item, "pv")) };
    return plan_new(facts);
}
