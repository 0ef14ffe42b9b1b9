#include "provisioner/local/recheck.h"

#include "lib/base/cpu_time.h"
#include "lib/base/text.h"
#include "lib/base/work.h"
#include "provisioner/local/context.h"

/* Each time that all stamps are compared for the scan, this many volumes are probed in turn. */
#define TURNS 16
/* That is put off by one scan for each so many volumes. The scans in between look only for writes. */
#define VOLUMES_PER_SCAN 128
/* Devices come in bursts. */
#define BURST_MS 50
#define DEADLINE_MS 3000
/* udev makes its links after the kernel's event, which may be the only one that reaches us. */
#define SECOND_LOOK_MS 1000

typedef struct {
    const char *path, *mount_path;
    Stamp stamp;
    bool current;
} StampedEntry;

typedef struct {
    Provisioner *provisioner;
    GArray *entries;
    GStringChunk *paths;
    bool writes_only;
    gint64 cost;
} Recheck;

static void compare_stamps(void *data)
{
    Recheck *recheck = data;
    gint64 began = cpu_time();
    g_autoptr(Host) host = host_new();
    g_autoptr(GHashTable) counters = recheck->writes_only ? disk_counters_read() : NULL;

    for (guint i = 0; i < recheck->entries->len; i++) {
        StampedEntry *entry = &g_array_index(recheck->entries, StampedEntry, i);

        entry->current = counters ? stamp_is_unwritten(counters, &entry->stamp)
                                  : stamp_is_current(host, entry->mount_path, &entry->stamp);
    }
    recheck->cost = cpu_time() - began;
}

static void probe_all(const Provisioner *provisioner)
{
    for (Volume *volume = volume_first(provisioner); volume; volume = volume_next(volume))
        inventory_probe(volume);
}

/* A path hangs. Each probe has a deadline of its own, so those tell which. */
static void on_late(void *data)
{
    Provisioner *provisioner = ((Recheck *)data)->provisioner;

    provisioner->recheck.late = true;
    probe_all(provisioner);
}

static void on_compared(void *data)
{
    g_autofree Recheck *recheck = data;
    Provisioner *provisioner = recheck->provisioner;
    RecheckState *state = &provisioner->recheck;

    for (guint i = 0; i < recheck->entries->len; i++) {
        const StampedEntry *entry = &g_array_index(recheck->entries, StampedEntry, i);
        Volume *volume = entry->current ? NULL : g_tree_lookup(provisioner->volumes, entry->path);

        if (volume)
            inventory_probe(volume);
    }
    pace_charge(&state->due, g_get_monotonic_time(), recheck->cost);
    g_array_unref(recheck->entries);
    g_string_chunk_free(recheck->paths);
    state->running = state->late = false;
    if (state->again)
        recheck_request(provisioner);
}

static void start(Provisioner *provisioner, bool writes_only)
{
    static const WorkType type = { compare_stamps, on_compared, on_late, DEADLINE_MS };
    Recheck *recheck = g_new(Recheck, 1);

    *recheck = (Recheck){
        provisioner,
        g_array_sized_new(FALSE, FALSE, sizeof(StampedEntry), g_tree_nnodes(provisioner->volumes)),
        g_string_chunk_new(4096),
        writes_only,
    };
    for (Volume *volume = volume_first(provisioner); volume; volume = volume_next(volume)) {
        /* Such a hold can rest on a drive that is no volume, or on a volume that nothing ties to this one. */
        if (!writes_only && volume->plan.action == ACTION_HOLD &&
            (volume->facts.disk != DISK_PRESENT || volume->overlap.neighbour))
            pass_request_for(volume);
        /* A probe that is under way may have looked before the change. */
        if (volume->probing.running || !volume->probe) {
            volume->probing.due = true;
            continue;
        }
        StampedEntry entry = { g_string_chunk_insert(recheck->paths, volume->path),
                               g_string_chunk_insert(recheck->paths, volume->mount_path),
                               volume->probe->stamp };

        g_array_append_val(recheck->entries, entry);
    }
    provisioner->recheck.running = true;
    work_start(&type, recheck);
}

