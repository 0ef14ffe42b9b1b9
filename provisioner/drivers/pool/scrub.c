#include "provisioner/drivers/pool/scrub.h"

#include "cleaner/wipe.h"
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/block/content.h"
#include "lib/block/probe.h"
#include "lib/block/usage.h"
#include "provisioner/drivers/pool/upkeep.h"
#include "provisioner/local/receipts.h"
#include "provisioner/local/state_dirs.h"

#include <fcntl.h>

#define LOOK_MS 200
/* The kubelet unstages a volume a moment after its pod has gone. */
#define USE_PATIENCE_USEC (15 * G_TIME_SPAN_SECOND)
/* What the overwriting of one thin volume may take of its pool at a time. */
#define THIN_HEADROOM (UINT64_C(128) << 20)

/* One volume's way through the cleaner. */
typedef struct {
    Pools *pools;
    Call *call;
    const VolumeHandle *handle;
    char *key; /* the handle as text */
    bool erases;

    char *uuid; /* device-mapper's, from LVM's report */
    char **tags;
    char *pool;
    Settings *settings;
    WipeSpec spec;
    Lock *slot;
    Probe *probe;

    /* The main loop's, from the start of the wipe until `ended`. */
    Wipe *wipe;
    Call *waiter;
    bool ended, cancel_seen;
    json_object *report;
    GError *failure;
} Scrubbing;

void scrub_free(Scrub *scrub)
{
    g_free(scrub->problem);
    g_free(scrub);
}

static void scrubbing_clear(Scrubbing *work)
{
    g_free(work->key);
    g_free(work->uuid);
    g_strfreev(work->tags);
    g_free(work->pool);
    settings_unref(work->settings);
    lock_release(work->slot);
    probe_free(work->probe);
    call_free(work->waiter);
    json_object_put(work->report);
    g_clear_error(&work->failure);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Scrubbing, scrubbing_clear)

static Scrubbing scrubbing_new(Pools *pools, Call *call, const VolumeHandle *handle, bool erases)
{
    return (Scrubbing){ pools, call, handle, g_strconcat(handle->group, "/", handle->volume, NULL), erases };
}

/* Under the mutex. */
static Scrub *entry_of(const Scrubbing *work)
{
    if (!g_hash_table_contains(work->pools->scrubs, work->key))
        g_hash_table_insert(work->pools->scrubs, g_strdup(work->key), g_new0(Scrub, 1));
    Scrub *scrub = g_hash_table_lookup(work->pools->scrubs, work->key);

    scrub->erases = work->erases;
    return scrub;
}

/* The entry stays only to tell of a failure. */
static int conclude(Scrubbing *work, GError *failure, GError **error)
{
    bool given_up = pools_check(work->pools, work->call, NULL) < 0;
    POOLS_LOCKED(work->pools);

    if (failure && !given_up) {
        (void)text_set(&entry_of(work)->problem, failure->message);
        entry_of(work)->alive = 0;
        entry_of(work)->devno = 0;
    } else {
        g_hash_table_remove(work->pools->scrubs, work->key);
    }
    if (failure)
        g_propagate_error(error, failure);
    return failure ? -1 : 0;
}

Lock *scrub_lock(Pools *pools, Call *call, const VolumeHandle *handle, GError **error)
{
    g_autofree char *name =
        handle_is_of_kind(handle, KIND_GROWTH) ? volume_name_as(KIND_VOLUME, handle->volume) : NULL;
    g_autofree char *key = g_strconcat("volume ", handle->group, "/", name ?: handle->volume, NULL);

    return pools_lock(pools, call, key, LOCK_EXCLUSIVE, 0, error);
}

static void on_progress(const WipeProgress *progress, void *data)
{
    Scrubbing *work = data;
    POOLS_LOCKED(work->pools);
    Scrub *scrub = entry_of(work);

    *scrub = (Scrub){ scrub->erases,   scrub->devno,           progress->done,
                      progress->total, g_get_monotonic_time(), scrub->problem };
}

