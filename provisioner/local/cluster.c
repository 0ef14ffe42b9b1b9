#include "provisioner/local/cluster.h"

#include "lib/base/backoff.h"
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/kube/cache.h"

struct Cluster {
    KubeClient *client;
    void (*progress)(void *data);
    void *data;

    Node node;
    gint64 reading; /* 0, or when the read in flight began */
    gint64 read;    /* when the last good one began */
    GError *node_error;
    unsigned failures;
    guint retry;
    char *taint;
    bool taint_pending;

    KubeCache *classes;
    StorageClass *found; /* the last result of cluster_storage_class() */
    char *classes_problem;
    unsigned changes;
};

static void read_node(Cluster *cluster);

static gboolean on_retry(void *data)
{
    Cluster *cluster = data;

    cluster->retry = 0;
    read_node(cluster);
    return G_SOURCE_REMOVE;
}

static void retry_later(Cluster *cluster)
{
    if (!cluster->retry)
        cluster->retry = g_timeout_add(backoff_ms(++cluster->failures, 250, 10000), on_retry, cluster);
}

static void on_untainted(json_object *object G_GNUC_UNUSED, const GError *error, void *data)
{
    Cluster *cluster = data;

    if (!error) {
        log_info("removed the taint %s from the Node", cluster->taint);
        return;
    }
    log_warning("cannot remove the taint %s from the Node: %s", cluster->taint, error->message);
    cluster->taint_pending = error->code != 403;
    if (cluster->taint_pending)
        retry_later(cluster);
}

static void untaint(Cluster *cluster, json_object *node)
{
    json_object *taints = json_at(node, "spec", "taints");
    size_t before = json_length(taints);

    cluster->taint_pending = false;
    for (size_t i = before; i-- > 0;)
        if (text_equal(json_text(json_object_array_get_idx(taints, i), "key"), cluster->taint))
            (void)json_object_array_del_idx(taints, i, 1);
    if (json_length(taints) < before)
        kube_update(cluster->client, NODE_TARGET(.name = cluster->node.name), node, on_untainted, cluster);
}

static void take_node(Cluster *cluster, json_object *object)
{
    Node *node = &cluster->node;

    cluster->changes += text_set(&node->uid, json_text(object, "metadata", "uid"));
    text_set(&node->machine, node_machine(object));
    node->relabelled +=
        node->labels && !json_object_equal(node->labels, json_at(object, "metadata", "labels"));
    json_object_put(node->labels);
    node->labels = json_object_get(json_at(object, "metadata", "labels"));
    /* Our PVs still name the last hostname, should the label be taken off. */
    text_set(&node->hostname, json_text(node->labels, HOSTNAME_LABEL) ?: node->hostname);
    node->ready_since = node_ready_since(object);
    if (cluster->taint_pending)
        untaint(cluster, object);
    else
        cluster->failures = 0;
}

static void on_node(json_object *object, const GError *error, void *data)
{
    Cluster *cluster = data;
    g_autoptr(GError) failure = error ? g_error_copy(error) : NULL;

    if (!error && !json_text(object, "metadata", "labels", HOSTNAME_LABEL))
        failure = g_error_new_literal(KUBE_ERROR, 404, "it has no label " HOSTNAME_LABEL);
    g_prefix_error(&failure, "Node %s: ", cluster->node.name);
    if (failure && (!cluster->node_error || cluster->node_error->code != failure->code))
        log_warning("%s", failure->message);
    g_clear_error(&cluster->node_error);
    if (failure) {
        cluster->node_error = g_steal_pointer(&failure);
        retry_later(cluster);
    } else {
        cluster->read = cluster->reading;
        take_node(cluster, object);
    }
    cluster->reading = 0;
    cluster->progress(cluster->data);
}

static void read_node(Cluster *cluster)
{
    if (cluster->reading || cluster->retry)
        return;
    cluster->reading = g_get_monotonic_time();
    kube_get(cluster->client, NODE_TARGET(.name = cluster->node.name), on_node, cluster);
}

