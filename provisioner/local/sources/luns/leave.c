#include "provisioner/local/sources/luns/steps.h"

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/iscsi/initiator.h"
#include "lib/iscsi/multipath.h"
#include "lib/iscsi/paths.h"
#include "provisioner/local/sources/luns/link.h"
#include "provisioner/local/sources/selectors/entries.h"

typedef struct {
    const LunJob *job;
    GPtrArray *disks;
    GPtrArray *sessions;
    const char *boot;
    Host *host;
} Scene;

static int check_no_entry(const Entries *entries, const ScsiDisk *disk, GError **error)
{
    g_autoptr(BlockDevice) map = multipath_map_of(disk->device);
    GHashTableIter iter;
    void *devno, *entry;

    if (entries->problem)
        return lun_fail(error, LUN_ERROR_IN_USE, "%s", entries->problem);
    for (g_hash_table_iter_init(&iter, entries->by_devno); g_hash_table_iter_next(&iter, &devno, &entry);) {
        g_autoptr(BlockDevice) device = block_device_new(*(dev_t *)devno, NULL);

        if (device && (device->disk_devno == disk->device->devno || (map && device->devno == map->devno)))
            return lun_fail(error, LUN_ERROR_IN_USE, "the entry %s leads to %s, a disk of its session",
                            (const char *)entry, disk->device->node);
    }
    return 0;
}

/* Whether another LUN counts on this login, and will undo it in its turn. */
static bool is_shared(const Scene *scene, const Login *login)
{
    for (guint i = 0; i < scene->job->siblings->len; i++)
        if (attachment_login(scene->job->siblings->pdata[i], login->portal, false))
            return true;
    return false;
}

static const Session *own_session(const Scene *scene, const Login *login)
{
    return login_session(login, scene->job->attachment->target, scene->sessions, scene->boot);
}

/* A session brings all the LUNs of its target, and any of them may have found a user. */
static int check_closable(const Scene *scene, const Session *session, GError **error)
{
    g_autoptr(Entries) entries = entries_read(scene->job->settings);

    if (!session->up)
        return lun_fail(
            error, LUN_ERROR_UNREACHABLE,
            "%s is unreachable, so its disks cannot be checked for use; if it is gone for good, run "
            "\"iscsiadm -m session -r %u --logout\"",
            session->portal, session->id);
    for (guint i = 0; i < scene->disks->len; i++) {
        const ScsiDisk *disk = scene->disks->pdata[i];

        if (disk->session == session->id &&
            (check_no_entry(entries, disk, error) < 0 || paths_check_unused(scene->host, disk, error) < 0))
            return -1;
    }
    return 0;
}

/* The map stays if someone else's session is among its paths. */
static int release_map(const Scene *scene, GError **error)
{
    const Attachment *attachment = scene->job->attachment;
    g_autoptr(BlockDevice) map = NULL;

    for (guint i = 0; i < scene->disks->len; i++) {
        const ScsiDisk *disk = scene->disks->pdata[i];
        bool ours = false;

        if (!text_equal(disk->naa, attachment->naa))
            continue;
        for (guint k = 0; k < attachment->logins->len; k++) {
            const Session *session = own_session(scene, attachment->logins->pdata[k]);

            ours |= session && session->id == disk->session;
        }
        if (!ours)
            return 0;
        map = map ?: multipath_map_of(disk->device);
    }
    return map || attachment->multipath ? multipath_unregister(attachment->naa, map, error) : 0;
}

static int undo_login(const Scene *scene, const Login *login, GError **error)
{
    const Attachment *attachment = scene->job->attachment;
    const Session *session = own_session(scene, login);

    if (session && initiator_logout(session->id, error) < 0)
        return -1;
    if (session)
        log_info("LUN %s: logged out of %s at %s", attachment->name, attachment->target, login->portal);
    /* Someone else may have logged in with our record. */
    if (!login->record ||
        (!session && sessions_find(scene->sessions, attachment->target, login->portal, NULL)))
        return 0;
    return initiator_forget(attachment->target, login->portal, error);
}

static int log_out(const Scene *scene, GError **error)
{
    const GPtrArray *logins = scene->job->attachment->logins;

    for (guint i = 0; i < logins->len; i++) {
        const Session *session = own_session(scene, logins->pdata[i]);

        if (session && !is_shared(scene, logins->pdata[i]) && check_closable(scene, session, error) < 0)
            return -1;
    }
    if (release_map(scene, error) < 0)
        return -1;
    for (guint i = 0; i < logins->len; i++)
        if (!is_shared(scene, logins->pdata[i]) && undo_login(scene, logins->pdata[i], error) < 0)
            return -1;
    return 0;
}

int lun_leave(LunJob *job, GError **error)
{
    g_autoptr(GPtrArray) disks = scsi_disks_read(error);
    g_autoptr(GPtrArray) sessions = disks ? sessions_read(error) : NULL;
    g_autofree char *boot = sessions ? sysfs_boot_id(error) : NULL;
    g_autoptr(Host) host = host_new();
    const Scene scene = { job, disks, sessions, boot, host };

    if (!boot)
        return -1;
    for (guint i = 0; i < disks->len; i++) {
        const ScsiDisk *disk = disks->pdata[i];
        const Session *session = sessions_by_id(sessions, disk->session);

        /* Opening a disk whose target is away would hang. */
        if (text_equal(disk->naa, job->attachment->naa) && session && session->up &&
            paths_check_unused(host, disk, error) < 0)
            return -1;
    }
    int removed = link_remove(job->attachment, error);

    /* The provisioner must first see the entry go: it may just be making a PV of it. */
    if (removed != 0 || !job->may_log_out)
        return MIN(removed, 0);
    if (log_out(&scene, error) < 0 || attachment_remove(job->attachment, error) < 0)
        return -1;
    job->finished = true;
    return 0;
}

int lun_unlink(LunJob *job, GError **error G_GNUC_UNUSED)
{
    return link_remove(job->attachment, NULL);
}
