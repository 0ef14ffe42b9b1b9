#include "provisioner/local/discovery.h"

#include "lib/base/knock.h"
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/base/work.h"
#include "provisioner/local/context.h"
#include "provisioner/local/lane.h"
#include "provisioner/local/state_dirs.h"

#include <string.h>

/* The agent then serves the other directories. A command has nothing else to do. */
#define START_WAIT (2 * G_TIME_SPAN_SECOND)
#define COMMAND_WAIT (30 * G_TIME_SPAN_SECOND)

struct Discovery {
    GPtrArray *lanes;
    Settings *settings; /* of the last scan; NULL before the first */
    bool fell_back;
};

static Lane *lane_for(Provisioner *provisioner, LaneKind kind, const char *dir, const char *host_dir)
{
    GPtrArray *lanes = provisioner->discovery->lanes;

    for (guint i = 0; i < lanes->len; i++) {
        Lane *lane = lanes->pdata[i];

        if (lane->kind == kind && text_equal(lane->dir, dir) && text_equal(lane->host_dir, host_dir))
            return lane;
    }
    Lane *lane = g_new(Lane, 1);

    *lane = (Lane){ provisioner, kind, g_strdup(dir), g_strdup(host_dir), provisioner->options.read_only };
    lane->chosen = !host_dir && text_equal(dir, provisioner->options.state_dir);
    g_ptr_array_add(lanes, lane);
    return lane;
}

static void on_done(void *data);
static void on_late(void *data);

static const WorkType lane_types[LANE_KINDS] = {
    [LANE_LIST] = { lane_list, on_done, on_late, DIRECTORY_DEADLINE_MS, .expendable = true },
    [LANE_LOAD] = { lane_load, on_done, on_late, DIRECTORY_DEADLINE_MS, .expendable = true },
    [LANE_TEND] = { lane_tend, on_done, on_late, DIRECTORY_DEADLINE_MS, .expendable = true },
};

static void lane_run(Lane *lane)
{
    lane->again = lane->running;
    if (lane->running || lane->provisioner->stopping)
        return;
    g_clear_error(&lane->error);
    lane->reserving = lane->has_records && !lane->reserved;
    lane->running = true;
    work_start(&lane_types[lane->kind], lane);
}

static void set_problem(Lane *lane, const char *problem)
{
    if (text_set(&lane->problem, problem) && problem && lane->wanted)
        log_error("%s", problem);
}

static void take_entries(Lane *lane)
{
    Provisioner *provisioner = lane->provisioner;
    const GPtrArray *classes = provisioner->settings->classes;
    g_autoptr(GPtrArray) paths = g_steal_pointer(&lane->paths);

    for (guint i = 0; i < paths->len; i++) {
        if (g_tree_lookup(provisioner->volumes, paths->pdata[i]))
            continue;
        for (guint j = 0; j < classes->len; j++) {
            const VolumeClass *class = classes->pdata[j];

            if (text_equal(class->host_dir, lane->host_dir) && text_equal(class->mount_dir, lane->dir))
                (void)inventory_entry(provisioner, class, strrchr(paths->pdata[i], '/') + 1);
        }
    }
}

static void start_tending(Provisioner *provisioner, const Lane *source, const char *dir, DirLock *lock)
{
    Lane *lane = lock ? lane_for(provisioner, LANE_TEND, dir, NULL) : NULL;

    if (!lane)
        return;
    lane->source = source;
    lane->wanted = !source || source->wanted;
    if (lane->tended == lock)
        return;
    dir_lock_unref(lane->tended);
    lane->tended = dir_lock_ref(lock);
    lane->has_records = source && lock == source->lock;
    lane->reserved = lane->listening = lane->heard = false;
    lane_run(lane);
}

/* Entries that were listed before their class had its records were passed over. */
static void list_again(Provisioner *provisioner)
{
    const GPtrArray *lanes = provisioner->discovery->lanes;

    for (guint i = 0; i < lanes->len; i++) {
        Lane *lane = lanes->pdata[i];

        if (lane->kind == LANE_LIST && lane->wanted) {
            lane->heard = lane->late;
            lane_run(lane);
        }
    }
}

