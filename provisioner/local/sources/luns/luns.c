/* Which LUNs there are: those of the config, and those that an earlier run attached. */
#include "provisioner/local/sources/luns/luns.h"

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "provisioner/local/sources/luns/scan.h"

#include <string.h>

#define TICK_S 2
#define LABELS_RETRY (10 * G_TIME_SPAN_SECOND)

static void progress(void *data);

/* Any LUN may depend on a server's state. */
static void on_server_progress(void *data)
{
    ((Luns *)data)->all_changed = true;
    progress(data);
}

static int compare_servers(const void *a, const void *b)
{
    return strcmp((*(LunServer *const *)a)->path, (*(LunServer *const *)b)->path);
}

static void apply_lists(Luns *luns)
{
    g_autoptr(GPtrArray) previous = luns->desired;

    luns->desired =
        desired_luns_for_node(luns->settings, luns->options.node_name ?: g_get_host_name(), luns->labels);
    for (guint i = 0; i < luns->desired->len; i++) {
        const DesiredLun *desired = luns->desired->pdata[i];
        Lun *lun = lun_named(luns, desired->name);

        lun_set_desired(lun, desired);
        if (desired->list->backend && !desired->unsure && !lun_server(lun))
            g_ptr_array_add(luns->servers,
                            lun_server_ops()->open(desired->list->backend, on_server_progress, luns));
    }
    g_ptr_array_sort(luns->servers, compare_servers);
    luns->all_changed = true;
    for (guint i = 0; i < luns->all->len; i++) {
        Lun *lun = luns->all->pdata[i];

        if (lun->desired && !g_ptr_array_find(luns->desired, lun->desired, NULL))
            lun_set_desired(lun, NULL);
    }
}

static void on_node(json_object *node, const GError *error, void *data)
{
    Luns *luns = data;

    if (luns->labels_at != 0)
        luns->labels_at =
            g_get_monotonic_time() + (error ? LABELS_RETRY : (gint64)luns->settings->resync_usec);
    if (text_set(&luns->labels_problem, error ? error->message : NULL) && error)
        log_warning("cannot read the Node's labels for lunLists: %s", error->message);
    if (!error) {
        json_object_put(luns->labels);
        luns->labels = json_object_get(json_child(json_child(node, "metadata"), "labels"));
        apply_lists(luns);
    }
    progress(luns);
}

/* The agent's roles allow no watch on a Node. */
static void read_labels_if_due(Luns *luns)
{
    if (!luns->options.client || !lun_lists_use_labels(luns->settings) ||
        g_get_monotonic_time() < luns->labels_at)
        return;
    luns->labels_at = G_MAXINT64;
    kube_get(luns->options.client,
             &(KubeTarget){ .api = "/api/v1", .resource = "nodes", .name = luns->options.node_name }, on_node,
             luns);
}

static void tend_servers(const Luns *luns)
{
    for (guint i = luns->servers->len; i-- > 0;) {
        LunServer *server = luns->servers->pdata[i];
        bool needed = false;

        for (guint k = 0; !needed && k < luns->all->len; k++)
            needed = lun_server(luns->all->pdata[k]) == server;
        if (needed)
            lun_server_ops()->poll(server, luns->settings->resync_usec);
        else if (!server->busy)
            g_ptr_array_remove_index(luns->servers, i);
    }
}

/* Whether a state directory is yet to be read. With `promptly`, one that has a problem does not count. */
static bool is_loading(const Luns *luns, bool promptly)
{
    GHashTableIter iter;
    void *value;

    g_hash_table_iter_init(&iter, luns->state_dirs);
    while (g_hash_table_iter_next(&iter, NULL, &value)) {
        const LunPlace *place = value;

        if (!place->loaded && !(promptly && place->problem))
            return true;
    }
    return false;
}

static gboolean on_tick(void *data)
{
    Luns *luns = data;

    if (is_loading(luns, false))
        luns_load(luns);
    luns_scan(luns);
    progress(luns);
    return G_SOURCE_CONTINUE;
}

static bool is_resting(const Lun *lun, gint64 now)
{
    return !lun->changed && !lun->job && !lun->retiring && !*lun->successor && now < lun->due_at &&
           lun->desired && (!lun->desired->list->backend || now < lun->ensure_at);
}

