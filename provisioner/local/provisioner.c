#include "provisioner/local/provisioner.h"

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/base/work.h"
#include "provisioner/local/cleaning.h"
#include "provisioner/local/context.h"
#include "provisioner/local/matching.h"
#include "provisioner/local/state_dirs.h"

/* udev makes its links after the kernel's event, which may be the only one that reaches us. */
#define SECOND_LOOK_MS 1000

static void announce_lock(const Provisioner *provisioner, const char *dir)
{
    if (provisioner->options.locked && store_has_lock(provisioner->store, dir))
        provisioner->options.locked(dir, provisioner->options.data);
}

static int attach(Provisioner *provisioner, const char *dir, const struct stat *st, GError **error)
{
    int attached = store_attach(provisioner->store, dir, st, error);

    if (attached <= 0)
        return attached;
    g_hash_table_add(provisioner->loaded, g_strdup(dir));
    volumes_unlink_records(provisioner);
    for (Volume *volume = volume_first(provisioner); volume; volume = volume_next(volume))
        inventory_classify(volume);
    announce_lock(provisioner, dir);
    return 0;
}

/* `st` and `inside_st` show the class's state directory and the one inside its discovery directory, or are
 * NULL. Where the two differ, the latter is still locked, against an agent that does not see the former. */
static int attach_class(Provisioner *provisioner, const VolumeClass *class, const struct stat *st,
                        const struct stat *inside_st, GError **error)
{
    g_autofree char *dir = state_dir_of(class, provisioner->options.state_dir);
    g_autofree char *inside = state_dir_inside(class);

    if (provisioner->options.state_dir || provisioner->options.read_only || text_equal(dir, inside))
        return attach(provisioner, dir, st, error);
    int locked = store_lock_only(provisioner->store, inside, inside_st, error);

    if (locked < 0)
        return -1;
    if (locked)
        announce_lock(provisioner, inside);
    int moved = locked || !st || !g_hash_table_contains(provisioner->loaded, dir)
                    ? state_move(inside, dir, error)
                    : 0;

    if (moved > 0)
        log_info("moved the records and receipts of %s to %s", inside, dir);
    return moved < 0 ? -1 : attach(provisioner, dir, moved ? NULL : st, error);
}

static const VolumeClass *class_with_state_in(const Provisioner *provisioner, const char *dir)
{
    for (guint i = 0; i < provisioner->settings->classes->len; i++) {
        const VolumeClass *class = provisioner->settings->classes->pdata[i];
        g_autofree char *own = state_dir_of(class, provisioner->options.state_dir);

        if (text_equal(own, dir))
            return class;
    }
    return NULL;
}

/* At start: locks the state directories and loads their records. A discovery directory that does not exist
 * yet is left to the scans. */
static int attach_all(Provisioner *provisioner, GError **error)
{
    const ProvisionerOptions *options = &provisioner->options;
    g_auto(GStrv) dirs = options->state_dirs ? g_strdupv((char **)options->state_dirs)
                                             : state_dirs(provisioner->settings, options->state_dir);
    bool locked = false;

    if (options->state_dir && !options->read_only)
        (void)g_mkdir_with_parents(options->state_dir, 0700);
    for (char **dir = dirs; *dir; dir++) {
        const VolumeClass *class = class_with_state_in(provisioner, *dir);
        g_autoptr(GError) failure = NULL;
        int result = class ? attach_class(provisioner, class, NULL, NULL, &failure)
                           : attach(provisioner, *dir, NULL, &failure);

        if (result < 0 &&
            (options->state_dir || options->read_only || g_error_matches(failure, DW_ERROR, EBUSY))) {
            g_propagate_error(error, g_steal_pointer(&failure));
            return -1;
        }
        locked |= store_has_lock(provisioner->store, *dir);
    }
    if (locked || options->read_only || g_hash_table_size(provisioner->loaded) == 0)
        return 0;
    if (store_lock_only(provisioner->store, RUNTIME_DIR, NULL, error) < 0)
        return -1;
    if (!store_has_lock(provisioner->store, RUNTIME_DIR))
        return dw_fail(error, EROFS, "neither a state directory nor " RUNTIME_DIR " can be written");
    announce_lock(provisioner, RUNTIME_DIR);
    return 0;
}