static void take_state(Lane *lane)
{
    Provisioner *provisioner = lane->provisioner;
    g_autoptr(StateFiles) files = g_steal_pointer(&lane->files);

    if (lane->moved > 0)
        log_info("moved the records and receipts of %s to %s", lane->inside, lane->state_dir);
    lane->moved = 0;
    bool known = g_hash_table_contains(provisioner->loaded, lane->state_dir);

    if (files) {
        dir_lock_unref(lane->lock);
        lane->lock = dir_lock_ref(files->lock);
        lane->loaded = true;
        store_attach(provisioner->store, lane->state_dir, files);
    } else if (lane->unmade || (known && lane->error && !lane->loaded)) {
        store_refuse(provisioner->store, lane->state_dir, lane->error);
    }
    /* A class whose state directory finds no space is served, since a wipe may make some. */
    if (files || (lane->unmade && !known)) {
        g_hash_table_add(provisioner->loaded, g_strdup(lane->state_dir));
        volumes_unlink_records(provisioner);
        for (Volume *volume = volume_first(provisioner); volume; volume = volume_next(volume))
            inventory_classify(volume);
        list_again(provisioner);
    }
    start_tending(provisioner, lane, lane->state_dir, lane->lock);
    start_tending(provisioner, lane, lane->inside, lane->inside_lock);
    if (!lane->has_records_dir)
        store_write_again(provisioner->store, lane->state_dir);
}

static void take_tending(Lane *lane)
{
    const ProvisionerOptions *options = &lane->provisioner->options;
    const GPtrArray *lanes = lane->provisioner->discovery->lanes;
    g_autoptr(GError) error = NULL;

    lane->reserved |= !lane->reserving && !lane->again;
    for (guint i = 0; i < lanes->len; i++) {
        const Lane *other = lanes->pdata[i];

        lane->listening |= other->listening && other->tended == lane->tended;
    }
    if (!lane->listening)
        lane->listening = !options->locked || options->locked(lane->dir, options->data, &error) == 0;
    if (error && !lane->heard)
        log_warning("commands cannot reach the agent there: %s", error->message);
}

/* For when commands can reach the agent in no state directory. */
static int fall_back(Provisioner *provisioner, GError **error)
{
    g_autoptr(GError) failure = NULL;

    provisioner->discovery->fell_back = true;
    g_autoptr(DirLock) lock =
        knock("/run", KNOCK_WRITE, KNOCK_BRIEF_MS) ? dir_lock_take(RUNTIME_DIR, &failure) : NULL;

    start_tending(provisioner, NULL, RUNTIME_DIR, lock);
    if (lock)
        return 0;
    if (!failure || failure->code == EROFS || means_full(failure))
        return dw_fail(error, EROFS, "neither a state directory nor " RUNTIME_DIR " can be written");
    g_propagate_error(error, g_steal_pointer(&failure));
    return -1;
}

/* `impatient`: a call that is still running counts as late. */
static bool is_out_of_reach(const Discovery *discovery, bool impatient)
{
    bool listening = false, pending = false, failed = false, answers = false;

    for (guint i = 0; i < discovery->lanes->len; i++) {
        const Lane *lane = discovery->lanes->pdata[i];
        bool late = lane->late || (impatient && lane->running);

        if (!lane->wanted || lane->kind == LANE_LIST)
            continue;
        listening |= lane->listening;
        pending |= lane->running && !late;
        failed |= late || (lane->kind == LANE_TEND && !lane->listening);
        answers |= lane->kind == LANE_LOAD && !late;
    }
    return failed && !discovery->fell_back && (!answers || (!listening && !pending));
}

/* Works out what the lanes mean for the whole agent, and asks for a pass. */
static void review(Provisioner *provisioner)
{
    const Discovery *discovery = provisioner->discovery;
    const Lane *worst = NULL;
    bool heard = true, unread = false;

    for (guint i = 0; i < discovery->lanes->len; i++) {
        const Lane *lane = discovery->lanes->pdata[i];

        if (!lane->wanted)
            continue;
        heard &= lane->heard || lane->kind == LANE_TEND;
        unread |= !lane->succeeded && !lane->empty && lane->kind != LANE_TEND;
        if (lane->problem && (!worst || lane->kind < worst->kind))
            worst = lane;
    }
    text_set(&provisioner->scan_problem, worst ? worst->problem : NULL);
    if (provisioner->records_unread != unread)
        scope_touch_all(provisioner->scope);
    provisioner->records_unread = unread;
    provisioner->scanned = heard && discovery->settings == provisioner->settings;
    if (discovery->settings && !provisioner->options.read_only && is_out_of_reach(discovery, false))
        (void)fall_back(provisioner, NULL);
    pass_request(provisioner);
}

static bool is_about(const Lane *lane, const Volume *volume)
{
    if (!lane->host_dir)
        return lane->kind == LANE_LOAD && lane->chosen;
    size_t length = MAX((size_t)(volume->entry - volume->path) - 1, 1);

    return strlen(lane->host_dir) == length && strncmp(lane->host_dir, volume->path, length) == 0;
}

