#include "provisioner/local/inventory.h"

#include "cleaner/survivors.h"
#include "lib/base/text.h"
#include "lib/base/work.h"
#include "lib/block/usage.h"
#include "provisioner/local/context.h"
#include "provisioner/local/state_dirs.h"

#include <glib-unix.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

/* How long the other volumes wait for the first look at an entry that has no PV. */
#define NEWCOMER_WAIT G_TIME_SPAN_SECOND
#define PROBE_DEADLINE_MS 10000
/* How long the result of a routine probe waits for the rest of its batch, so that they share a pass. */
#define BATCH_WAIT (250 * G_TIME_SPAN_MILLISECOND)
/* A file comes to or leaves the top of a directory. Such a watch reports once, and keeps no mount busy. */
#define FILE_EVENTS (IN_CREATE | IN_DELETE | IN_MOVED_TO | IN_MOVED_FROM)
#define WATCH_FLAGS (FILE_EVENTS | IN_ONESHOT | IN_ONLYDIR | IN_DONT_FOLLOW | IN_MASK_ADD)

typedef struct {
    Volume *volume;
    char *path;
    Host *host;
    ProbeFlags flags;
    unsigned epoch;
    gint64 began;
    int inotify; /* -1 unless a directory is to be watched */
    char *kubelet_dir;
    Probe *result;
    int watch_id;
    bool blind;
} ProbeWork;

static void volume_free(void *data)
{
    Volume *volume = data;

    g_free(volume->path);
    g_free(volume->mount_path);
    g_clear_pointer(&volume->probe, probe_free);
    g_ptr_array_unref(volume->pvs);
    pv_unref(volume->pv);
    g_free(volume->overlap.neighbour);
    g_free(volume->overlap.twin);
    g_free(volume->step.failure);
    g_free(volume->step.claim_uid);
    hold_clear(&volume->hold);
    g_free(volume);
}

static int compare_paths(const void *a, const void *b, void *unused G_GNUC_UNUSED)
{
    return g_strcmp0(a, b);
}

void inventory_init(Provisioner *provisioner)
{
    provisioner->volumes = g_tree_new_full(compare_paths, NULL, NULL, volume_free);
    provisioner->inotify = -1;
}