typedef struct {
    GPtrArray *names;
    GError *error;
    char *state_dir;
    bool has_state_dir, has_inside, has_records_dir;
    struct stat st, inside_st;
} ClassScan;

typedef struct {
    Provisioner *provisioner;
    Settings *settings;
    ClassScan classes[]; /* one for each class */
} DiscoveryScan;

static void scan_run(void *data)
{
    DiscoveryScan *scan = data;

    for (guint i = 0; i < scan->settings->classes->len; i++) {
        const VolumeClass *class = scan->settings->classes->pdata[i];
        ClassScan *found = &scan->classes[i];
        g_autoptr(GDir) dir = g_dir_open(class->mount_dir, 0, &found->error);

        found->names = g_ptr_array_new_with_free_func(g_free);
        for (const char *name; dir && (name = g_dir_read_name(dir));)
            g_ptr_array_add(found->names, g_strdup(name));
        found->state_dir = state_dir_of(class, scan->provisioner->options.state_dir);
        found->has_state_dir = stat(found->state_dir, &found->st) == 0;
        g_autofree char *records_dir = g_build_filename(found->state_dir, RECORDS_DIR, NULL);
        g_autofree char *inside = state_dir_inside(class);

        found->has_inside = stat(inside, &found->inside_st) == 0;
        found->has_records_dir = g_file_test(records_dir, G_FILE_TEST_IS_DIR);
    }
}

static void scan_apply(DiscoveryScan *scan)
{
    Provisioner *provisioner = scan->provisioner;
    g_autoptr(GHashTable) tried = g_hash_table_new(g_str_hash, g_str_equal);
    const char *problem = NULL;

    for (guint i = 0; i < scan->settings->classes->len; i++) {
        ClassScan *found = &scan->classes[i];

        if (!found->error && g_hash_table_add(tried, found->state_dir))
            (void)attach_class(provisioner, scan->settings->classes->pdata[i],
                               found->has_state_dir ? &found->st : NULL,
                               found->has_inside ? &found->inside_st : NULL, &found->error);
        if (!found->has_records_dir)
            store_write_again(provisioner->store, found->state_dir);
        if (found->error)
            problem = found->error->message;
        for (guint j = 0; j < found->names->len; j++)
            (void)inventory_entry(provisioner, scan->settings->classes->pdata[i], found->names->pdata[j]);
    }
    if (text_set(&provisioner->scan_problem, problem) && problem)
        log_error("%s", problem);
    for (Volume *volume = volume_first(provisioner); volume; volume = volume_next(volume))
        volume->probing.due |= !volume->probing.running;
    provisioner->scanned = true;
    pass_run(provisioner);
}

static void scan_done(void *data)
{
    g_autofree DiscoveryScan *scan = data;
    Provisioner *provisioner = scan->provisioner;

    provisioner->scanning = false;
    if (scan->settings == provisioner->settings && !provisioner->stopping)
        scan_apply(scan);
    for (guint i = 0; i < scan->settings->classes->len; i++) {
        g_ptr_array_unref(scan->classes[i].names);
        g_clear_error(&scan->classes[i].error);
        g_free(scan->classes[i].state_dir);
    }
    settings_unref(scan->settings);
    if (provisioner->scan_again)
        provisioner_scan(provisioner);
}

