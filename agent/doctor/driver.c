/* The order of `doctor --backend`: the cluster's objects, the server, the volumes, and a scratch volume. */
#include "agent/doctor/driver.h"

#include "agent/doctor/exercise.h"
#include "lib/base/text.h"

#define SNAPSHOT_TARGET(resource) (&(KubeTarget){ "/apis/snapshot.storage.k8s.io/v1", (resource) })
#define FIX_SERVER "do as the message says, or check the address, the credential and the network"

/* Each is NULL if it could not be read. */
typedef struct {
    json_object *classes, *snapshot_classes, *pvs, *contents;
    json_object *nodes, *node_ids; /* as in a CheckRequest */
    bool reached;
} ClusterObjects;

static void cluster_objects_clear(ClusterObjects *objects)
{
    json_object *all[] = { objects->classes, objects->snapshot_classes, objects->pvs, objects->contents,
                           objects->nodes,   objects->node_ids };

    for (size_t i = 0; i < G_N_ELEMENTS(all); i++)
        json_object_put(all[i]);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ClusterObjects, cluster_objects_clear)

static json_object *keep_of_driver(json_object *item, const void *data)
{
    const char *driver = json_text(item, "provisioner") ?: json_text(item, "driver");

    driver = driver ?: json_text(item, "spec", "csi", "driver") ?: json_text(item, "spec", "driver");
    return text_equal(driver, ((const Adoption *)data)->csi_name) ? json_object_get(item) : NULL;
}

static json_object *keep_node(json_object *node, const void *data G_GNUC_UNUSED)
{
    json_object *kept = json_object_new_object();

    json_set(kept, "metadata", json_object_get(json_at(node, "metadata")));
    json_set(kept, "spec", json_object_get(json_at(node, "spec")));
    json_set(json_child(kept, "status"), "nodeInfo", json_object_get(json_at(node, "status", "nodeInfo")));
    return kept;
}

/* Returns whether the API server is worth asking more. */
static bool check_driver(const Adoption *adoption)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(json_object) driver =
        kube_sync_get(adoption->sync, STORAGE_TARGET("csidrivers", .name = adoption->csi_name), &error);

    if (kube_error_is(error, 404))
        check_skip(adoption->checks, "csi-driver", "there is no CSIDriver %s yet", adoption->csi_name);
    else if (error)
        adoption_report_unread(adoption, kube_error_is(error, 403) ? "csi-driver" : "api", "csidrivers",
                               error);
    else if (adoption_judge_driver(adoption, driver))
        check_pass(adoption->checks, "csi-driver", "%s works as it is", adoption->csi_name);
    return !error || kube_error_is(error, 404) || kube_error_is(error, 403);
}

static void read_nodes(const Adoption *adoption, ClusterObjects *objects)
{
    g_autoptr(json_object) nodes = adoption_list(adoption, "topology", NODE_TARGET(), keep_node);
    /* Without these, a node's machine is found by its Node alone. */
    g_autoptr(json_object) csi_nodes =
        kube_sync_list(adoption->sync, STORAGE_TARGET("csinodes"), NULL, NULL, NULL);

    objects->nodes = nodes ? json_object_new_array() : NULL;
    objects->node_ids = json_object_new_object();
    json_each (node, nodes)
        if (adoption_judge_node(adoption, node))
            (void)json_object_array_add(objects->nodes, json_object_get(node));
    json_each (item, csi_nodes)
        json_set_text(
            objects->node_ids, kube_name(item),
            json_text(json_find(json_at(item, "spec", "drivers"), adoption->csi_name, "name"), "nodeID"));
    if (nodes && json_length(objects->nodes) == 0)
        check_omit(adoption->checks, "topology", "the labels against the server, since no Node has them");
}

