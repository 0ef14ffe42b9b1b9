/* Which LUNs there are: those of the config, and those that an earlier run attached. A look at sysfs every
 * few seconds notices a session or a link that has changed; the kernel sends no event for the former. */
#include "provisioner/local/sources/luns/lun.h"

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/base/work.h"
#include "provisioner/local/state_dirs.h"

#define TICK_S 2
#define LABELS_RETRY (10 * G_TIME_SPAN_SECOND)

typedef struct {
    LunAttachment *attachment;
    unsigned jobs; /* the LUN's, when the look began */
    BlockDevice *device;
} Sighting;

typedef struct {
    Luns *luns;
    GPtrArray *dirs;   /* state directories to read; those that fail are taken out */
    GPtrArray *loaded; /* LunAttachment */
    GArray *sightings;
    GPtrArray *sessions;
    char *boot;
    GError *error;
} LunLook;

static gboolean collect(void *key G_GNUC_UNUSED, void *value, void *array)
{
    g_ptr_array_add(array, value);
    return FALSE;
}

static GPtrArray *values_of(GTree *tree)
{
    GPtrArray *values = g_ptr_array_new();

    g_tree_foreach(tree, collect, values);
    return values;
}

GPtrArray *luns_list(const Luns *luns)
{
    return values_of(luns->luns);
}

static Lun *lun_named(Luns *luns, const char *name)
{
    Lun *lun = g_tree_lookup(luns->luns, name);

    if (!lun) {
        lun = lun_new(luns, name);
        g_tree_insert(luns->luns, lun->name, lun);
    }
    return lun;
}

static void set_wish(Lun *lun, Wish *wish)
{
    const Wish *old = lun->wish;

    if (old && wish && old->spec == wish->spec && old->unsure == wish->unsure &&
        text_equal(old->flaw, wish->flaw))
        return;
    if (!old || !wish || !text_equal(old->list->backend, wish->list->backend)) {
        g_clear_pointer(&lun->volume, truenas_volume_free);
        g_clear_error(&lun->refusal);
    }
    wish_unref(lun->wish);
    lun->wish = wish_ref(wish);
    lun->due_at = lun->ask_at = 0;
    lun->failures = 0;
    const char *backend = wish && !wish->unsure ? wish->list->backend : NULL;

    if (backend && !g_tree_lookup(lun->owner->servers, backend)) {
        Nas *nas = nas_new(backend, luns_progress, lun->owner);

        g_tree_insert(lun->owner->servers, nas->path, nas);
    }
}