void provisioner_scan(Provisioner *provisioner)
{
    static const WorkType type = { .run = scan_run, .done = scan_done };

    provisioner->scan_again = provisioner->scanning;
    if (provisioner->scanning || provisioner->stopping)
        return;
    DiscoveryScan *scan =
        g_malloc0(sizeof(DiscoveryScan) + provisioner->settings->classes->len * sizeof(ClassScan));

    scan->provisioner = provisioner;
    scan->settings = settings_ref(provisioner->settings);
    provisioner->scanning = true;
    work_start(&type, scan);
}

void provisioner_entry_changed(Provisioner *provisioner, const char *directory, const char *name)
{
    if (!name || text_equal(name, STATE_DIR_NAME)) {
        provisioner_scan(provisioner);
        return;
    }
    for (guint i = 0; i < provisioner->settings->classes->len; i++) {
        const VolumeClass *class = provisioner->settings->classes->pdata[i];
        Volume *volume =
            text_equal(class->mount_dir, directory) ? inventory_entry(provisioner, class, name) : NULL;

        if (volume)
            inventory_mark_changed(volume);
    }
    pass_request(provisioner);
}

static void on_second_look(void *data)
{
    Provisioner *provisioner = data;

    provisioner->second_look = 0;
    inventory_probe_affected(provisioner, 0, false);
}

void provisioner_device_changed(Provisioner *provisioner, dev_t devno)
{
    if (devno == 0)
        provisioner_scan(provisioner);
    inventory_probe_affected(provisioner, devno, false);
    if (!provisioner->second_look)
        provisioner->second_look = g_timeout_add_once(SECOND_LOOK_MS, on_second_look, provisioner);
}

void provisioner_mounts_changed(Provisioner *provisioner)
{
    inventory_probe_affected(provisioner, 0, true);
}

static void on_progress(void *data)
{
    pass_request(data);
}

/* Which PVs are ours depends on the Node's hostname label, so they wait for the Node. */
static void on_cluster_progress(void *data)
{
    static const PvIndexHandlers handlers = { matching_pv_changed, matching_pv_gone, matching_pv_interrupted,
                                              matching_pv_recorded, on_progress };
    Provisioner *provisioner = data;
    const Node *node = cluster_node(provisioner->cluster);

    if (!provisioner->index && node->uid) {
        g_autofree char *name = pv_provisioner_name(node, provisioner->settings);

        provisioner->index = pv_index_new(provisioner->options.client, node, &handlers, provisioner);
        provisioner->census = census_new(provisioner);
        if (!provisioner->options.read_only)
            provisioner->events = kube_events_new(provisioner->options.client, name, node->name);
    }
    if (provisioner->index)
        pv_index_follow_node(provisioner->index);
    pass_request(provisioner);
}

static gboolean on_timer(GSource *source G_GNUC_UNUSED, GSourceFunc callback G_GNUC_UNUSED, void *data)
{
    pass_run(data);
    return G_SOURCE_CONTINUE;
}

Provisioner *provisioner_new(const ProvisionerOptions *options, Settings *settings, GError **error)
{
    static GSourceFuncs timer_funcs = { .dispatch = on_timer };
    Provisioner *provisioner = g_new(Provisioner, 1);

    *provisioner = (Provisioner){
        .options = *options,
        .settings = settings_ref(settings),
        .store = store_new(options->read_only, on_progress, provisioner),
        .loaded = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
        .timer = g_source_new(&timer_funcs, sizeof(GSource)),
    };
    inventory_init(provisioner);
    g_source_set_callback(provisioner->timer, NULL, provisioner, NULL);
    g_source_attach(provisioner->timer, NULL);
    if (attach_all(provisioner, error) < 0) {
        provisioner_free(provisioner);
        return NULL;
    }
    if (options->client)
        provisioner->cluster =
            cluster_new(options->client, options->node_name, on_cluster_progress, provisioner);
    provisioner_scan(provisioner);
    return provisioner;
}

