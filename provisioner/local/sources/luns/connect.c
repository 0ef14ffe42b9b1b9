#include "provisioner/local/sources/luns/steps.h"

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/block/scsi.h"
#include "lib/iscsi/initiator.h"
#include "lib/iscsi/multipath.h"
#include "lib/iscsi/paths.h"
#include "provisioner/local/sources/luns/link.h"

#include <fcntl.h>
#include <unistd.h>

/* The kernel's side of one LUN. */
typedef struct {
    GPtrArray *all;   /* ScsiDisk */
    GPtrArray *disks; /* those of them with the LUN's NAA */
    GPtrArray *sessions;
    char *boot;
} Kernel;

static void kernel_clear(Kernel *kernel)
{
    g_clear_pointer(&kernel->all, g_ptr_array_unref);
    g_clear_pointer(&kernel->disks, g_ptr_array_unref);
    g_clear_pointer(&kernel->sessions, g_ptr_array_unref);
    g_clear_pointer(&kernel->boot, g_free);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Kernel, kernel_clear)

/* Fails if a disk that is not this LUN has its NAA, since udev's link could then lead to either. */
static int kernel_read(Kernel *kernel, const Attachment *attachment, GError **error)
{
    kernel_clear(kernel);
    /* Disks first, so that a disk whose session is not listed is on its way out. */
    if (!(kernel->all = scsi_disks_read(error)) || !(kernel->sessions = sessions_read(error)) ||
        !(kernel->boot = sysfs_boot_id(error)))
        return -1;
    kernel->disks = g_ptr_array_new();
    for (guint i = 0; i < kernel->all->len; i++) {
        ScsiDisk *disk = kernel->all->pdata[i];
        const Session *session = sessions_by_id(kernel->sessions, disk->session);

        if (!text_equal(disk->naa, attachment->naa) || (disk->session && !session))
            continue;
        if (!session || !text_equal(session->target, attachment->target) ||
            disk->number != attachment->number) {
            (void)link_remove(attachment, NULL);
            return lun_fail(error, LUN_ERROR_DUPLICATE, "%s is not this LUN but has its NAA, %s",
                            disk->device->node, attachment->naa);
        }
        g_ptr_array_add(kernel->disks, disk);
    }
    return 0;
}