static void apply_lists(Luns *luns)
{
    g_autoptr(GPtrArray) wishes =
        wishes_for_node(luns->settings, luns->options.node_name ?: g_get_host_name(), luns->labels);
    g_autoptr(GHashTable) wanted = g_hash_table_new(NULL, NULL);

    for (guint i = 0; i < wishes->len; i++) {
        Wish *wish = wishes->pdata[i];
        Lun *lun = lun_named(luns, wish->name);

        set_wish(lun, wish);
        g_hash_table_add(wanted, lun);
    }
    g_autoptr(GPtrArray) all = luns_list(luns);

    for (guint i = 0; i < all->len; i++)
        if (((Lun *)all->pdata[i])->wish && !g_hash_table_contains(wanted, all->pdata[i]))
            set_wish(all->pdata[i], NULL);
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
    luns_progress(luns);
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

static void look_run(void *data)
{
    LunLook *look = data;

    for (guint i = look->dirs->len; i-- > 0;) {
        GPtrArray *found = attachments_load(look->dirs->pdata[i], look->error ? NULL : &look->error);

        if (found)
            g_ptr_array_extend_and_steal(look->loaded, found);
        else
            g_ptr_array_remove_index(look->dirs, i);
    }
    for (guint i = 0; i < look->sightings->len; i++) {
        Sighting *sighting = &g_array_index(look->sightings, Sighting, i);

        sighting->device = attachment_device(sighting->attachment->path, sighting->attachment->iscsi.naa);
    }
    look->sessions = sessions_read(look->error ? NULL : &look->error);
    look->boot = sysfs_boot_id(NULL);
}

static char *describe_sessions(const Lun *lun)
{
    GString *text = g_string_new(NULL);

    for (char **portal = lun->attachment->iscsi.portals; *portal; portal++) {
        const Session *session = lun_session(lun, *portal);

        g_string_append_printf(text, "%u%c", session ? session->id : 0, session && session->up ? '+' : '-');
    }
    return g_string_free(text, FALSE);
}

static void take_sighting(Luns *luns, Sighting *sighting)
{
    Lun *lun = g_tree_lookup(luns->luns, sighting->attachment->iscsi.name);

    if (!lun || !lun->attachment || lun->job || lun->jobs != sighting->jobs)
        return;
    g_autofree char *sessions = describe_sessions(lun);
    bool moved = (lun->device ? lun->device->devno : 0) != (sighting->device ? sighting->device->devno : 0);

    if (moved || (lun->sessions && !text_equal(lun->sessions, sessions)))
        lun->due_at = 0;
    (void)text_set(&lun->sessions, sessions);
    block_device_free(lun->device);
    lun->device = g_steal_pointer(&sighting->device);
}

static void look_done(void *data)
{
    g_autofree LunLook *look = data;
    Luns *luns = look->luns;

    if (text_set(&luns->look_problem, look->error ? look->error->message : NULL) && look->error)
        log_warning("cannot look at the LUNs: %s", look->error->message);
    g_clear_pointer(&luns->sessions, g_ptr_array_unref);
    luns->sessions = look->sessions;
    g_free(luns->boot);
    luns->boot = look->boot;
    for (guint i = 0; i < look->dirs->len; i++)
        g_hash_table_add(luns->loaded, g_strdup(look->dirs->pdata[i]));
    for (guint i = 0; i < look->loaded->len; i++) {
        Lun *lun = lun_named(luns, ((LunAttachment *)look->loaded->pdata[i])->iscsi.name);

        if (lun->attachment || lun->job)
            continue;
        lun->attachment = g_steal_pointer(&look->loaded->pdata[i]);
        iscsi_register(&lun->attachment->iscsi);
    }
    for (guint i = 0; i < look->sightings->len; i++) {
        Sighting *sighting = &g_array_index(look->sightings, Sighting, i);

        take_sighting(luns, sighting);
        attachment_free(sighting->attachment);
        block_device_free(sighting->device);
    }
    g_ptr_array_unref(look->dirs);
    g_ptr_array_unref(look->loaded);
    g_array_unref(look->sightings);
    g_clear_error(&look->error);
    luns->looking = false;
    luns_progress(luns);
}

static GPtrArray *unread_dirs(const Luns *luns)
{
    g_auto(GStrv) dirs = state_dirs(luns->settings, luns->options.state_dir);
    GPtrArray *unread = g_ptr_array_new_with_free_func(g_free);

    for (char **dir = dirs; *dir; dir++)
        if (!g_hash_table_contains(luns->loaded, *dir))
            g_ptr_array_add(unread, g_strdup(*dir));
    return unread;
}

static void start_look(Luns *luns, const GPtrArray *all)
{
    static const WorkType type = { look_run, look_done };
    LunLook *look = g_new(LunLook, 1);

    *look =
        (LunLook){ luns, unread_dirs(luns), g_ptr_array_new_with_free_func((GDestroyNotify)attachment_free),
                   g_array_new(FALSE, FALSE, sizeof(Sighting)) };
    for (guint i = 0; i < all->len; i++) {
        const Lun *lun = all->pdata[i];
        Sighting sighting = { attachment_copy(lun->attachment), lun->jobs };

        if (sighting.attachment)
            g_array_append_val(look->sightings, sighting);
    }
    luns->looking = true;
    luns->look_again = false;
    work_start(&type, look);
}

static void tend_servers(Luns *luns, const GPtrArray *all)
{
    g_autoptr(GPtrArray) servers = values_of(luns->servers);

    for (guint i = 0; i < servers->len; i++) {
        Nas *nas = servers->pdata[i];
        bool needed = false;

        for (guint k = 0; k < all->len; k++)
            needed |= lun_nas(all->pdata[k]) == nas;
        if (needed)
            nas_poll(nas, luns->settings->resync_usec);
        else if (!nas->busy)
            g_tree_remove(luns->servers, nas->path);
    }
}

static gboolean on_tick(void *data)
{
    Luns *luns = data;

    luns->look_again = true;
    luns_progress(luns);
    return G_SOURCE_CONTINUE;
}

/* What was done for a LUN must be known before anything more is. */
static bool may_act(const Luns *luns, const Lun *lun)
{
    g_autofree char *dir = lun->wish ? state_dir_of(lun->wish->class, luns->options.state_dir) : NULL;

    return !dir || g_hash_table_contains(luns->loaded, dir);
}

void luns_progress(void *data)
{
    Luns *luns = data;

    if (luns->stopping)
        return;
    g_autoptr(GPtrArray) all = luns_list(luns);

    read_labels_if_due(luns);
    for (guint i = 0; i < all->len; i++) {
        Lun *lun = all->pdata[i];

        lun_ask(lun);
        if (may_act(luns, lun))
            lun_advance(lun, all);
        lun_tell(lun);
    }
    tend_servers(luns, all);
    if (luns->look_again && !luns->looking)
        start_look(luns, all);
    for (guint i = 0; i < all->len; i++) {
        const Lun *lun = all->pdata[i];

        if (!lun->wish && !lun->attachment && !lun->job && !lun->asking)
            g_tree_remove(luns->luns, lun->name);
    }
    if (g_tree_nnodes(luns->luns) == 0 && !lun_lists_use_labels(luns->settings) && !luns->look_problem)
        g_clear_handle_id(&luns->ticker, g_source_remove);
    else if (!luns->ticker)
        luns->ticker = g_timeout_add_seconds(TICK_S, on_tick, luns);
}

void luns_review(Luns *luns)
{
    g_autoptr(GPtrArray) all = luns && luns->ticker ? luns_list(luns) : NULL;

    for (guint i = 0; all && i < all->len; i++) {
        const Lun *lun = all->pdata[i];

        if (lun->retiring || *lun->successor) {
            luns_progress(luns);
            return;
        }
    }
}

void luns_configure(Luns *luns, Settings *settings)
{
    g_autoptr(Settings) previous = luns->settings;
    g_autoptr(GPtrArray) servers = values_of(luns->servers);

    luns->settings = settings_ref(settings);
    if (!luns->options.client && lun_lists_use_labels(settings))
        log_warning("outside a cluster there are no labels, so lunLists with nodeLabels do not apply");
    for (guint i = 0; i < servers->len; i++)
        nas_refresh(servers->pdata[i]);
    luns->labels_at = 0;
    luns->look_again = true;
    apply_lists(luns);
    luns_progress(luns);
}

static int compare_names(const void *a, const void *b, void *unused G_GNUC_UNUSED)
{
    return g_strcmp0(a, b);
}

Luns *luns_new(const LunsOptions *options, Settings *settings)
{
    Luns *luns = g_new(Luns, 1);

    *luns = (Luns){
        .options = *options,
        .luns = g_tree_new_full(compare_names, NULL, NULL, (GDestroyNotify)lun_free),
        .servers = g_tree_new_full(compare_names, NULL, NULL, (GDestroyNotify)nas_free),
        .loaded = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
        .labels = options->client ? NULL : json_object_new_object(),
    };
    luns_configure(luns, settings);
    return luns;
}

void luns_stop(Luns *luns)
{
    g_autoptr(GPtrArray) servers = values_of(luns->servers);

    luns->stopping = true;
    g_clear_handle_id(&luns->ticker, g_source_remove);
    lun_cancel_all();
    for (guint i = 0; i < servers->len; i++)
        if (((Nas *)servers->pdata[i])->client)
            truenas_client_cancel(((Nas *)servers->pdata[i])->client);
}

void luns_free(Luns *luns)
{
    if (!luns)
        return;
    g_clear_pointer(&luns->events, kube_events_free);
    g_tree_unref(luns->luns);
    g_tree_unref(luns->servers);
    g_hash_table_unref(luns->loaded);
    g_clear_pointer(&luns->sessions, g_ptr_array_unref);
    json_object_put(luns->labels);
    settings_unref(luns->settings);
    g_free(luns->boot);
    g_free(luns->labels_problem);
    g_free(luns->look_problem);
    g_free(luns);
}
