/* The watch only starts and cancels timers. What is deleted rests on the reads in removal.c. */
#include "provisioner/control/lost/controller.h"

#include "lib/base/backoff.h"
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/kube/events.h"
#include "lib/kube/watch.h"

/* A PV that is made after its node has gone waits for the next census. */
#define CENSUS_PERIOD (5 * G_TIME_SPAN_MINUTE)
#define FIRST_RETRY_MS 250
#define LAST_RETRY_MS 30000

/* A PV that no node reaches. */
typedef struct {
    json_object *pv;
    gint64 due;
    unsigned tries;
    guint64 serial; /* tells it from a later timer for the same PV */
} Stray;

struct Lost {
    KubeSync *sync;
    LostOptions options;
    KubeWatch *watch;
    KubeEvents *events;
    GHashTable *nodes;  /* name -> labels */
    GHashTable *strays; /* by the PV's UID */
    guint64 serials;
    char *blind; /* why `nodes` cannot be trusted, or NULL */
    char *census_problem;
    unsigned census_failures;
    gint64 census_due;
    bool wake;
};

static void stray_free(void *data)
{
    json_object_put(((Stray *)data)->pv);
    g_free(data);
}

static const char *name_of(json_object *object)
{
    return json_text(object, "metadata", "name") ?: "";
}

static void want_census(Lost *lost)
{
    lost->census_due = 0;
    lost->wake = true;
}

/* A node may come and go while we cannot see, so all timers start anew afterwards. */
static void go_blind(Lost *lost, const char *why)
{
    text_set(&lost->blind, why);
    g_hash_table_remove_all(lost->strays);
}

static gboolean is_reached(void *uid G_GNUC_UNUSED, void *value, void *node)
{
    Stray *stray = value;

    if (!reach_from(stray->pv, name_of(node), json_at(node, "metadata", "labels")))
        return FALSE;
    log_info("PV %s stays: node %s reaches it", name_of(stray->pv), name_of(node));
    return TRUE;
}

static void on_node(json_object *node, void *data)
{
    Lost *lost = data;
    json_object *labels = json_at(node, "metadata", "labels");
    void *before = NULL;
    bool known = g_hash_table_lookup_extended(lost->nodes, name_of(node), NULL, &before);

    if (known && json_object_equal(before, labels))
        return;
    if (known)
        want_census(lost);
    g_hash_table_insert(lost->nodes, g_strdup(name_of(node)), json_object_get(labels));
    g_hash_table_foreach_remove(lost->strays, is_reached, node);
}

static void on_node_deleted(json_object *node, void *data)
{
    Lost *lost = data;

    g_hash_table_remove(lost->nodes, name_of(node));
    want_census(lost);
}

static void on_listing(void *data)
{
    Lost *lost = data;

    if (!lost->blind)
        go_blind(lost, "the Nodes are being listed");
    g_hash_table_remove_all(lost->nodes);
}

static void on_synced(void *data)
{
    Lost *lost = data;

    text_set(&lost->blind, NULL);
    want_census(lost);
}

static void on_failed(const GError *error, void *data)
{
    Lost *lost = data;
    g_autofree char *why = g_strdup_printf("cannot follow the Nodes: %s", error->message);

    if (!text_equal(why, lost->blind))
        log_warning("%s; nothing is removed until that ends", why);
    go_blind(lost, why);
}

static bool is_stray(const Lost *lost, json_object *pv)
{
    g_autoptr(GPtrArray) homes = reach_homes(pv, NULL);
    GHashTableIter nodes;
    void *name = NULL, *labels = NULL;

    if (homes->len == 0 || !json_text(pv, "metadata", "uid") ||
        !g_strv_contains(lost->options.classes, json_text(pv, "spec", "storageClassName") ?: ""))
        return false;
    for (guint i = 0; i < homes->len; i++)
        if (g_hash_table_contains(lost->nodes, homes->pdata[i]))
            return false;
    g_hash_table_iter_init(&nodes, lost->nodes);
    while (g_hash_table_iter_next(&nodes, &name, &labels))
        if (reach_from(pv, name, labels))
            return false;
    return true;
}

