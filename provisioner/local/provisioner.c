#include "provisioner/local/provisioner.h"

#include "lib/base/text.h"
#include "lib/base/work.h"
#include "provisioner/local/cleaning.h"
#include "provisioner/local/context.h"
#include "provisioner/local/discovery.h"
#include "provisioner/local/matching.h"
#include "provisioner/local/state_dirs.h"

void provisioner_scan(Provisioner *provisioner)
{
    const Settings *settings = provisioner->settings;

    /* Free PVs follow the Node's labels, which we have no right to watch. */
    if (provisioner->cluster && settings->node_labels[0] && !provisioner->stopping)
        (void)cluster_confirm_node(provisioner->cluster,
                                   g_get_monotonic_time() - (gint64)settings->resync_usec);
    discovery_scan(provisioner);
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

void provisioner_device_changed(Provisioner *provisioner, dev_t devno)
{
    if (devno == 0)
        provisioner_scan(provisioner);
    recheck_device(provisioner, devno);
}

void provisioner_mounts_changed(Provisioner *provisioner)
{
    recheck_request(provisioner);
}

static void on_progress(void *data)
{
    pass_request(data);
}

static void on_record_changed(const char *key, void *data)
{
    Provisioner *provisioner = data;

    scope_touch_record(provisioner->scope, key);
    pass_request(provisioner);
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
    if (provisioner->cluster_changes != cluster_changes(provisioner->cluster))
        scope_touch_all(provisioner->scope);
    provisioner->cluster_changes = cluster_changes(provisioner->cluster);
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
        .store = store_new(options->read_only, on_record_changed, provisioner),
        .scope = scope_new(provisioner),
        .loaded = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
        .timer = g_source_new(&timer_funcs, sizeof(GSource)),
    };
    inventory_init(provisioner);
    g_source_set_callback(provisioner->timer, NULL, provisioner, NULL);
    g_source_attach(provisioner->timer, NULL);
    if (discovery_start(provisioner, error) < 0) {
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
    scope_touch_all(provisioner->scope);
    if (provisioner->cluster)
        (void)cluster_confirm_node(provisioner->cluster, g_get_monotonic_time());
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

static GPtrArray *list_identities(const Provisioner *provisioner, bool bare_entries)
{
    if (!provisioner->current || (provisioner->records_unread && !provisioner->options.read_only))
        return NULL;
    g_autoptr(GPtrArray) records = store_list(provisioner->store);
    GPtrArray *identities = g_ptr_array_new_with_free_func((GDestroyNotify)identity_unref);

    for (Volume *volume = volume_first(provisioner); volume; volume = volume_next(volume)) {
        if (bare_entries || volume->pvs->len > 0)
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

GPtrArray *provisioner_identities(const Provisioner *provisioner)
{
    return list_identities(provisioner, true);
}

GPtrArray *provisioner_tenanted(const Provisioner *provisioner)
{
    return list_identities(provisioner, false);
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
    discovery_free(provisioner->discovery);
    scope_free(provisioner->scope);
    g_hash_table_unref(provisioner->loaded);
    recheck_clear(&provisioner->recheck);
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