void inventory_clear(Provisioner *provisioner)
{
    g_clear_handle_id(&provisioner->inotify_source, g_source_remove);
    dw_close(&provisioner->inotify);
    g_tree_unref(provisioner->volumes);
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

void inventory_distrust(Volume *volume)
{
    volume->probing.valid = 0;
    volume->probing.epoch++;
    scope_touch_volume(volume);
}

void inventory_probe(Volume *volume)
{
    volume->probing.due = true;
    pass_request_for(volume);
}

void inventory_mark_changed(Volume *volume)
{
    inventory_distrust(volume);
    volume->probing.changed_at = volume->probing.changed_at ?: g_get_monotonic_time();
    volume->probing.due = true;
}

void inventory_classify(Volume *volume)
{
    const char *class_name = volume->pv ? volume->pv->class : NULL;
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
        inventory_mark_changed(volume);
}

Volume *inventory_volume(Provisioner *provisioner, const char *path)
{
    Volume *volume = g_tree_lookup(provisioner->volumes, path);

    if (volume)
        return volume;
    volume = g_new0(Volume, 1);
    volume->owner = provisioner;
    volume->path = g_strdup(path);
    volume->entry = strrchr(volume->path, '/') + 1;
    volume->pvs = g_ptr_array_new_with_free_func((GDestroyNotify)pv_unref);
    volume->plan.action = ACTION_WAIT;
    volume->probing.watch_id = -1;
    volume->node = g_tree_insert_node(provisioner->volumes, volume->path, volume);
    inventory_classify(volume);
    return volume;
}

Volume *inventory_entry(Provisioner *provisioner, const VolumeClass *class, const char *name)
{
    g_autofree char *path = g_build_filename(class->host_dir, name, NULL);

    if (takes_entry(class, name) && is_loaded(provisioner, class))
        return inventory_volume(provisioner, path);
    return g_tree_lookup(provisioner->volumes, path);
}

static void mark_late(Volume *volume)
{
    volume->owner->probes -= !volume->probing.late;
    volume->probing.late = true;
    pass_request_for(volume);
}

static bool is_in_hung_directory(const Volume *volume)
{
    GSList *hung = volume->owner->hung;
    g_autofree char *dir = hung ? g_path_get_dirname(volume->path) : NULL;

    return g_slist_find_custom(hung, dir, (GCompareFunc)g_strcmp0) != NULL;
}

/* In a directory that is known to hang, a probe is not given its whole deadline. */
static bool is_late(Volume *volume)
{
    gint64 due = volume->probing.started + NEWCOMER_WAIT;

    if (volume->probing.late || !volume->probing.running || !is_in_hung_directory(volume))
        return volume->probing.late;
    if (g_get_monotonic_time() < due)
        pass_request_at(volume->owner, due);
    else
        mark_late(volume);
    return volume->probing.late;
}

bool inventory_is_settled(Provisioner *provisioner)
{
    gint64 now = g_get_monotonic_time();

    for (Volume *volume = scope_first(provisioner); volume; volume = scope_next(volume)) {
        if (!volume->probing.changed_at || is_late(volume))
            continue;
        if (volume->anchored)
            return false;
        if (now < volume->probing.changed_at + NEWCOMER_WAIT) {
            pass_request_at(provisioner, volume->probing.changed_at + NEWCOMER_WAIT);
            return false;
        }
    }
    return provisioner->scanned;
}

bool inventory_confirm_foreign(Provisioner *provisioner, gint64 since)
{
    bool all = true;

    for (Volume *volume = volume_first(provisioner); volume; volume = volume_next(volume)) {
        if (!volume->pv || (volume->pv->owned && volume->class) || volume->probing.began >= since ||
            is_late(volume))
            continue;
        all = false;
        if (!volume->probing.running)
            inventory_probe(volume);
    }
    return all;
}

static void probing_run(void *data)
{
    ProbeWork *work = data;

    /* The watch comes first, so that no file falls between the two. */
    work->watch_id = work->inotify >= 0 ? inotify_add_watch(work->inotify, work->path, WATCH_FLAGS) : -1;
    work->result = probe_entry(work->host, work->path, work->flags);
    if (work->flags & PROBE_USE)
        survivors_note(work->result);
    work->blind = work->result->kind == PROBE_DIRECTORY && (work->flags & PROBE_USE) &&
                  !usage_sees_pods(work->host, work->kubelet_dir);
}

static void probing_late(void *data)
{
    mark_late(((ProbeWork *)data)->volume);
}

static void probing_done(void *data)
{
    g_autofree ProbeWork *work = data;
    Volume *volume = work->volume;
    Provisioner *provisioner = volume->owner;
    const ProvisionerOptions *options = &provisioner->options;
    Probe *probe = work->result;
    g_autoptr(Probe) before = g_steal_pointer(&volume->probe);
    bool current = work->epoch == volume->probing.epoch;
    bool routine =
        current && volume->plan.action == ACTION_KEEP && !volume->probing.changed_at && !volume->probing.late;

    provisioner->probes -= !volume->probing.late;
    scope_touch_volume(volume);
    volume->probe = probe;
    volume->probing.watch_id = work->watch_id;
    /* guard: csi-not-local */
    if ((work->flags & PROBE_USE) && options->reserved && probe->kind == PROBE_DEVICE && !probe->holder)
        probe->holder = options->reserved(volume, options->data);
    if (work->flags & PROBE_USE)
        volume->probing.blind = work->blind;
    volume->probing.valid = current ? work->flags : 0;
    volume->probing.ended = g_get_monotonic_time();
    volume->probing.began = work->began;
    volume->probing.running = volume->probing.late = false;
    if (current)
        volume->probing.changed_at = 0;
    else
        volume->probing.due = true;
    /* No table shows the end of a use by CSI, or a file in a directory that cannot be watched. */
    if (probe->holder || (work->inotify >= 0 && work->watch_id < 0))
        probe->stamp.kind = STAMP_NONE;
    /* What was read of the cluster was read for the other disk. */
    if (before && before->identity && !identity_equal(before->identity, probe->identity))
        volume->step.since = 0;
    if (work->flags & PROBE_HEALTH) {
        volume->probing.drive = volume->probe->health;
        volume->probing.drive_at = work->began;
    } else if (!before || !identity_equal(before->identity, volume->probe->identity)) {
        volume->probing.drive = (Health){ 0 };
        volume->probing.drive_at = 0;
    }
    host_unref(work->host);
    g_free(work->path);
    g_free(work->kubelet_dir);
    if (provisioner->probes > 0 && routine)
        pass_request_at(provisioner, MAX(volume->probing.ended + BATCH_WAIT, provisioner->pass_due));
    else
        pass_request(provisioner);
}

/* A changed entry may now lead to a disk that a pod is using, which must not be claimed. */
static ProbeFlags probing_depth(const Volume *volume)
{
    return volume->probing.changed_at ? 0 : volume->pass.needs;
}

/* `id` is -1 when reports were lost. A probe that is under way has yet to say which watch is its volume's. */
static void on_file_changed(Provisioner *provisioner, int id)
{
    for (Volume *volume = volume_first(provisioner); volume; volume = volume_next(volume))
        if (volume_is_directory(volume) && (volume->pass.needs & PROBE_CONTENT) &&
            (id < 0 || volume->probing.watch_id == id || volume->probing.running))
            inventory_probe(volume);
}

static gboolean on_inotify(int fd, GIOCondition condition G_GNUC_UNUSED, void *data)
{
    _Alignas(struct inotify_event) char buffer[4096];
    ssize_t length = read(fd, buffer, sizeof(buffer));

    for (ssize_t offset = 0; offset < length;) {
        const struct inotify_event *event = (const void *)(buffer + offset);

        if (event->mask & (FILE_EVENTS | IN_Q_OVERFLOW))
            on_file_changed(data, event->wd);
        offset += (ssize_t)(sizeof(*event) + event->len);
    }
    return G_SOURCE_CONTINUE;
}

static int inotify_for(const Volume *volume)
{
    Provisioner *provisioner = volume->owner;

    if (!volume_is_directory(volume) || !(probing_depth(volume) & PROBE_CONTENT))
        return -1;
    if (provisioner->inotify < 0)
        provisioner->inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (provisioner->inotify >= 0 && !provisioner->inotify_source)
        provisioner->inotify_source = g_unix_fd_add(provisioner->inotify, G_IO_IN, on_inotify, provisioner);
    return provisioner->inotify;
}

/* A PV that was made by hand may name a plain directory, such as the source of one of our bind mounts. */
static bool needs_tree(const Volume *volume)
{
    const GPtrArray *classes = volume->owner->settings->classes;

    for (guint i = 0; !volume->wanted && i < classes->len; i++)
        if (((const VolumeClass *)classes->pdata[i])->mode == VOLUME_FILESYSTEM)
            return true;
    return false;
}

static void probing_start(Volume *volume)
{
    static const WorkType type = { probing_run, probing_done, probing_late, PROBE_DEADLINE_MS, .bulk = true };
    ProbeWork *work = g_new(ProbeWork, 1);
    gint64 now = g_get_monotonic_time();
    /* Asking the drive wakes it, so that is done before an offer and otherwise seldom. */
    bool health = (volume->pass.needs & PROBE_CONTENT) || volume->probing.drive.failing ||
                  !volume->probing.drive_at ||
                  (uint64_t)(now - volume->probing.drive_at) > volume->owner->settings->resync_usec;

    *work = (ProbeWork){
        .volume = volume,
        .path = g_strdup(volume->mount_path),
        .host = host_ref(pass_host(volume->owner)),
        .inotify = inotify_for(volume),
        .kubelet_dir = g_strdup(volume->owner->settings->kubelet_dir),
        .flags = probing_depth(volume) | (health && volume->class ? PROBE_HEALTH : 0) |
                 (needs_tree(volume) ? PROBE_TREE : 0),
        .epoch = volume->probing.epoch,
        .began = now,
    };
    volume->probing.running = true;
    volume->probing.started = now;
    volume->probing.due = false;
    volume->owner->probes++;
    work_start(&type, work);
}

static bool is_spent(const Volume *volume)
{
    return !volume_is_listed(volume) && !volume->anchored && volume->pvs->len == 0 &&
           !volume->probing.changed_at && !volume->probing.running && !volume->probing.due &&
           !volume->step.requesting && !volume->directory.working && !volume->cleaning;
}

void inventory_tend(Provisioner *provisioner)
{
    for (Volume *volume = scope_first(provisioner), *next; volume; volume = next) {
        next = scope_next(volume);
        if (provisioner->current && is_spent(volume))
            g_tree_remove(provisioner->volumes, volume->path);
        else if (!volume->probing.running &&
                 (volume->probing.due || (volume->pass.needs & ~volume->probing.valid)))
            probing_start(volume);
    }
}
