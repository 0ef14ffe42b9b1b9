#include "provisioner/control/plan.h"

#include "lib/base/text.h"

static bool claim_is_for(const char *driver, json_object *claim)
{
    return text_equal(object_annotation(claim, STORAGE_PROVISIONER)
                          ?: object_annotation(claim, BETA_STORAGE_PROVISIONER),
                      driver);
}

bool claim_may_bind(json_object *claim)
{
    return !object_is_deleted(claim) && !csi_optional(json_text(claim, "spec", "volumeName"));
}

bool claim_is_pending(const char *driver, json_object *claim)
{
    return claim_is_for(driver, claim) && claim_may_bind(claim) &&
           (!claim_source(claim) || claim_source_kind(claim) >= 0);
}

/* The annotation begins with the driver's name: a claim's class can be made anew for another driver. */
bool claim_is_marked(const char *driver, json_object *claim)
{
    const char *fingerprint = object_annotation(claim, PROVISIONING);

    return fingerprint && strchr(fingerprint, ' ')
               ? g_str_has_prefix(fingerprint, driver) && fingerprint[strlen(driver)] == ' '
               : object_has_finalizer(claim, PROVISIONING) && claim_is_for(driver, claim);
}

/* The words of a fingerprint. A class's parameters cannot change, so its UID stands for them. */
enum {
    WORD_DRIVER,
    WORD_CLASS,
    WORD_POLICY,
    WORD_PLACES,
    WORDS
};
/* Begins a word that has not been the same in all attempts. */
#define VARIED "*"

static char *marked_word(json_object *claim, unsigned index)
{
    g_auto(GStrv) words = g_strsplit(object_annotation(claim, PROVISIONING) ?: "", " ", WORDS);

    return g_strdup(index < g_strv_length(words) ? words[index] : "");
}

static bool fingerprint_has(json_object *claim, unsigned index, const char *word)
{
    g_autofree char *marked = marked_word(claim, index);

    return text_equal(marked, word);
}

char *claim_fingerprint(const char *driver, json_object *claim, json_object *class, const char *places)
{
    const char *words[] = { driver, object_uid(class) ?: "", class_policy(class), places ?: "" };
    GString *text = g_string_new(driver);

    for (unsigned i = WORD_CLASS; i < WORDS; i++)
        g_string_append_printf(
            text, " %s%s",
            claim_is_marked(driver, claim) && !fingerprint_has(claim, i, words[i]) ? VARIED : "", words[i]);
    return g_strchomp(g_string_free(text, FALSE));
}

bool claim_repeats_attempt(const char *driver, json_object *claim, json_object *class, const char *places)
{
    g_autofree char *fingerprint = claim_fingerprint(driver, claim, class, places);

    return text_equal(object_annotation(claim, PROVISIONING), fingerprint);
}

bool claim_has_moved(json_object *claim)
{
    return strstr(object_annotation(claim, PROVISIONING) ?: "", VARIED);
}

bool claim_has_changed_class(json_object *claim)
{
    g_autofree char *word = marked_word(claim, WORD_CLASS);

    return g_str_has_prefix(word, VARIED);
}

bool claim_was_tried_with(json_object *claim, json_object *class)
{
    return fingerprint_has(claim, WORD_CLASS, object_uid(class));
}

bool claim_goes_unserved(json_object *claim)
{
    g_autofree char *name = claim_volume_name(claim);

    return object_is_deleted(claim) &&
           text_equal(csi_optional(json_text(claim, "spec", "volumeName")) ?: name, name);
}

/* A tenant can write the annotation, and an admin can make the class anew, so either may say to retain. */
const char *claim_found_policy(const char *driver, json_object *claim, json_object *class, json_object *pv)
{
    /* guard: found-volume-retained */
    if (!fingerprint_has(claim, WORD_POLICY, "Delete") || !text_equal(class_policy(class), "Delete"))
        return "Retain";
    /* Any other PV that the claim has had may name the same volume, also under another driver's name. Then
     * the deletion of the claim gives up no more than that PV says. */
    /* guard: found-volume-not-given-up */
    if (pv || !claim_is_for(driver, claim) || !(claim_may_bind(claim) || claim_goes_unserved(claim)))
        return "Retain";
    return "Delete";
}

