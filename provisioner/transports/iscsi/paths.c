#include "provisioner/transports/iscsi/paths.h"

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/block/scsi.h"
#include "lib/block/usage.h"
#include "lib/iscsi/multipath.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define SCAN_PATIENCE (20 * G_TIME_SPAN_SECOND)
#define SCAN_PAUSE (20 * G_TIME_SPAN_MILLISECOND)
#define ARRIVAL_S 60
/* udev and multipathd normally need no telling. */
#define NUDGE_USEC (5 * G_TIME_SPAN_SECOND)
/* udev makes a disk's links one after another, so the second choice can be there before the first. */
#define FIRST_CHOICE_USEC (2 * G_TIME_SPAN_SECOND)
#define SECOND_CHOICE "/dev/disk/by-id/scsi-3"
#define FIRST_PAUSE_USEC 10000
#define LONGEST_PAUSE_USEC 200000

/* The names that a map shares with its paths would lead to a single path whenever the map is missing. */
static const struct {
    const char *prefix;
    bool of_map;
} kinds[] = {
    { "/dev/disk/by-id/wwn-0x", false },
    { SECOND_CHOICE, false },
    { "/dev/disk/by-id/dm-uuid-mpath-3", true },
};

void paths_clear(LunPaths *paths)
{
    g_clear_pointer(&paths->disks, g_ptr_array_unref);
    g_clear_pointer(&paths->target_sessions, g_ptr_array_unref);
    g_clear_pointer(&paths->all_disks, g_ptr_array_unref);
    g_clear_pointer(&paths->sessions, g_ptr_array_unref);
    g_clear_pointer(&paths->boot, g_free);
}

static bool is_at_address(const LunPaths *paths, const ScsiDisk *disk)
{
    return sessions_by_id(paths->target_sessions, disk->session) && disk->number == paths->number;
}

int paths_read(LunPaths *paths, GError **error)
{
    paths_clear(paths);
    /* Disks first, so that a disk whose session is not listed is on its way out. */
    if (!(paths->all_disks = scsi_disks_read(error)) || !(paths->sessions = sessions_read(error)) ||
        !(paths->boot = sysfs_boot_id(error)))
        return -1;
    paths->disks = g_ptr_array_new();
    paths->target_sessions = g_ptr_array_new();
    for (guint i = 0; paths->target && i < paths->sessions->len; i++)
        if (text_equal(((const Session *)paths->sessions->pdata[i])->target, paths->target))
            g_ptr_array_add(paths->target_sessions, paths->sessions->pdata[i]);
    for (guint i = 0; i < paths->all_disks->len; i++) {
        ScsiDisk *disk = paths->all_disks->pdata[i];
        bool leaving = disk->session && !sessions_by_id(paths->sessions, disk->session);

        if (paths->naa ? text_equal(disk->naa, paths->naa) && !leaving : is_at_address(paths, disk))
            g_ptr_array_add(paths->disks, disk);
    }
    return 0;
}

int paths_check_distinct(const LunPaths *paths, GError **error)
{
    for (guint i = 0; i < paths->disks->len; i++) {
        const ScsiDisk *disk = paths->disks->pdata[i];

        if (!is_at_address(paths, disk))
            return lun_fail(error, LUN_ERROR_DUPLICATE, "%s is not this LUN but has its NAA, %s",
                            disk->device->node, disk->naa);
    }
    return 0;
}

int paths_read_distinct(LunPaths *paths, GError **error)
{
    return paths_read(paths, error) < 0 ? -1 : paths_check_distinct(paths, error);
}

/* The kernel takes a disk offline after errors, and its session stays logged in. A CSI volume has to get away
 * from such a disk for another node's sake, whereas a listed LUN can wait until its use is known. */
static bool is_up(const LunPaths *paths, const ScsiDisk *disk)
{
    const Session *session = sessions_by_id(paths->sessions, disk->session);
    g_autofree char *state = paths->naa ? NULL : sysfs_label(disk->device->dir, "device/state");

    return session && session->up && !text_equal(state, "offline");
}

/* The kernel reads a disk's NAA once, and a session that outlives the LUN shows its successor under that. */
static int ask_disk(const LunPaths *paths, const ScsiDisk *disk, GError **error)
{
    g_autoptr(GError) cause = NULL;

    if (!is_up(paths, disk))
        return 0;
    dw_autoclose int fd = block_device_open(disk->device, &cause);

    /* guard: nas-csi-not-replaced */
    if (fd < 0 || scsi_confirm(fd, disk->device->dir, disk->device->node, &cause) < 0)
        return lun_fail(error, cause->code == ESTALE ? LUN_ERROR_REPLACED : LUN_ERROR_FAILED, "%s",
                        cause->message);
    return 0;
}

int paths_check_not_replaced(const LunPaths *paths, GError **error)
{
    for (guint i = 0; i < paths->disks->len; i++) {
        const ScsiDisk *disk = paths->disks->pdata[i];
        g_autoptr(GError) failure = NULL;

        if (ask_disk(paths, disk, &failure) < 0 && failure->code == LUN_ERROR_REPLACED)
            return lun_fail(error, LUN_ERROR_REPLACED, "%s now serves another LUN there: %s is no longer %s",
                            paths->target, disk->device->node, disk->naa);
    }
    return 0;
}

