#include "lib/block/mounts.h"

#include "lib/block/sysfs.h"

#include <fcntl.h>
#include <libmount.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

typedef struct libmnt_table LibmountTable;
typedef struct libmnt_iter LibmountIter;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(LibmountTable, mnt_unref_table)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(LibmountIter, mnt_free_iter)

static void mount_free(void *data)
{
    Mount *mount = data;

    g_free(mount->root);
    g_free(mount->target);
    g_free(mount->type);
    g_free(mount->source);
    g_free(mount);
}

static bool has_option(const char *options, const char *name)
{
    return options && mnt_optstr_get_option(options, name, NULL, NULL) == 0;
}

static int group_of(struct libmnt_fs *fs, const char *tag)
{
    const char *field = strstr(mnt_fs_get_optional_fields(fs) ?: "", tag);

    return field ? (int)g_ascii_strtoll(field + strlen(tag), NULL, 10) : 0;
}

/* By default libmount skips a line that it cannot parse, which would hide a mount. */
static int refuse_bad_line(LibmountTable *table G_GNUC_UNUSED, const char *file G_GNUC_UNUSED,
                           int line G_GNUC_UNUSED)
{
    return -EBADMSG;
}

Mounts *mounts_read(const char *mountinfo, GError **error)
{
    g_autoptr(LibmountTable) table = mnt_new_table();
    g_autoptr(LibmountIter) iter = mnt_new_iter(MNT_ITER_FORWARD);
    struct libmnt_fs *fs;
    int r = table && iter ? mnt_table_set_parser_errcb(table, refuse_bad_line) : -ENOMEM;

    if (r == 0)
        r = mnt_table_parse_file(table, mountinfo);
    if (r != 0) {
        dw_fail_errno(error, ABS(r), "cannot read %s", mountinfo);
        return NULL;
    }
    Mounts *mounts = g_new(Mounts, 1);

    mounts->all = g_ptr_array_new_with_free_func(mount_free);
    mounts->by_id = g_hash_table_new(g_int_hash, g_int_equal);
    mounts->by_parent_id = g_hash_table_new(g_int_hash, g_int_equal);
    mounts->of_pods = g_ptr_array_new();
    while (mnt_table_next_fs(table, iter, &fs) == 0) {
        Mount *mount = g_new(Mount, 1);

        *mount = (Mount){
            .id = mnt_fs_get_id(fs),
            .parent_id = mnt_fs_get_parent_id(fs),
            .devno = mnt_fs_get_devno(fs),
            .root = g_strdup(mnt_fs_get_root(fs) ?: ""),
            .target = g_strdup(mnt_fs_get_target(fs) ?: ""),
            .type = g_strdup(mnt_fs_get_fstype(fs) ?: ""),
            .source = g_strdup(mnt_fs_get_source(fs) ?: ""),
            .read_only = has_option(mnt_fs_get_vfs_options(fs), "ro"),
            .filesystem_read_only = has_option(mnt_fs_get_fs_options(fs), "ro") ||
                                    has_option(mnt_fs_get_fs_options(fs), "emergency_ro"),
            .peers = group_of(fs, "shared:"),
            .master = group_of(fs, "master:"),
        };
        g_ptr_array_add(mounts->all, mount);
        g_hash_table_replace(mounts->by_id, &mount->id, mount);
        /* The top of a namespace can be its own parent. */
        if (mount->parent_id != mount->id)
            g_hash_table_replace(mounts->by_parent_id, &mount->parent_id, mount);
        if (strstr(mount->target, "/volumes/kubernetes.io~local-volume/") ||
            strstr(mount->target, "/volume-subpaths/"))
            g_ptr_array_add(mounts->of_pods, mount);
    }
    return mounts;
}

void mounts_free(Mounts *mounts)
{
    if (!mounts)
        return;
    g_hash_table_unref(mounts->by_id);
    g_hash_table_unref(mounts->by_parent_id);
    g_ptr_array_unref(mounts->of_pods);
    g_ptr_array_unref(mounts->all);
    g_free(mounts);
}

