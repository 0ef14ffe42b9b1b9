#include "lib/block/mount_point.h"

#include "lib/base/text.h"
#include "lib/block/host_tables.h"
#include "lib/block/sysfs.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#define SHELTER "lost+found"

typedef struct {
    int parent; /* in a copy of its mount that has nothing mounted on it, and is attached nowhere */
    int fd;
    GDir *listing; /* NULL if no pod could leave anything there */
} Bare;

static void bare_clear(Bare *bare)
{
    g_clear_pointer(&bare->listing, g_dir_close);
    dw_close(&bare->fd);
    dw_close(&bare->parent);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Bare, bare_clear)

/* 1 for a directory that is bound onto itself or onto one above it: what lies there is the volume. */
static int is_own_source(Host *host, const char *path, GError **error)
{
    dw_autoclose int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    const Mounts *mounts = NULL;

    if (fd < 0)
        return dw_fail_errno(error, errno, "cannot open %s", path);
    const Mount *mount = host_mount_of(host, fd, &mounts, error);

    if (!mount)
        return -1;
    const Mount *below = NULL;
    g_autofree char *covered = mounts_covered(mounts, mount, &below);

    return covered && below->devno == mount->devno && path_within(mount->root, covered);
}

static int bare_open(Host *host, const char *path, Bare *bare, GError **error)
{
    g_autofree char *parent = g_path_get_dirname(path);
    g_autofree char *name = g_path_get_basename(path);
    int own = is_own_source(host, path, error);
    struct statx st;

    if (own != 0)
        return MIN(own, 0);
    bare->parent = open_tree(AT_FDCWD, parent, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    /* An unbindable mount cannot be copied, and neither can the kubelet give any of it to a pod. */
    if (bare->parent < 0 && errno == EINVAL)
        return 0;
    if (bare->parent >= 0)
        bare->fd = openat(bare->parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (bare->fd < 0 || statx(bare->fd, "", AT_EMPTY_PATH, 0, &st) < 0)
        return dw_fail_errno(error, errno, "cannot look under the mount at %s", path);
    if (st.stx_attributes & STATX_ATTR_IMMUTABLE)
        return 0;
    g_autofree char *link = descriptor_link(bare->fd);

    bare->listing = g_dir_open(link, 0, error);
    return bare->listing ? 0 : -1;
}

int mount_point_has_files(Host *host, const char *path, GError **error)
{
    g_auto(Bare) bare = { -1, -1 };

    if (bare_open(host, path, &bare, error) < 0)
        return -1;
    return bare.listing && g_dir_read_name(bare.listing);
}

static char *name_shelter(const char *path)
{
    g_autofree char *entry = g_path_get_basename(path);
    g_autofree char *now = text_time(g_get_real_time());

    return g_strdup_printf(SHELTER "/%.200s-%s-%04x", entry, now, g_random_int_range(0, 1 << 16));
}

int mount_point_clear(Host *host, const char *path, char **ret_place, GError **error)
{
    g_auto(Bare) bare = { -1, -1 };
    g_autofree char *place = name_shelter(path);
    dw_autoclose int shelter = -1;

    if (bare_open(host, path, &bare, error) < 0)
        return -1;
    const char *name = bare.listing ? g_dir_read_name(bare.listing) : NULL;

    *ret_place = NULL;
    if (!name)
        return 0;
    if ((mkdirat(bare.parent, SHELTER, 0700) < 0 && errno != EEXIST) ||
        mkdirat(bare.parent, place, 0700) < 0 ||
        (shelter = openat(bare.parent, place, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return dw_fail_errno(error, errno, "cannot make room for the files under the mount at %s", path);
    for (; name; name = g_dir_read_name(bare.listing)) {
        if (renameat2(bare.fd, name, shelter, name, RENAME_NOREPLACE) < 0) {
            int cause = errno;

            /* This removes it only if nothing was moved. */
            (void)unlinkat(bare.parent, place, AT_REMOVEDIR);
            return dw_fail_errno(error, cause, "cannot move the files under the mount at %s", path);
        }
    }
    if (fsync(shelter) < 0 || fsync(bare.fd) < 0)
        return dw_fail_errno(error, errno, "cannot flush the directory under the mount at %s", path);
    *ret_place = g_steal_pointer(&place);
    return 0;
}