bool path_leads_to(const ScsiDisk *disk, dev_t device)
{
    g_autoptr(BlockDevice) map = multipath_map_of(disk->device);

    return disk->device->devno == device || (map && map->devno == device);
}

int paths_verify(const LunPaths *paths, dev_t device, const char *naa, GError **error)
{
    const ScsiDisk *found = NULL;

    for (guint i = 0; !found && i < paths->disks->len; i++)
        found = path_leads_to(paths->disks->pdata[i], device) ? paths->disks->pdata[i] : NULL;
    if (!found)
        return lun_fail(error, LUN_ERROR_WRONG_LUN, "the device is not LUN %d of %s", paths->number,
                        paths->target ?: "an iSCSI target");
    naa = *naa ? naa : found->naa;
    for (guint i = 0; i < paths->disks->len; i++) {
        const ScsiDisk *disk = paths->disks->pdata[i];

        /* guard: nas-csi-naa */
        if (!text_equal(disk->naa, naa))
            return lun_fail(error, LUN_ERROR_WRONG_LUN, "%s, LUN %d of %s, has the NAA %s, not %s",
                            disk->device->node, disk->number, paths->target, disk->naa, naa);
        if (ask_disk(paths, disk, error) < 0)
            return -1;
    }
    return 0;
}

int paths_flush(const LunPaths *paths, GError **error)
{
    const ScsiDisk *usable = NULL;

    for (guint i = 0; i < paths->disks->len; i++)
        usable = is_up(paths, paths->disks->pdata[i]) ? paths->disks->pdata[i] : usable;
    if (!usable)
        return 0;
    dw_autoclose int fd = block_device_open(usable->device, error);

    return fd < 0          ? -1
           : fsync(fd) < 0 ? dw_fail_errno(error, errno, "cannot flush %s", usable->device->node)
                           : 0;
}

const ScsiDisk *paths_await_disk(LunPaths *paths, GError **error)
{
    for (gint64 began = g_get_monotonic_time(); paths_read(paths, error) == 0; g_usleep(SCAN_PAUSE)) {
        const ScsiDisk *disk = paths->disks->len ? paths->disks->pdata[0] : NULL;

        if (disk && *disk->naa)
            return disk;
        if (g_get_monotonic_time() - began > SCAN_PATIENCE) {
            lun_fail(error, LUN_ERROR_NO_LUN, "%s has no disk with an NAA at LUN %d", paths->target,
                     paths->number);
            break;
        }
    }
    return NULL;
}

dev_t paths_device_behind(const char *path)
{
    struct stat st;

    return stat(path, &st) == 0 && S_ISBLK(st.st_mode) ? st.st_rdev : 0;
}

static char *link_to(const char *naa, const BlockDevice *device, bool is_map)
{
    for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++) {
        g_autofree char *path = g_strconcat(kinds[i].prefix, naa, NULL);

        if (kinds[i].of_map == is_map && paths_device_behind(path) == device->devno)
            return g_steal_pointer(&path);
    }
    return NULL;
}

bool paths_is_link(const char *path, const char *naa)
{
    for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++)
        if (g_str_has_prefix(path, kinds[i].prefix) && text_equal(path + strlen(kinds[i].prefix), naa))
            return true;
    return false;
}

BlockDevice *paths_map(const LunPaths *paths)
{
    BlockDevice *map = NULL;

    for (guint i = 0; !map && i < paths->disks->len; i++)
        map = multipath_map_of(((const ScsiDisk *)paths->disks->pdata[i])->device);
    return map;
}

static void nudge(const GPtrArray *disks, bool for_map)
{
    for (guint i = 0; i < disks->len; i++) {
        const BlockDevice *disk = ((const ScsiDisk *)disks->pdata[i])->device;
        g_autofree char *uevent = g_build_filename(disk->dir, "uevent", NULL);
        dw_autoclose int fd = for_map ? -1 : open(uevent, O_WRONLY | O_CLOEXEC);

        if (for_map)
            (void)multipath_add_path(disk, NULL);
        else if (fd < 0 || write(fd, "change", sizeof("change") - 1) < 0)
            log_debug("cannot announce %s to udev again: %s", disk->node, g_strerror(errno));
    }
}

/* multipathd may be set to take even a LUN with one path. */
static char *find_link(const LunPaths *paths, const char *naa, bool multipath, bool *ret_for_map)
{
    g_autoptr(BlockDevice) map = paths_map(paths);

    *ret_for_map = map || multipath;
    if (map)
        return link_to(naa, map, true);
    for (guint i = 0; !*ret_for_map && i < paths->disks->len; i++) {
        const BlockDevice *disk = ((const ScsiDisk *)paths->disks->pdata[i])->device;
        g_autofree char *target = link_to(naa, disk, false);

        *ret_for_map = target && multipath_claims(disk);
        if (target && !*ret_for_map)
            return g_steal_pointer(&target);
    }
    return NULL;
}

