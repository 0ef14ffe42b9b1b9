/* Which LUNs there are: those of the config, and those that an earlier run attached. A scan of sysfs every
 * few seconds notices a session or a link that has changed; the kernel sends no event for the former. */
#include "provisioner/local/sources/luns/luns.h"

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/base/work.h"
#include "provisioner/local/sources/luns/lun.h"
#include "provisioner/local/state_dirs.h"

#include <string.h>

#define TICK_S 2
#define LABELS_RETRY (10 * G_TIME_SPAN_SECOND)

typedef struct {
    Lun *lun;      /* for the main loop alone; none is freed during a scan */
    unsigned jobs; /* the LUN's, when the scan began */
    char *path, *naa;
    BlockDevice *device;
} ScannedLink;

typedef struct {
    Luns *luns;
    GPtrArray *dirs;   /* state directories to read; those that fail are taken out */
    GPtrArray *loaded; /* LunAttachment */
    GArray *links;
    GPtrArray *sessions;
    char *boot;
    GError *error;
} LunScan;

static void progress(void *data);

static Lun *lun_named(Luns *luns, const char *name)
{
    guint at = 0;

    while (at < luns->all->len && strcmp(((Lun *)luns->all->pdata[at])->name, name) < 0)
        at++;
    if (at == luns->all->len || !text_equal(((Lun *)luns->all->pdata[at])->name, name))
        g_ptr_array_insert(luns->all, (int)at, g_memdup2(&(Lun){ luns, g_strdup(name) }, sizeof(Lun)));
    return luns->all->pdata[at];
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
            g_ptr_array_add(luns->servers, lun_server_ops()->open(desired->list->backend, progress, luns));
    }
    g_ptr_array_sort(luns->servers, compare_servers);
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

static void scan_run(void *data)
{
    LunScan *scan = data;

    for (guint i = scan->dirs->len; i-- > 0;) {
        GPtrArray *found = attachments_load(scan->dirs->pdata[i], scan->error ? NULL : &scan->error);

        if (found)
            g_ptr_array_extend_and_steal(scan->loaded, found);
        else
            g_ptr_array_remove_index(scan->dirs, i);
    }
    for (guint i = 0; i < scan->links->len; i++) {
        ScannedLink *link = &g_array_index(scan->links, ScannedLink, i);

        link->device = attachment_device(link->path, link->naa);
    }
    scan->sessions = sessions_read(scan->error ? NULL : &scan->error);
    scan->boot = sysfs_boot_id(NULL);
}

/* Has the LUN looked at again if its device or a session has changed. */
static void take_link(ScannedLink *link)
{
    Lun *lun = link->lun;
    g_autoptr(GString) sessions = g_string_new(NULL);
    bool moved = (lun->device ? lun->device->devno : 0) != (link->device ? link->device->devno : 0);

    for (char **portal = lun->attachment->iscsi.portals; *portal; portal++) {
        const Session *session = lun_session(lun, *portal);

        g_string_append_printf(sessions, "%u%c", session ? session->id : 0,
                               session && session->up ? '+' : '-');
    }
    if (moved || (lun->sessions && !text_equal(lun->sessions, sessions->str)))
        lun->due_at = 0;
    (void)text_set(&lun->sessions, sessions->str);
    block_device_free(lun->device);
    lun->device = g_steal_pointer(&link->device);
}