const Mount *mounts_get(const Mounts *mounts, int id)
{
    return g_hash_table_lookup(mounts->by_id, &id);
}

bool path_within(const char *path, const char *tree)
{
    size_t length = strcmp(tree, "/") == 0 ? 0 : strlen(tree);

    return strncmp(path, tree, length) == 0 && (path[length] == '/' || path[length] == '\0');
}

bool mounts_reach(const Mounts *mounts, const Mount *volume, int id, const char *path)
{
    const Mount *mount = mounts_get(mounts, id);

    /* Counted, because the top of a namespace can be its own parent. */
    for (unsigned left = mounts->all->len; mount && left > 0; left--) {
        if (path_within(path, mount->target)) {
            g_autofree char *joined = g_build_filename(mount->root, path + strlen(mount->target), NULL);

            if (mount->devno == volume->devno && path_within(joined, volume->root))
                return true;
            path = mount->target;
        }
        mount = mounts_get(mounts, mount->parent_id);
    }
    return false;
}

char *mounts_covered(const Mounts *mounts, const Mount *mount, const Mount **ret_below)
{
    const Mount *below = mounts_get(mounts, mount->parent_id);

    /* Counted, because the top of a namespace can be its own parent. */
    for (unsigned left = mounts->all->len; below && left > 0; left--) {
        if (strcmp(below->target, mount->target) != 0 && path_within(mount->target, below->target)) {
            *ret_below = below;
            return g_build_filename(below->root, mount->target + strlen(below->target), NULL);
        }
        below = mounts_get(mounts, below->parent_id);
    }
    return NULL;
}

bool device_is_swap(dev_t devno)
{
    g_autoptr(LibmountTable) table = mnt_new_table();
    g_autoptr(LibmountIter) iter = mnt_new_iter(MNT_ITER_FORWARD);
    struct libmnt_fs *fs;
    struct stat st;

    if (table && iter && mnt_table_parse_swaps(table, "/proc/swaps") == 0)
        while (mnt_table_next_fs(table, iter, &fs) == 0)
            if (stat(mnt_fs_get_source(fs) ?: "", &st) == 0 && S_ISBLK(st.st_mode) && st.st_rdev == devno)
                return true;
    return false;
}

int open_beneath(int dir, const char *name, int flags)
{
    struct open_how how = { .flags = flags | O_NOFOLLOW | O_CLOEXEC,
                            .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV };

    return (int)syscall(SYS_openat2, dir, name, &how, sizeof(how));
}

/* statx() tells the same, but only from Linux 5.8. */
int mount_id_of(int fd, GError **error)
{
    g_autofree char *name = g_strdup_printf("%d", fd);
    g_autofree char *info = NULL;

    if (sysfs_text("/proc/self/fdinfo", name, &info, error) < 0)
        return -1;
    const char *field = info ? strstr(info, "mnt_id:") : NULL;

    if (!field)
        return dw_fail(error, ENOSYS, "cannot tell mounts apart: /proc is not mounted");
    return (int)g_ascii_strtoll(field + strlen("mnt_id:"), NULL, 10);
}

int mount_id_at(const char *path, GError **error)
{
    dw_autoclose int fd = open(path, O_PATH | O_CLOEXEC);

    return fd < 0 ? dw_fail_errno(error, errno, "cannot inspect %s", path) : mount_id_of(fd, error);
}

int mount_is_top(int fd, GError **error)
{
    dw_autoclose int parent = openat(fd, "..", O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct stat st, parent_st;

    if (parent < 0 || fstat(fd, &st) < 0 || fstat(parent, &parent_st) < 0)
        return dw_fail_errno(error, errno, "cannot inspect the directory's parent");
    int id = mount_id_of(fd, error);
    int parent_id = id < 0 ? -1 : mount_id_of(parent, error);

    if (parent_id < 0)
        return -1;
    /* Only "/" is its own parent. */
    return id != parent_id || (st.st_dev == parent_st.st_dev && st.st_ino == parent_st.st_ino);
}
