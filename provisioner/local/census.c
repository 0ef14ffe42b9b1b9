#include "provisioner/local/census.h"

#include "lib/base/text.h"
#include "lib/iscsi/sessions.h"
#include "lib/kube/list.h"
#include "provisioner/local/context.h"

#include <string.h>

#define NAA_PREFIX "wwid:naa."

/* Before an offer, the list is given up in a cluster of more PVs than this. */
#define MOST_FOR_OFFER 100

typedef struct {
    CensusPurpose purpose;
    Identity *identity;
    bool lun;
    gint64 since;
    uint64_t version;
    char *nonce;
    RivalPv *rival;   /* a claimed PV that surely means the disk */
    GQueue namesakes; /* RivalPv: those that may mean another node's disk of the same identity */
    CensusReply reply;
    void *data;
} OpenQuery;

struct Census {
    Provisioner *owner;
    GQueue waiting;
    GQueue asked; /* those of the list under way */
    KubeList *list;
    gint64 began;        /* 0 for a list that may come from the cache */
    unsigned relabelled; /* the Node's, by which the list was judged */
    uint64_t items, total;
    bool doubtful;    /* the cache shows a PV that a claim may have taken since */
    bool small;       /* the last whole list was short */
    bool awaits_node; /* the list is over, and the Node is still being read */
    GHashTable *naas; /* "TARGET NUMBER" -> the NAA of each LUN that this host has; read when first needed */
    guint starter;
};

static void rival_free(void *data)
{
    RivalPv *rival = data;

    if (!rival)
        return;
    g_free(rival->name);
    g_free(rival->uid);
    claim_clear(&rival->claim);
    g_free(rival->node);
    g_free(rival);
}

static RivalPv *rival_new(json_object *pv, bool sure)
{
    RivalPv *rival = g_new0(RivalPv, 1);

    rival->sure = sure;
    rival->name = g_strdup(json_text(pv, "metadata", "name"));
    rival->uid = g_strdup(json_text(pv, "metadata", "uid"));
    claim_read(&rival->claim, json_at(pv, "spec", "claimRef"));
    rival->node = g_strdup(json_text(pv, "metadata", "labels", PV_NODE_LABEL));
    return rival;
}

static void answer(OpenQuery *query, const GError *error)
{
    const RivalPv *rival = query->rival ?: g_queue_peek_head(&query->namesakes);

    query->reply(error ? NULL : rival, error, query->data);
    identity_unref(query->identity);
    g_free(query->nonce);
    rival_free(query->rival);
    g_queue_clear_full(&query->namesakes, rival_free);
    g_free(query);
}

static void answer_all(GQueue *queries, const GError *error)
{
    for (OpenQuery *query; (query = g_queue_pop_head(queries));)
        answer(query, error);
}

static GHashTable *read_naas(void)
{
    g_autoptr(GPtrArray) sessions = sessions_read(NULL);
    g_autoptr(GPtrArray) disks = sessions ? scsi_disks_read(NULL) : NULL;
    GHashTable *naas = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);

    for (guint i = 0; disks && i < disks->len; i++) {
        const ScsiDisk *disk = disks->pdata[i];
        const Session *session = sessions_by_id(sessions, disk->session);

        if (session)
            g_hash_table_insert(naas, g_strdup_printf("%s %d", session->target, disk->number),
                                g_strdup(disk->naa));
    }
    return naas;
}

/* As a PV of the kinds fc and iscsi does, and one of the CSI drivers for iSCSI. */
static bool names_lun(Census *census, json_object *spec, const char *naa)
{
    json_object *iscsi = json_at(spec, "iscsi") ?: json_at(spec, "csi", "volumeAttributes");
    char named[NAA_SIZE];

    json_each (wwid, json_at(spec, "fc", "wwids"))
        if (naa_parse(json_as_text(wwid) ?: "", named) && text_equal(named, naa))
            return true;
    if (!json_text(iscsi, "iqn"))
        return false;
    g_autofree char *key =
        g_strdup_printf("%s %d", json_text(iscsi, "iqn"), json_object_get_int(json_at(iscsi, "lun")));

    census->naas = census->naas ?: read_naas();
    return text_equal(g_hash_table_lookup(census->naas, key), naa);
}

