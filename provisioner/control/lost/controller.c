/* The cache of Nodes only starts and cancels timers. What is deleted rests on the reads in removal.c. */
#include "provisioner/control/lost/controller.h"

#include "lib/base/text.h"
#include "lib/daemon/daemon.h"
#include "lib/kube/cache.h"
#include "lib/kube/election.h"
#include "lib/kube/events.h"
#include "lib/kube/queue.h"
#include "provisioner/control/lost/removal.h"

#define COMPONENT "diskwarden-node-cleanup"
/* The key in the queue that lists the PVs. Every other is the UID of a lost PV. */
#define LIST_KEY "all PVs"
/* A PV that is made after its node has gone waits for the next list. */
#define LIST_PERIOD (5 * G_TIME_SPAN_MINUTE)
#define FIRST_RETRY_MS 60
#define LONGEST_RETRY_MS 30000
#define PREFIX "local_volume_node_cleanup_"

/* Each pair is for success and for failure. */
static const Metric pv_deletions[] = {
    { PREFIX "persistentvolume_delete_total",
      METRIC_COUNTER,
      "PVs of lost nodes that were deleted.",
      { "phase" } },
    { PREFIX "persistentvolume_delete_failed_total",
      METRIC_COUNTER,
      "Failures to delete such a PV.",
      { "phase" } },
};
static const Metric claim_deletions[] = {
    { PREFIX "persistentvolumeclaim_delete_total", METRIC_COUNTER,
      "Claims on lost nodes that were deleted." },
    { PREFIX "persistentvolumeclaim_delete_failed_total", METRIC_COUNTER,
      "Failures to delete such a claim, or to set its PV to Retain first." },
};
static const Metric lost_volumes = { "diskwarden_lost_volumes", METRIC_GAUGE, "PVs that no node reaches." };

/* A PV that no node reaches, and its timer. */
typedef struct {
    json_object *pv;
    gint64 due;
} LostVolume;

/* What the queue's one worker is doing. Meanwhile the main loop only reads `uid` and interrupts `sync`. */
typedef struct {
    KubeSync sync; /* with no client between two tasks */
    char *uid;     /* NULL for the list */
    char *name;
    json_object *read; /* the PV as it is now, or those of the list that are lost */
    bool reached;      /* a fresh read found a node for it */
    RemovalStep step;  /* that was taken or refused */
    GError *error;
} CleanupTask;

typedef struct {
    Daemon daemon;
    KubeClient *client;
    NodeCleanupOptions options;
    KubeCache *nodes;
    json_object *node_list; /* a copy of `nodes`, or NULL until it is needed */
    KubeQueue *queue;
    KubeElection *election; /* may be NULL */
    KubeEvents *events;
    GHashTable *lost; /* the PV's UID -> LostVolume */
    CleanupTask task;
    char *nodes_problem; /* why `nodes` cannot be trusted, or NULL */
    char *list_problem;
} NodeCleanup;

static void lost_volume_free(void *data)
{
    json_object_put(((LostVolume *)data)->pv);
    g_free(data);
}

static bool may_remove(const NodeCleanup *cleanup)
{
    return !cleanup->election || kube_election_leads(cleanup->election) ||
           kube_election_error(cleanup->election);
}

/* Follows whatever may have cancelled a timer or ended our lead. An interrupted task begins no write. */
static void review_task(NodeCleanup *cleanup)
{
    CleanupTask *task = &cleanup->task;

    if (task->uid && !(g_hash_table_contains(cleanup->lost, task->uid) && may_remove(cleanup)))
        task->sync.interrupted = true;
}

/* A node may come and go while we cannot see, so all timers start anew afterwards. */
static void distrust_nodes(NodeCleanup *cleanup, const char *why)
{
    text_set(&cleanup->nodes_problem, why);
    g_hash_table_remove_all(cleanup->lost);
    review_task(cleanup);
}

static gboolean is_reached(void *uid G_GNUC_UNUSED, void *value, void *node)
{
    const LostVolume *volume = value;

    if (!reach_from(volume->pv, kube_name(node), json_at(node, "metadata", "labels")))
        return FALSE;
    log_info("PV %s stays: node %s reaches it", kube_name(volume->pv), kube_name(node));
    return TRUE;
}

