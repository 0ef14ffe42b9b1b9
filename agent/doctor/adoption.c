#include "agent/doctor/adoption.h"

#include "agent/doctor/trouble.h"
#include "lib/base/text.h"
#include "provisioner/drivers/fs_kinds.h"
#include "provisioner/drivers/unread.h"

#include <string.h>

#define PREFIX "csi.storage.k8s.io/"
#define FIX_DRIVER "delete the CSIDriver and let the chart make it again, which leaves mounted volumes alone"
#define FIX_MOVE "copy its data to a new claim first, or keep the old driver and give ours another name"

static unsigned findings(const Adoption *adoption)
{
    return adoption->checks->failures + adoption->checks->warnings;
}

bool adoption_judge_driver(const Adoption *adoption, json_object *csi_driver)
{
    json_object *spec = json_at(csi_driver, "spec");
    unsigned before = findings(adoption);

    if (!json_flag(spec, "attachRequired"))
        check_fail(adoption->checks, "csi-driver", FIX_DRIVER,
                   "%s has attachRequired: false, so nothing keeps a volume from two nodes at once",
                   adoption->csi_name);
    if (json_has_text(json_at(spec, "volumeLifecycleModes"), "Ephemeral"))
        check_warn(adoption->checks, "csi-driver",
                   "give such pods an `ephemeral` volume with a claim template",
                   "%s allows inline volumes, which diskwarden does not serve", adoption->csi_name);
    if (json_flag(spec, "storageCapacity") && !adoption->driver->checks.publishes_capacity)
        check_warn(
            adoption->checks, "csi-driver", "set it to false, or give the provisioner --enable-capacity",
            "%s has storageCapacity: true, and the chart publishes none for %s, so pods may stay Pending",
            adoption->csi_name, adoption->driver->name);
    return findings(adoption) == before;
}

static bool is_set(const char *flag)
{
    static const char *const off[] = { "", "0", "false", "no", "off" };

    return flag && text_lookup(off, G_N_ELEMENTS(off), flag, NULL) < 0;
}

static bool can_format(const char *fs_type)
{
    return !fs_type || !*fs_type || fs_kind_find(fs_type);
}

/* A class's parameters become the attributes of its PVs, so the node driver can read either. */
static void judge_settings(const Adoption *adoption, const char *check, json_object *object,
                           json_object *settings, const char *fix)
{
    const NodeOps *node = adoption->driver->node;
    g_autoptr(GPtrArray) unused = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GError) error = NULL;

    if (node->tune && node->tune(&(NodeVolume){ "", settings }, "ext4", unused, unused, &error) < 0)
        check_fail(adoption->checks, check, fix, "%s: %s", kube_name(object), error->message);
    for (const char *const *key = adoption->driver->checks.unsupported; *key; key++)
        if (is_set(json_text(settings, *key)))
            check_fail(adoption->checks, check, fix, "%s has %s: %s, which diskwarden does not support",
                       kube_name(object), *key, json_text(settings, *key));
}

/* Of a class or a PV. */
static json_object *terms_of(json_object *object)
{
    return json_at(object, "allowedTopologies")
               ?: json_at(object, "spec", "nodeAffinity", "required", "nodeSelectorTerms");
}

static json_object *conditions_of(json_object *term)
{
    return json_at(term, "matchLabelExpressions") ?: json_at(term, "matchExpressions");
}

bool adoption_allows(json_object *object, json_object *labels)
{
    json_each (term, terms_of(object)) {
        bool fits = true;

        json_each (condition, conditions_of(term)) {
            const char *value = json_text(labels, json_text(condition, "key") ?: "");

            if (value && text_equal(json_text(condition, "operator") ?: "In", "In"))
                fits &= json_has_text(json_at(condition, "values"), value);
        }
        if (fits)
            return true;
    }
    return json_length(terms_of(object)) == 0;
}

