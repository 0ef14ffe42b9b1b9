#include "provisioner/drivers/truenas/csi/node_paths.h"

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/block/scsi.h"
#include "lib/iscsi/initiator.h"
#include "lib/iscsi/multipath.h"
#include "lib/iscsi/reserved.h"

#include <string.h>
#include <unistd.h>

#define CLAIM_PREFIX "pvc-"
#define UDEV_PATIENCE (5 * G_TIME_SPAN_SECOND)
#define UDEV_PAUSE (100 * G_TIME_SPAN_MILLISECOND)

static void forget_kernel(NodePaths *paths)
{
    g_clear_pointer(&paths->disks, g_ptr_array_unref);
    g_clear_pointer(&paths->sessions, g_ptr_array_unref);
    g_clear_pointer(&paths->all_disks, g_ptr_array_unref);
    g_clear_pointer(&paths->all_sessions, g_ptr_array_unref);
}

void node_paths_clear(NodePaths *paths)
{
    forget_kernel(paths);
    lun_address_clear(&paths->address);
}

const GPtrArray *node_paths_read(void *data, GError **error)
{
    NodePaths *paths = data;

    forget_kernel(paths);
    if (!(paths->all_disks = scsi_disks_read(error)) || !(paths->all_sessions = sessions_read(error)))
        return NULL;
    paths->disks = g_ptr_array_new();
    paths->sessions = g_ptr_array_new();
    for (guint i = 0; paths->address.target && i < paths->all_sessions->len; i++) {
        Session *session = paths->all_sessions->pdata[i];

        if (text_equal(session->target, paths->address.target))
            g_ptr_array_add(paths->sessions, session);
    }
    for (guint i = 0; i < paths->all_disks->len; i++) {
        ScsiDisk *disk = paths->all_disks->pdata[i];

        if (sessions_by_id(paths->sessions, disk->session) && disk->number == paths->address.number)
            g_ptr_array_add(paths->disks, disk);
    }
    return paths->disks;
}

static bool leads_to(const ScsiDisk *disk, dev_t device)
{
    g_autoptr(BlockDevice) map = multipath_map_of(disk->device);

    return disk->device->devno == device || (map && map->devno == device);
}

/* Only a handle with a claim's UID in it is sure to be in no other target's name. */
static bool is_named_after(const char *target, const char *handle)
{
    return target && g_str_has_prefix(handle, CLAIM_PREFIX) &&
           g_uuid_string_is_valid(handle + strlen(CLAIM_PREFIX)) && strstr(target, handle);
}

static void guess_address(const char *handle, dev_t device, NodePaths *paths)
{
    for (guint i = 0; !paths->address.target && i < paths->all_disks->len; i++) {
        const ScsiDisk *disk = paths->all_disks->pdata[i];
        const Session *session = sessions_by_id(paths->all_sessions, disk->session);

        if (session && (device ? leads_to(disk, device) : is_named_after(session->target, handle))) {
            paths->address.target = g_strdup(session->target);
            paths->address.number = disk->number;
        }
    }
}

int node_paths_find(const NodeVolume *volume, dev_t device, NodePaths *paths, GError **error)
{
    if (volume->context && json_object_object_length(volume->context) > 0) {
        if (lun_address_parse(volume, &paths->address, error) < 0)
            return -1;
    } else {
        paths->address.portals = g_ptr_array_new();
        if (!node_paths_read(paths, error))
            return -1;
        guess_address(volume->handle, device, paths);
    }
    return node_paths_read(paths, error) ? 0 : -1;
}

/* The kernel takes a disk offline after errors, and its session stays logged in. */
static bool is_up(const NodePaths *paths, const ScsiDisk *disk)
{
    g_autofree char *state = sysfs_label(disk->device->dir, "device/state");

    return sessions_by_id(paths->sessions, disk->session)->up && !text_equal(state, "offline");
}

