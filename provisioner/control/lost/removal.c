#include "provisioner/control/lost/removal.h"

#include "lib/base/text.h"
#include "provisioner/local/pv.h"

static json_object *terms_of(json_object *pv)
{
    return json_at(pv, "spec", "nodeAffinity", "required", "nodeSelectorTerms");
}

static void add_home(GPtrArray *homes, const char *name)
{
    if (name && *name)
        g_ptr_array_add(homes, (char *)name);
}

static void add_pinned(GPtrArray *homes, json_object *requirements, const char *key)
{
    json_each (requirement, requirements)
        json_each (value, requirement_values(requirement, key))
            add_home(homes, json_as_text(value));
}

GPtrArray *reach_homes(json_object *pv, bool *ret_open)
{
    GPtrArray *homes = g_ptr_array_new();
    bool open = false;

    json_each (term, json_at(pv, "spec", "local") ? terms_of(pv) : NULL) {
        guint before = homes->len;

        add_pinned(homes, json_at(term, "matchExpressions"), HOSTNAME_LABEL);
        add_pinned(homes, json_at(term, "matchFields"), NAME_FIELD);
        open |= homes->len == before;
    }
    if (ret_open)
        *ret_open = open;
    if (homes->len == 0)
        return homes;
    /* A node whose hostname label was changed is not lost. */
    add_home(homes, json_text(pv, "metadata", "labels", PV_NODE_LABEL));
    json_each (owner, json_at(pv, "metadata", "ownerReferences"))
        if (text_equal(json_text(owner, "kind"), "Node"))
            add_home(homes, json_text(owner, "name"));
    return homes;
}

/* A requirement that cannot be read counts as met, so that no node is called lost for it. */
static bool term_matches(json_object *term, const char *node, json_object *labels)
{
    json_object *expressions = json_at(term, "matchExpressions"), *fields = json_at(term, "matchFields");

    json_each (requirement, expressions)
        if (requirement_is_met(requirement, json_text(labels, json_text(requirement, "key") ?: "")) == 0)
            return false;
    json_each (requirement, fields)
        if (text_equal(json_text(requirement, "key"), NAME_FIELD) &&
            requirement_is_met(requirement, node) == 0)
            return false;
    /* As in the scheduler, an empty term matches nothing. */
    return json_length(expressions) + json_length(fields) > 0;
}

bool reach_from(json_object *pv, const char *node, json_object *labels)
{
    g_autoptr(GPtrArray) homes = reach_homes(pv, NULL);

    for (guint i = 0; i < homes->len; i++)
        if (text_equal(homes->pdata[i], node) ||
            text_equal(homes->pdata[i], json_text(labels, HOSTNAME_LABEL)))
            return true;
    json_each (term, terms_of(pv))
        if (term_matches(term, node, labels))
            return true;
    return false;
}

static bool is_deleting(json_object *object)
{
    return json_at(object, "metadata", "deletionTimestamp") != NULL;
}

RemovalStep removal_decide(json_object *pv, json_object *claim)
{
    const char *claim_uid = json_text(pv, "spec", "claimRef", "uid"),
               *phase = json_text(pv, "status", "phase");
    bool retain = text_equal(json_text(pv, "spec", "persistentVolumeReclaimPolicy"), "Retain");

    if (claim_uid && text_equal(claim_uid, json_text(claim, "metadata", "uid"))) {
        if (is_deleting(claim) ||
            !text_equal(json_text(claim, "spec", "volumeName"), json_text(pv, "metadata", "name")))
            return REMOVAL_WAIT;
        return retain ? REMOVAL_DELETE_CLAIM : REMOVAL_RETAIN;
    }
    if (is_deleting(pv))
        return REMOVAL_WAIT;
    if (!claim_uid)
        return text_equal(phase, "Bound") ? REMOVAL_WAIT : REMOVAL_DELETE_PV;
    if (!text_equal(phase, "Released") && !text_equal(phase, "Failed"))
        return REMOVAL_WAIT;
    /* A Retain of the admin's own stands. Released, the PV is in no StatefulSet's way. */
    return retain && !json_at(pv, "metadata", "annotations", LOST_POLICY_ANNOTATION) ? REMOVAL_WAIT
                                                                                     : REMOVAL_DELETE_PV;
}