static void on_finished(json_object *report, const GError *error, void *data)
{
    Scrubbing *work = data;

    work->wipe = NULL;
    work->report = json_copy(report);
    work->failure = error ? g_error_copy(error) : NULL;
    call_signal(work->waiter, &work->ended);
}

static void start_wipe(void *data)
{
    Scrubbing *work = data;

    on_progress(&(WipeProgress){ 0 }, work);
    work->wipe = wipe_start(&(WipeRequest){ work->probe->device, work->probe->identity, &work->spec },
                            &(WipeHandlers){ on_progress, NULL, on_finished }, work);
}

static void cancel_wipe(void *data)
{
    Scrubbing *work = data;

    if (work->wipe)
        wipe_cancel(work->wipe);
    call_signal(work->waiter, &work->cancel_seen);
}

static int run_cleaner(Scrubbing *work, GError **error)
{
    work->waiter = call_new(0);
    g_idle_add_once(start_wipe, work);
    while (call_wait(work->waiter, &work->ended, LOOK_MS, NULL) == 0) {
        /* guard: pool-erasure-stops */
        if (pools_check(work->pools, work->call, NULL) < 0) {
            g_idle_add_once(cancel_wipe, work);
            (void)call_wait(work->waiter, &work->cancel_seen, CALL_FOREVER, NULL);
            (void)call_wait(work->waiter, &work->ended, CALL_FOREVER, NULL);
        }
    }
    if (work->failure && pools_check(work->pools, work->call, error) == 0)
        dw_fail(error, EIO, "%s", work->failure->message);
    return work->failure ? -1 : 0;
}

/* A tenant's array or group may span several of the volumes that are being erased. */
static StackRole judge(dev_t devno, void *data)
{
    Pools *pools = data;
    GHashTableIter each;
    void *scrub = NULL;
    POOLS_LOCKED(pools);

    for (g_hash_table_iter_init(&each, pools->scrubs); g_hash_table_iter_next(&each, NULL, &scrub);)
        if (((const Scrub *)scrub)->devno == devno)
            return STACK_VOLUME_RELEASED;
    return STACK_NO_VOLUME;
}

/* udev assembles whatever it finds on a volume that becomes active. */
static int free_device(Scrubbing *work, dev_t devno, GError **error)
{
    g_autoptr(BlockDevice) device = block_device_new(devno, error);
    g_autoptr(GString) removed = g_string_new(NULL);

    if (!device || stack_clear(devno, judge, work->pools, removed, error) < 0)
        return -1;
    if (removed->len > 0)
        log_info("%s: removed what was left active on it: %s", work->handle->volume, removed->str);
    g_autoptr(Host) host = host_new();

    /* guard: pool-erase-unused */
    if (usage_check_device(host, device->node, error) < 0)
        return -1;
    probe_free(work->probe);
    work->probe = probe_entry(host, device->node, 0);
    g_autofree char *expected = g_strconcat("dm:", work->uuid, NULL);

    if (work->probe->kind != PROBE_DEVICE || !text_equal(work->probe->identity->id, expected))
        return dw_fail(error, ESTALE, "%s is no longer the volume", device->node);
    return 0;
}

static int await_device(Scrubbing *work, dev_t devno, GError **error)
{
    gint64 until = g_get_monotonic_time() + USE_PATIENCE_USEC;

    for (;; (void)call_wait(work->call, NULL, LOOK_MS, NULL)) {
        g_autoptr(GError) failure = NULL;

        if (free_device(work, devno, &failure) == 0)
            return 0;
        if (pools_check(work->pools, work->call, error) < 0)
            return -1;
        if (failure->code != EBUSY || g_get_monotonic_time() >= until)
            return grpc_fail(error, GRPC_FAILED_PRECONDITION, "%s%s",
                             failure->code == EBUSY ? "it is still in use: " : "", failure->message);
    }
}

static bool has_shared_blocks(char **tags)
{
    return g_environ_getenv(tags, "copied") || g_environ_getenv(tags, "source");
}