/* All is read before the storage server is asked, which may use up the time. */
static void read_cluster(const Adoption *adoption, ClusterObjects *objects)
{
    objects->reached = adoption->sync->client && check_driver(adoption);
    if (!objects->reached)
        return;
    objects->classes =
        adoption_list(adoption, "storage-class", STORAGE_TARGET("storageclasses"), keep_of_driver);
    if (adoption->driver->volumes->topology)
        read_nodes(adoption, objects);
    adoption_check_handover(adoption);
    objects->pvs = adoption_list(adoption, "volume", PV_TARGET(), keep_of_driver);
    objects->contents =
        adoption_list(adoption, "snapshot", SNAPSHOT_TARGET("volumesnapshotcontents"), keep_of_driver);
    if (objects->contents)
        objects->snapshot_classes =
            adoption_list(adoption, "snapshot", SNAPSHOT_TARGET("volumesnapshotclasses"), keep_of_driver);
    json_object *const lists[] = { objects->classes, objects->pvs, objects->snapshot_classes };

    adoption_check_secrets(adoption->checks, lists, G_N_ELEMENTS(lists));
}

/* Whether the driver's own check has found fault with it. */
static bool is_faulted(const Checks *checks, json_object *class)
{
    g_autofree char *lead = g_strconcat(kube_name(class), " ", NULL);

    json_each (row, json_at(checks->report, "checks"))
        if (text_equal(json_text(row, "name"), "storage-class") &&
            g_str_has_prefix(json_text(row, "message"), lead))
            return true;
    return false;
}

static void check_classes(const Adoption *adoption, void *server, json_object *classes)
{
    json_each (class, classes) {
        bool sound = !is_faulted(adoption->checks, class);

        sound &= adoption_judge_parameters(adoption, server, class);
        sound &= adoption_judge_class(adoption, class);
        if (sound && adoption->server)
            check_pass(adoption->checks, "storage-class", "%s works as it is", kube_name(class));
        else if (sound)
            check_omit(adoption->checks, "storage-class", "whether the server can serve %s",
                       kube_name(class));
    }
    if (classes && json_length(classes) == 0)
        check_skip(adoption->checks, "storage-class", "none has the provisioner %s", adoption->csi_name);
}

static void check_server(Adoption *adoption, const TimedServer *server, const ClusterObjects *objects,
                         ServerFacts *facts)
{
    const CheckRequest request = { adoption->checks, facts,
                                   objects->nodes,   objects->node_ids,
                                   objects->classes, objects->snapshot_classes,
                                   objects->pvs };
    g_autoptr(GError) error = NULL;
    g_autoptr(Call) call = call_new(0);

    if (server->ops->check(server->self, call, &request, &error) == 0) {
        adoption->server = server->self;
    } else {
        bool late = g_atomic_int_get(&server->cut);

        check_fail(adoption->checks, "backend", late ? FIX_AGAIN : FIX_SERVER, "%s%s",
                   late ? "no answer within the timeout: " : "", error->message);
        check_omit(adoption->checks, "rights", "the rights to write%s, until that is put right",
                   server->ops->topology ? " and the Nodes' labels" : "");
    }
    g_autofree char *version = facts->version ? text_printable(facts->version) : NULL;

    json_set_text(json_child(adoption->checks->report, "versions"), "server", version);
}

/* The one that is named, or else the default class, or else the first. */
static json_object *choose_class(const DriverAudit *audit, json_object *classes)
{
    if (audit->storage_class)
        return json_find(classes, audit->storage_class, "metadata", "name");
    if (audit->parameters || json_length(classes) == 0)
        return NULL;
    return json_find(classes, "true", "metadata", "annotations",
                     "storageclass.kubernetes.io/is-default-class")
               ?: json_object_array_get_idx(classes, 0);
}

static void note_kubelet_version(const Adoption *adoption)
{
    g_autoptr(json_object) nodes = kube_sync_list(adoption->sync, NODE_TARGET(), keep_node, NULL, NULL);
    json_object *first = json_length(nodes) ? json_object_array_get_idx(nodes, 0) : NULL;

    json_set_text(json_child(adoption->checks->report, "versions"), "kubelet",
                  json_text(first, "status", "nodeInfo", "kubeletVersion"));
}