static KubeTarget claim_target(json_object *pv)
{
    return *CLAIM_TARGET(json_text(pv, "spec", "claimRef", "namespace") ?: "",
                         json_text(pv, "spec", "claimRef", "name"));
}

int removal_read_claim(KubeSync *sync, json_object *pv, json_object **ret_claim, GError **error)
{
    KubeTarget target = claim_target(pv);

    *ret_claim = json_text(pv, "spec", "claimRef", "uid") ? kube_sync_get(sync, &target, error) : NULL;
    return !*error || kube_error_ignore(error, 404) ? 0 : -1;
}

static json_object *keep_reaching(json_object *node, const void *pv)
{
    return reach_from((json_object *)pv, json_text(node, "metadata", "name"),
                      json_at(node, "metadata", "labels"))
               ? json_object_new_boolean(true)
               : NULL;
}

/* A list, even for one name: a 404 can come from a proxy, and an empty list only from the API server. */
static int none_reaches(KubeSync *sync, json_object *pv, const char *name, const char *labels, GError **error)
{
    g_autoptr(json_object) nodes =
        kube_sync_list(sync, NODE_TARGET(NULL, name, labels), keep_reaching, pv, error);

    return nodes ? json_length(nodes) == 0 : -1;
}

int removal_confirm(KubeSync *sync, json_object *pv, GError **error)
{
    bool open = false;
    g_autoptr(GPtrArray) homes = reach_homes(pv, &open);
    int lost = homes->len > 0;

    /* Any node may match an open term, and no selector can ask for a name that is no label value. */
    for (guint i = 0; i < homes->len; i++)
        open |= !g_regex_match_simple("^[[:alnum:]]([-_.[:alnum:]]{0,61}[[:alnum:]])?\\z", homes->pdata[i],
                                      G_REGEX_RAW, 0);
    if (lost && open)
        return none_reaches(sync, pv, NULL, NULL, error);
    for (guint i = 0; lost == 1 && i < homes->len; i++) {
        g_autofree char *labels = g_strconcat(HOSTNAME_LABEL "=", homes->pdata[i], NULL);
        guint first = 0;

        if (g_ptr_array_find_with_equal_func(homes, homes->pdata[i], g_str_equal, &first) && first < i)
            continue;
        lost = none_reaches(sync, pv, homes->pdata[i], NULL, error);
        if (lost == 1)
            lost = none_reaches(sync, pv, NULL, labels, error);
    }
    return lost;
}

static int retain(KubeSync *sync, const KubeTarget *target, json_object *pv, GError **error)
{
    g_autoptr(json_object) patch = json_object_new_object();
    json_object *metadata = json_child(patch, "metadata");

    json_set_text(metadata, "uid", json_text(pv, "metadata", "uid"));
    json_set_text(metadata, "resourceVersion", json_text(pv, "metadata", "resourceVersion"));
    json_set_text(json_child(metadata, "annotations"), LOST_POLICY_ANNOTATION,
                  json_text(pv, "spec", "persistentVolumeReclaimPolicy") ?: "");
    json_set_text(json_child(patch, "spec"), "persistentVolumeReclaimPolicy", "Retain");

    g_autoptr(json_object) patched = kube_sync_patch(sync, target, patch, error);

    return patched ? 1 : -1;
}

int removal_take(KubeSync *sync, RemovalStep step, json_object *pv, json_object *claim, GError **error)
{
    bool of_claim = step == REMOVAL_DELETE_CLAIM;
    KubeTarget target = of_claim ? claim_target(pv) : *PV_TARGET(.name = kube_name(pv));
    json_object *metadata = json_at(of_claim ? claim : pv, "metadata");
    KubeDeletion unchanged = { json_text(metadata, "uid"), json_text(metadata, "resourceVersion") };

    g_return_val_if_fail(step != REMOVAL_WAIT, 0);

    int taken = step == REMOVAL_RETAIN ? retain(sync, &target, pv, error)
                                       : kube_sync_delete(sync, &target, &unchanged, error);

    return kube_error_ignore(error, 404) || kube_error_ignore(error, 409) ? 0 : taken;
}