static void on_due(void *data)
{
    ((Provisioner *)data)->recheck.timer = 0;
    recheck_request(data);
}

void recheck_request(Provisioner *provisioner)
{
    RecheckState *state = &provisioner->recheck;
    gint64 wait = state->due - g_get_monotonic_time();

    state->again = state->running && !state->late;
    if (provisioner->stopping || state->again || state->timer)
        return;
    if (state->late)
        probe_all(provisioner);
    else if (wait > 0)
        state->timer = g_timeout_add_once(wait / G_TIME_SPAN_MILLISECOND + 1, on_due, provisioner);
    else
        start(provisioner, false);
}

static void on_second_look(void *data)
{
    ((Provisioner *)data)->recheck.second_look = 0;
    recheck_request(data);
}

static void read_loops(void *data G_GNUC_UNUSED)
{
    loop_table_free(loop_table_read(NULL));
}

static void on_loops_read(void *data)
{
    ((RecheckState *)data)->reading_loops = false;
}

/* The loop table is remembered, so the step that a new device leads to need not wait for it. */
static void on_burst_over(void *data)
{
    static const WorkType type = { read_loops, on_loops_read, .bulk = true };
    Provisioner *provisioner = data;
    RecheckState *state = &provisioner->recheck;

    state->burst = 0;
    if (state->reading_loops || provisioner->stopping)
        return;
    state->reading_loops = true;
    work_start(&type, state);
}

/* Besides its own volumes, a device may be what an entry that leads nowhere waits for, or have been a holder.
 */
void recheck_device(Provisioner *provisioner, dev_t devno)
{
    for (Volume *volume = volume_first(provisioner); volume; volume = volume_next(volume))
        if (!volume_identity(volume) ? volume_is_listed(volume)
                                     : volume->probe->devno == devno || volume->probe->holder)
            inventory_probe(volume);
    if (!provisioner->recheck.burst)
        provisioner->recheck.burst = g_timeout_add_once(BURST_MS, on_burst_over, provisioner);
    if (!provisioner->recheck.second_look)
        provisioner->recheck.second_look = g_timeout_add_once(SECOND_LOOK_MS, on_second_look, provisioner);
}

static void probe_in_turn(Provisioner *provisioner)
{
    char **last = &provisioner->recheck.last_turn;
    GTreeNode *node = g_tree_upper_bound(provisioner->volumes, *last ?: "");

    for (int left = MIN(TURNS, g_tree_nnodes(provisioner->volumes)); left > 0; left--) {
        node = node ?: g_tree_node_first(provisioner->volumes);
        Volume *volume = g_tree_node_value(node);

        if (!volume->probing.running)
            inventory_probe(volume);
        text_set(last, volume->path);
        node = g_tree_node_next(node);
    }
}

/* A drive's health, and the reminder of a hold, do not wait for their turn. */
static void attend_to_overdue(const Provisioner *provisioner)
{
    gint64 now = g_get_monotonic_time();

    for (Volume *volume = volume_first(provisioner); volume; volume = volume_next(volume)) {
        const ProbeState *probing = &volume->probing;

        if (probing->drive.has_nvme && !probing->running &&
            (uint64_t)(now - probing->drive_at) > provisioner->settings->resync_usec)
            inventory_probe(volume);
        else if (volume->hold.reason != HOLD_NONE && now - volume->pass.hold_told > HOLD_REMINDER)
            pass_request_for(volume);
    }
}

void recheck_scan(Provisioner *provisioner)
{
    RecheckState *state = &provisioner->recheck;

    if (state->scans++ >= g_tree_nnodes(provisioner->volumes) / VOLUMES_PER_SCAN || state->running) {
        state->scans = 0;
        recheck_request(provisioner);
        probe_in_turn(provisioner);
        attend_to_overdue(provisioner);
    } else {
        start(provisioner, true);
    }
}

void recheck_clear(RecheckState *state)
{
    g_clear_handle_id(&state->timer, g_source_remove);
    g_clear_handle_id(&state->burst, g_source_remove);
    g_clear_handle_id(&state->second_look, g_source_remove);
    g_free(state->last_turn);
}