/* The kernel reads a disk's NAA once, and its session may outlive the LUN. */
static int confirm(const NodePaths *paths, const ScsiDisk *disk, const char *naa, GError **error)
{
    g_autoptr(GError) cause = NULL;

    /* guard: nas-csi-naa */
    if (!text_equal(disk->naa, naa))
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "%s, LUN %d of %s, has the NAA %s, not %s",
                         disk->device->node, disk->number, paths->address.target, disk->naa, naa);
    /* Asking a disk whose target is away would hang. */
    if (!is_up(paths, disk))
        return 0;
    dw_autoclose int fd = block_device_open(disk->device, &cause);

    /* guard: nas-csi-not-replaced */
    if (fd < 0 || scsi_confirm(fd, disk->device->dir, disk->device->node, &cause) < 0)
        return grpc_fail(error, cause->code == ESTALE ? GRPC_FAILED_PRECONDITION : GRPC_UNAVAILABLE, "%s",
                         cause->message);
    return 0;
}

int node_paths_verify(const NodePaths *paths, dev_t device, GError **error)
{
    const ScsiDisk *found = NULL;

    for (guint i = 0; !found && i < paths->disks->len; i++)
        found = leads_to(paths->disks->pdata[i], device) ? paths->disks->pdata[i] : NULL;
    if (!found)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "the device is not LUN %d of %s",
                         paths->address.number, paths->address.target ?: "an iSCSI target");
    for (guint i = 0; i < paths->disks->len; i++)
        if (confirm(paths, paths->disks->pdata[i], *paths->address.naa ? paths->address.naa : found->naa,
                    error) < 0)
            return -1;
    return 0;
}

/* Returns 1 if another LUN of the target, which a PV made by hand may name, needs the sessions. */
static int check_closable(const NodePaths *paths, GError **error)
{
    g_autoptr(Host) host = host_new();
    int shared = 0;

    for (guint i = 0; i < paths->all_disks->len; i++) {
        const ScsiDisk *disk = paths->all_disks->pdata[i];
        const Session *session = sessions_by_id(paths->sessions, disk->session);

        if (session && disk->number != paths->address.number)
            shared |= !session->up || paths_check_unused(host, disk, NULL) < 0;
        /* guard: nas-csi-logout-unused */
        if (session && disk->number == paths->address.number && is_up(paths, disk) &&
            paths_check_unused(host, disk, error) < 0)
            return -1;
    }
    return shared;
}

/* udev opens a disk for a moment after each login, rescan and unmount. */
static int await_closable(const NodePaths *paths, GError **error)
{
    for (gint64 end = g_get_monotonic_time() + UDEV_PATIENCE; g_get_monotonic_time() < end;) {
        int shared = check_closable(paths, NULL);

        if (shared >= 0)
            return shared;
        g_usleep(UDEV_PAUSE);
    }
    return check_closable(paths, error);
}

static int flush(const BlockDevice *device, GError **error)
{
    dw_autoclose int fd = block_device_open(device, error);

    return fd < 0 ? -1 : fsync(fd) < 0 ? dw_fail_errno(error, errno, "cannot flush %s", device->node) : 0;
}

static int release_device(const NodePaths *paths, GError **error)
{
    g_autoptr(BlockDevice) map = paths_map(paths->disks);
    const ScsiDisk *usable = NULL, *any = paths->disks->len ? paths->disks->pdata[0] : NULL;
    g_autoptr(GError) cause = NULL;

    for (guint i = 0; i < paths->disks->len; i++)
        usable = is_up(paths, paths->disks->pdata[i]) ? paths->disks->pdata[i] : usable;
    /* Staying logged in to a LUN that takes no writes would save nothing, and keep it from other nodes. */
    if (usable && flush(usable->device, &cause) < 0)
        log_warning("%s", cause->message);
    const char *naa = any ? any->naa : paths->address.naa;

    return map || (*naa && paths->address.portals->len > 1) ? multipath_unregister(naa, map, error) : 0;
}

int node_paths_close(const NodePaths *paths, GError **error)
{
    const char *target = paths->address.target;

    /* guard: nas-csi-stay-in-listed-lun */
    if (!target || target_is_reserved(target))
        return 0;
    int shared = await_closable(paths, error);

    if (shared != 0 || release_device(paths, error) < 0)
        return shared > 0 ? 0 : -1;
    for (guint i = 0; i < paths->sessions->len; i++) {
        const Session *session = paths->sessions->pdata[i];

        if (initiator_logout(session->id, error) < 0 ||
            (session->portal && paths->address.portals->len == 0 &&
             initiator_forget(target, session->portal, error) < 0))
            return -1;
    }
    for (guint i = 0; i < paths->address.portals->len; i++)
        if (initiator_forget(target, paths->address.portals->pdata[i], error) < 0)
            return -1;
    return 0;
}