static WipeSpec choose_spec(const Scrubbing *work, const PoolTurn *turn)
{
    const Group *group = turn->group;
    WipeSpec spec = turn->config->wipe;
    uint64_t size = group->thin_pool ? group->thin_pool->size : 0;
    bool has_room = thin_promised(group) <= size ||
                    group->usage.used + THIN_HEADROOM * turn->settings->max_concurrent_wipes <= size;

    if (!work->erases)
        return (WipeSpec){ WIPE_AUTO, .verify = spec.verify };
    if (turn->volume->thin)
        spec.thin = has_room && !has_shared_blocks(work->tags) ? WIPE_THIN_OVERWRITE : WIPE_THIN_UNMAP;
    return spec;
}

/* Selects the volume by a new report. Returns 0 if there is nothing to do, and 1 if there is. */
static int enter(Scrubbing *work, PoolTurn *turn, GError **error)
{
    if (turn_enter_at(turn, work->pools, work->call, work->handle, true, error) < 0)
        return -1;
    if (!turn->volume)
        return 0;
    if (!volume_tag_is(turn->volume, "version", TAGS_VERSION))
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "%s was made by a later release",
                         turn->volume->name);
    if (!work->erases && !volume_tag_is(turn->volume, "state", STATE_NEW))
        return 0;
    if (group_missing_disk(turn->group))
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "the volume group %s lacks a disk",
                         turn->group->name);
    return 1;
}

/* New volumes do not wait behind erasures, and no pool behind another. */
static int take_slot(Scrubbing *work, GError **error)
{
    Group *group = NULL;

    g_mutex_lock(&work->pools->mutex);
    const Pool *pool = pools_find_group(work->pools, work->handle->group, &group);
    g_autofree char *key =
        g_strconcat(work->erases ? "erasures of " : "zeroings of ", pool ? pool->name : "", NULL);
    unsigned slots = work->pools->settings->max_concurrent_wipes;

    (void)entry_of(work);
    g_mutex_unlock(&work->pools->mutex);
    work->slot = pools_lock(work->pools, work->call, key, slots, 0, error);
    return work->slot ? 0 : -1;
}

/* Returns as enter() does. With 1, the volume is active and nothing uses it. */
static int prepare(Scrubbing *work, GError **error)
{
    g_auto(PoolTurn) turn = { 0 };
    dev_t devno = 0;
    int due = take_slot(work, error) < 0 ? -1 : enter(work, &turn, error);

    if (due <= 0)
        return due;
    if (turn_activate(&turn, &devno, error) < 0)
        return -1;
    work->uuid = g_strconcat(LVM_PREFIX, turn.group->uuid, turn.volume->uuid, NULL);
    work->tags = g_strdupv(turn.volume->tags);
    work->pool = g_strdup(turn.pool->name);
    work->settings = settings_ref(turn.settings);
    work->spec = choose_spec(work, &turn);
    g_mutex_lock(&work->pools->mutex);
    entry_of(work)->devno = devno;
    g_mutex_unlock(&work->pools->mutex);
    turn_leave(&turn);
    return await_device(work, devno, error) < 0 ? -1 : 1;
}

/* Takes a turn at the very volume that was prepared. */
static int return_to_volume(Scrubbing *work, PoolTurn *turn, GError **error)
{
    if (turn_enter_at(turn, work->pools, work->call, work->handle, false, error) < 0)
        return -1;
    if (!turn->volume || !turn->volume->uuid || !g_str_has_suffix(work->uuid, turn->volume->uuid))
        return grpc_fail(error, GRPC_ABORTED, "%s was removed meanwhile", work->handle->volume);
    return 0;
}

static int zero(Scrubbing *work, GError **error)
{
    g_auto(PoolTurn) turn = { 0 };
    int due = prepare(work, error);

    if (due <= 0)
        return due;
    /* guard: pool-zeroes-new */
    if (run_cleaner(work, error) < 0)
        return -1;
    if (return_to_volume(work, &turn, error) < 0)
        return -1;
    if (turn.volume->size != json_number(work->report, "bytes"))
        return grpc_fail(error, GRPC_ABORTED, "%s was resized meanwhile", work->handle->volume);
    return turn_set_tag(&turn, "state", NULL, error);
}

