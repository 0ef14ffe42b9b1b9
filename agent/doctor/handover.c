/* Who serves a driver's name at present, and what is in the way of handing it over, in either direction. */
#include "agent/doctor/adoption.h"

#include "lib/base/text.h"
#include "provisioner/control/objects.h"

#define MAX_NAMED 10
#define MAX_HOST_NAME 63

static char *some_of(GHashTable *names)
{
    g_autoptr(GList) sorted = g_list_sort(g_hash_table_get_keys(names), (GCompareFunc)g_strcmp0);
    GString *text = g_string_new(NULL);
    unsigned count = 0;

    for (GList *each = sorted; each && count < MAX_NAMED; each = each->next)
        g_string_append_printf(text, "%s%s", count++ ? ", " : "", (char *)each->data);
    if (count < g_hash_table_size(names))
        g_string_append_printf(text, " and %u more", g_hash_table_size(names) - count);
    return g_string_free(text, FALSE);
}

void adoption_check_secrets(Checks *checks, json_object *const *lists, size_t count)
{
    g_autoptr(GHashTable) secrets = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

    for (size_t i = 0; i < count; i++)
        json_each (item, lists[i])
            adoption_controller_secrets(item, secrets);
    g_autofree char *names = some_of(secrets);

    if (*names)
        check_warn(
            checks, "secrets",
            "see that the config's own credential does for those volumes, and keep the Secrets for a way "
            "back",
            "classes or PVs name these Secrets for a controller: %s", names);
}

static const char *namespace_of(json_object *object)
{
    return json_text(object, "metadata", "namespace") ?: "";
}

static void add_name(GHashTable *names, json_object *object)
{
    g_hash_table_add(names, g_strconcat(namespace_of(object), "/", kube_name(object), NULL));
}

/* Our identity in a Lease is the host name and more after "_". A sidecar's holds the host name too. */
static bool is_holder(json_object *pods, const char *identity)
{
    json_each (pod, pods) {
        const char *node = json_flag(pod, "spec", "hostNetwork") ? json_text(pod, "spec", "nodeName") : NULL;
        g_autofree char *host = g_strndup(node ?: kube_name(pod), MAX_HOST_NAME);

        if (strstr(identity, host))
            return true;
    }
    return false;
}

/* A Lease keeps a second controller out only within its namespace, which is that of the pods. */
static void check_leases(const Adoption *adoption, json_object *ours)
{
    const char *namespace = namespace_of(json_object_array_get_idx(ours, 0));
    unsigned held = 0;

    json_each (pod, ours) {
        if (text_equal(namespace_of(pod), namespace))
            continue;
        check_fail(adoption->checks, "controller", "remove one of them",
                   "controllers for %s run in the namespaces %s and %s, so no Lease keeps both from acting",
                   adoption->csi_name, namespace, namespace_of(pod));
        return;
    }
    for (ControlRole role = 0; role < ROLES; role++) {
        g_autofree char *name = role_lease_name(role, adoption->csi_name);
        g_autoptr(GError) error = NULL;
        g_autoptr(json_object) lease =
            kube_sync_get(adoption->sync,
                          &(KubeTarget){ "/apis/coordination.k8s.io/v1", "leases", namespace, name }, &error);
        const char *holder = json_text(lease, "spec", "holderIdentity") ?: "";

        if (error && !kube_error_is(error, 404)) {
            adoption_report_unread(adoption, "controller", "leases", error);
            return;
        }
        if (is_holder(ours, holder)) {
            held++;
        } else if (role != ROLE_SNAPSHOTTER) { /* A controller may do without snapshots. */
            check_warn(
                adoption->checks, "controller",
                "stop the old driver's controller and wait 15 seconds, or read the log of diskwarden's",
                "the Lease %s/%s is held by %s, so diskwarden does not do that work yet", namespace, name,
                *holder ? holder : "nobody");
            return;
        }
    }
    check_pass(adoption->checks, "controller", "diskwarden's pods in %s hold %u Leases of %s", namespace,
               held, adoption->csi_name);
}

static json_object *keep_pod(json_object *pod, const void *adoption)
{
    return adoption_pod_role(adoption, pod) != POD_UNRELATED ? json_object_get(pod) : NULL;
}

static void check_pods(const Adoption *adoption)
{
    g_autoptr(json_object) pods = adoption_list(adoption, "old-driver", POD_TARGET(), keep_pod);
    g_autoptr(GHashTable) old = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(json_object) ours = json_object_new_array();

    json_each (pod, pods) {
        if (adoption_pod_role(adoption, pod) == POD_OF_OUR_CONTROLLER)
            (void)json_object_array_add(ours, json_object_get(pod));
        else
            add_name(old, pod);
    }
    g_autofree char *names = some_of(old);
    bool installed = json_length(ours) > 0;

    /* Before an adoption, that is as it should be. */
    if (*names)
        check_flag(adoption->checks, installed ? CHECK_FAIL : CHECK_WARN, "old-driver",
                   "stop its Deployment and DaemonSet before diskwarden takes the name; mounts stay",
                   "another driver serves %s%s: pods %s", adoption->csi_name,
                   installed ? " beside diskwarden's controller" : "", names);
    else if (pods)
        check_pass(adoption->checks, "old-driver", "no pod of another driver serves %s", adoption->csi_name);
    if (installed)
        check_leases(adoption, ours);
}

static json_object *keep_claim(json_object *claim, const void *adoption)
{
    json_object *metadata = json_at(claim, "metadata"), *annotations = json_at(metadata, "annotations");
    const char *driver = json_text(annotations, "volume.kubernetes.io/storage-provisioner")
                             ?: json_text(annotations, "volume.beta.kubernetes.io/storage-provisioner");
    bool ours = !driver || text_equal(driver, ((const Adoption *)adoption)->csi_name);

    return ours && json_has_text(json_at(metadata, "finalizers"), PROVISIONING) ? json_object_get(claim)
                                                                                : NULL;
}

/* No other driver removes that finalizer, or the volume that may be behind it. */
static void check_claims(const Adoption *adoption)
{
    g_autoptr(json_object) claims = adoption_list(adoption, "claims", CLAIM_TARGET(), keep_claim);
    g_autoptr(GHashTable) unfinished = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

    json_each (claim, claims)
        add_name(unfinished, claim);
    g_autofree char *names = some_of(unfinished);

    if (*names)
        check_warn(
            adoption->checks, "claims",
            "before you go back to another driver, let diskwarden's controller run until they are bound, "
            "or delete them while it runs; their Events say what holds them up",
            "these claims have the finalizer " PROVISIONING ", so their volumes may be half made: %s", names);
    else if (claims)
        check_pass(adoption->checks, "claims", "none has the finalizer " PROVISIONING);
}

void adoption_check_handover(const Adoption *adoption)
{
    check_pods(adoption);
    check_claims(adoption);
}
