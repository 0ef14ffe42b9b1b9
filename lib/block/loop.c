#include "lib/block/loop.h"

#include <fcntl.h>
#include <linux/loop.h>
#include <linux/major.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

bool loop_is(const BlockDevice *device)
{
    return major(device->disk_devno) == LOOP_MAJOR;
}

bool loop_is_name(const char *name)
{
    const char *number = g_str_has_prefix(name, "loop") ? name + strlen("loop") : "";

    return *number && !number[strspn(number, G_CSET_DIGITS)];
}

/* The kernel makes this subdirectory at each attachment, and sysfs does not reuse inode numbers. */
int loop_attachment(int at, const char *dir, uint64_t *ret_attachment)
{
    char path[PATH_MAX];
    struct stat st = { 0 };

    g_strlcpy(path, dir, sizeof(path));
    g_strlcat(path, "/loop", sizeof(path));
    if (fstatat(at, path, &st, 0) < 0 && errno != ENOENT && errno != ENODEV)
        return -1;
    *ret_attachment = st.st_ino;
    return 0;
}

static void strip_suffix(char *text, const char *suffix)
{
    if (g_str_has_suffix(text, suffix))
        text[strlen(text) - strlen(suffix)] = '\0';
}

/* The name in loop_info64 is cut to 64 bytes, and is whatever the attaching program chose to say. */
static int read_path(const char *dir, Loop *loop, GError **error)
{
    if (sysfs_read(dir, "loop/backing_file", &loop->path, NULL, error) < 0)
        return -1;
    if (!loop->path || !*loop->path)
        return dw_fail(error, ENXIO, "%s is not attached to a file", loop->node);
    strip_suffix(loop->path, "\n");
    strip_suffix(loop->path, " (deleted)");
    return 0;
}

int loop_ask(const BlockDevice *disk, int fd, Loop *loop, GError **error)
{
    struct loop_info64 info = { 0 };

    if (ioctl(fd, LOOP_GET_STATUS64, &info) < 0)
        return dw_fail_errno(error, errno, "cannot ask %s what it is attached to", disk->node);
    loop->devno = disk->devno;
    loop->file_devno = info.lo_device;
    loop->inode = info.lo_inode;
    loop->backing = info.lo_rdevice;
    loop->offset = info.lo_offset;
    loop->length = info.lo_sizelimit;
    loop->read_only = info.lo_flags & LO_FLAGS_READ_ONLY;
    return 0;
}

Loop *loop_new(const BlockDevice *disk, GError **error)
{
    g_autoptr(Loop) loop = g_new0(Loop, 1);

    loop->node = g_strdup(disk->node);
    if (read_path(disk->dir, loop, error) < 0)
        return NULL;
    dw_autoclose int fd = block_device_open(disk, error);

    return fd < 0 || loop_ask(disk, fd, loop, error) < 0 ? NULL : g_steal_pointer(&loop);
}

bool loop_is_kubelets(const Loop *loop)
{
    return strstr(loop->path, "/volumeDevices/") != NULL;
}

/* What lies at the top of a mount that has been detached shows as "/" or "/NAME". That may be a node, but not
 * if it is the file that fails to answer: that is a dead server's, which somebody has unmounted. */
static bool is_named_like_device(const Loop *loop)
{
    return (!loop->opens && !strchr(loop->path + 1, '/')) ||
           (g_str_has_prefix(loop->path, "/dev/") && !g_str_has_prefix(loop->path, "/dev/shm/"));
}

/* From the kernel's caches alone, which ask no server. The mode is 0 if they do not have it. */
static struct statx look_up(const char *path, int flags)
{
    struct open_how how = { .flags = O_PATH | O_CLOEXEC | flags, .resolve = RESOLVE_CACHED };
    dw_autoclose int fd = (int)syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof(how));
    struct statx st;

    if (fd < 0 || statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE | STATX_INO, &st) < 0)
        return (struct statx){ 0 };
    return st;
}

static dev_t device_of(struct statx st)
{
    return S_ISBLK(st.stx_mode) ? makedev(st.stx_rdev_major, st.stx_rdev_minor) : 0;
}

/* Beside ROOT/plugins/PLUGIN/volumeDevices/PV/POD the kubelet makes a link to the same node, at
 * ROOT/pods/POD/volumeDevices/PLUGIN/PV. Only that directory is mounted in the agent's pod. */
static dev_t device_of_pod(const char *path)
{
    const char *plugins = g_strrstr(path, "/plugins/");
    g_auto(GStrv) parts = plugins ? g_strsplit(plugins + strlen("/plugins/"), "/", -1) : NULL;

    if (!parts || g_strv_length(parts) != 4)
        return 0;
    g_autofree char *link = g_strdup_printf("%.*s/pods/%s/volumeDevices/%s/%s", (int)(plugins - path), path,
                                            parts[3], parts[0], parts[2]);
    g_autofree char *node = g_file_read_link(link, NULL);

    /* A further link may have been pointed elsewhere since. */
    return node && node[0] == '/' ? device_of(look_up(node, O_NOFOLLOW)) : 0;
}

static void follow_path(Loop *loop)
{
    struct statx st = look_up(loop->path, 0);

    loop->file_devno = makedev(st.stx_dev_major, st.stx_dev_minor);
    loop->inode = st.stx_ino;
    loop->backing = device_of(st);
    if (!loop->backing && loop_is_kubelets(loop))
        loop->backing = device_of_pod(loop->path);
    /* The kubelet mounts the node on an empty file, and that mount may not be visible from here. */
    loop->unknown_device =
        !loop->backing && (loop_is_kubelets(loop) || (!S_ISREG(st.stx_mode) && is_named_like_device(loop)));
}

Loop *loop_complete(const Loop *numbers, const char *dir, GError **error)
{
    g_autoptr(Loop) loop = g_memdup2(numbers, sizeof(*numbers));
    uint64_t devno = loop->devno;

    loop->node = g_strconcat("/dev", strrchr(dir, '/'), NULL);
    if (read_path(dir, loop, error) < 0 || sysfs_required(dir, "loop/offset", &loop->offset, error) < 0 ||
        sysfs_required(dir, "loop/sizelimit", &loop->length, error) < 0 ||
        (loop->silent && sysfs_required(dir, "dev", &devno, error) < 0))
        return NULL;
    loop->devno = devno;
    if (loop->silent)
        follow_path(loop);
    return g_steal_pointer(&loop);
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
