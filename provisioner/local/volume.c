#include "provisioner/local/volume.h"

#include "lib/base/backoff.h"
#include "lib/base/text.h"

#include <string.h>

Volume *volume_new(Provisioner *owner, const char *path)
{
    Volume *volume = g_new0(Volume, 1);

    volume->owner = owner;
    volume->path = g_strdup(path);
    volume->entry = strrchr(volume->path, '/') + 1;
    volume->pvs = g_ptr_array_new_with_free_func((GDestroyNotify)pv_unref);
    volume->plan.action = ACTION_WAIT;
    volume->watch_id = -1;
    return volume;
}

void volume_free(Volume *volume)
{
    g_free(volume->path);
    g_free(volume->mount_path);
    g_clear_pointer(&volume->probe, probe_free);
    g_ptr_array_unref(volume->pvs);
    pv_unref(volume->pv);
    g_free(volume->neighbour);
    g_free(volume->twin);
    volume_reset_step(volume, ACTION_KEEP);
    hold_clear(&volume->hold);
    g_free(volume);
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
    Health health = volume->drive;

    health.read_only = now.read_only;
    health.has_io_errors = now.has_io_errors;
    health.io_errors = now.io_errors;
    health.failing = now.failing ?: health.failing;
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

const Claim *volume_claim(const Volume *volume)
{
    static const Claim none;

    if (volume->pv && volume->pv->claim.name)
        return &volume->pv->claim;
    return volume->record && record_is_dirty(volume->record) ? &volume->record->claim : &none;
}

bool volume_is_listed(const Volume *volume)
{
    return (volume->wanted && volume->probe && volume->probe->kind != PROBE_ABSENT) ||
           (volume->wanted && volume->late) || (volume->pv && volume->pv->owned) || volume->former ||
           (volume->record && record_is_dirty(volume->record) &&
            text_equal(volume->record->path, volume->path));
}

void volume_distrust(Volume *volume)
{
    volume->probed = 0;
    volume->beneath = MOUNT_POINT_UNKNOWN;
    volume->epoch++;
}

void volume_reset_step(Volume *volume, PlanAction action)
{
    g_free(volume->step.failure);
    g_free(volume->step.claim_uid);
    volume->step = (VolumeStep){
        .action = action,
        .began = g_get_monotonic_time(),
    };
}

void volume_fail_step(Volume *volume, HoldReason reason, const char *cause)
{
    VolumeStep *step = &volume->step;
    unsigned most_ms = reason == HOLD_WIPE_FAILED ? 300000 : 15000;

    step->reason = reason;
    text_set(&step->failure, cause);
    step->retry_at =
        g_get_monotonic_time() + backoff_ms(++step->failures, 1000, most_ms) * G_TIME_SPAN_MILLISECOND;
    step->since = 0;
    step->announced = false;
}