static void on_node(const char *name G_GNUC_UNUSED, json_object *before, json_object *after, void *data)
{
    NodeCleanup *cleanup = data;

    g_clear_pointer(&cleanup->node_list, json_object_put);
    if (before)
        kube_queue_add(cleanup->queue, LIST_KEY, 0);
    if (after)
        g_hash_table_foreach_remove(cleanup->lost, is_reached, after);
    review_task(cleanup);
}

static void on_listing(void *data)
{
    NodeCleanup *cleanup = data;

    distrust_nodes(cleanup, cleanup->nodes_problem ?: "the Nodes are being listed");
}

static void on_synced(void *data)
{
    NodeCleanup *cleanup = data;

    text_set(&cleanup->nodes_problem, NULL);
    kube_queue_add(cleanup->queue, LIST_KEY, 0);
}

static void on_failed(const GError *error, void *data)
{
    NodeCleanup *cleanup = data;
    g_autofree char *why = g_strdup_printf("cannot follow the Nodes: %s", error->message);

    if (!text_equal(why, cleanup->nodes_problem))
        log_warning("%s; nothing is removed until that ends", why);
    distrust_nodes(cleanup, why);
}

static void on_election(void *data)
{
    NodeCleanup *cleanup = data;
    const GError *error = kube_election_error(cleanup->election);
    g_autoptr(GList) uids = g_hash_table_get_keys(cleanup->lost);

    if (error)
        log_debug("working without a Lease: %s", error->message);
    else
        log_info("%s the Lease", may_remove(cleanup) ? "this replica holds" : "this replica waits for");
    review_task(cleanup);
    for (const GList *uid = uids; uid; uid = uid->next)
        kube_queue_add(cleanup->queue, uid->data, 0);
}

static bool is_lost(NodeCleanup *cleanup, json_object *pv)
{
    g_autoptr(GPtrArray) homes = reach_homes(pv, NULL);

    if (cleanup->nodes_problem || homes->len == 0 || !json_text(pv, "metadata", "uid") ||
        !g_strv_contains((const char *const *)cleanup->options.classes,
                         json_text(pv, "spec", "storageClassName") ?: ""))
        return false;
    for (guint i = 0; i < homes->len; i++)
        if (kube_cache_contains(cleanup->nodes, homes->pdata[i]))
            return false;
    cleanup->node_list = cleanup->node_list ?: kube_cache_list(cleanup->nodes);
    json_each (node, cleanup->node_list)
        if (reach_from(pv, kube_name(node), json_at(node, "metadata", "labels")))
            return false;
    return true;
}

static json_object *keep_lost(json_object *pv, const void *cleanup)
{
    return is_lost((NodeCleanup *)cleanup, pv) ? json_object_get(pv) : NULL;
}

static void announce(const NodeCleanup *cleanup, json_object *pv)
{
    g_autoptr(GPtrArray) homes = reach_homes(pv, NULL);
    json_object *claim = json_at(pv, "spec", "claimRef");
    g_autofree char *message = g_strdup_printf(
        "node %s of PV %s is gone; unless it returns within %.0f s, the volume and its claim are given up",
        (char *)homes->pdata[0], kube_name(pv), (double)cleanup->options.after_usec / G_USEC_PER_SEC);

    log_warning("%s", message);
    if (text_equal(json_text(pv, "status", "phase"), "Bound") && json_text(claim, "name"))
        kube_events_emit(cleanup->events,
                         &(KubeEvent){ "PersistentVolumeClaim", json_text(claim, "name"),
                                       json_text(claim, "uid"), true, "ReferencedNodeDeleted", message,
                                       json_text(claim, "namespace") });
}

static void take_list(NodeCleanup *cleanup, json_object *pvs, const GError *error)
{
    g_autofree char *why = error ? g_strdup_printf("cannot list the PVs: %s", error->message) : NULL;

    if (text_set(&cleanup->list_problem, why) && error && !cleanup->daemon.stopping)
        log_warning("%s", why);
    if (error)
        g_hash_table_remove_all(cleanup->lost);
    json_each (pv, pvs) {
        const char *uid = json_text(pv, "metadata", "uid");

        /* Its node may have returned while the list went on. */
        if (g_hash_table_contains(cleanup->lost, uid) || !is_lost(cleanup, pv))
            continue;
        LostVolume volume = { json_object_get(pv), g_get_monotonic_time() + cleanup->options.after_usec };

        g_hash_table_insert(cleanup->lost, g_strdup(uid), g_memdup2(&volume, sizeof volume));
        kube_queue_add(cleanup->queue, uid, cleanup->options.after_usec);
        announce(cleanup, pv);
    }
}