static void set_late(Lane *lane, bool late)
{
    if (lane->late == late)
        return;
    lane->late = late;
    GSList **hung = &lane->provisioner->hung;

    if (lane->kind == LANE_LIST)
        *hung = late ? g_slist_prepend(*hung, lane->host_dir) : g_slist_remove(*hung, lane->host_dir);
    for (Volume *volume = volume_first(lane->provisioner); volume; volume = volume_next(volume))
        if (is_about(lane, volume))
            inventory_probe(volume);
}

static void on_late(void *data)
{
    Lane *lane = data;

    if (!lane->provisioner)
        return;
    g_autofree char *problem = g_strdup_printf(
        "%s has %s for %d seconds", (const char *)g_atomic_pointer_get(&lane->place) ?: lane->dir,
        lane->kind == LANE_TEND ? "taken no write" : "not answered", DIRECTORY_DEADLINE_MS / 1000);

    /* A directory with only a lock and a socket keeps nothing waiting. */
    if (lane->kind != LANE_TEND || lane->has_records)
        set_problem(lane, problem);
    lane->heard |= lane->kind != LANE_TEND;
    lane->empty = false;
    set_late(lane, true);
    review(lane->provisioner);
}

static bool means_missing(const GError *error)
{
    return g_error_matches(error, G_FILE_ERROR, G_FILE_ERROR_NOENT) ||
           g_error_matches(error, DW_ERROR, ENOENT);
}

static void on_done(void *data)
{
    static void (*const take[LANE_KINDS])(Lane *) = { take_entries, take_state, take_tending };
    Lane *lane = data;

    if (!lane->provisioner) {
        lane_free(lane);
        return;
    }
    lane->running = false;
    if (lane->provisioner->stopping)
        return;
    take[lane->kind](lane);
    lane->heard = true;
    lane->succeeded |= !lane->error;
    lane->empty = lane->unmade || means_missing(lane->error);
    lane->full = means_full(lane->error);
    /* At start a failure is told by the caller, or by the first scan. */
    set_problem(lane, lane->error && lane->provisioner->discovery->settings ? lane->error->message : NULL);
    set_late(lane, false);
    if (lane->again)
        lane_run(lane);
    review(lane->provisioner);
}

static void want_lanes(Provisioner *provisioner, bool listing)
{
    const GPtrArray *lanes = provisioner->discovery->lanes, *classes = provisioner->settings->classes;
    const char *chosen = provisioner->options.state_dir;

    for (guint i = 0; i < lanes->len; i++)
        ((Lane *)lanes->pdata[i])->wanted = false;
    if (chosen)
        lane_for(provisioner, LANE_LOAD, chosen, NULL)->wanted = true;
    for (guint i = 0; i < classes->len; i++) {
        const VolumeClass *class = classes->pdata[i];

        lane_for(provisioner, LANE_LIST, class->mount_dir, class->host_dir)->wanted = listing;
        if (!chosen)
            lane_for(provisioner, LANE_LOAD, class->mount_dir, class->host_dir)->wanted = true;
    }
}

/* A lane that no class needs, as that of a node with only CSI drivers, runs at start and not again. */
static void want_other_lanes(Provisioner *provisioner)
{
    const ProvisionerOptions *options = &provisioner->options;
    g_auto(GStrv) dirs = options->state_dirs ? g_strdupv((char **)options->state_dirs)
                         : provisioner->settings->classes->len == 0
                             ? state_dirs(provisioner->settings, options->state_dir)
                             : NULL;

    for (char **dir = dirs; dir && *dir; dir++)
        lane_for(provisioner, LANE_LOAD, *dir, NULL)->wanted = true;
}

static int check_start(const Lane *lane, GError **error)
{
    if (lane->running && lane->read_only)
        return dw_fail(error, ETIMEDOUT, "%s", lane->problem ?: "a state directory does not answer");
    if (lane->running || !lane->error || lane->unmade ||
        !(lane->chosen || lane->read_only || g_error_matches(lane->error, DW_ERROR, EBUSY)))
        return 0;
    g_propagate_error(error, g_error_copy(lane->error));
    return -1;
}