static json_object *keep_stray(json_object *pv, const void *data)
{
    const Lost *lost = data;

    return !lost->blind && is_stray(lost, pv) ? json_object_get(pv) : NULL;
}

static void announce(const Lost *lost, json_object *pv)
{
    g_autoptr(GPtrArray) homes = reach_homes(pv, NULL);
    json_object *claim = json_at(pv, "spec", "claimRef");
    g_autofree char *message = g_strdup_printf(
        "node %s of PV %s is gone; unless it returns within %.0f s, the volume and its claim are given up",
        (char *)homes->pdata[0], name_of(pv), (double)lost->options.after_usec / G_USEC_PER_SEC);

    log_warning("%s", message);
    if (text_equal(json_text(pv, "status", "phase"), "Bound") && json_text(claim, "name"))
        kube_events_emit(lost->events, &(KubeEvent){ "PersistentVolumeClaim", json_text(claim, "name"),
                                                     json_text(claim, "uid"), true, "ReferencedNodeDeleted",
                                                     message, json_text(claim, "namespace") });
}

static void take_census(Lost *lost)
{
    g_autoptr(GError) error = NULL;

    lost->census_due = g_get_monotonic_time() + CENSUS_PERIOD;

    g_autoptr(json_object) pvs =
        kube_sync_list(lost->sync, &(KubeTarget){ "/api/v1", "persistentvolumes" }, keep_stray, lost, &error);

    if (!pvs) {
        g_autofree char *why = g_strdup_printf("cannot list the PVs: %s", error->message);

        if (text_set(&lost->census_problem, why) && !lost->sync->interrupted)
            log_warning("%s", why);
        g_hash_table_remove_all(lost->strays);
        lost->census_due =
            g_get_monotonic_time() +
            backoff_ms(++lost->census_failures, FIRST_RETRY_MS, LAST_RETRY_MS) * G_TIME_SPAN_MILLISECOND;
        return;
    }
    text_set(&lost->census_problem, NULL);
    lost->census_failures = 0;
    for (size_t i = 0; !lost->blind && i < json_length(pvs); i++) {
        json_object *pv = json_object_array_get_idx(pvs, i);
        const char *uid = json_text(pv, "metadata", "uid");

        /* Its node may have returned while the list went on. */
        if (g_hash_table_contains(lost->strays, uid) || !is_stray(lost, pv))
            continue;
        Stray stray = { json_object_get(pv), g_get_monotonic_time() + lost->options.after_usec, 0,
                        ++lost->serials };

        g_hash_table_insert(lost->strays, g_strdup(uid), g_memdup2(&stray, sizeof stray));
        announce(lost, pv);
    }
}