static void progress(void *data)
{
    Luns *luns = data;
    gint64 now = g_get_monotonic_time();

    if (luns->stopping)
        return;
    bool loading = is_loading(luns, true);

    read_labels_if_due(luns);
    for (guint i = 0; i < luns->all->len; i++) {
        Lun *lun = luns->all->pdata[i];

        if (!luns->all_changed && is_resting(lun, now))
            continue;
        const LunPlace *state_dir = lun_state_dir(lun);

        lun->changed = false;
        lun_ensure(lun);
        /* What was done for a LUN must be known before anything more is, and it may have had another class.
         */
        if (!loading && (!state_dir || state_dir->loaded))
            lun_advance(lun);
        lun_report(lun);
    }
    luns->all_changed = false;
    tend_servers(luns);
    for (guint i = luns->all->len; i-- > 0;) {
        const Lun *lun = luns->all->pdata[i];

        if (!lun->desired && !lun->attachment && !lun->job && !lun->ensuring)
            g_ptr_array_remove_index(luns->all, i);
    }
    if (luns->sessions_due && luns->all->len > 0)
        luns_scan_sessions(luns);
    if (luns->all->len == 0 && !lun_lists_use_labels(luns->settings) && !is_loading(luns, false))
        g_clear_handle_id(&luns->ticker, g_source_remove);
    else if (!luns->ticker)
        luns->ticker = g_timeout_add_seconds(TICK_S, on_tick, luns);
}

void luns_device_changed(Luns *luns, dev_t devno)
{
    for (guint i = 0; luns && i < luns->all->len; i++) {
        Lun *lun = luns->all->pdata[i];

        lun->link_due |= devno == 0 || !lun->device || lun->device->devno == devno;
    }
}

void luns_review(Luns *luns)
{
    for (guint i = 0; luns && i < luns->all->len; i++) {
        const Lun *lun = luns->all->pdata[i];

        if (lun->retiring || *lun->successor) {
            progress(luns);
            return;
        }
    }
}

void luns_configure(Luns *luns, Settings *settings)
{
    g_autoptr(Settings) previous = luns->settings;

    luns->settings = settings_ref(settings);
    if (!luns->options.client && lun_lists_use_labels(settings))
        log_warning("outside a cluster there are no labels, so lunLists with nodeLabels do not apply");
    for (guint i = 0; i < luns->servers->len; i++)
        lun_server_ops()->refresh(luns->servers->pdata[i]);
    luns->labels_at = 0;
    luns->sessions_due = true;
    luns_load(luns);
    apply_lists(luns);
    progress(luns);
}

Luns *luns_new(const LunsOptions *options, Settings *settings)
{
    Luns *luns = g_new(Luns, 1);

    *luns = (Luns){
        .options = *options,
        .all = g_ptr_array_new_with_free_func((GDestroyNotify)lun_free),
        .servers = g_ptr_array_new_with_free_func((GDestroyNotify)lun_server_ops()->close),
        .progress = progress,
        .state_dirs = lun_places_new(),
        .link_dirs = lun_places_new(),
        .sysfs = { g_strdup(sysfs_root()) },
        .labels = options->client ? NULL : json_object_new_object(),
    };
    luns_configure(luns, settings);
    return luns;
}

void luns_stop(Luns *luns)
{
    luns->stopping = true;
    g_clear_handle_id(&luns->ticker, g_source_remove);
    lun_cancel_all();
    for (guint i = 0; i < luns->servers->len; i++)
        lun_server_ops()->cancel(luns->servers->pdata[i]);
}

void luns_free(Luns *luns)
{
    if (!luns)
        return;
    g_ptr_array_unref(luns->all);
    g_ptr_array_unref(luns->desired);
    g_ptr_array_unref(luns->servers);
    g_clear_pointer(&luns->sessions, g_ptr_array_unref);
    settings_unref(luns->settings);
    g_free(luns->boot);
    g_hash_table_unref(luns->state_dirs);
    g_hash_table_unref(luns->link_dirs);
    lun_place_clear(&luns->sysfs);
    json_object_put(luns->labels);
    g_free(luns->labels_problem);
    g_clear_pointer(&luns->events, kube_events_free);
    g_free(luns);
}