bool claim_has_had_volume(json_object *claim)
{
    g_autofree char *name = claim_volume_name(claim);

    return text_equal(json_text(claim, "spec", "volumeName"), name) && !object_phase_is(claim, "Pending");
}

/* From then on only the volume's PV says what becomes of it, also if an admin has deleted that. */
static bool claim_is_published(const char *driver, json_object *claim, json_object *pv)
{
    return pv ? pv_is_of(pv, driver) : claim_has_had_volume(claim);
}

bool claim_has_open_attempt(const char *driver, json_object *claim, json_object *pv)
{
    return fingerprint_has(claim, WORD_DRIVER, driver) && !claim_is_published(driver, claim, pv);
}

ClaimStep claim_decide(const char *driver, json_object *claim, json_object *class, const char *places,
                       json_object *pv)
{
    g_autofree char *fingerprint = claim_fingerprint(driver, claim, class, places);
    bool marked = claim_is_marked(driver, claim);

    /* guard: settle-only-unpublished */
    if (claim_is_published(driver, claim, pv))
        return marked ? CLAIM_RELEASE : CLAIM_WAIT;
    if (pv || !claim_is_pending(driver, claim))
        return marked ? CLAIM_SETTLE : CLAIM_WAIT;
    if (!marked && object_has_finalizer(claim, PROVISIONING))
        return CLAIM_WAIT;
    if (text_equal(json_text(class, "volumeBindingMode"), "WaitForFirstConsumer") &&
        !csi_optional(object_annotation(claim, SELECTED_NODE)))
        return CLAIM_WAIT;
    /* Another place or class may put the volume elsewhere, where the server would not see that it has one.
     * That holds for every later attempt too, so that none adds to a volume that may have been used. */
    /* guard: settle-before-other-request */
    if (marked && class && strstr(fingerprint, VARIED))
        return CLAIM_MOVE;
    return CLAIM_CREATE;
}

ClaimStep claim_decide_elsewhere(const char *driver, json_object *claim, ClaimStep step)
{
    if (step == CLAIM_SETTLE || step == CLAIM_RELEASE)
        return step;
    return claim_is_marked(driver, claim) ? CLAIM_HAND_ON : CLAIM_WAIT;
}

int claim_check_rivals(const char *name, json_object *twins, GError **error)
{
    json_each (twin, twins) {
        bool retained = object_phase_is(twin, "Released") &&
                        text_equal(json_text(twin, "spec", "persistentVolumeReclaimPolicy"), "Retain");

        /* guard: publish-no-rival */
        if (!retained && !text_equal(kube_name(twin), name))
            return grpc_fail(error, GRPC_FAILED_PRECONDITION, "its volume %s belongs to PV %s",
                             pv_handle(twin), kube_name(twin));
    }
    return 0;
}

ReclaimStep reclaim_decide(const char *driver, json_object *pv)
{
    bool protected = object_has_finalizer(pv, PV_FINALIZER), deleted = object_is_deleted(pv);

    if (!pv_is_of(pv, driver) || !text_equal(object_annotation(pv, PROVISIONED_BY) ?: driver, driver))
        return RECLAIM_WAIT;
    /* guard: reclaim-only-policy-delete */
    if (!text_equal(json_text(pv, "spec", "persistentVolumeReclaimPolicy"), "Delete"))
        return protected ? RECLAIM_UNPROTECT : RECLAIM_WAIT;
    /* An admin who clears the claimRef, or its UID, hands the data on. The phase follows a moment later. */
    bool claimed = json_text(pv, "spec", "claimRef", "uid");

    if (!claimed || object_phase_is(pv, "Failed"))
        return deleted && protected ? RECLAIM_UNPROTECT : RECLAIM_WAIT;
    /* guard: reclaim-only-released */
    if (!object_phase_is(pv, "Released"))
        return object_phase_is(pv, "Bound") && !protected && !deleted ? RECLAIM_PROTECT : RECLAIM_WAIT;
    return deleted && !protected ? RECLAIM_WAIT : RECLAIM_DESTROY;
}