bool cluster_confirm_node(Cluster *cluster, gint64 since)
{
    if (cluster->read >= since)
        return true;
    read_node(cluster);
    return false;
}

void cluster_remove_taint(Cluster *cluster, const char *key)
{
    if (!text_set(&cluster->taint, key))
        return;
    cluster->taint_pending = true;
    read_node(cluster);
}

static void on_class(const char *name G_GNUC_UNUSED, json_object *before G_GNUC_UNUSED,
                     json_object *after G_GNUC_UNUSED, void *data)
{
    Cluster *cluster = data;

    cluster->changes++;
    cluster->progress(cluster->data);
}

static void on_classes_synced(void *data)
{
    Cluster *cluster = data;

    text_set(&cluster->classes_problem, NULL);
    cluster->progress(cluster->data);
}

static void on_classes_failed(const GError *error, void *data)
{
    Cluster *cluster = data;

    if (!cluster->classes_problem)
        log_warning("cannot follow the storage classes: %s", error->message);
    text_set(&cluster->classes_problem, error->message);
    cluster->progress(cluster->data);
}

Cluster *cluster_new(KubeClient *client, const char *node_name, void (*progress)(void *data), void *data)
{
    static const KubeField fields[] = { { { "reclaimPolicy" } }, { { "mountOptions" } }, { { 0 } } };
    static const KubeCacheType type = { fields, .changed = on_class, .synced = on_classes_synced,
                                        .failed = on_classes_failed };
    Cluster *cluster = g_new(Cluster, 1);

    *cluster =
        (Cluster){ .client = client, .progress = progress, .data = data, .node.name = g_strdup(node_name) };
    read_node(cluster);
    cluster->found = g_new0(StorageClass, 1);
    cluster->classes = kube_cache_new(client, STORAGE_TARGET("storageclasses"), &type, cluster);
    return cluster;
}

void cluster_free(Cluster *cluster)
{
    if (!cluster)
        return;
    kube_cache_free(cluster->classes);
    g_clear_handle_id(&cluster->retry, g_source_remove);
    g_free(cluster->found->policy);
    json_object_put(cluster->found->mount_options);
    g_free(cluster->found);
    g_clear_error(&cluster->node_error);
    g_free(cluster->classes_problem);
    g_free(cluster->taint);
    g_free(cluster->node.name);
    g_free(cluster->node.uid);
    g_free(cluster->node.hostname);
    g_free(cluster->node.machine);
    json_object_put(cluster->node.labels);
    g_free(cluster);
}

unsigned cluster_changes(const Cluster *cluster)
{
    return cluster->changes + cluster->node.relabelled;
}

const Node *cluster_node(const Cluster *cluster)
{
    return &cluster->node;
}

const GError *cluster_node_error(const Cluster *cluster)
{
    return cluster->node_error;
}

bool cluster_knows_classes(const Cluster *cluster)
{
    return kube_cache_has_synced(cluster->classes);
}

const char *cluster_classes_problem(const Cluster *cluster)
{
    return cluster->classes_problem;
}

const StorageClass *cluster_storage_class(const Cluster *cluster, const char *name, GError **error)
{
    g_autoptr(json_object) object = kube_cache_get(cluster->classes, name);
    StorageClass *class = cluster->found;

    text_set(&class->policy, json_text(object, "reclaimPolicy") ?: "Delete");
    json_object_put(class->mount_options);
    class->mount_options = json_object_get(json_at(object, "mountOptions"));
    if (!object)
        dw_fail(error, ENOENT, "there is no StorageClass %s", name);
    else if (!text_equal(class->policy, "Delete") && !text_equal(class->policy, "Retain"))
        dw_fail(error, EINVAL, "StorageClass %s has the reclaim policy %s", name, class->policy);
    else
        return class;
    return NULL;
}
