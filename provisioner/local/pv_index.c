#include "provisioner/local/pv_index.h"

#include "lib/base/backoff.h"
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/kube/watch.h"

/* A read can find a PV gone before the watch says in what state it went. */
#define WITNESS_WAIT_MS 2000
/* For this long after a change has come, its version counts as that of the present. */
#define RECENT G_TIME_SPAN_SECOND
#define GRAVE_AGE (10 * G_TIME_SPAN_MINUTE)

/* A watch, and when its latest list began. */
typedef struct {
    PvIndex *index;
    const char *name; /* NULL for a watch by label, */
    PvLabel label;    /* which follows the PVs of this kind */
    KubeWatch *watch;
    gint64 listing;
    uint64_t version; /* of the latest change that it has brought since, or 0, */
    gint64 heard;     /* and when that came */
    bool synced;      /* once at least */
    char *problem;
} PvWatch;

typedef struct {
    PvWatch feed;
    char *name;
    Pv *pv;
    gint64 received; /* when `pv` arrived */
    gint64 seen;     /* when the latest read that returned it began */
    gint64 doubted;  /* 0, or since when it needs a read */
    bool deleted;    /* `pv` is from a DELETED event */
    gint64 reading;  /* 0, or when the read in flight began */
    unsigned failures;
    guint timer;
} IndexedPv;

struct PvIndex {
    KubeClient *client;
    const Node *node;
    PvIndexHandlers handlers;
    void *data;
    GHashTable *entries; /* name -> IndexedPv */
    GHashTable *graves;  /* UID -> when it was found gone; stops a slow answer from reviving it */
    PvWatch feeds[LABEL_OTHER];
    guint restart;
    unsigned relabelled; /* the Node's, when the PVs without a label were last listed */
};

static void entry_read(IndexedPv *entry);
static void feed_start(PvWatch *feed);

static void entry_free(void *data)
{
    IndexedPv *entry = data;

    g_clear_pointer(&entry->feed.watch, kube_watch_free);
    g_clear_handle_id(&entry->timer, g_source_remove);
    pv_unref(entry->pv);
    g_free(entry->name);
    g_free(entry);
}

static IndexedPv *entry_get(PvIndex *index, const char *name)
{
    IndexedPv *entry = g_hash_table_lookup(index->entries, name);

    if (!entry) {
        entry = g_new0(IndexedPv, 1);
        entry->name = g_strdup(name);
        entry->feed = (PvWatch){ .index = index, .name = entry->name };
        g_hash_table_insert(index->entries, entry->name, entry);
    }
    return entry;
}

/* Gives the entry the watch that it needs, or frees it if nothing is left of it. */
static void entry_settle(IndexedPv *entry)
{
    if (!entry->pv || entry->pv->label != LABEL_OTHER)
        g_clear_pointer(&entry->feed.watch, kube_watch_free);
    else if (!entry->feed.watch)
        feed_start(&entry->feed);
    if (!entry->pv && !entry->reading && !entry->timer)
        g_hash_table_remove(entry->feed.index->entries, entry->name);
}

static void entry_doubt(IndexedPv *entry)
{
    entry->doubted = g_get_monotonic_time();
    if (entry->pv)
        entry->pv->unsure = true;
    g_clear_handle_id(&entry->timer, g_source_remove);
    entry_read(entry);
}

static gboolean grave_is_old(void *uid G_GNUC_UNUSED, void *time, void *now)
{
    return *(gint64 *)now - *(gint64 *)time > GRAVE_AGE;
}

static void entry_bury(IndexedPv *entry)
{
    PvIndex *index = entry->feed.index;
    g_autoptr(Pv) last = g_steal_pointer(&entry->pv);
    bool witnessed = entry->deleted;
    gint64 now = g_get_monotonic_time();

    entry->deleted = false;
    entry->doubted = 0;
    g_hash_table_foreach_remove(index->graves, grave_is_old, &now);
    g_hash_table_insert(index->graves, g_strdup(last->uid), g_memdup2(&now, sizeof(now)));
    index->handlers.gone(last, witnessed, index->data);
}