static void report(const NodeCleanup *cleanup, RemovalStep step, json_object *pv, const GError *error)
{
    Registry *counters = cleanup->daemon.counters;

    if (step == REMOVAL_DELETE_PV)
        registry_add(counters, &pv_deletions[error != NULL], 1, json_text(pv, "status", "phase"));
    else if (step == REMOVAL_DELETE_CLAIM || error)
        registry_add(counters, &claim_deletions[error != NULL], 1);
    if (error)
        return;
    if (step == REMOVAL_RETAIN)
        log_info("set the reclaim policy of PV %s to Retain", kube_name(pv));
    else if (step == REMOVAL_DELETE_PV)
        log_info("deleted PV %s", kube_name(pv));
    else
        log_info("deleted claim %s/%s of PV %s", json_text(pv, "spec", "claimRef", "namespace"),
                 json_text(pv, "spec", "claimRef", "name"), kube_name(pv));
}

static void *start_task(const char *key, void *data)
{
    NodeCleanup *cleanup = data;
    const LostVolume *volume = g_hash_table_lookup(cleanup->lost, key);
    gint64 left = volume ? volume->due - g_get_monotonic_time() : 0;

    if (cleanup->daemon.stopping || cleanup->nodes_problem || (!volume && !text_equal(key, LIST_KEY)))
        return NULL;
    /* The turn may be that of an earlier timer for the same PV. */
    if (left > 0) {
        kube_queue_add(cleanup->queue, key, left);
        return NULL;
    }
    if (volume)
        cleanup->task = (CleanupTask){ .uid = g_strdup(key), .name = g_strdup(kube_name(volume->pv)) };
    else
        kube_queue_add(cleanup->queue, LIST_KEY, LIST_PERIOD);
    cleanup->task.sync.client = cleanup->client;
    return cleanup;
}

static void recheck_volume(void *data)
{
    NodeCleanup *cleanup = data;
    const CleanupTask *task = &cleanup->task;

    if (!text_equal(json_text(task->read, "metadata", "uid"), task->uid) || !is_lost(cleanup, task->read))
        g_hash_table_remove(cleanup->lost, task->uid);
    review_task(cleanup);
}

/* On the worker thread. A replica that does not lead gets as far as to see whether the PV is still lost. */
static void run_task(void *data)
{
    NodeCleanup *cleanup = data;
    CleanupTask *task = &cleanup->task;
    g_autoptr(json_object) claim = NULL;

    if (!task->uid) {
        task->read = kube_sync_list(&task->sync, PV_TARGET(), keep_lost, cleanup, &task->error);
        return;
    }
    task->read = kube_sync_get(&task->sync, PV_TARGET(.name = task->name), &task->error);
    if (!task->read && !kube_error_ignore(&task->error, 404))
        return;
    kube_sync_invoke(&task->sync, recheck_volume, cleanup);
    if (kube_sync_over(&task->sync) || removal_read_claim(&task->sync, task->read, &claim, &task->error) < 0)
        return;
    RemovalStep step = removal_decide(task->read, claim);

    if (step == REMOVAL_WAIT)
        return;
    int confirmed = removal_confirm(&task->sync, task->read, &task->error);

    task->reached = confirmed == 0;
    if (confirmed == 1 && !kube_sync_over(&task->sync) &&
        removal_take(&task->sync, step, task->read, claim, &task->error) != 0)
        task->step = step;
}

/* The back-off grows across steps, so that one which is undone at once does not spin. */
static bool finish_removal(NodeCleanup *cleanup, const CleanupTask *task)
{
    if (task->reached) {
        log_info("PV %s stays: a fresh read found a node that reaches it", task->name);
        g_hash_table_remove(cleanup->lost, task->uid);
    }
    if (task->step != REMOVAL_WAIT)
        report(cleanup, task->step, task->read, task->error);
    if (task->error && (task->step != REMOVAL_WAIT || !task->sync.interrupted))
        log_warning("cannot remove PV %s or its claim: %s", task->name, task->error->message);
    if (!may_remove(cleanup))
        kube_queue_add(cleanup->queue, task->uid, LONGEST_RETRY_MS * G_TIME_SPAN_MILLISECOND);
    return may_remove(cleanup) && g_hash_table_contains(cleanup->lost, task->uid);
}