/* From what is remembered. */
static bool has_state(Pools *pools, const VolumeHandle *handle, const char *state)
{
    Group *group = NULL;
    POOLS_LOCKED(pools);
    const LogicalVolume *volume =
        pools_find_group(pools, handle->group, &group) ? group_volume(group, handle->volume) : NULL;

    return volume && volume_tag_is(volume, "state", state);
}

int scrub_zero(Pools *pools, Call *call, const VolumeHandle *handle, GError **error)
{
    g_auto(Scrubbing) work = scrubbing_new(pools, call, handle, false);
    GError *failure = NULL;

    if (has_state(pools, handle, STATE_NEW))
        (void)zero(&work, &failure);
    return conclude(&work, failure, error);
}

int scrub_drop_growth(Pools *pools, Call *call, const VolumeHandle *handle, GError **error)
{
    g_auto(PoolTurn) turn = { 0 };
    g_autofree char *name = volume_name_as(KIND_GROWTH, handle->volume);
    g_autofree char *key = g_strconcat(handle->group, "/", name, NULL);

    if (turn_enter_at(&turn, pools, call, handle, false, error) < 0)
        return -1;
    turn_select(&turn, turn.group, name);
    if (volume_is_kind(turn.volume, KIND_GROWTH) && turn_remove(&turn, error) < 0)
        return -1;
    POOLS_LOCKED(pools);

    g_hash_table_remove(pools->scrubs, key);
    return 0;
}

/* The rest of an encrypted volume is noise once its header has gone. That is decided once, while the header
 * is still there to be seen. */
static bool is_key_enough(const Scrubbing *work)
{
    const char *state = g_environ_getenv(work->tags, "state");
    dw_autoclose int fd = open(work->probe->device, O_RDONLY | O_CLOEXEC);
    g_auto(Content) content = { 0 };

    if (state)
        return g_str_equal(state, STATE_ERASING_KEY);
    /* guard: pool-key-only-if-encrypted */
    if (!g_environ_getenv(work->tags, "secret"))
        return false;
    return fd >= 0 && content_identify(fd, &content, NULL) == 0 && text_equal(content.type, "crypto_LUKS");
}

static int keep_receipt(Scrubbing *work, const char *trigger, GError **error)
{
    json_object *receipt = work->report;
    g_autofree char *dir = state_dir_of_pools(work->settings, work->pools->options.state_dir);

    json_set_text(receipt, "node", work->pools->options.node_name);
    json_set_text(receipt, "entry", work->handle->volume);
    json_set_text(receipt, "device", work->probe->device);
    json_set_text(receipt, "pool", work->pool);
    json_set(receipt, "identity", identity_to_json(work->probe->identity));
    json_set_text(receipt, "trigger", trigger);
    for (const char *const *key = (const char *const[]){ "class", "pv", "claim", NULL }; *key; key++)
        json_set_text(receipt, *key, g_environ_getenv(work->tags, *key));
    /* A header that is only unmapped may still be on the disks. */
    if (work->spec.length)
        json_set_flag(receipt, "keyErased", work->spec.thin != WIPE_THIN_UNMAP);
    log_write(LOG_LEVEL_INFO, receipt, "pool %s: erased %s", work->pool, work->handle->volume);
    return receipts_append(dir, receipt, error);
}

static int erase(Scrubbing *work, const char *trigger, GError **error)
{
    g_auto(PoolTurn) turn = { 0 };
    int due = prepare(work, error);

    if (due <= 0)
        return due;
    bool key = is_key_enough(work);

    work->spec.length = key ? LUKS_HEADER_BYTES : 0;
    /* It may have waited for hours, and is still whole. */
    /* guard: pool-erasure-asks-again */
    if (call_confirm(work->call, error) < 0)
        return -1;
    if (return_to_volume(work, &turn, error) < 0 ||
        turn_set_tag(&turn, "state", key ? STATE_ERASING_KEY : STATE_ERASING, error) < 0)
        return -1;
    turn_leave(&turn);
    if (pools_check(work->pools, work->call, error) < 0)
        return -1;
    /* guard: pool-erases-before-removal */
    if (run_cleaner(work, error) < 0 || keep_receipt(work, trigger, error) < 0) {
        if (pools_check(work->pools, work->call, NULL) == 0)
            work->pools->options.erased(g_environ_getenv(work->tags, "class"), NULL,
                                        work->pools->options.data);
        return -1;
    }
    work->pools->options.erased(g_environ_getenv(work->tags, "class"), work->report,
                                work->pools->options.data);
    return return_to_volume(work, &turn, error) < 0 ? -1 : turn_remove(&turn, error);
}