/* `began` is when the read that returned the PV began, or 0 for an event, which may be of any age. */
static bool is_outdated(const PvIndex *index, const Pv *pv, gint64 began)
{
    const gint64 *buried = g_hash_table_lookup(index->graves, pv->uid);
    const IndexedPv *entry = g_hash_table_lookup(index->entries, pv->name);

    if (buried && began <= *buried)
        return true;
    /* An older version from a newer read is not outdated: etcd was restored from a backup. */
    return entry && entry->pv && pv->version < entry->pv->version && began <= entry->received;
}

static void restart_feeds(void *data)
{
    PvIndex *index = data;

    index->restart = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(index->feeds); i++)
        if (kube_watch_is_current(index->feeds[i].watch))
            feed_start(&index->feeds[i]);
}

static IndexedPv *observe(PvIndex *index, Pv *pv, gint64 began)
{
    if (is_outdated(index, pv, began))
        return NULL;
    IndexedPv *entry = entry_get(index, pv->name);
    bool rolled_back = entry->pv && pv->version < entry->pv->version;

    if (entry->pv && !text_equal(entry->pv->uid, pv->uid))
        entry_bury(entry);
    g_hash_table_remove(index->graves, pv->uid);
    if (began > entry->doubted) {
        entry->doubted = 0;
        entry->deleted = false;
    }
    if (!entry->doubted)
        g_clear_handle_id(&entry->timer, g_source_remove);
    pv_unref(entry->pv);
    entry->pv = pv_ref(pv);
    entry->received = g_get_monotonic_time();
    entry->seen = MAX(entry->seen, began);
    pv->unsure = entry->doubted != 0;
    index->handlers.changed(pv, index->data);
    /* A watch that goes on from a version that etcd has forgotten would stay silent. */
    if (rolled_back && !index->restart)
        index->restart = g_timeout_add_once(0, restart_feeds, index);
    return entry;
}

/* NULL for a PV that is of no concern. */
static Pv *parse(const PvIndex *index, json_object *object)
{
    g_autoptr(Pv) pv = pv_parse(object, index->node);
    const IndexedPv *entry = pv ? g_hash_table_lookup(index->entries, pv->name) : NULL;
    bool known = entry && entry->pv && text_equal(entry->pv->uid, pv->uid);

    if (!pv || (!pv->here && !entry))
        return NULL;
    /* guard: recorded-elsewhere */
    if (!pv->owned && ((known && entry->pv->owned) || index->handlers.recorded(pv, index->data)))
        pv_set_owned(pv, true, object);
    return pv->here || pv->owned || known ? g_steal_pointer(&pv) : NULL;
}

bool pv_index_learn(PvIndex *index, json_object *object, gint64 began)
{
    g_autoptr(Pv) pv = parse(index, object);
    IndexedPv *entry = pv ? observe(index, pv, began) : NULL;

    if (entry)
        entry_settle(entry);
    return pv != NULL;
}

static void on_no_witness(void *data)
{
    IndexedPv *entry = data;

    entry->timer = 0;
    entry_bury(entry);
    entry_settle(entry);
}

static void on_read_retry(void *data)
{
    IndexedPv *entry = data;

    entry->timer = 0;
    entry_read(entry);
}

static void entry_absent(IndexedPv *entry, gint64 began)
{
    if (!entry->pv)
        return;
    entry->pv->unsure = true;
    entry->doubted = entry->doubted ?: began;
    if (began <= entry->received)
        entry_read(entry);
    else if (entry->deleted)
        entry_bury(entry);
    else
        entry->timer = g_timeout_add_once(WITNESS_WAIT_MS, on_no_witness, entry);
}

