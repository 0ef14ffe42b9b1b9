/* Decides what is due for one LUN. In: TrueNAS is asked for it, libiscsi examines it, the findings are
 * judged, and only then does the kernel connect. Out: the link goes, then the PV, then the sessions. */
#include "provisioner/local/sources/luns/lun.h"

#include "lib/base/backoff.h"
#include "lib/base/text.h"

#define RETRY_FIRST_MS 2000

Lun *lun_new(Luns *owner, const char *name)
{
    Lun *lun = g_new(Lun, 1);

    *lun = (Lun){ owner, g_strdup(name) };
    return lun;
}

void lun_free(Lun *lun)
{
    g_free(lun->name);
    wish_unref(lun->wish);
    attachment_free(lun->attachment);
    g_clear_pointer(&lun->volume, truenas_volume_free);
    g_clear_error(&lun->refusal);
    g_clear_pointer(&lun->portals, g_ptr_array_unref);
    g_clear_error(&lun->problem);
    block_device_free(lun->device);
    g_free(lun->sessions);
    g_free(lun->told);
    g_free(lun);
}

gint64 lun_after_failures(unsigned failures, unsigned most_ms)
{
    return g_get_monotonic_time() + backoff_ms(failures, RETRY_FIRST_MS, most_ms) * G_TIME_SPAN_MILLISECOND;
}

gint64 lun_after_resync(const Lun *lun)
{
    return g_get_monotonic_time() + (gint64)lun->owner->settings->resync_usec;
}

bool lun_is_kept(const Lun *lun)
{
    return lun->retiring && lun->tenancy >= TENANCY_DATA;
}

Nas *lun_nas(const Lun *lun)
{
    return lun->wish && lun->wish->list->backend
               ? g_tree_lookup(lun->owner->servers, lun->wish->list->backend)
               : NULL;
}

const Session *lun_session(const Lun *lun, const char *name)
{
    const char *address = NULL;

    for (guint i = 0; lun->portals && i < lun->portals->len; i++) {
        const IscsiPortal *portal = lun->portals->pdata[i];

        if (text_equal(portal->name, name))
            address = portal->facts.address;
    }
    return lun->attachment ? sessions_find(lun->owner->sessions, lun->attachment->iscsi.target, name, address)
                           : NULL;
}

static void on_ensured(TruenasVolume *volume, GError *error, void *data)
{
    g_autoptr(TruenasVolume) answer = volume;
    Lun *lun = data;
    bool superseded = lun->ask_at == 0;

    lun->asking = false;
    g_clear_error(&lun->refusal);
    lun->refusal = error;
    lun->refusals = error ? lun->refusals + 1 : 0;
    if (superseded)
        return;
    lun->ask_at = error    ? lun_after_failures(lun->refusals, LUN_ASK_AGAIN_MS)
                  : answer ? lun_after_resync(lun)
                           : 0;
    if (!answer)
        return;
    g_clear_pointer(&lun->volume, truenas_volume_free);
    lun->volume = g_steal_pointer(&answer);
    lun->due_at = 0;
}

void lun_ask(Lun *lun)
{
    Nas *nas = lun_nas(lun);
    gint64 now = g_get_monotonic_time();

    if (!nas || lun->asking || lun->wish->flaw || lun->wish->unsure ||
        (now < lun->ask_at && lun->asked_at >= nas->changed_at) || !nas_ready(nas))
        return;
    lun->asking = true;
    lun->asked_at = now;
    lun->ask_at = G_MAXINT64;
    nas_ensure(nas, lun->name, lun->wish->spec->size, on_ensured, lun);
}

/* Without an answer from TrueNAS the last known route serves, so that a node boots while the API is down. */
static bool find_route(const Lun *lun, LunRoute *route)
{
    const Wish *wish = lun->wish;
    const LunAttachment *attachment = lun->attachment;
    const TruenasVolume *volume = lun->volume;

    if (!wish || wish->flaw || wish->unsure)
        return false;
    if (!wish->list->backend)
        *route = (LunRoute){ wish->target, wish->list->portals, wish->spec->number, wish->spec->naa };
    else if (volume)
        *route =
            (LunRoute){ volume->iqn, wish->list->portals ?: volume->portals, (int)volume->lun, volume->naa };
    else if (attachment)
        *route = (LunRoute){ attachment->iscsi.target, wish->list->portals ?: attachment->iscsi.portals,
                             attachment->iscsi.number, "" };
    return !wish->list->backend || volume || attachment;
}

