/* Finds the entries of the discovery directories and says when each one is to be looked at. */
#include "provisioner/local/pass.h"

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/base/work.h"
#include "provisioner/local/pace.h"
#include "provisioner/local/state_dirs.h"
#include "provisioner/local/state_move.h"

#include <string.h>

/* How long the other volumes wait for the first look at an entry that has no PV. */
#define NEWCOMER_WAIT G_TIME_SPAN_SECOND
/* udev makes its links after the kernel's event, which may be the only one that reaches us. */
#define SECOND_LOOK_MS 1000

static gboolean collect(void *path G_GNUC_UNUSED, void *volume, void *array)
{
    g_ptr_array_add(array, volume);
    return FALSE;
}

GPtrArray *inventory_list(const Provisioner *provisioner)
{
    GPtrArray *volumes = g_ptr_array_sized_new(g_tree_nnodes(provisioner->volumes));

    g_tree_foreach(provisioner->volumes, collect, volumes);
    return volumes;
}

static bool takes_entry(const VolumeClass *class, const char *name)
{
    return !text_equal(name, STATE_DIR_NAME) && !text_equal(name, "lost+found") &&
           volume_class_matches(class, name);
}

/* Without its records we cannot know which of a class's disks hold data. */
static bool is_loaded(const Provisioner *provisioner, const VolumeClass *class)
{
    g_autofree char *dir = state_dir_of(class, provisioner->options.state_dir);

    return g_hash_table_contains(provisioner->loaded, dir);
}

static void mark_changed(Volume *volume)
{
    volume_distrust(volume);
    volume->changed_at = volume->changed_at ?: g_get_monotonic_time();
    volume->due = true;
}

void inventory_classify(Volume *volume, const char *class_name)
{
    const GPtrArray *classes = volume->owner->settings->classes;
    g_autofree char *dir = g_path_get_dirname(volume->path);
    int best = 0;

    volume->class = NULL;
    volume->wanted = false;
    for (guint i = 0; i < classes->len; i++) {
        const VolumeClass *class = classes->pdata[i];

        if (!text_equal(class->host_dir, dir) || !is_loaded(volume->owner, class))
            continue;
        bool takes = takes_entry(class, volume->entry);
        int rank = text_equal(class->name, class_name) ? 3 : 1 + takes;

        volume->wanted |= takes;
        if (rank > best)
            volume->class = class;
        best = MAX(best, rank);
    }
    g_autofree char *mount_path =
        volume->class ? g_build_filename(volume->class->mount_dir, volume->entry, NULL)
                      : g_strdup(volume->path);

    if (text_set(&volume->mount_path, mount_path))
        mark_changed(volume);
}

Volume *inventory_volume(Provisioner *provisioner, const char *path)
{
    Volume *volume = g_tree_lookup(provisioner->volumes, path);

    if (!volume) {
        volume = volume_new(provisioner, path);
        g_tree_insert(provisioner->volumes, volume->path, volume);
        inventory_classify(volume, NULL);
    }
    return volume;
}

static Volume *entry_volume(Provisioner *provisioner, const VolumeClass *class, const char *name)
{
    g_autofree char *path = g_build_filename(class->host_dir, name, NULL);

    if (takes_entry(class, name) && is_loaded(provisioner, class))
        return inventory_volume(provisioner, path);
    return g_tree_lookup(provisioner->volumes, path);
}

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
    g_autoptr(GPtrArray) volumes = inventory_list(provisioner);

    g_hash_table_add(provisioner->loaded, g_strdup(dir));
    volumes_unlink_records(provisioner);
    for (guint i = 0; i < volumes->len; i++) {
        Volume *volume = volumes->pdata[i];

        inventory_classify(volume, volume->pv ? volume->pv->class : NULL);
    }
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
    int moved = locked || !st || !is_loaded(provisioner, class) ? state_move(inside, dir, error) : 0;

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