static void on_read(json_object *object, const GError *error, void *data)
{
    IndexedPv *entry = data;
    PvIndex *index = entry->feed.index;
    g_autoptr(Pv) pv = object ? parse(index, object) : NULL;
    gint64 began = entry->reading;

    entry->reading = 0;
    if (error && !g_error_matches(error, KUBE_ERROR, 404)) {
        log_warning("cannot read PV %s: %s", entry->name, error->message);
        entry->timer = g_timeout_add_once(backoff_ms(++entry->failures, 250, 10000), on_read_retry, entry);
    } else if (pv) {
        entry->failures = 0;
        (void)observe(index, pv, began);
        if (entry->pv && entry->doubted)
            entry_read(entry);
    } else {
        entry->failures = 0;
        entry_absent(entry, began);
    }
    entry_settle(entry);
    index->handlers.progress(index->data);
}

static void entry_read(IndexedPv *entry)
{
    if (entry->reading || entry->timer)
        return;
    entry->reading = g_get_monotonic_time();
    kube_get(entry->feed.index->client, PV_TARGET(.name = entry->name), on_read, entry);
}

void pv_index_doubt(PvIndex *index, const char *name)
{
    entry_doubt(entry_get(index, name));
}

bool pv_index_is_seeking(const PvIndex *index, const char *name)
{
    const IndexedPv *entry = g_hash_table_lookup(index->entries, name);

    return entry && !entry->pv;
}

static void doubt_if_unlisted(IndexedPv *entry, gint64 began)
{
    if (entry->pv && !entry->doubted && entry->received < began)
        entry_doubt(entry);
}

static void on_changed(json_object *object, void *data)
{
    PvWatch *feed = data;

    feed->version = kube_version(object);
    feed->heard = g_get_monotonic_time();
    (void)pv_index_learn(feed->index, object, 0);
}

/* A watch by label also says DELETED when only the label was removed, so a read has the last word. */
static void on_deleted(json_object *object, void *data)
{
    PvIndex *index = ((PvWatch *)data)->index;
    g_autoptr(Pv) pv = parse(index, object);

    if (pv && g_hash_table_contains(index->graves, pv->uid)) {
        index->handlers.gone(pv, true, index->data);
        return;
    }
    IndexedPv *entry = pv ? observe(index, pv, 0) : NULL;

    if (entry) {
        entry->deleted = true;
        entry_doubt(entry);
    }
}

static void on_listing(void *data)
{
    PvWatch *feed = data;

    feed->listing = g_get_monotonic_time();
    feed->version = 0;
}

static void on_listed(json_object *object, void *data)
{
    const PvWatch *feed = data;

    (void)pv_index_learn(feed->index, object, feed->listing);
}

static void on_synced(void *data)
{
    PvWatch *feed = data;
    PvIndex *index = feed->index;
    GHashTableIter iter;
    IndexedPv *entry;

    if (feed->name) {
        entry = entry_get(index, feed->name);
        if (entry->pv)
            index->handlers.interrupted(entry->pv, index->data);
        doubt_if_unlisted(entry, feed->listing);
    } else {
        /* A watch lists only after a break, and not every break is an error. */
        index->handlers.interrupted(NULL, index->data);
        for (g_hash_table_iter_init(&iter, index->entries);
             g_hash_table_iter_next(&iter, NULL, (void **)&entry);)
            if (entry->pv && entry->pv->label == feed->label)
                doubt_if_unlisted(entry, feed->listing);
        if (text_set(&feed->problem, NULL) && !pv_index_problem(index))
            log_info("the API server answers again");
        feed->synced = true;
    }
    index->handlers.progress(index->data);
}

static void on_failed(const GError *error, void *data)
{
    PvWatch *feed = data;

    if (feed->name)
        return;
    if (!pv_index_problem(feed->index))
        log_warning("%s: %s", feed->synced ? "lost the watch on PVs" : "cannot list PVs", error->message);
    text_set(&feed->problem, error->message);
    feed->index->handlers.interrupted(NULL, feed->index->data);
    feed->index->handlers.progress(feed->index->data);
}