static void judge_topology(const Adoption *adoption, const char *check, json_object *object)
{
    bool usable = json_length(adoption->nodes) == 0;

    json_each (node, adoption->nodes)
        usable = usable || adoption_allows(object, json_at(node, "metadata", "labels"));
    if (!usable)
        check_warn(adoption->checks, check, "add a node there, or correct the Nodes' labels",
                   "%s asks for a place where no Node is: %s", kube_name(object),
                   json_format(terms_of(object)));
    json_each (term, terms_of(object)) {
        json_each (condition, conditions_of(term)) {
            const char *key = json_text(condition, "key") ?: "";

            if (g_strv_contains(adoption->driver->checks.topology_keys, key))
                continue;
            check_warn(adoption->checks, check, "see to it that every new node gets that label",
                       "%s asks for the node label %s, which diskwarden does not set by default",
                       kube_name(object), key);
            return;
        }
    }
}

static const char *class_check(const Adoption *adoption)
{
    return adoption->class_check ?: "storage-class";
}

bool adoption_judge_class(const Adoption *adoption, json_object *class)
{
    json_object *parameters = json_at(class, "parameters");
    const char *needed = adoption->driver->checks.parameter;
    const char *fs_type = json_text(parameters, PREFIX "fstype") ?: json_text(parameters, "fsType");
    const char *check = class_check(adoption);
    unsigned before = findings(adoption);

    fs_type = fs_type ?: json_text(parameters, "fstype");
    if (!can_format(fs_type))
        check_fail(adoption->checks, check, "create the class anew with one of those",
                   "%s has the filesystem %s; diskwarden makes " FS_KINDS, kube_name(class), fs_type);
    judge_settings(adoption, check, class, parameters, "create the class anew without that");
    if (needed && !json_text(parameters, needed))
        check_fail(adoption->checks, check, "create the class anew with it", "%s lacks the parameter %s",
                   kube_name(class), needed);
    judge_topology(adoption, check, class);
    return findings(adoption) == before;
}

bool adoption_judge_parameters(const Adoption *adoption, void *server, json_object *class)
{
    g_autoptr(GPtrArray) keys =
        driver_unread_parameters(adoption->driver->volumes, server, json_at(class, "parameters"), false);

    for (guint i = 0; i < keys->len; i++)
        check_flag(adoption->checks, unread_fate(keys->pdata[i]) == UNREAD_REFUSED ? CHECK_FAIL : CHECK_WARN,
                   class_check(adoption), "create the class anew without that",
                   "%s has the parameter %s, which diskwarden does not know", kube_name(class),
                   (const char *)keys->pdata[i]);
    return keys->len == 0;
}

bool adoption_judge_volume(const Adoption *adoption, json_object *pv)
{
    json_object *spec = json_at(pv, "spec"), *attributes = json_at(spec, "csi", "volumeAttributes");
    const char *transport = json_text(attributes, "node_attach_driver");
    bool block = text_equal(json_text(spec, "volumeMode"), "Block");
    unsigned before = findings(adoption);

    if (!block && !can_format(json_text(spec, "csi", "fsType")))
        check_warn(adoption->checks, "volume", "see that a pod has used it, and try such a volume first",
                   "%s has the filesystem %s, which diskwarden mounts but does not make", kube_name(pv),
                   json_text(spec, "csi", "fsType"));
    judge_settings(adoption, "volume", pv, attributes, FIX_MOVE);
    if (transport && !text_equal(transport, "iscsi"))
        check_fail(adoption->checks, "volume", FIX_MOVE, "%s is shared by %s; diskwarden serves only iSCSI",
                   kube_name(pv), transport);
    if (json_has_text(json_at(spec, "accessModes"), "ReadWriteMany") ||
        json_has_text(json_at(spec, "accessModes"), "ReadOnlyMany"))
        check_fail(adoption->checks, "volume", FIX_MOVE,
                   "%s is for many nodes; diskwarden attaches a volume to one at a time", kube_name(pv));
    if (json_text(spec, "volumeAttributesClassName"))
        check_warn(adoption->checks, "volume", "change such settings on the server from now on",
                   "%s has a VolumeAttributesClass, which diskwarden does not apply", kube_name(pv));
    judge_topology(adoption, "volume", pv);
    return findings(adoption) == before;
}

bool adoption_judge_node(const Adoption *adoption, json_object *node)
{
    const DriverChecks *needs = &adoption->driver->checks;
    json_object *labels = json_at(node, "metadata", "labels");

    for (size_t i = 0; i < G_N_ELEMENTS(needs->node_labels) && needs->node_labels[i][0]; i++) {
        const char *const *keys = needs->node_labels[i];

        if (json_text(labels, keys[0]) || json_text(labels, keys[1]))
            continue;
        check_warn(
            adoption->checks, "topology",
            "label the node, or run the cloud's controller manager; if it is no VM of that cloud, keep "
            "the driver off it",
            "Node %s has neither of the labels %s and %s, so it can use no volume", kube_name(node), keys[0],
            keys[1]);
        return false;
    }
    return true;
}