void provisioner_configure(Provisioner *provisioner, Settings *settings)
{
    g_autoptr(Settings) old = provisioner->settings;

    provisioner->settings = settings_ref(settings);
    for (Volume *volume = volume_first(provisioner); volume; volume = volume_next(volume)) {
        inventory_classify(volume);
        /* The new config may be the cure for what failed. */
        volume->step.retry_at = 0;
    }
    /* A new class has records and entries that must be known before anything more is decided. */
    provisioner->scanned = false;
    provisioner_scan(provisioner);
}

GPtrArray *provisioner_volumes(const Provisioner *provisioner)
{
    GPtrArray *listed = g_ptr_array_sized_new(g_tree_nnodes(provisioner->volumes));

    for (Volume *volume = volume_first(provisioner); volume; volume = volume_next(volume))
        if (volume_is_listed(volume))
            g_ptr_array_add(listed, volume);
    return listed;
}

static void add_identity(GPtrArray *identities, Identity *identity)
{
    if (identity)
        g_ptr_array_add(identities, identity_ref(identity));
}

GPtrArray *provisioner_identities(const Provisioner *provisioner)
{
    if (!provisioner->current || (provisioner->scan_problem && !provisioner->options.read_only))
        return NULL;
    g_autoptr(GPtrArray) records = store_list(provisioner->store);
    GPtrArray *identities = g_ptr_array_new_with_free_func((GDestroyNotify)identity_unref);

    for (Volume *volume = volume_first(provisioner); volume; volume = volume_next(volume)) {
        add_identity(identities, volume_identity(volume));
        for (guint j = 0; j < volume->pvs->len; j++)
            add_identity(identities, ((Pv *)volume->pvs->pdata[j])->identity);
    }
    for (guint i = 0; i < records->len; i++) {
        const Record *record = records->pdata[i];

        /* A clean record can outlast its PV and entry, and judges the disk once that is linked again. */
        if (record_is_dirty(record) || record->job)
            add_identity(identities, record->identity);
    }
    return identities;
}

void provisioner_stop(Provisioner *provisioner)
{
    provisioner->stopping = true;
    census_stop(provisioner->census);
    for (Volume *volume = volume_first(provisioner); volume; volume = volume_next(volume))
        cleaning_stop(volume);
    pass_run(provisioner);
}

bool provisioner_is_idle(const Provisioner *provisioner)
{
    for (Volume *volume = volume_first(provisioner); volume; volume = volume_next(volume))
        if (cleaning_is_local(volume))
            return false;
    return work_pending() == 0 && g_source_get_ready_time(provisioner->timer) < 0;
}

static void leave_cluster(Provisioner *provisioner)
{
    g_clear_pointer(&provisioner->events, kube_events_free);
    g_clear_pointer(&provisioner->census, g_free);
    g_clear_pointer(&provisioner->index, pv_index_free);
    g_clear_pointer(&provisioner->cluster, cluster_free);
}

void provisioner_free(Provisioner *provisioner)
{
    if (!provisioner)
        return;
    for (Volume *volume = volume_first(provisioner); volume; volume = volume_next(volume))
        cleaning_abandon(volume);
    leave_cluster(provisioner);
    inventory_clear(provisioner);
    store_free(provisioner->store);
    g_hash_table_unref(provisioner->loaded);
    g_clear_handle_id(&provisioner->second_look, g_source_remove);
    g_source_destroy(provisioner->timer);
    g_source_unref(provisioner->timer);
    settings_unref(provisioner->settings);
    g_free(provisioner->scan_problem);
    g_free(provisioner);
}

void provisioner_close(Provisioner *provisioner)
{
    gint64 deadline = g_get_monotonic_time() + G_TIME_SPAN_SECOND;

    provisioner_stop(provisioner);
    while (!provisioner_is_idle(provisioner) && g_get_monotonic_time() < deadline)
        if (!g_main_context_iteration(NULL, FALSE))
            g_usleep(G_TIME_SPAN_MILLISECOND);
    leave_cluster(provisioner);
    if (provisioner_is_idle(provisioner))
        provisioner_free(provisioner);
}