/* `annotated` is what the PV says of itself if it is local, and otherwise NULL. */
static void compare(Census *census, OpenQuery *query, json_object *object, const Pv *annotated)
{
    const char *disk = query->identity->disk ?: "";
    const char *naa = g_str_has_prefix(disk, NAA_PREFIX) ? disk + strlen(NAA_PREFIX) : NULL;
    bool same = annotated && identity_overlaps(annotated->identity, query->identity);
    /* A WWN that is only an alias, or an enclosure's, can be that of a disk in every machine. */
    bool unique =
        same && naa && !query->identity->weak && text_equal(annotated->identity->disk, query->identity->disk);
    /* Machines that were cloned or set up alike have disks of one serial, place or filesystem UUID. */
    bool certain =
        same && (query->lun || unique || (query->nonce && text_equal(query->nonce, annotated->nonce)));

    if (query->rival)
        return;
    /* guard: claimed-elsewhere */
    if (certain || (query->lun && naa && names_lun(census, json_at(object, "spec"), naa)))
        query->rival = rival_new(object, true);
    /* guard: claimed-under-old-name */
    if (same && !certain && query->purpose == CENSUS_FOR_ORDER)
        g_queue_push_tail(&query->namesakes, rival_new(object, false));
}

static bool keeps_data(json_object *pv)
{
    bool given_up = text_equal(json_text(pv, "status", "phase"), "Released") &&
                    text_equal(json_text(pv, "spec", "persistentVolumeReclaimPolicy"), "Delete");

    return json_text(pv, "metadata", "name") && json_text(pv, "metadata", "uid") && !given_up &&
           (json_text(pv, "spec", "claimRef", "name") ||
            text_equal(json_text(pv, "status", "phase"), "Bound"));
}

static void on_item(json_object *object, void *data)
{
    Census *census = data;

    census->items++;
    if (pv_index_learn(census->owner->index, object, census->began) || (census->began && !keeps_data(object)))
        return;
    g_autoptr(Pv) annotated = pv_parse(object, NULL);

    for (GList *link = census->asked.head; link; link = link->next) {
        OpenQuery *query = link->data;

        if (keeps_data(object))
            compare(census, query, object, annotated);
        else
            census->doubtful |= annotated && identity_overlaps(annotated->identity, query->identity);
    }
}

static void ask_again(Census *census)
{
    for (OpenQuery *query; (query = g_queue_pop_tail(&census->asked));) {
        query->version = 0;
        g_queue_push_head(&census->waiting, query);
    }
}

static void conclude(Census *census);

/* A disk that is not shared cannot be on two running nodes, so one that runs has its own. But a Node stays
 * Ready for a while after its machine has been given another name. */
static void on_node(json_object *node, const GError *error, void *data)
{
    Census *census = data;
    OpenQuery *query = g_queue_peek_head(&census->asked);
    gint64 ready = node_ready_since(node);
    const char *machine = cluster_node(census->owner->cluster)->machine;

    if (!query)
        return;
    if (error && !g_error_matches(error, KUBE_ERROR, 404))
        answer(g_queue_pop_head(&census->asked), error);
    else if ((machine && text_equal(node_machine(node), machine)) || ready == 0 || ready == G_MAXINT64)
        answer(g_queue_pop_head(&census->asked), NULL);
    else
        rival_free(g_queue_pop_head(&query->namesakes));
    conclude(census);
}

/* The Node is read beside the list. Its labels say which PVs are of concern, so the list has to be taken
 * again if they have changed. A Node that is gone has no pods. Returns false while the read is under way. */
static bool settle_node(Census *census)
{
    Cluster *cluster = census->owner->cluster;
    const GError *failure = cluster_node_error(cluster);
    gint64 since = 0;

    for (GList *link = census->asked.head; link; link = link->next)
        since = MAX(since, ((OpenQuery *)link->data)->since);
    bool read = cluster_confirm_node(cluster, since);

    if (!read && failure && failure->code != 404)
        answer_all(&census->asked, failure);
    if (census->relabelled != cluster_node(cluster)->relabelled)
        ask_again(census);
    return read || failure || g_queue_is_empty(&census->asked);
}

static void conclude(Census *census)
{
    census->awaits_node = !settle_node(census);
    if (census->awaits_node)
        return;
    for (OpenQuery *query; (query = g_queue_peek_head(&census->asked));) {
        const RivalPv *namesake = query->rival ? NULL : g_queue_peek_head(&query->namesakes);

        if (namesake && namesake->node) {
            kube_get(census->owner->options.client, NODE_TARGET(.name = namesake->node), on_node, census);
            return;
        }
        answer(g_queue_pop_head(&census->asked), NULL);
    }
    census_resume(census);
}

static void on_counted(const char *version G_GNUC_UNUSED, const GError *error, void *data)
{
    Census *census = data;

    census->list = NULL;
    /* guard: cache-is-complete */
    if (error || census->doubtful ||
        census->total != census->items + pv_index_count_labelled(census->owner->index))
        ask_again(census);
    conclude(census);
}