static void exercise(const Adoption *adoption, const DriverAudit *audit, json_object *classes,
                     ServerFacts *facts)
{
    Checks *checks = adoption->checks;
    json_object *class = choose_class(audit, classes);
    json_object *parameters = class ? json_at(class, "parameters") : audit->parameters;
    const char *needed = adoption->driver->checks.parameter;

    if (!adoption->server || facts->cannot_write) {
        check_omit(checks, "exercise", "a scratch volume, which might not be removed again");
    } else if (facts->retains) {
        check_barred(checks, "exercise", "for this run, give a copy of the config that deletes volumes",
                     "a scratch volume, which would stay for good, since the config retains volumes");
    } else if (audit->storage_class && !class) {
        check_fail(checks, "exercise", "name another with --storage-class, or give --parameter instead",
                   "no StorageClass %s with the provisioner %s was found", audit->storage_class,
                   adoption->csi_name);
    } else if (needed && !json_text(parameters, needed)) {
        check_fail(checks, "exercise",
                   "give it as --parameter KEY=VALUE, or name a class with --storage-class",
                   "a scratch volume needs the parameter %s", needed);
    } else {
        for (size_t i = json_length(facts->topologies); i-- > 0;)
            if (!adoption_allows(class, json_object_array_get_idx(facts->topologies, i)))
                (void)json_object_array_del_idx(facts->topologies, i, 1);
        json_set_text(json_child(checks->report, "exercise"), "storageClass",
                      json_text(class, "metadata", "name"));
        exercise_run(&(ExercisePlan){ checks, adoption->driver, audit->options, audit->timeout_usec, facts,
                                      parameters });
        json_each (other, classes)
            if (other != class)
                check_omit(checks, "exercise", "a volume of the class %s; --storage-class chooses it",
                           kube_name(other));
    }
}

int doctor_driver(Adoption *adoption, const DriverAudit *audit)
{
    Checks *checks = adoption->checks;
    g_autoptr(GError) error = NULL;
    gint64 start = g_get_monotonic_time();
    g_autoptr(TimedServer) server =
        timed_server_open(adoption->driver, &audit->options, audit->timeout_usec, &error);

    if (!server) {
        check_fail(checks, "config", "give the controller's config and variables, or correct them", "%s",
                   error->message);
        return -1;
    }
    if (audit->clean_up) {
        exercise_clean_up(&(ExercisePlan){ checks, adoption->driver, audit->options, audit->timeout_usec },
                          audit->clean_up);
        return 0;
    }
    g_auto(ClusterObjects) objects = { 0 };
    g_autoptr(json_object) topologies = json_object_new_array();
    ServerFacts facts = { .topologies = topologies };

    /* A silent API server must leave time for the storage server. */
    adoption->sync->deadline = start + audit->timeout_usec / 2;
    read_cluster(adoption, &objects);
    if (objects.reached && audit->exercise)
        note_kubelet_version(adoption);
    adoption->sync->deadline = server->deadline;
    adoption->nodes = objects.nodes;
    if (adoption->sync->client && !objects.reached)
        check_omit(checks, "api", "the cluster's Nodes, classes, volumes and pods");
    check_server(adoption, server, &objects, &facts);
    check_classes(adoption, server->self, objects.classes);
    if (objects.pvs)
        adoption_check_volumes(adoption, objects.pvs);
    if (objects.contents)
        adoption_check_snapshots(adoption, objects.contents);
    if (audit->exercise)
        exercise(adoption, audit, objects.classes, &facts);
    else
        check_omit(checks, "exercise", "whether a volume can be made and deleted; --exercise tries that");
    check_omit(checks, "attach",
               "whether a node can attach and mount a volume; `diskwarden smoke` tries that");
    g_free(facts.version);
    return 0;
}