char *reclaim_obstacle(const char *driver, json_object *pv, json_object *claim, json_object *attachments,
                       json_object *twins)
{
    /* A claim that was restored from a backup has another UID, and still wants its data. */
    bool named = text_equal(json_text(claim, "spec", "volumeName"), kube_name(pv));

    /* guard: reclaim-claim-gone */
    if (named ||
        (reference_matches(json_at(pv, "spec", "claimRef"), claim) && !object_phase_is(claim, "Bound")))
        return g_strdup_printf("its claim %s/%s still exists. To bind it again: kubectl patch pv %s -p "
                               "'{\"spec\":{\"claimRef\":{\"uid\":\"%s\"}}}'",
                               object_namespace(claim), kube_name(claim), kube_name(pv), object_uid(claim));
    /* guard: reclaim-not-attached */
    if (json_length(attachments) > 0)
        return g_strdup_printf("it is still attached to node %s",
                               json_text(json_object_array_get_idx(attachments, 0), "spec", "nodeName"));
    json_each (twin, twins) {
        /* guard: reclaim-no-twin */
        if (!text_equal(kube_name(twin), kube_name(pv)) && reclaim_decide(driver, twin) != RECLAIM_DESTROY)
            return g_strdup_printf(
                "PV %s names the same volume. To keep the volume for that PV: kubectl patch "
                "pv %s -p '{\"spec\":{\"persistentVolumeReclaimPolicy\":\"Retain\"}}'",
                kube_name(twin), kube_name(pv));
    }
    return NULL;
}

AttachmentStep attachment_decide(const char *driver, json_object *attachment, bool lost)
{
    g_autofree char *finalizer = attacher_finalizer(driver);
    bool marked = object_has_finalizer(attachment, finalizer);

    if (!text_equal(json_text(attachment, "spec", "attacher"), driver))
        return ATTACHMENT_WAIT;
    if (object_is_deleted(attachment))
        return marked ? ATTACHMENT_DETACH : ATTACHMENT_WAIT;
    /* One without the finalizer comes from a driver that does not attach, and is taken over. */
    return lost || !marked || !json_flag(attachment, "status", "attached") ||
                   json_at(attachment, "status", "attachError")
               ? ATTACHMENT_ATTACH
               : ATTACHMENT_WAIT;
}

bool claim_wants_growth(json_object *claim)
{
    return object_phase_is(claim, "Bound") && storage_bytes(json_at(claim, "spec", "resources", "requests")) >
                                                  storage_bytes(json_at(claim, "status", "capacity"));
}

ResizeStep resize_decide(const char *driver, json_object *claim, json_object *pv, uint64_t *ret_size)
{
    json_object *status = json_at(claim, "status"), *conditions = json_at(status, "conditions");
    const char *state = json_text(status, "allocatedResourceStatuses", "storage") ?: "";
    uint64_t request = storage_bytes(json_at(claim, "spec", "resources", "requests"));
    uint64_t size = storage_bytes(json_at(pv, "spec", "capacity"));

    if (!pv_is_of(pv, driver) || !reference_matches(json_at(pv, "spec", "claimRef"), claim))
        return RESIZE_WAIT;
    if (!claim_wants_growth(claim))
        return object_annotation(pv, PRE_RESIZE_CAPACITY) &&
                       storage_bytes(json_at(status, "capacity")) >= size
                   ? RESIZE_TIDY
                   : RESIZE_WAIT;
    if (text_equal(state, "NodeResizePending") || text_equal(state, "NodeResizeInProgress"))
        return RESIZE_WAIT;
    /* Before Kubernetes 1.32 only the condition says that it is the node's turn. */
    if (size >= request &&
        (text_equal(state, "NodeResizeInfeasible") || json_find(conditions, RESIZE_NODE_PENDING, "type")))
        return RESIZE_WAIT;
    /* The quota counts the size of an attempt that may have succeeded, so a lower request has to wait. */
    bool uncertain = text_equal(state, RESIZE_IN_PROGRESS) && !json_find(conditions, RESIZE_ERROR, "type");

    *ret_size = uncertain ? storage_bytes(json_at(status, "allocatedResources")) ?: request : request;
    return RESIZE_EXPAND;
}

