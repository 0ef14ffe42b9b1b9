#include "provisioner/local/volume.h"

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "provisioner/local/context.h"
#include "provisioner/local/state_dirs.h"

Volume *volume_first(const Provisioner *provisioner)
{
    GTreeNode *first = g_tree_node_first(provisioner->volumes);

    return first ? g_tree_node_value(first) : NULL;
}

Volume *volume_next(const Volume *volume)
{
    GTreeNode *next = g_tree_node_next(volume->node);

    return next ? g_tree_node_value(next) : NULL;
}

Identity *volume_identity(const Volume *volume)
{
    return volume->probe && volume->probe->kind >= PROBE_DEVICE ? volume->probe->identity : NULL;
}

const Identity *volume_reach(const Volume *volume)
{
    return volume_identity(volume) ?: volume->probe ? volume->probe->tree : NULL;
}

bool volume_is_directory(const Volume *volume)
{
    return volume_identity(volume) && volume->probe->kind == PROBE_DIRECTORY;
}

bool volume_is_lun(const Volume *volume)
{
    return volume_identity(volume) && volume->probe->lun;
}

const char *volume_flaw(const Volume *volume)
{
    if (!volume_identity(volume) || !volume->class)
        return NULL;
    if (!g_utf8_validate(volume->path, -1, NULL))
        return "its name is not UTF-8, so no PV can carry it";
    if (volume->probe->kind == PROBE_DIRECTORY &&
        (volume->pv ? volume->pv->mode : volume->class->mode) == VOLUME_BLOCK)
        return "it is a directory, but the volume mode is Block";
    return NULL;
}

Health volume_health(const Volume *volume)
{
    Health now = volume->probe->health;
    Health health = volume->probing.drive;

    health.read_only = now.read_only;
    health.has_io_errors = now.has_io_errors;
    health.io_errors = now.io_errors;
    health.failing = now.failing ?: health.failing;
    health.broken |= now.broken || (health.failing && now.read_only);
    if (volume->record && identity_equal(volume->record->identity, volume_identity(volume)))
        health.accepted = volume->record->accepted_warnings;
    return health;
}

const char *volume_class_name(const Volume *volume)
{
    if (volume->pv && volume->pv->owned)
        return volume->pv->class;
    return volume->class ? volume->class->name : NULL;
}

const char *volume_pv_name(const Volume *volume)
{
    if (volume->pv)
        return volume->pv->name;
    return volume->record ? volume->record->pv_name : NULL;
}

bool volume_pv_exists(const Volume *volume)
{
    return volume->pv || (!volume->owner->cluster && volume->record && !volume->record->pv_gone);
}

const Claim *volume_claim(const Volume *volume)
{
    static const Claim none;

    if (volume->pv && volume->pv->claim.name)
        return &volume->pv->claim;
    return volume->record && record_is_dirty(volume->record) ? &volume->record->claim : &none;
}

bool volume_serves(const Volume *volume, const Pv *pv)
{
    const Settings *settings = volume->owner->settings;

    return pv->owned && volume->class &&
           (volume->wanted || settings_class(settings, pv->class) || pv_is_made_with(pv, settings));
}

/* Also where its class has gone, or has a directory that cannot be used. */
static bool has_own_pv(const Volume *volume)
{
    const Settings *settings = volume->owner->settings;
    const Pv *pv = volume->pv;

    if (!pv || !pv->owned)
        return false;
    if (volume_serves(volume, pv) || (volume->record && record_owns(volume->record, pv)))
        return true;
    const VolumeClass *class = settings_class(settings, pv->class);
    g_autofree char *entry = class ? volume_class_entry_of(class, pv->path) : NULL;

    return text_equal(entry, pv->path) || pv_is_made_with(pv, settings);
}

bool volume_is_listed(const Volume *volume)
{
    return (volume->wanted && volume->probe && volume->probe->kind != PROBE_ABSENT) ||
           (volume->wanted && volume->probing.late) || has_own_pv(volume) || volume->former ||
           (volume->record && record_is_dirty(volume->record) &&
            text_equal(volume->record->path, volume->path));
}