static void report(const Lost *lost, RemovalStep step, json_object *pv, const GError *error)
{
    lost->options.stepped(step, json_text(pv, "status", "phase"), error != NULL, lost->options.data);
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

/* The watch runs during every request, and may cancel the timer. */
static Stray *still(const Lost *lost, const char *uid, guint64 serial)
{
    Stray *stray = g_hash_table_lookup(lost->strays, uid);

    return stray && stray->serial == serial ? stray : NULL;
}

/* Returns 1 after a step, 0 if there is none to take now, or -1. */
static int step_once(Lost *lost, const char *name, const char *uid, guint64 serial, GError **error)
{
    g_autoptr(json_object) pv =
        kube_sync_get(lost->sync, &(KubeTarget){ "/api/v1", "persistentvolumes", NULL, name }, error);
    g_autoptr(json_object) claim = NULL;

    if (!pv && !kube_error_is(*error, 404))
        return -1;
    g_clear_error(error);
    if (!text_equal(json_text(pv, "metadata", "uid"), uid) || !is_stray(lost, pv)) {
        g_hash_table_remove(lost->strays, uid);
        return 0;
    }
    if (removal_read_claim(lost->sync, pv, &claim, error) < 0)
        return -1;
    RemovalStep step = removal_decide(pv, claim);

    if (step == REMOVAL_WAIT)
        return 0;
    int confirmed = removal_confirm(lost->sync, pv, error);

    if (confirmed == 0) {
        log_info("PV %s stays: a fresh read found a node that reaches it", name);
        g_hash_table_remove(lost->strays, uid);
    }
    if (confirmed != 1 || !still(lost, uid, serial) || lost->sync->interrupted)
        return MIN(confirmed, 0);
    int taken = removal_take(lost->sync, step, pv, claim, error);

    if (taken != 0)
        report(lost, step, pv, *error);
    return taken;
}

static void advance(Lost *lost, const char *key, const Stray *due)
{
    g_autofree char *uid = g_strdup(key), *name = g_strdup(name_of(due->pv));
    g_autoptr(GError) error = NULL;
    guint64 serial = due->serial;
    int stepped = step_once(lost, name, uid, serial, &error);
    Stray *stray = still(lost, uid, serial);

    if (error && !lost->sync->interrupted)
        log_warning("cannot remove PV %s or its claim: %s", name, error->message);
    if (!stray)
        return;
    /* Tries are counted across steps, so that one which is undone at once does not spin. */
    stray->due =
        g_get_monotonic_time() +
        (stepped == 1 && stray->tries < 3
             ? 0
             : backoff_ms(stray->tries + 1, FIRST_RETRY_MS / 4, LAST_RETRY_MS) * G_TIME_SPAN_MILLISECOND);
    stray->tries++;
}

static Stray *earliest(const Lost *lost, const char **ret_uid)
{
    GHashTableIter strays;
    void *uid = NULL, *stray = NULL;
    Stray *first = NULL;

    g_hash_table_iter_init(&strays, lost->strays);
    while (g_hash_table_iter_next(&strays, &uid, &stray)) {
        if (!first || ((Stray *)stray)->due < first->due) {
            first = stray;
            *ret_uid = uid;
        }
    }
    return first;
}

void lost_run(Lost *lost)
{
    while (!lost->sync->interrupted) {
        const char *uid = NULL;
        const Stray *next = earliest(lost, &uid);
        gint64 now = g_get_monotonic_time();
        gint64 due = lost->blind ? now + CENSUS_PERIOD : MIN(lost->census_due, next ? next->due : G_MAXINT64);

        lost->wake = false;
        if (due > now)
            (void)kube_sync_pause(lost->sync, (due - now) / 1000, &lost->wake);
        else if (next && next->due <= now)
            advance(lost, uid, next);
        else
            take_census(lost);
    }
}

Lost *lost_new(KubeSync *sync, const LostOptions *options)
{
    static const KubeWatchHandlers handlers = { on_node, on_node_deleted, on_listing,
                                                on_node, on_synced,       on_failed };
    Lost *lost = g_new(Lost, 1);

    *lost = (Lost){
        .sync = sync,
        .options = *options,
        .events = kube_events_new(sync->client, "diskwarden-node-cleanup", g_get_host_name()),
        .nodes = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, json_release),
        .strays = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, stray_free),
        .blind = g_strdup("the Nodes have not been listed yet"),
        .census_problem = g_strdup("the PVs have not been listed yet"),
    };
    lost->watch = kube_watch_new(sync->client, &(KubeTarget){ "/api/v1", "nodes" }, NULL, &handlers, lost);
    return lost;
}

void lost_free(Lost *lost)
{
    if (!lost)
        return;
    kube_watch_free(lost->watch);
    kube_events_free(lost->events);
    g_hash_table_unref(lost->nodes);
    g_hash_table_unref(lost->strays);
    g_free(lost->blind);
    g_free(lost->census_problem);
    g_free(lost);
}

char *lost_unready(const Lost *lost)
{
    return g_strdup(lost->blind ?: lost->census_problem);
}

unsigned lost_count(const Lost *lost)
{
    return g_hash_table_size(lost->strays);
}