static void add_secret(GHashTable *secrets, const char *namespace, const char *name)
{
    if (name && *name)
        g_hash_table_add(secrets, g_strconcat(namespace ?: "", "/", name, NULL));
}

void adoption_controller_secrets(json_object *object, GHashTable *secrets)
{
    static const char *const references[] = { "controllerPublishSecretRef", "controllerExpandSecretRef" };
    static const char *const calls[] = { "", "provisioner-", "controller-publish-", "controller-expand-",
                                         "snapshotter-" };
    json_object *annotations = json_at(object, "metadata", "annotations");

    add_secret(secrets, json_text(annotations, "volume.kubernetes.io/provisioner-deletion-secret-namespace"),
               json_text(annotations, "volume.kubernetes.io/provisioner-deletion-secret-name"));
    for (size_t i = 0; i < G_N_ELEMENTS(references); i++)
        add_secret(secrets, json_text(object, "spec", "csi", references[i], "namespace"),
                   json_text(object, "spec", "csi", references[i], "name"));
    for (size_t i = 0; i < G_N_ELEMENTS(calls); i++) {
        g_autofree char *name = g_strconcat(PREFIX, calls[i], "secret-name", NULL);
        g_autofree char *namespace = g_strconcat(name, "space", NULL);

        add_secret(secrets, json_text(object, "parameters", namespace),
                   json_text(object, "parameters", name));
    }
}

static PodRole container_role(const Adoption *adoption, json_object *container)
{
    g_autofree char *ours = g_strconcat("--driver-name=", adoption->csi_name, NULL);
    g_autofree char *theirs = g_strconcat("--csi-name=", adoption->csi_name, NULL);
    g_autofree char *socket_dir = g_strconcat("/plugins/", adoption->csi_name, "/", NULL);
    const char *old_image = adoption->driver->replaces.image;
    json_object *args = json_at(container, "args");

    if (json_has_text(args, "controller") && json_has_text(args, ours))
        return POD_OF_OUR_CONTROLLER;
    if (json_has_text(args, theirs) ||
        (old_image && text_equal(adoption->csi_name, adoption->driver->csi_name) &&
         strstr(json_text(container, "image") ?: "", old_image)))
        return POD_OF_OLD_DRIVER;
    /* A registrar gives a node plugin away, whatever its image is called. */
    json_each (item, args) {
        const char *arg = json_as_text(item) ?: "";

        if (strstr(arg, "-kubelet-registration-path=") && strstr(arg, socket_dir))
            return POD_OF_OLD_DRIVER;
    }
    return POD_UNRELATED;
}

PodRole adoption_pod_role(const Adoption *adoption, json_object *pod)
{
    const char *phase = json_text(pod, "status", "phase");
    PodRole role = POD_UNRELATED;

    if (text_equal(phase, "Succeeded") || text_equal(phase, "Failed"))
        return role;
    json_each (container, json_at(pod, "spec", "containers"))
        if (role == POD_UNRELATED)
            role = container_role(adoption, container);
    return role;
}

/* In a controller's pod, some of these objects are rightly out of reach. */
void adoption_report_unread(const Adoption *adoption, const char *check, const char *resource,
                            const GError *error)
{
    g_autofree char *what = g_strconcat("read ", resource, NULL);

    if (kube_error_is(error, 403))
        check_barred(adoption->checks, check, "run this with an admin's --kubeconfig",
                     "this account may not %s", what);
    else
        check_request(adoption->checks, check, what, error);
}

json_object *adoption_list(const Adoption *adoption, const char *check, const KubeTarget *target,
                           KubeKeep keep)
{
    g_autoptr(GError) error = NULL;
    json_object *items = kube_sync_list(adoption->sync, target, keep, adoption, &error);

    if (kube_error_is(error, 404))
        return json_object_new_array();
    if (!items)
        adoption_report_unread(adoption, check, target->resource, error);
    return items;
}
