#include "provisioner/local/discovery.h"

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/base/work.h"
#include "provisioner/local/context.h"
#include "provisioner/local/state_dirs.h"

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

int discovery_start(Provisioner *provisioner, GError **error)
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
    recheck_scan(provisioner);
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
        discovery_scan(provisioner);
}

void discovery_scan(Provisioner *provisioner)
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