/* Whether the attachment can go on serving the wish. Other portals do no harm, unless they change the device.
 */
static bool attachment_fits(const Lun *lun, const LunRoute *route)
{
    const LunAttachment *attachment = lun->attachment;
    g_autofree char *path = g_build_filename(lun->wish->class->mount_dir, lun->wish->entry, NULL);

    return text_equal(attachment->path, path) && text_equal(attachment->iscsi.target, route->target) &&
           (route->number == LUN_ANY || route->number == attachment->iscsi.number) &&
           (attachment->iscsi.multipath || !route->portals[1]);
}

static bool is_held(const Volume *volume, bool standalone)
{
    for (guint i = 0; volume->pvs && i < volume->pvs->len; i++)
        if (((const Pv *)volume->pvs->pdata[i])->state != PV_AVAILABLE)
            return true;
    /* Outside a cluster nobody can tell what became of a recorded PV. */
    return volume->cleaning || volume->former ||
           (volume->record && (record_is_dirty(volume->record) || (standalone && !volume->record->pv_gone)));
}

static Tenancy find_tenancy(const Lun *lun)
{
    const LunsOptions *options = &lun->owner->options;
    g_autoptr(GPtrArray) identities = provisioner_identities(options->provisioner);

    if (!identities)
        return TENANCY_UNKNOWN;
    g_autoptr(GPtrArray) volumes = provisioner_volumes(options->provisioner);

    for (guint i = 0; i < volumes->len; i++) {
        const Volume *volume = volumes->pdata[i];

        if (text_equal(volume->path, lun->attachment->host_path))
            return !is_held(volume, !options->client) ? TENANCY_OFFERED
                   : volume->pv                       ? TENANCY_CLAIMED
                                                      : TENANCY_DATA;
    }
    return TENANCY_NONE;
}

static void set_tenancy(Lun *lun, bool retiring, Tenancy tenancy)
{
    /* It is unknown for a moment whenever an entry changes. */
    if (retiring != lun->retiring || (tenancy != TENANCY_UNKNOWN && tenancy != lun->tenancy)) {
        lun->due_at = 0;
        lun->tenancy = tenancy;
    }
    if (!retiring && !*lun->successor)
        lun->tenancy = TENANCY_UNKNOWN;
    lun->retiring = retiring;
}

void lun_advance(Lun *lun, const GPtrArray *all)
{
    const LunAttachment *attachment = lun->attachment;
    LunRoute route;

    if (lun->job)
        return;
    bool routed = find_route(lun, &route);
    bool retiring = attachment && (!lun->wish || (routed && !attachment_fits(lun, &route)));
    Tenancy tenancy = attachment && (retiring || *lun->successor) ? find_tenancy(lun) : TENANCY_UNKNOWN;

    retiring |= *lun->successor && lun->owner->options.client && (tenancy ?: lun->tenancy) == TENANCY_NONE;
    set_tenancy(lun, retiring, tenancy);
    if (g_get_monotonic_time() < lun->due_at)
        return;
    if (routed && !retiring) {
        lun_start_task(lun, all, &route, lun_step_check);
        return;
    }
    if (!attachment || (retiring && tenancy == TENANCY_UNKNOWN))
        return;
    route = (LunRoute){ attachment->iscsi.target, attachment->iscsi.portals, attachment->iscsi.number, "" };
    if (retiring && (tenancy == TENANCY_NONE || (tenancy == TENANCY_OFFERED && !lun->unlinked)))
        lun_start_task(lun, all, &route, lun_step_leave);
    /* With no usable settings, open-iscsi's own record still brings a tenant's LUN back after a reboot. */
    else if ((!retiring || lun_is_kept(lun)) && !*lun->successor)
        lun_start_task(lun, all, &route, lun_step_attach);
}
