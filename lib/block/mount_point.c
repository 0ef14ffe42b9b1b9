#include "lib/block/mount_point.h"

#include "lib/base/text.h"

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
} CoveredDir;

static void covered_clear(CoveredDir *covered)
{
    g_clear_pointer(&covered->listing, g_dir_close);
    dw_close(&covered->fd);
    dw_close(&covered->parent);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(CoveredDir, covered_clear)

/* 1 for a directory that is bound onto itself or onto one above it: what lies there is the volume. */
static int is_own_source(Host *host, const char *path, GError **error)
{
    OpenMount found;

    if (host_find_mount(host, path, &found, error) < 0)
        return -1;
    const Mount *below = NULL;
    g_autofree char *hidden = mounts_covered(found.mounts, found.mount, &below);

    return hidden && below->devno == found.mount->devno && path_within(found.mount->root, hidden);
}

static int covered_open(Host *host, const char *path, CoveredDir *covered, GError **error)
{
    g_autofree char *parent = g_path_get_dirname(path);
    g_autofree char *name = g_path_get_basename(path);
    int own = is_own_source(host, path, error);
    struct statx st;

    if (own != 0)
        return MIN(own, 0);
    covered->parent = open_tree(AT_FDCWD, parent, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    /* An unbindable mount cannot be copied, and neither can the kubelet give any of it to a pod. */
    if (covered->parent < 0 && errno == EINVAL)
        return 0;
    if (covered->parent >= 0)
        covered->fd = openat(covered->parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (covered->fd < 0 || statx(covered->fd, "", AT_EMPTY_PATH, 0, &st) < 0)
        return dw_fail_errno(error, errno, "cannot look under the mount at %s", path);
    if (st.stx_attributes & STATX_ATTR_IMMUTABLE)
        return 0;
    g_autofree char *link = descriptor_link(covered->fd);

    covered->listing = g_dir_open(link, 0, error);
    return covered->listing ? 0 : -1;
}

int mount_point_has_files(Host *host, const char *path, GError **error)
{
    g_auto(CoveredDir) covered = { -1, -1 };

    if (covered_open(host, path, &covered, error) < 0)
        return -1;
    return covered.listing && g_dir_read_name(covered.listing);
}

int mount_point_clear(Host *host, const char *path, char **ret_place, GError **error)
{
    g_auto(CoveredDir) covered = { -1, -1 };
    g_autofree char *entry = g_path_get_basename(path);
    g_autofree char *now = text_time(g_get_real_time());
    g_autofree char *place =
        g_strdup_printf(SHELTER "/%.200s-%s-%04x", entry, now, g_random_int_range(0, 1 << 16));
    dw_autoclose int shelter = -1;

    if (covered_open(host, path, &covered, error) < 0)
        return -1;
    const char *name = covered.listing ? g_dir_read_name(covered.listing) : NULL;

    *ret_place = NULL;
    if (!name)
        return 0;
    if ((mkdirat(covered.parent, SHELTER, 0700) < 0 && errno != EEXIST) ||
        mkdirat(covered.parent, place, 0700) < 0 ||
        (shelter = openat(covered.parent, place, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return dw_fail_errno(error, errno, "cannot make room for the files under the mount at %s", path);
    for (; name; name = g_dir_read_name(covered.listing)) {
        if (renameat2(covered.fd, name, shelter, name, RENAME_NOREPLACE) < 0) {
            int cause = errno;

            /* This removes it only if nothing was moved. */
            (void)unlinkat(covered.parent, place, AT_REMOVEDIR);
            return dw_fail_errno(error, cause, "cannot move the files under the mount at %s", path);
        }
    }
    if (fsync(shelter) < 0 || fsync(covered.fd) < 0)
        return dw_fail_errno(error, errno, "cannot flush the directory under the mount at %s", path);
    *ret_place = g_steal_pointer(&place);
    return 0;
}