static bool finish_task(void *data)
{
    NodeCleanup *cleanup = data;
    CleanupTask *task = &cleanup->task;
    bool again = task->uid ? finish_removal(cleanup, task) : task->error != NULL;

    if (!task->uid)
        take_list(cleanup, task->read, task->error);
    g_free(task->uid);
    g_free(task->name);
    json_object_put(task->read);
    g_clear_error(&task->error);
    *task = (CleanupTask){ 0 };
    return again;
}

/* Only controllers with the same settings can stand in for each other, so those name the Lease. */
static void join_election(NodeCleanup *cleanup, const char *classes)
{
    g_autofree char *settings = g_strdup_printf("%s %" G_GINT64_FORMAT, classes, cleanup->options.after_usec);
    g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, settings, -1);
    g_autofree char *name = g_strdup_printf(COMPONENT "-%.10s", hash);
    const char *namespace = kube_client_home(cleanup->client);

    if (namespace)
        cleanup->election =
            kube_election_new(cleanup->client, namespace, name, KUBE_ELECTION_TIMING, on_election, cleanup);
}

static int configure(void *data, GError **error)
{
    NodeCleanup *cleanup = data;

    cleanup->client = kube_client_new(cleanup->options.kubeconfig, error);
    return cleanup->client ? 0 : -1;
}

static int start(void *data, GError **error G_GNUC_UNUSED)
{
    static const KubeField fields[] = { { { "metadata", "labels" } }, { { 0 } } };
    static const KubeCacheType nodes = { fields, NULL, on_node, on_listing, on_synced, on_failed };
    static const KubeQueueType tasks = { start_task, run_task,       finish_task,
                                         1,          FIRST_RETRY_MS, LONGEST_RETRY_MS };
    NodeCleanup *cleanup = data;
    g_autofree char *classes = g_strjoinv(", ", cleanup->options.classes);

    for (size_t i = 0; i < G_N_ELEMENTS(claim_deletions); i++)
        registry_add(cleanup->daemon.counters, &claim_deletions[i], 0);
    cleanup->nodes = kube_cache_new(cleanup->client, NODE_TARGET(), &nodes, cleanup);
    cleanup->queue = kube_queue_new(&tasks, cleanup);
    cleanup->events = kube_events_new(cleanup->client, COMPONENT, g_get_host_name());
    join_election(cleanup, classes);
    log_info("%s cleans up after lost nodes in %s, listening on %s", PACKAGE_STRING, classes,
             cleanup->options.listen);
    return 0;
}

static char *why_unready(void *data)
{
    const NodeCleanup *cleanup = data;

    return g_strdup(cleanup->nodes_problem ?: cleanup->list_problem);
}

static void stop(void *cleanup)
{
    ((NodeCleanup *)cleanup)->task.sync.interrupted = true;
}

static bool is_idle(void *cleanup)
{
    return !((NodeCleanup *)cleanup)->task.sync.client;
}

static void clear(void *data)
{
    NodeCleanup *cleanup = data;

    /* First, since releasing the Lease runs the main loop. */
    kube_election_free(g_steal_pointer(&cleanup->election));
    kube_queue_free(cleanup->queue);
    kube_cache_free(cleanup->nodes);
    kube_events_free(cleanup->events);
    kube_client_free(cleanup->client);
    g_hash_table_unref(cleanup->lost);
    json_object_put(cleanup->node_list);
    g_free(cleanup->nodes_problem);
    g_free(cleanup->list_problem);
}

static void add_gauges(Registry *gauges, void *cleanup)
{
    registry_add(gauges, &lost_volumes, g_hash_table_size(((NodeCleanup *)cleanup)->lost));
}

int node_cleanup_run(const NodeCleanupOptions *options)
{
    static const DaemonType type = { configure, start,     why_unready,
                                     stop,      is_idle,   "a request that has no answer",
                                     clear,     add_gauges };
    NodeCleanup cleanup = {
        .options = *options,
        .lost = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, lost_volume_free),
        .nodes_problem = g_strdup("the Nodes have not been listed yet"),
        .list_problem = g_strdup("the PVs have not been listed yet"),
    };

    return daemon_run(&cleanup.daemon, &type,
                      &(DaemonOptions){ options->listen, .log_level = LOG_LEVEL_INFO }, &cleanup);
}