/* For a LUN that libiscsi has not examined: a session that outlived it shows its successor under its NAA. */
static int check_not_replaced(const Kernel *kernel, const Attachment *attachment, GError **error)
{
    for (guint i = 0; i < kernel->disks->len; i++) {
        const ScsiDisk *disk = kernel->disks->pdata[i];
        const BlockDevice *device = disk->device;
        /* Asking a disk whose target is away would hang. The session's return brings another look. */
        bool up = sessions_by_id(kernel->sessions, disk->session)->up;
        dw_autoclose int fd = up ? open(device->node, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
        g_autoptr(GError) failure = NULL;

        if (fd < 0 || scsi_confirm(fd, device->dir, device->node, &failure) == 0 || failure->code != ESTALE)
            continue;
        (void)link_remove(attachment, NULL);
        return lun_fail(error, LUN_ERROR_REPLACED, "%s now serves another LUN there: %s is no longer %s",
                        attachment->target, device->node, attachment->naa);
    }
    return 0;
}

static const Session *session_of(const Kernel *kernel, const Attachment *attachment, const LunPath *path)
{
    return sessions_find(kernel->sessions, attachment->target, path->portal, path->facts.address);
}

/* What another LUN of the target opened is ours too, so that whichever leaves last can close it. */
static void update_login(const LunJob *job, const Kernel *kernel, const LunPath *path)
{
    for (guint i = 0; i <= job->siblings->len; i++) {
        Attachment *holder = i < job->siblings->len ? job->siblings->pdata[i] : job->attachment;
        const Login *known = attachment_login(holder, path->portal, false);
        const Session *session = login_session(known, holder->target, kernel->sessions, kernel->boot);
        Login *login = known ? attachment_login(job->attachment, path->portal, true) : NULL;

        if (login)
            login->record |= known->record;
        if (login && session) {
            (void)text_set(&login->boot, kernel->boot);
            login->session = session->id;
        }
    }
}

static int prepare_record(const LunJob *job, Login *login, GError **error)
{
    const LunList *list = job->wish->list;
    g_auto(Chap) chap = { 0 };

    if (chap_load(&list->chap, &list->mutual, &chap, error) < 0)
        return -1;
    int ours = initiator_prepare(
        &(NodeRecord){ job->attachment->target, login->portal, &chap, list->recovery_s, login->record },
        error);

    login->record |= ours > 0;
    return ours;
}

static void log_in(const LunJob *job, const Kernel *kernel, LunPath *path)
{
    Attachment *attachment = job->attachment;
    Login *login = attachment_login(attachment, path->portal, true);

    if (job->wish && prepare_record(job, login, &path->error) < 0)
        return;
    (void)text_set(&login->boot, kernel->boot);
    login->session = 0;
    int opened = attachment_save(attachment, &path->error) < 0
                     ? -1
                     : initiator_login(attachment->target, path->portal, &path->error);

    if (opened > 0)
        log_info("LUN %s: logged in to %s at %s", attachment->name, attachment->target, path->portal);
    /* iscsid goes on with a login whose iscsiadm was cut short. */
    else if (!g_error_matches(path->error, LUN_ERROR, LUN_ERROR_CANCELLED) &&
             !g_error_matches(path->error, LUN_ERROR, LUN_ERROR_TIMEOUT))
        (void)text_set(&login->boot, NULL);
}

/* A session that is older than the LUN, or than its size, has to be told. */
static bool needs_rescan(const Kernel *kernel, const Session *session, const LunPath *path)
{
    for (guint i = 0; i < kernel->disks->len; i++) {
        const ScsiDisk *disk = kernel->disks->pdata[i];

        if (disk->session == session->id)
            return path->facts.size && disk->device->size != path->facts.size;
    }
    return true;
}

static int open_paths(const LunJob *job, const Kernel *kernel, GError **error)
{
    const Attachment *attachment = job->attachment;
    g_autoptr(BlockDevice) map = paths_map(kernel->disks);
    bool register_due = attachment->multipath && job->wish;

    for (guint i = 0; i < job->paths->len; i++) {
        LunPath *path = job->paths->pdata[i];
        const Session *session = session_of(kernel, attachment, path);

        update_login(job, kernel, path);
        if (path->error)
            continue;
        if (register_due && (!map || !session)) {
            if (multipath_register(attachment->naa, job->wish->list->recovery_s, error) < 0)
                return -1;
            register_due = false;
        }
        /* Without multipath, a second way to a LUN that is here would only make a twin of it. */
        if (!session && (attachment->multipath || kernel->disks->len == 0))
            log_in(job, kernel, path);
        else if (session && session->up && needs_rescan(kernel, session, path))
            (void)initiator_rescan(session->id, &path->error);
    }
    return 0;
}

typedef struct {
    Kernel *kernel;
    const Attachment *attachment;
} Look;

static const GPtrArray *look_again(void *data, GError **error)
{
    const Look *look = data;

    return kernel_read(look->kernel, look->attachment, error) < 0 ? NULL : look->kernel->disks;
}

int lun_connect(LunJob *job, GError **error)
{
    const Attachment *attachment = job->attachment;
    g_auto(Kernel) kernel = { 0 };
    bool open = false;

    if (kernel_read(&kernel, attachment, error) < 0 || attachment_save(attachment, error) < 0 ||
        open_paths(job, &kernel, error) < 0 || kernel_read(&kernel, attachment, error) < 0)
        return -1;
    for (guint i = 0; i < job->paths->len; i++) {
        const LunPath *path = job->paths->pdata[i];

        update_login(job, &kernel, path);
        open |= !path->error;
    }
    if (attachment_save(attachment, error) < 0 ||
        (!job->wish && check_not_replaced(&kernel, attachment, error) < 0))
        return -1;
    if (!open || (!job->may_relink && !g_file_test(attachment->path, G_FILE_TEST_IS_SYMLINK)))
        return 0;
    g_autofree char *target = paths_await_link(attachment->naa, attachment->multipath, look_again,
                                               &(Look){ &kernel, attachment }, error);

    if (!target || link_make(attachment, target, error) < 0)
        return -1;
    return paths_grow_map(kernel.disks, error);
}