bool volume_may_hold_data(const Volume *volume)
{
    const Record *record = volume->record;

    for (guint i = 0; i < volume->pvs->len; i++)
        if (((const Pv *)volume->pvs->pdata[i])->state != PV_AVAILABLE)
            return true;
    /* Outside a cluster nobody can tell what became of a recorded PV. */
    return volume->cleaning || volume->former ||
           (record && (record_is_dirty(record) || (!volume->owner->options.client && !record->pv_gone)));
}

const char *const volume_state_names[VOLUME_STATE_COUNT] = {
    "available", "bound",    "claimed",  "held",        "offered",
    "pending",   "released", "retained", "unpublished", "wiping",
};

static VolumeState state_outside_cluster(const Volume *volume)
{
    if (volume->hold.reason != HOLD_NONE)
        return VOLUME_STATE_HELD;
    if (!volume->record || (!record_is_dirty(volume->record) && volume->record->pv_gone))
        return VOLUME_STATE_UNPUBLISHED;
    if (record_wants_wipe(volume->record))
        return VOLUME_STATE_RELEASED;
    return record_is_dirty(volume->record) ? VOLUME_STATE_CLAIMED : VOLUME_STATE_OFFERED;
}

VolumeState volume_state(const Volume *volume)
{
    const Pv *pv = volume->pv && volume->pv->owned ? volume->pv : NULL;

    if (!volume->owner->cluster)
        return state_outside_cluster(volume);
    if (volume->cleaning && volume->hold.reason != HOLD_WIPE_STALLED)
        return VOLUME_STATE_WIPING;
    if (pv && pv->state == PV_BOUND)
        return VOLUME_STATE_BOUND;
    if (volume->hold.reason != HOLD_NONE)
        return volume->hold.reason == HOLD_RETAINED ? VOLUME_STATE_RETAINED : VOLUME_STATE_HELD;
    if (pv && !pv_claimed(pv) && !pv->deleting)
        return VOLUME_STATE_AVAILABLE;
    return record_wants_wipe(volume->record) ? VOLUME_STATE_RELEASED : VOLUME_STATE_PENDING;
}

Record *volume_add_record(const Volume *volume, Identity *identity, const char *path)
{
    Record *record = record_new(identity, path);

    record->dir = state_dir_of(volume->class, volume->owner->options.state_dir);
    record->sought = true;
    return store_add(volume->owner->store, record);
}

Record *volume_ensure_record(Volume *volume)
{
    volume->record = volume->record ?: volume_add_record(volume, volume_identity(volume), volume->path);
    return volume->record;
}

void volume_place_record(Record *record, const Volume *volume)
{
    if (record->state == RECORD_DAMAGED || !volume->class)
        return;
    g_autofree char *dir = state_dir_of(volume->class, volume->owner->options.state_dir);

    record_set_text(record, &record->path, volume->path);
    record_set_text(record, &record->dir, dir);
}

void volume_add_rival(Volume *volume, const RivalPv *rival, bool is_its_disk)
{
    Record *record = store_find(volume->owner->store, volume_identity(volume), NULL);

    if (!record) {
        record = volume_add_record(volume, volume_identity(volume), NULL);
        record_assume_tenant(record, is_its_disk ? rival : NULL);
        volume->record = volume->record ?: record;
    }
    record_add_rival(record, rival->uid, rival->name);
}

void volume_event(const Volume *volume, bool warning, const char *reason, const char *format, ...)
{
    va_list args;

    if (!volume->owner->events)
        return;
    va_start(args, format);
    g_autofree char *message = g_strdup_vprintf(format, args);
    va_end(args);
    const Node *node = cluster_node(volume->owner->cluster);
    const Pv *pv = volume->pv;
    KubeEvent event = { "Node", node->name, node->uid, warning, reason, message };

    if (pv)
        event = (KubeEvent){ "PersistentVolume", pv->name, pv->uid, warning, reason, message };
    kube_events_emit(volume->owner->events, &event);
}

void volume_warn(const Volume *volume, const char *reason, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    g_autofree char *warning = g_strdup_vprintf(format, args);
    va_end(args);
    log_warning("%s %s", volume->path, warning);
    volume_event(volume, true, reason, "%s %s", volume->path, warning);
}