/* A Node that was once named after its hostname left PVs with that label, which pods here can still use. */
static char *selector_of(const PvWatch *feed)
{
    const Node *node = feed->index->node;
    g_autofree char *name = pv_label_value(node->name);

    if (feed->label == LABEL_NONE)
        return g_strdup("!" PV_NODE_LABEL);
    if (text_equal(name, node->hostname))
        return g_strconcat(PV_NODE_LABEL "=", name, NULL);
    return g_strdup_printf(PV_NODE_LABEL " in (%s,%s)", name, node->hostname);
}

static void feed_start(PvWatch *feed)
{
    static const KubeWatchHandlers handlers = {
        .changed = on_changed,
        .deleted = on_deleted,
        .listing = on_listing,
        .listed = on_listed,
        .synced = on_synced,
        .failed = on_failed,
    };
    g_autofree char *labels = feed->name ? NULL : selector_of(feed);

    kube_watch_free(feed->watch);
    feed->watch = kube_watch_new(feed->index->client, PV_TARGET(.name = feed->name, .labels = labels), NULL,
                                 &handlers, feed);
}

bool pv_index_confirm(PvIndex *index, const char *name, gint64 since)
{
    IndexedPv *entry = name ? g_hash_table_lookup(index->entries, name) : NULL;

    if (!pv_index_is_current(index))
        return false;
    if (!entry || entry->seen >= since)
        return true;
    entry_read(entry);
    return false;
}

uint64_t pv_index_recent_version(const PvIndex *index, const Pv *pv, gint64 since)
{
    const PvWatch *feed = &index->feeds[LABEL_OURS];

    /* guard: census-is-recent */
    if (feed->version < pv->version || feed->heard < since - RECENT)
        return 0;
    return feed->version;
}

unsigned pv_index_count_labelled(const PvIndex *index)
{
    GHashTableIter iter;
    const IndexedPv *entry;
    unsigned count = 0;

    for (g_hash_table_iter_init(&iter, index->entries); g_hash_table_iter_next(&iter, NULL, (void **)&entry);)
        count += entry->pv && entry->pv->label == LABEL_OURS && !entry->pv->unsure;
    return count;
}

PvIndex *pv_index_new(KubeClient *client, const Node *node, const PvIndexHandlers *handlers, void *data)
{
    PvIndex *index = g_new(PvIndex, 1);

    *index = (PvIndex){
        .client = client,
        .node = node,
        .relabelled = node->relabelled,
        .handlers = *handlers,
        .data = data,
        .entries = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, entry_free),
        .graves = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
    };
    for (PvLabel label = 0; label < G_N_ELEMENTS(index->feeds); label++) {
        index->feeds[label] = (PvWatch){ .index = index, .label = label };
        feed_start(&index->feeds[label]);
    }
    return index;
}

void pv_index_free(PvIndex *index)
{
    if (!index)
        return;
    for (size_t i = 0; i < G_N_ELEMENTS(index->feeds); i++) {
        kube_watch_free(index->feeds[i].watch);
        g_free(index->feeds[i].problem);
    }
    g_clear_handle_id(&index->restart, g_source_remove);
    g_hash_table_unref(index->entries);
    g_hash_table_unref(index->graves);
    g_free(index);
}

void pv_index_follow_node(PvIndex *index)
{
    /* guard: relabelled-node */
    if (index->relabelled != index->node->relabelled)
        feed_start(&index->feeds[LABEL_NONE]);
    index->relabelled = index->node->relabelled;
}

bool pv_index_ready(const PvIndex *index)
{
    return index && index->feeds[LABEL_OURS].synced && index->feeds[LABEL_NONE].synced;
}

const char *pv_index_problem(const PvIndex *index)
{
    return index->feeds[LABEL_OURS].problem ?: index->feeds[LABEL_NONE].problem;
}

bool pv_index_is_current(const PvIndex *index)
{
    return kube_watch_is_current(index->feeds[LABEL_OURS].watch) &&
           kube_watch_is_current(index->feeds[LABEL_NONE].watch);
}

const Pv *pv_index_find(const PvIndex *index, const char *name)
{
    const IndexedPv *entry = g_hash_table_lookup(index->entries, name);

    return entry ? entry->pv : NULL;
}
