/* Looks at one entry on a worker, and takes the result into its volume. */
#include "provisioner/local/pass.h"

#include "lib/base/work.h"
#include "lib/block/usage.h"

#define PROBE_DEADLINE_MS 10000
/* How long the result of a routine probe waits for the rest of its batch, so that they share a pass. */
#define BATCH_WAIT (250 * G_TIME_SPAN_MILLISECOND)

typedef struct {
    Volume *volume;
    char *path;
    Host *host;
    ProbeFlags flags;
    unsigned epoch;
    gint64 began;
    const FileWatch *files; /* NULL unless a directory is to be watched */
    char *kubelet_dir;
    Probe *result;
    int watch_id;
    bool blind;
} ProbeWork;

static void probing_run(void *data)
{
    ProbeWork *work = data;

    /* The watch comes first, so that no file falls between the two. */
    work->watch_id = work->files ? file_watch_add(work->files, work->path) : -1;
    work->result = probe_entry(work->host, work->path, work->flags);
    work->blind = work->result->kind == PROBE_DIRECTORY && (work->flags & PROBE_USE) &&
                  !usage_sees_pods(work->host, work->kubelet_dir);
}

static void probing_late(void *data)
{
    Volume *volume = ((ProbeWork *)data)->volume;

    volume->late = true;
    pass_request(volume->owner);
}

static void note_reservation(Volume *volume)
{
    const ProvisionerOptions *options = &volume->owner->options;
    Probe *probe = volume->probe;
    bool usable = options->reserved && probe->kind == PROBE_DEVICE && !probe->holder;

    /* guard: csi-not-local */
    if (usable)
        probe->holder = options->reserved(probe->devno, !volume->pv && !volume->record, options->data);
}

static void probing_done(void *data)
{
    g_autofree ProbeWork *work = data;
    Volume *volume = work->volume;
    Provisioner *provisioner = volume->owner;
    g_autoptr(Probe) before = g_steal_pointer(&volume->probe);
    bool current = work->epoch == volume->epoch;
    bool routine = current && volume->plan.action == ACTION_KEEP && !volume->changed_at && !volume->late;

    volume->probe = work->result;
    volume->watch_id = work->watch_id;
    if (work->flags & PROBE_USE) {
        note_reservation(volume);
        volume->blind = work->blind;
    }
    volume->probed = current ? work->flags : 0;
    volume->probed_at = g_get_monotonic_time();
    volume->probe_began = work->began;
    volume->probing = volume->late = false;
    if (current)
        volume->changed_at = 0;
    else
        volume->due = true;
    if (work->flags & PROBE_HEALTH) {
        volume->drive = volume->probe->health;
        volume->drive_at = work->began;
    } else if (!before || !identity_equal(before->identity, volume->probe->identity)) {
        volume->drive = (Health){ 0 };
        volume->drive_at = 0;
    }
    if (work->flags & PROBE_USE)
        provisioner->tables_cost = host_reading_time(work->host);
    host_unref(work->host);
    g_free(work->path);
    g_free(work->kubelet_dir);
    if (--provisioner->probes > 0 && routine)
        pass_request_at(provisioner, MAX(volume->probed_at + BATCH_WAIT, provisioner->pass_due));
    else
        pass_request(provisioner);
}

/* A changed entry may now lead to a disk that a pod is using, which must not be claimed. */
ProbeFlags probing_depth(const Volume *volume)
{
    return volume->changed_at ? 0 : volume->look;
}

/* A probe that is under way has yet to say which watch is its volume's. */
static void on_file_changed(int id, void *data)
{
    g_autoptr(GPtrArray) volumes = inventory_list(data);

    for (guint i = 0; i < volumes->len; i++) {
        Volume *volume = volumes->pdata[i];

        if (volume_is_directory(volume) && (volume->look & PROBE_CONTENT) &&
            (id < 0 || volume->watch_id == id || volume->probing))
            volume->due = true;
    }
    pass_request(data);
}

static const FileWatch *files_for(const Volume *volume)
{
    Provisioner *provisioner = volume->owner;

    if (!volume_is_directory(volume) || !(probing_depth(volume) & PROBE_CONTENT))
        return NULL;
    provisioner->files = provisioner->files ?: file_watch_new(on_file_changed, provisioner);
    return provisioner->files;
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

Host *probing_host(Provisioner *provisioner)
{
    provisioner->host = provisioner->host ?: host_new();
    return provisioner->host;
}

void probing_start(Volume *volume)
{
    static const WorkType type = { probing_run, probing_done, probing_late, PROBE_DEADLINE_MS, .bulk = true };
    ProbeWork *work = g_new(ProbeWork, 1);
    gint64 now = g_get_monotonic_time();
    /* Asking the drive wakes it, so that is done before an offer and otherwise seldom. */
    bool health = (volume->look & PROBE_CONTENT) || volume->drive.failing || !volume->drive_at ||
                  (uint64_t)(now - volume->drive_at) > volume->owner->settings->resync_usec;

    *work = (ProbeWork){
        .volume = volume,
        .path = g_strdup(volume->mount_path),
        .host = host_ref(probing_host(volume->owner)),
        .files = files_for(volume),
        .kubelet_dir = g_strdup(volume->owner->settings->kubelet_dir),
        .flags = probing_depth(volume) | (health && volume->class ? PROBE_HEALTH : 0) |
                 (needs_tree(volume) ? PROBE_TREE : 0),
        .epoch = volume->epoch,
        .began = now,
    };
    volume->probing = true;
    volume->due = false;
    volume->owner->probes++;
    work_start(&type, work);
}