static void explain_absence(const GPtrArray *disks, const char *naa, bool for_map, GError **error)
{
    const char *node = disks->len ? ((const ScsiDisk *)disks->pdata[0])->device->node : NULL;

    if (!node)
        lun_fail(error, LUN_ERROR_NO_DEVICE, "the kernel has found no disk with the NAA %s within %d s", naa,
                 ARRIVAL_S);
    else if (for_map)
        lun_fail(error, LUN_ERROR_NO_MULTIPATH,
                 "there is no map of %s with the WWID 3%s: see \"multipath -v3\" on the host", node, naa);
    else
        lun_fail(error, LUN_ERROR_NO_DEVICE,
                 "there is no link to %s in /dev/disk/by-id: udev must run, and a pod needs the host's /dev",
                 node);
}

int paths_grow_map(const LunPaths *paths, GError **error)
{
    g_autoptr(BlockDevice) map = paths_map(paths);

    for (guint i = 0; map && i < paths->disks->len; i++)
        if (((const ScsiDisk *)paths->disks->pdata[i])->device->size <= map->size)
            return 0;
    return map ? multipath_resize(map, error) : 0;
}

char *paths_await_link(LunPaths *paths, const char *naa, bool multipath, GError **error)
{
    gint64 began = g_get_monotonic_time(), linkless = 0;
    bool nudged = false, for_map;

    while (lun_check_cancelled(error) == 0) {
        gint64 waited = g_get_monotonic_time() - began;
        g_autofree char *link = find_link(paths, naa, multipath, &for_map);

        if (!link)
            linkless = waited;
        else if (!g_str_has_prefix(link, SECOND_CHOICE) || waited - linkless > FIRST_CHOICE_USEC)
            return g_steal_pointer(&link);
        if (linkless > ARRIVAL_S * G_TIME_SPAN_SECOND) {
            explain_absence(paths->disks, naa, for_map, error);
            break;
        }
        if (!nudged && linkless > NUDGE_USEC && paths->disks->len > 0) {
            nudge(paths->disks, for_map);
            nudged = true;
        }
        g_usleep(CLAMP(waited / 20, FIRST_PAUSE_USEC, LONGEST_PAUSE_USEC));
        if ((paths->disks->len == 0 || nudged) && paths_read_distinct(paths, error) < 0)
            break;
    }
    return NULL;
}

static bool has_open(const char *process, const BlockDevice *disk)
{
    g_autofree char *descriptors = g_build_filename(process, "fd", NULL);
    g_autoptr(GDir) dir = g_dir_open(descriptors, 0, NULL);

    for (const char *name; dir && (name = g_dir_read_name(dir));) {
        g_autofree char *path = g_build_filename(descriptors, name, NULL);
        struct statx st;

        /* Without asking its filesystem, which may be a dead server's. */
        if (statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, STATX_TYPE, &st) < 0 || !S_ISBLK(st.stx_mode))
            continue;
        g_autoptr(BlockDevice) device = block_device_new(makedev(st.stx_rdev_major, st.stx_rdev_minor), NULL);

        if (device && device->disk_devno == disk->devno)
            return true;
    }
    return false;
}

/* Only /proc shows a process that has the disk, or a partition of it, open without claiming it. multipathd
 * keeps every disk open, and does not count. */
static int check_not_open(const BlockDevice *disk, GError **error)
{
    g_autoptr(GDir) dir = g_dir_open("/proc", 0, error);

    for (const char *pid; dir && (pid = g_dir_read_name(dir));) {
        g_autofree char *process = g_build_filename("/proc", pid, NULL);

        if (!g_ascii_isdigit(*pid) || strtol(pid, NULL, 10) == getpid() || !has_open(process, disk))
            continue;
        g_autofree char *name = sysfs_label(process, "comm");

        if (!text_equal(name, "multipathd"))
            return dw_fail(error, EBUSY, "%s is open in process %s (%s)", disk->node, pid, name ?: "ended");
    }
    return dir ? 0 : -1;
}

int path_check_unused(Host *host, const ScsiDisk *disk, GError **error)
{
    g_autoptr(BlockDevice) map = multipath_map_of(disk->device);
    const BlockDevice *device = map ?: disk->device;
    g_autoptr(GError) failure = NULL;

    if (usage_check_device(host, device->node, &failure) == 0 && check_not_open(device, &failure) == 0 &&
        (!map || check_not_open(disk->device, &failure) == 0))
        return 0;
    return lun_fail(error, LUN_ERROR_IN_USE, "%s", failure->message);
}

int paths_check_unused(const LunPaths *paths, GError **error)
{
    g_autoptr(Host) host = host_new();

    for (guint i = 0; i < paths->disks->len; i++) {
        /* guard: nas-csi-logout-unused */
        if (is_up(paths, paths->disks->pdata[i]) &&
            path_check_unused(host, paths->disks->pdata[i], error) < 0)
            return -1;
    }
    return 0;
}