static void on_listed(const char *version G_GNUC_UNUSED, const GError *error, void *data)
{
    static const KubeListHandlers counting = { .done = on_counted };
    Census *census = data;

    census->list = NULL;
    g_clear_pointer(&census->naas, g_hash_table_unref);
    /* A cache can lag. The present number of PVs, which costs the server little, shows one that it lacks. */
    if (!census->began && !error) {
        census->list = kube_list_start(census->owner->options.client, PV_TARGET(),
                                       &(KubeListBound){ 1, .ret_total = &census->total }, &counting, census);
        return;
    }
    if (census->began)
        census->small = census->items > 1 && census->items < MOST_FOR_OFFER;
    if (error && census->began)
        answer_all(&census->asked, error);
    else if (error)
        ask_again(census);
    conclude(census);
}

static void refuse(GQueue *queries)
{
    g_autoptr(GError) error = g_error_new_literal(KUBE_ERROR, 0, "the agent is stopping");

    answer_all(queries, error);
}

/* The paths of the PVs that are not ours say what those reach. */
static bool is_informed(Provisioner *provisioner, const OpenQuery *query)
{
    (void)cluster_confirm_node(provisioner->cluster, query->since);
    /* guard: foreign-paths-are-fresh */
    if (query->purpose != CENSUS_FOR_OFFER && !inventory_confirm_foreign(provisioner, query->since))
        return false;
    return true;
}

/* A current list is read from etcd, whole, by all but the newest servers. One from the cache is filtered
 * there, so the node's own volumes cost nothing. */
static void begin_list(Census *census)
{
    static const KubeListHandlers handlers = { on_item, on_listed };
    g_autofree char *node = pv_label_value(census->owner->options.node_name);
    g_autofree char *others = g_strconcat(PV_NODE_LABEL "!=", node, NULL);
    CensusPurpose strictest = CENSUS_FOR_OFFER;
    uint64_t version = 0;
    bool cached = true;

    for (GList *link = census->asked.head; link; link = link->next) {
        const OpenQuery *query = link->data;

        strictest = MAX(strictest, query->purpose);
        version = MAX(version, query->version);
        cached &= query->version != 0;
    }
    const KubeTarget *target = cached ? PV_TARGET(.labels = others, .not_before = version) : PV_TARGET();

    census->began = cached ? 0 : g_get_monotonic_time();
    census->relabelled = cluster_node(census->owner->cluster)->relabelled;
    census->items = 0;
    census->doubtful = false;
    const KubeListBound bound = { MOST_FOR_OFFER, census->small };

    census->list = kube_list_start(census->owner->options.client, target,
                                   strictest == CENSUS_FOR_OFFER ? &bound : NULL, &handlers, census);
}

static void start(void *data)
{
    Census *census = data;

    census->starter = 0;
    if (census->awaits_node)
        conclude(census);
    if (!g_queue_is_empty(&census->asked))
        return;
    if (census->owner->stopping) {
        refuse(&census->waiting);
        return;
    }
    for (guint left = census->waiting.length; left > 0; left--) {
        OpenQuery *query = g_queue_pop_head(&census->waiting);

        g_queue_push_tail(is_informed(census->owner, query) ? &census->asked : &census->waiting, query);
    }
    if (!g_queue_is_empty(&census->asked))
        begin_list(census);
}

void census_resume(Census *census)
{
    if (census && !census->starter &&
        (census->awaits_node || (g_queue_is_empty(&census->asked) && !g_queue_is_empty(&census->waiting))))
        census->starter = g_timeout_add_once(0, start, census);
}

void census_ask(Census *census, const CensusQuery *query, CensusReply reply, void *data)
{
    OpenQuery *copy = g_new(OpenQuery, 1);

    *copy = (OpenQuery){
        .purpose = query->purpose,
        .identity = identity_ref(query->identity),
        .lun = query->lun,
        .since = query->since ?: g_get_monotonic_time(),
        .version = query->version,
        .nonce = g_strdup(query->nonce),
        .reply = reply,
        .data = data,
    };
    g_queue_push_tail(&census->waiting, copy);
    census_resume(census);
}

Census *census_new(Provisioner *owner)
{
    return g_memdup2(&(Census){ owner }, sizeof(Census));
}

void census_stop(Census *census)
{
    if (!census)
        return;
    g_clear_pointer(&census->list, kube_list_cancel);
    g_clear_pointer(&census->naas, g_hash_table_unref);
    g_clear_handle_id(&census->starter, g_source_remove);
    census->awaits_node = false;
    refuse(&census->asked);
    refuse(&census->waiting);
}
