#include "lib/block/loop.h"

#include <linux/loop.h>
#include <linux/major.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>

bool loop_is(const BlockDevice *device)
{
    return major(device->disk_devno) == LOOP_MAJOR;
}

static void strip_suffix(char *text, const char *suffix)
{
    if (g_str_has_suffix(text, suffix))
        text[strlen(text) - strlen(suffix)] = '\0';
}

Loop *loop_new(const BlockDevice *disk, GError **error)
{
    g_autofree char *path = NULL;
    struct loop_info64 info = { 0 };

    /* The name in loop_info64 is cut to 64 bytes, and is whatever the attaching program chose to say. */
    if (sysfs_read(disk->dir, "loop/backing_file", &path, NULL, error) < 0)
        return NULL;
    if (!path || !*path) {
        dw_fail(error, ENXIO, "%s is not attached to a file", disk->node);
        return NULL;
    }
    dw_autoclose int fd = block_device_open(disk, error);

    if (fd < 0)
        return NULL;
    if (ioctl(fd, LOOP_GET_STATUS64, &info) < 0) {
        dw_fail_errno(error, errno, "cannot ask %s what it is attached to", disk->node);
        return NULL;
    }
    strip_suffix(path, "\n");
    strip_suffix(path, " (deleted)");
    Loop *loop = g_new(Loop, 1);

    *loop = (Loop){
        .devno = disk->devno,
        .node = g_strdup(disk->node),
        .path = g_steal_pointer(&path),
        .file_devno = info.lo_device,
        .inode = info.lo_inode,
        .backing = info.lo_rdevice,
        .offset = info.lo_offset,
        .length = info.lo_sizelimit,
    };
    return loop;
}

void loop_free(Loop *loop)
{
    if (!loop)
        return;
    g_free(loop->node);
    g_free(loop->path);
    g_free(loop);
}

bool loops_overlap(const Loop *a, const Loop *b)
{
    bool same =
        a->backing ? a->backing == b->backing : a->file_devno == b->file_devno && a->inode == b->inode;

    return same && ranges_overlap(a->offset, a->length, b->offset, b->length);
}

GPtrArray *loop_list(GError **error)
{
    g_autoptr(GPtrArray) loops = g_ptr_array_new_with_free_func((GDestroyNotify)loop_free);
    g_autoptr(GPtrArray) disks = block_devices_in(sysfs_root(), "block", error);

    if (!disks)
        return NULL;
    for (unsigned i = 0; i < disks->len; i++) {
        g_autoptr(GError) failure = NULL;
        Loop *loop = loop_is(disks->pdata[i]) ? loop_new(disks->pdata[i], &failure) : NULL;

        if (loop) {
            g_ptr_array_add(loops, loop);
        } else if (failure && failure->code != ENXIO) {
            g_propagate_error(error, g_steal_pointer(&failure));
            return NULL;
        }
    }
    return g_steal_pointer(&loops);
}