static ContentStep decide_removal(json_object *content)
{
    if (!object_has_finalizer(content, CONTENT_FINALIZER))
        return CONTENT_WAIT;
    /* guard: content-only-policy-delete */
    if (!text_equal(json_text(content, "spec", "deletionPolicy"), "Delete"))
        return CONTENT_RELEASE;
    if (json_text(content, "status", "snapshotHandle"))
        return CONTENT_DESTROY;
    return json_text(content, "spec", "source", "volumeHandle") &&
                   json_text(content, "spec", "volumeSnapshotRef", "uid")
               ? CONTENT_DISCARD
               : CONTENT_RELEASE;
}

ContentStep content_decide(const char *driver, json_object *content)
{
    bool imported = json_text(content, "spec", "source", "snapshotHandle");
    /* The snapshot controller says so once the VolumeSnapshot is going and no claim is being made from it. */
    bool given_up = object_annotation(content, SNAPSHOT_BEING_DELETED) ||
                    (imported && !csi_optional(json_text(content, "spec", "volumeSnapshotRef", "uid")));

    if (!text_equal(json_text(content, "spec", "driver"), driver))
        return CONTENT_WAIT;
    if (object_is_deleted(content) && given_up)
        return decide_removal(content);
    if (json_flag(content, "status", "readyToUse"))
        return object_annotation(content, SNAPSHOT_BEING_CREATED) ? CONTENT_TIDY : CONTENT_WAIT;
    if (imported)
        return CONTENT_LOOK_UP;
    /* Without the finalizer, the content could go before it has the handle. */
    return object_is_deleted(content) && !object_has_finalizer(content, CONTENT_FINALIZER) ? CONTENT_WAIT
                                                                                           : CONTENT_CREATE;
}

json_object *content_rival(const char *driver, json_object *content, json_object *twins)
{
    json_each (twin, twins) {
        /* guard: content-no-rival */
        if (!text_equal(kube_name(twin), kube_name(content)) &&
            content_decide(driver, twin) != CONTENT_DESTROY)
            return twin;
    }
    return NULL;
}

int content_refuse_for(json_object *content, json_object *rival, GError **error)
{
    return grpc_fail(
        error, GRPC_FAILED_PRECONDITION,
        "the VolumeSnapshotContent %s names the same snapshot. To keep the snapshot for that: kubectl "
        "patch volumesnapshotcontent %s --type=merge -p '{\"spec\":{\"deletionPolicy\":\"Retain\"}}'",
        kube_name(rival), kube_name(content));
}

json_object *content_naming(const char *name, json_object *contents)
{
    json_each (content, contents) {
        /* guard: content-no-namer */
        if (g_str_has_suffix(content_handle(content) ?: "", name))
            return content;
    }
    return NULL;
}

bool failure_is_final(const GError *error)
{
    return error->domain == GRPC_ERROR && error->code != GRPC_CANCELLED &&
           error->code != GRPC_DEADLINE_EXCEEDED && error->code != GRPC_ABORTED &&
           error->code != GRPC_UNAVAILABLE;
}