int scrub_erase(Pools *pools, Call *call, const VolumeHandle *handle, const char *trigger, GError **error)
{
    g_autoptr(Lock) lock = scrub_lock(pools, call, handle, error);
    g_auto(Scrubbing) work = scrubbing_new(pools, call, handle, true);
    GError *failure = NULL;

    if (!lock ||
        (handle_is_of_kind(handle, KIND_VOLUME) && scrub_drop_growth(pools, call, handle, error) < 0))
        return -1;
    (void)erase(&work, trigger, &failure);
    return conclude(&work, failure, error);
}

bool scrub_is_due(const LogicalVolume *volume)
{
    return volume_tag_is(volume, "version", TAGS_VERSION) &&
           (volume_tag_is(volume, "state", STATE_NEW) || volume_tag(volume, "order") ||
            volume_is_kind(volume, KIND_GROWTH));
}

static int do_chore(Pools *pools, const VolumeHandle *handle, GError **error)
{
    g_auto(PoolTurn) turn = { 0 };

    /* If its disks come back, the upkeep calls for it again. */
    if (turn_enter_at(&turn, pools, pools->life, handle, false, error) < 0)
        return turn.lock ? -1 : 0;
    bool ordered = turn.volume && volume_tag(turn.volume, "order");

    turn_leave(&turn);
    if (ordered)
        return scrub_erase(pools, pools->life, handle, "order", error);
    g_autoptr(Lock) lock = scrub_lock(pools, pools->life, handle, error);

    if (!lock)
        return -1;
    return (handle_is_of_kind(handle, KIND_GROWTH) ? scrub_drop_growth : scrub_zero)(pools, pools->life,
                                                                                     handle, error);
}

int scrub_chore(Pools *pools, const char *text)
{
    g_autoptr(GError) error = NULL;
    VolumeHandle handle;

    if (!handle_parse(text, &handle) || do_chore(pools, &handle, &error) == 0 ||
        call_check(pools->life, NULL) < 0)
        return 0;
    log_warning("%s: %s", handle.volume, error->message);
    return -1;
}

int pools_order_erasure(Pools *pools, const char *text, GError **error)
{
    g_auto(PoolTurn) turn = { 0 };
    g_autoptr(Host) host = host_new();
    MapperDevice mapped;
    VolumeHandle handle;

    if (!handle_parse(text, &handle))
        return dw_fail(error, EINVAL, "it was renamed, so only `lvremove` can remove it");
    if (turn_enter_at(&turn, pools, pools->life, &handle, true, error) < 0)
        return -1;
    if (!volume_is_kind(turn.volume, KIND_VOLUME) && !volume_is_kind(turn.volume, KIND_VOLUME_SNAPSHOT))
        return dw_fail(error, ENOENT, "it is gone, or was made by a later release");
    g_autoptr(BlockDevice) device =
        volume_is_active(turn.group, turn.volume, &mapped) ? block_device_new(mapped.devno, NULL) : NULL;

    /* An order that waited for a use to end could strike much later, at data that is wanted by then. */
    /* guard: pool-order-unused */
    if (device && !volume_tag(turn.volume, "state") && usage_check_device(host, device->node, error) < 0)
        return -1;
    if (turn_set_tag(&turn, "order", "wipe", error) < 0)
        return -1;
    POOLS_LOCKED(pools);

    pools_announce(pools, text);
    return 0;
}
