#include "lib/iscsi/openers.h"

#include "lib/base/text.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

static bool is_part_of(const BlockDevice *disk, dev_t devno)
{
    g_autoptr(BlockDevice) device = block_device_new(devno, NULL);

    return device && device->disk_devno == disk->devno;
}

static bool has_open(const char *process, const BlockDevice *disk)
{
    g_autofree char *descriptors = g_build_filename(process, "fd", NULL);
    g_autoptr(GDir) dir = g_dir_open(descriptors, 0, NULL);

    for (const char *name; dir && (name = g_dir_read_name(dir));) {
        g_autofree char *path = g_build_filename(descriptors, name, NULL);
        struct statx st;

        /* Without asking its filesystem, which may be a dead server's. */
        if (statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, STATX_TYPE, &st) == 0 && S_ISBLK(st.stx_mode) &&
            is_part_of(disk, makedev(st.stx_rdev_major, st.stx_rdev_minor)))
            return true;
    }
    return false;
}

int openers_check(const BlockDevice *disk, GError **error)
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