static void scan_done(void *data)
{
    g_autofree LunScan *scan = data;
    Luns *luns = scan->luns;

    if (text_set(&luns->scan_problem, scan->error ? scan->error->message : NULL) && scan->error)
        log_warning("cannot look at the LUNs: %s", scan->error->message);
    g_clear_pointer(&luns->sessions, g_ptr_array_unref);
    luns->sessions = scan->sessions;
    g_free(luns->boot);
    luns->boot = scan->boot;
    for (guint i = 0; i < scan->dirs->len; i++)
        g_hash_table_add(luns->loaded, g_strdup(scan->dirs->pdata[i]));
    for (guint i = 0; i < scan->loaded->len; i++) {
        Lun *lun = lun_named(luns, ((LunAttachment *)scan->loaded->pdata[i])->iscsi.name);

        if (lun->attachment || lun->job)
            continue;
        lun->attachment = g_steal_pointer(&scan->loaded->pdata[i]);
        iscsi_register(&lun->attachment->iscsi);
    }
    for (guint i = 0; i < scan->links->len; i++) {
        ScannedLink *link = &g_array_index(scan->links, ScannedLink, i);

        if (!link->lun->job && link->lun->jobs == link->jobs)
            take_link(link);
        g_free(link->path);
        g_free(link->naa);
        block_device_free(link->device);
    }
    g_ptr_array_unref(scan->dirs);
    g_ptr_array_unref(scan->loaded);
    g_array_unref(scan->links);
    g_clear_error(&scan->error);
    luns->scanning = false;
    progress(luns);
}

static void start_scan(Luns *luns)
{
    static const WorkType type = { scan_run, scan_done };
    g_auto(GStrv) dirs = state_dirs(luns->settings, luns->options.state_dir);
    LunScan *scan = g_new(LunScan, 1);

    *scan = (LunScan){ luns, g_ptr_array_new_with_free_func(g_free),
                       g_ptr_array_new_with_free_func((GDestroyNotify)attachment_free),
                       g_array_new(FALSE, FALSE, sizeof(ScannedLink)) };
    for (char **dir = dirs; *dir; dir++)
        if (!g_hash_table_contains(luns->loaded, *dir))
            g_ptr_array_add(scan->dirs, g_strdup(*dir));
    for (guint i = 0; i < luns->all->len; i++) {
        Lun *lun = luns->all->pdata[i];

        if (!lun->attachment)
            continue;
        ScannedLink link = { lun, lun->jobs, g_strdup(lun->attachment->path),
                             g_strdup(lun->attachment->iscsi.naa) };

        g_array_append_val(scan->links, link);
    }
    luns->scanning = true;
    luns->scan_due = false;
    work_start(&type, scan);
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

static gboolean on_tick(void *data)
{
    ((Luns *)data)->scan_due = true;
    progress(data);
    return G_SOURCE_CONTINUE;
}

static void progress(void *data)
{
    Luns *luns = data;

    if (luns->stopping)
        return;
    read_labels_if_due(luns);
    for (guint i = 0; i < luns->all->len; i++) {
        Lun *lun = luns->all->pdata[i];
        g_autofree char *dir =
            lun->desired ? state_dir_of(lun->desired->class, luns->options.state_dir) : NULL;

        lun_ensure(lun);
        /* What was done for a LUN must be known before anything more is. */
        if (!dir || g_hash_table_contains(luns->loaded, dir))
            lun_advance(lun);
        lun_report(lun);
    }
    tend_servers(luns);
    for (guint i = luns->all->len; !luns->scanning && i-- > 0;) {
        const Lun *lun = luns->all->pdata[i];

        if (!lun->desired && !lun->attachment && !lun->job && !lun->ensuring)
            g_ptr_array_remove_index(luns->all, i);
    }
    if (luns->scan_due && !luns->scanning)
        start_scan(luns);
    if (luns->all->len == 0 && !lun_lists_use_labels(luns->settings) && !luns->scan_problem)
        g_clear_handle_id(&luns->ticker, g_source_remove);
    else if (!luns->ticker)
        luns->ticker = g_timeout_add_seconds(TICK_S, on_tick, luns);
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
    luns->scan_due = true;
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
        .loaded = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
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
    g_free(luns->scan_problem);
    g_hash_table_unref(luns->loaded);
    json_object_put(luns->labels);
    g_free(luns->labels_problem);
    g_clear_pointer(&luns->events, kube_events_free);
    g_free(luns);
}
