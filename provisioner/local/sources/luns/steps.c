#include "provisioner/local/sources/luns/steps.h"

#include "lib/base/log.h"
#include "lib/block/stack.h"
#include "lib/iscsi/initiator.h"
#include "lib/iscsi/multipath.h"

#define CHECK_TIMEOUT_MS 10000

/* The job is at that path until the end of the block. */
typedef LunJob *PathUse;
#define AT_PATH(job, path) g_auto(PathUse) use G_GNUC_UNUSED = set_in_use(job, path)

static LunJob *set_in_use(LunJob *job, const char *path)
{
    g_atomic_pointer_set(&job->in_use, path);
    return job;
}

static void end_use(PathUse *job)
{
    (void)set_in_use(*job, NULL);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PathUse, end_use)

void lun_job_run(void *data)
{
    LunJob *job = data;

    job->step(job);
    g_clear_pointer(&job->device, block_device_free);
    if (!job->attachment || job->finished)
        return;
    AT_PATH(job, job->attachment->path);
    job->device = attachment_device(job->attachment->path, job->attachment->iscsi.naa);
}

void lun_job_free(LunJob *job)
{
    settings_unref(job->settings);
    iscsi_lun_clear(&job->route);
    g_ptr_array_unref(job->portals);
    attachment_free(job->attachment);
    entries_free(job->entries);
    g_clear_error(&job->error);
    g_free(job);
}

static int remove_link(LunJob *job, GError **error)
{
    AT_PATH(job, job->attachment->path);
    return attachment_unlink(job->attachment, error);
}

void lun_step_unlink(LunJob *job)
{
    (void)remove_link(job, NULL);
}

void lun_step_check(LunJob *job)
{
    g_autofree char *initiator = initiator_name(&job->error);
    g_auto(Chap) chap = { 0 };
    const IscsiCredentials credentials = { initiator, job->route.target, &chap, CHECK_TIMEOUT_MS };

    if (!initiator || libiscsi_load(&job->error) < 0 ||
        chap_load(&job->list->chap, &job->list->mutual, &chap, &job->error) < 0)
        return;
    initiator_clear_stale_lock();
    for (guint i = 0; i < job->portals->len; i++) {
        IscsiPortal *portal = job->portals->pdata[i];

        (void)lun_check(portal->name, &credentials, job->route.number, &portal->facts, &portal->error);
        portal->answered = !g_error_matches(portal->error, LUN_ERROR, LUN_ERROR_UNREACHABLE);
    }
}

static int save_logins(void *data, GError **error)
{
    LunJob *job = data;

    AT_PATH(job, job->attachment->dir);
    return attachment_save(job->attachment, error);
}

static bool may_link(LunJob *job)
{
    AT_PATH(job, job->attachment->path);
    return job->may_relink || g_file_test(job->attachment->path, G_FILE_TEST_IS_SYMLINK);
}

static int make_link(const char *target, void *data, GError **error)
{
    LunJob *job = data;

    if (!may_link(job))
        return 0;
    AT_PATH(job, job->attachment->path);
    return attachment_link(job->attachment, target, error);
}

void lun_step_attach(LunJob *job)
{
    IscsiAttachOptions options = { job->portals, .login_only = !may_link(job), .save = save_logins,
                                   .link = make_link, .data = job };

    if (job->list) {
        options.recovery_s = job->list->recovery_s;
        options.chap = job->list->chap;
        options.mutual = job->list->mutual;
    }
    (void)iscsi_attach(&job->attachment->iscsi, &options, NULL, &job->error);
    if (g_error_matches(job->error, LUN_ERROR, LUN_ERROR_DUPLICATE) ||
        g_error_matches(job->error, LUN_ERROR, LUN_ERROR_REPLACED))
        lun_step_unlink(job);
}

/* An entry of any class may lead to a disk of the LUN's session. */
static Entries *read_entries(LunJob *job)
{
    Entries *entries = entries_new();

    for (guint i = 0; i < job->settings->classes->len; i++) {
        const VolumeClass *class = job->settings->classes->pdata[i];

        AT_PATH(job, class->mount_dir);
        entries_read_directory(entries, class->mount_dir);
    }
    return entries;
}

static int check_no_entry(const ScsiDisk *disk, void *data, GError **error)
{
    LunJob *job = data;
    g_autoptr(BlockDevice) map = multipath_map_of(disk->device);
    GHashTableIter iter;
    void *devno, *entry;

    job->entries = job->entries ?: read_entries(job);
    if (job->entries->problem)
        return lun_fail(error, LUN_ERROR_IN_USE, "%s", job->entries->problem);
    g_hash_table_iter_init(&iter, job->entries->by_devno);
    while (g_hash_table_iter_next(&iter, &devno, &entry)) {
        g_autoptr(BlockDevice) device = block_device_new(*(dev_t *)devno, NULL);

        if (device && (device->disk_devno == disk->device->devno || (map && device->devno == map->devno)))
            return lun_fail(error, LUN_ERROR_IN_USE, "the entry %s leads to %s, a disk of its session",
                            (const char *)entry, disk->device->node);
    }
    return 0;
}

static StackRole judge_by_entries(dev_t devno, void *data)
{
    LunJob *job = data;

    job->entries = job->entries ?: read_entries(job);
    return job->entries->problem || g_hash_table_contains(job->entries->by_devno, &devno) ? STACK_VOLUME_KEPT
                                                                                          : STACK_NO_VOLUME;
}

/* The host activates what it finds on a LUN as soon as we log in. After its own login, that is its own. */
static int remove_leftovers(LunJob *job, GError **error)
{
    const IscsiLun *lun = &job->attachment->iscsi;
    dev_t device = iscsi_find_own_device(lun);
    g_autoptr(GString) removed = g_string_new(NULL);
    g_autoptr(GError) failure = NULL;

    if (device)
        (void)stack_clear(device, judge_by_entries, job, removed, &failure);
    /* A logout goes by the entries as they are under the target's lock. */
    g_clear_pointer(&job->entries, entries_free);
    if (removed->len > 0)
        log_info("LUN %s: removed what was active on it: %s", lun->name, removed->str);
    return failure ? lun_fail(error, LUN_ERROR_IN_USE, "%s", failure->message) : 0;
}

void lun_step_leave(LunJob *job)
{
    IscsiLun *lun = &job->attachment->iscsi;

    /* If the link was there, the provisioner must first see it go: it may just be making a PV of it. */
    if (remove_leftovers(job, &job->error) < 0 || iscsi_check_unused(lun, &job->error) < 0 ||
        remove_link(job, &job->error) != 0 || !job->may_log_out ||
        iscsi_detach(lun, check_no_entry, job, &job->error) < 0)
        return;
    AT_PATH(job, job->attachment->dir);
    job->finished = attachment_remove(job->attachment, &job->error) == 0;
}