int discovery_start(Provisioner *provisioner, GError **error)
{
    bool read_only = provisioner->options.read_only, locked = false, full = false;
    gint64 until = g_get_monotonic_time() + (read_only ? COMMAND_WAIT : START_WAIT);
    Discovery *discovery = provisioner->discovery = g_new0(Discovery, 1);
    GPtrArray *lanes = discovery->lanes = g_ptr_array_new();

    want_lanes(provisioner, !read_only);
    want_other_lanes(provisioner);
    for (guint i = 0; i < lanes->len; i++)
        if (((Lane *)lanes->pdata[i])->wanted)
            lane_run(lanes->pdata[i]);
    bool all = work_finish(&lane_types[LANE_LOAD], until);

    for (guint i = 0; i < lanes->len; i++) {
        const Lane *lane = lanes->pdata[i];

        if (check_start(lane, error) < 0)
            return -1;
        locked |= lane->has_records;
        full |= lane->full;
    }
    /* A command that comes right after the start must find the socket. */
    until = MAX(until, g_get_monotonic_time() + START_WAIT / 4);
    (void)work_finish(&lane_types[LANE_TEND], until);
    if (read_only)
        return 0;
    bool needed = all && !locked && g_hash_table_size(provisioner->loaded) > 0;
    g_autoptr(GError) failure = NULL;

    /* /run may be on the same full filesystem. */
    if ((needed || is_out_of_reach(discovery, true)) && fall_back(provisioner, &failure) < 0 && needed &&
        !(full && failure->code == EROFS)) {
        g_propagate_error(error, g_steal_pointer(&failure));
        return -1;
    }
    if (discovery->fell_back)
        (void)work_finish(&lane_types[LANE_TEND], g_get_monotonic_time() + START_WAIT / 4);
    return 0;
}

void discovery_scan(Provisioner *provisioner)
{
    Discovery *discovery = provisioner->discovery;
    bool configured = discovery->settings != provisioner->settings;

    if (provisioner->stopping)
        return;
    if (configured) {
        g_clear_pointer(&discovery->settings, settings_unref);
        discovery->settings = settings_ref(provisioner->settings);
        want_lanes(provisioner, true);
    }
    for (guint i = 0; i < discovery->lanes->len; i++) {
        Lane *lane = discovery->lanes->pdata[i];

        if (lane->kind == LANE_TEND)
            lane->wanted = !lane->source || lane->source->wanted;
        else if (configured)
            lane->heard = lane->late;
        if (lane->wanted && (lane->kind != LANE_TEND || lane->has_records || !lane->listening))
            lane_run(lane);
    }
    recheck_scan(provisioner);
    if (configured || !provisioner->scanned || provisioner->settings->classes->len == 0)
        review(provisioner);
}

void discovery_free(Discovery *discovery)
{
    if (!discovery)
        return;
    for (guint i = 0; i < discovery->lanes->len; i++) {
        Lane *lane = discovery->lanes->pdata[i];

        g_clear_slist(&lane->provisioner->hung, NULL);
        lane->provisioner = NULL;
        if (!lane->running)
            lane_free(lane);
    }
    dir_locks_release();
    g_ptr_array_unref(discovery->lanes);
    g_clear_pointer(&discovery->settings, settings_unref);
    g_free(discovery);
}

const char *discovery_problem(const Provisioner *provisioner)
{
    return provisioner->scan_problem ?: store_problem(provisioner->store);
}

/* The first lane about the volume that is late, or else that has found no space. */
static const Lane *sick_lane(const Volume *volume)
{
    const GPtrArray *lanes = volume->owner->discovery->lanes;
    const Lane *full = NULL;

    for (guint i = 0; volume->owner->scan_problem && i < lanes->len; i++) {
        const Lane *lane = lanes->pdata[i];

        if (!(lane->late || lane->full) || !lane->wanted || !is_about(lane, volume))
            continue;
        if (lane->late)
            return lane;
        full = lane;
    }
    return full;
}

bool discovery_delay(const Volume *volume, Delay *delay)
{
    const Record *record = volume->record;
    /* The other two are what a directory that hangs looks like from its entries. */
    bool explicable =
        delay->reason == HOLD_NONE || delay->reason == HOLD_UNREADABLE || delay->reason == HOLD_NO_CLASS;
    const Lane *lane = explicable ? sick_lane(volume) : NULL;

    if (lane && lane->late)
        *delay = (Delay){ HOLD_DIRECTORY_HUNG, lane->problem };
    else if (explicable && volume->directory.hang)
        *delay = (Delay){ HOLD_DIRECTORY_HUNG, volume->directory.hang };
    else if (lane && delay->reason == HOLD_NO_CLASS)
        *delay = (Delay){ HOLD_RECORD_UNSAVED, lane->problem };
    else if (delay->reason == HOLD_NONE && record && record->problem && !store_is_saved(record) &&
             !(volume->plan.action == ACTION_WIPE && directory_needs_no_record(volume)))
        *delay = (Delay){ HOLD_RECORD_UNSAVED, record->problem };
    else
        return false;
    return true;
}
