/* The cache of Nodes only starts and cancels timers. What is deleted rests on the reads in removal.c. */
#include "provisioner/control/lost/controller.h"

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/kube/cache.h"
#include "lib/kube/election.h"
#include "lib/kube/events.h"
#include "lib/kube/queue.h"

#define COMPONENT "diskwarden-node-cleanup"
/* The key in the queue that lists the PVs. Every other is the UID of a lost PV. */
#define LIST_KEY "all PVs"
/* A PV that is made after its node has gone waits for the next list. */
#define LIST_PERIOD (5 * G_TIME_SPAN_MINUTE)
#define FIRST_RETRY_MS 60
#define LONGEST_RETRY_MS 30000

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

struct NodeCleanup {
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
    bool stopping;
};

static void lost_volume_free(void *data)
{
    json_object_put(((LostVolume *)data)->pv);
    g_free(data);
}

static const char *name_of(json_object *object)
{
    return json_text(object, "metadata", "name") ?: "";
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

    if (!reach_from(volume->pv, name_of(node), json_at(node, "metadata", "labels")))
        return FALSE;
    log_info("PV %s stays: node %s reaches it", name_of(volume->pv), name_of(node));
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
        !g_strv_contains(cleanup->options.classes, json_text(pv, "spec", "storageClassName") ?: ""))
        return false;
    for (guint i = 0; i < homes->len; i++)
        if (kube_cache_contains(cleanup->nodes, homes->pdata[i]))
            return false;
    cleanup->node_list = cleanup->node_list ?: kube_cache_list(cleanup->nodes);
    json_each (node, cleanup->node_list)
        if (reach_from(pv, name_of(node), json_at(node, "metadata", "labels")))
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
        (char *)homes->pdata[0], name_of(pv), (double)cleanup->options.after_usec / G_USEC_PER_SEC);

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

    if (text_set(&cleanup->list_problem, why) && error && !cleanup->stopping)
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
    cleanup->options.stepped(step, json_text(pv, "status", "phase"), error != NULL, cleanup->options.data);
    if (error)
        return;
    if (step == REMOVAL_RETAIN)
        log_info("set the reclaim policy of PV %s to Retain", name_of(pv));
    else if (step == REMOVAL_DELETE_PV)
        log_info("deleted PV %s", name_of(pv));
    else
        log_info("deleted claim %s/%s of PV %s", json_text(pv, "spec", "claimRef", "namespace"),
                 json_text(pv, "spec", "claimRef", "name"), name_of(pv));
}

static void *start_task(const char *key, void *data)
{
    NodeCleanup *cleanup = data;
    const LostVolume *volume = g_hash_table_lookup(cleanup->lost, key);
    gint64 left = volume ? volume->due - g_get_monotonic_time() : 0;

    if (cleanup->stopping || cleanup->nodes_problem || (!volume && !text_equal(key, LIST_KEY)))
        return NULL;
    /* The turn may be that of an earlier timer for the same PV. */
    if (left > 0) {
        kube_queue_add(cleanup->queue, key, left);
        return NULL;
    }
    if (volume)
        cleanup->task = (CleanupTask){ .uid = g_strdup(key), .name = g_strdup(name_of(volume->pv)) };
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
    const KubeTarget target = { "/api/v1", "persistentvolumes", NULL, task->name };
    g_autoptr(json_object) claim = NULL;

    if (!task->uid) {
        task->read = kube_sync_list(&task->sync, &target, keep_lost, cleanup, &task->error);
        return;
    }
    task->read = kube_sync_get(&task->sync, &target, &task->error);
    if (!task->read && !kube_error_is(task->error, 404))
        return;
    g_clear_error(&task->error);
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

/* Only controllers with the same settings can stand in for each other. */
static char *lease_name(const NodeCleanupOptions *options)
{
    g_autofree char *classes = g_strjoinv(",", (char **)options->classes);
    g_autofree char *settings = g_strdup_printf("%s %" G_GINT64_FORMAT, classes, options->after_usec);
    g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, settings, -1);

    return g_strdup_printf(COMPONENT "-%.10s", hash);
}

NodeCleanup *node_cleanup_new(KubeClient *client, const NodeCleanupOptions *options)
{
    static const KubeField fields[] = { { { "metadata", "labels" } }, { { 0 } } };
    static const KubeCacheType nodes = { fields, NULL, on_node, on_listing, on_synced, on_failed };
    static const KubeQueueType tasks = { start_task, run_task,       finish_task,
                                         1,          FIRST_RETRY_MS, LONGEST_RETRY_MS };
    g_autofree char *lease = lease_name(options);
    NodeCleanup *cleanup = g_new(NodeCleanup, 1);

    *cleanup = (NodeCleanup){
        .client = client,
        .options = *options,
        .nodes = kube_cache_new(client, &(KubeTarget){ "/api/v1", "nodes" }, &nodes, cleanup),
        .queue = kube_queue_new(&tasks, cleanup),
        .events = kube_events_new(client, COMPONENT, g_get_host_name()),
        .lost = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, lost_volume_free),
        .nodes_problem = g_strdup("the Nodes have not been listed yet"),
        .list_problem = g_strdup("the PVs have not been listed yet"),
    };
    if (options->lease_namespace)
        cleanup->election = kube_election_new(client, options->lease_namespace, lease, KUBE_ELECTION_TIMING,
                                              on_election, cleanup);
    return cleanup;
}

void node_cleanup_stop(NodeCleanup *cleanup)
{
    cleanup->stopping = cleanup->task.sync.interrupted = true;
}

bool node_cleanup_is_idle(const NodeCleanup *cleanup)
{
    return !cleanup->task.sync.client;
}

void node_cleanup_free(NodeCleanup *cleanup)
{
    if (!cleanup)
        return;
    kube_election_free(g_steal_pointer(&cleanup->election));
    kube_queue_free(cleanup->queue);
    kube_cache_free(cleanup->nodes);
    kube_events_free(cleanup->events);
    g_hash_table_unref(cleanup->lost);
    json_object_put(cleanup->node_list);
    g_free(cleanup->nodes_problem);
    g_free(cleanup->list_problem);
    g_free(cleanup);
}

char *node_cleanup_unready(const NodeCleanup *cleanup)
{
    return g_strdup(cleanup->nodes_problem ?: cleanup->list_problem);
}

unsigned node_cleanup_count(const NodeCleanup *cleanup)
{
    return g_hash_table_size(cleanup->lost);
}