/* At start. A discovery directory that does not exist yet is left to the scans. */
int inventory_attach(Provisioner *provisioner, GError **error)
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
            (void)entry_volume(provisioner, scan->settings->classes->pdata[i], found->names->pdata[j]);
    }
    if (text_set(&provisioner->scan_problem, problem) && problem)
        log_error("%s", problem);
    g_autoptr(GPtrArray) volumes = inventory_list(provisioner);

    for (guint i = 0; i < volumes->len; i++) {
        Volume *volume = volumes->pdata[i];

        volume->due |= !volume->probing;
    }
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
            text_equal(class->mount_dir, directory) ? entry_volume(provisioner, class, name) : NULL;

        if (volume)
            mark_changed(volume);
    }
    pass_request(provisioner);
}

/* Any event may end a hold, bring a disk back, or be the start of a use. */
static void look_again(Provisioner *provisioner, dev_t devno, bool mounts)
{
    g_autoptr(GPtrArray) volumes = inventory_list(provisioner);

    for (guint i = 0; i < volumes->len; i++) {
        Volume *volume = volumes->pdata[i];
        const Probe *probe = volume->probe;

        if (volume->hold.reason != HOLD_NONE || !volume_identity(volume) || probe->devno == devno ||
            (mounts && (probe->kind == PROBE_DIRECTORY || volume->look)))
            volume->due = true;
    }
    pass_request(provisioner);
}

static gboolean on_second_look(void *data)
{
    Provisioner *provisioner = data;

    provisioner->second_look = 0;
    look_again(provisioner, 0, false);
    return G_SOURCE_REMOVE;
}

void provisioner_device_changed(Provisioner *provisioner, dev_t devno)
{
    if (devno == 0)
        provisioner_scan(provisioner);
    look_again(provisioner, devno, false);
    if (!provisioner->second_look)
        provisioner->second_look = g_timeout_add(SECOND_LOOK_MS, on_second_look, provisioner);
}

void provisioner_mounts_changed(Provisioner *provisioner)
{
    look_again(provisioner, 0, true);
}

bool inventory_is_settled(Provisioner *provisioner, GPtrArray *volumes)
{
    gint64 now = g_get_monotonic_time();

    for (guint i = 0; i < volumes->len; i++) {
        const Volume *volume = volumes->pdata[i];

        if (!volume->changed_at || volume->late)
            continue;
        if (volume->anchored)
            return false;
        if (now < volume->changed_at + NEWCOMER_WAIT) {
            pass_request_at(provisioner, volume->changed_at + NEWCOMER_WAIT);
            return false;
        }
    }
    return provisioner->scanned;
}

bool inventory_confirm_foreign(Provisioner *provisioner, gint64 since)
{
    g_autoptr(GPtrArray) volumes = inventory_list(provisioner);
    bool all = true;

    for (guint i = 0; i < volumes->len; i++) {
        Volume *volume = volumes->pdata[i];

        if (!volume->pv || volume->pv->owned || volume->late || volume->probe_began >= since)
            continue;
        all = false;
        if (!volume->probing) {
            volume->due = true;
            pass_request(provisioner);
        }
    }
    return all;
}

static bool is_spent(const Volume *volume)
{
    return !volume_is_listed(volume) && !volume->anchored && volume->pvs->len == 0 && !volume->changed_at &&
           !volume->probing && !volume->due && !volume->requesting && !volume->working && !volume->cleaning;
}

/* Probes of a disk's use go in batches, because each batch lists the host's mounts and loop devices anew. */
void inventory_tend(Provisioner *provisioner)
{
    g_autoptr(GPtrArray) volumes = inventory_list(provisioner);
    gint64 now = g_get_monotonic_time();
    bool batch = false;

    for (guint i = 0; i < volumes->len; i++) {
        Volume *volume = volumes->pdata[i];

        if (provisioner->current && is_spent(volume)) {
            g_tree_remove(provisioner->volumes, volume->path);
        } else if (!volume->probing && (volume->due || (volume->look & ~volume->probed))) {
            batch |= probing_depth(volume) != 0;
            if (!probing_depth(volume) || now >= provisioner->tables_due)
                probing_start(volume);
        }
    }
    provisioner->probes_wait = batch && now < provisioner->tables_due;
    if (provisioner->probes_wait)
        pass_request_at(provisioner, MAX(provisioner->tables_due, provisioner->pass_due));
    else if (batch)
        pace_charge(&provisioner->tables_due, now, provisioner->tables_cost);
}
