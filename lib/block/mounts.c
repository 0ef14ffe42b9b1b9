#include "lib/block/mounts.h"

#include "lib/block/sysfs.h"

#include <fcntl.h>
#include <libmount.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* From Linux 6.8. */
#ifndef STATX_MNT_ID_UNIQUE
#define STATX_MNT_ID_UNIQUE 0x4000U
#endif
#ifndef SYS_statmount
#define SYS_statmount (SYS_openat2 + 20)
#endif

typedef struct libmnt_table LibmountTable;
typedef struct libmnt_iter LibmountIter;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(LibmountTable, mnt_unref_table)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(LibmountIter, mnt_free_iter)

/* The Mounts of the last table, by line. The kernel is asked each time, because it reports no event for a
 * renamed directory or a filesystem that an error has made read-only; but only new lines are parsed. */
static GMutex parsed_lock;
static GHashTable *parsed;

static void mount_clear(void *data)
{
    Mount *mount = data;

    g_free(mount->root);
    g_free(mount->target);
    g_free(mount->type);
    g_free(mount->source);
    g_free(mount->line);
}

static void mount_unref(void *data)
{
    if (data)
        g_atomic_rc_box_release_full(data, mount_clear);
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

/* FNV-1a. */
static uint64_t mix(uint64_t hash, const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++)
        hash = (hash ^ (guchar)text[i]) * UINT64_C(1099511628211);
    return hash;
}

static uint64_t digest_of(const char *line)
{
    const char *groups = line;

    for (int field = 0; field < 6 && *groups; field++)
        groups = strchrnul(groups + 1, ' ');
    const char *rest = strstr(groups, " - ") ?: groups;

    return mix(mix(UINT64_C(14695981039346656037), line, groups - line), rest, strlen(rest));
}

static Mount *mount_new(struct libmnt_fs *fs, const char *line)
{
    Mount *mount = g_atomic_rc_box_new(Mount);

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
        .line = g_strdup(line),
        .digest = digest_of(line),
    };
    return mount;
}

/* Fills each gap in `all` from the line with the same index. Returns 0 or a negative errno. */
static int parse_missing(GPtrArray *all, const GPtrArray *lines, const char *name)
{
    g_autoptr(GString) text = g_string_new(NULL);

    for (guint i = 0; i < all->len; i++)
        if (!all->pdata[i])
            g_string_append_c(g_string_append(text, lines->pdata[i]), '\n');
    if (text->len == 0)
        return 0;
    g_autoptr(LibmountTable) table = mnt_new_table();
    g_autoptr(LibmountIter) iter = mnt_new_iter(MNT_ITER_FORWARD);
    FILE *stream = table && iter ? fmemopen(text->str, text->len, "r") : NULL;
    struct libmnt_fs *fs;

    if (!stream)
        return -ENOMEM;
    (void)mnt_table_set_parser_errcb(table, refuse_bad_line);
    int r = mnt_table_parse_stream(table, stream, name);

    (void)fclose(stream);
    for (guint i = 0; r == 0 && i < all->len; i++) {
        if (all->pdata[i])
            continue;
        if (mnt_table_next_fs(table, iter, &fs) != 0)
            return -EBADMSG;
        all->pdata[i] = mount_new(fs, lines->pdata[i]);
    }
    return r;
}

static void remember(const GPtrArray *all, guint reused)
{
    if (reused == all->len && reused == g_hash_table_size(parsed))
        return;
    g_hash_table_remove_all(parsed);
    for (guint i = 0; i < all->len; i++)
        g_hash_table_replace(parsed, ((Mount *)all->pdata[i])->line, g_atomic_rc_box_acquire(all->pdata[i]));
}

static GPtrArray *parse(char *text, const char *name, GError **error)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&parsed_lock);
    g_autoptr(GPtrArray) all = g_ptr_array_new_with_free_func(mount_unref);
    g_autoptr(GPtrArray) lines = g_ptr_array_new();
    guint reused = 0;

    parsed = parsed ?: g_hash_table_new_full(g_str_hash, g_str_equal, NULL, mount_unref);
    for (char *line; (line = strsep(&text, "\n"));) {
        if (!*line)
            continue;
        Mount *known = g_hash_table_lookup(parsed, line);

        g_ptr_array_add(lines, line);
        g_ptr_array_add(all, known ? g_atomic_rc_box_acquire(known) : NULL);
        reused += known != NULL;
    }
    int r = parse_missing(all, lines, name);

    if (r != 0) {
        dw_fail_errno(error, ABS(r), "cannot read %s", name);
        return NULL;
    }
    remember(all, reused);
    return g_steal_pointer(&all);
}

static char *read_text(const char *path, GError **error)
{
    dw_autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);
    g_autoptr(GString) text = g_string_new(NULL);
    char buffer[16384];
    ssize_t got = -1;

    while (fd >= 0 && (got = read(fd, buffer, sizeof(buffer))) > 0)
        g_string_append_len(text, buffer, got);
    if (got < 0) {
        dw_fail_errno(error, errno, "cannot read %s", path);
        return NULL;
    }
    return g_string_free(g_steal_pointer(&text), FALSE);
}

Mounts *mounts_read(const char *mountinfo, GError **error)
{
    g_autofree char *text = read_text(mountinfo, error);
    GPtrArray *all = text ? parse(text, mountinfo, error) : NULL;

    if (!all)
        return NULL;
    Mounts *mounts = g_new(Mounts, 1);

    mounts->all = all;
    mounts->by_id = g_hash_table_new(g_int_hash, g_int_equal);
    mounts->by_parent_id = g_hash_table_new(g_int_hash, g_int_equal);
    mounts->by_target = g_hash_table_new(g_str_hash, g_str_equal);
    mounts->of_pods = g_ptr_array_new();
    for (guint i = 0; i < all->len; i++) {
        Mount *mount = all->pdata[i];
        gsize others = GPOINTER_TO_SIZE(g_hash_table_lookup(mounts->by_target, mount->target));

        g_hash_table_replace(mounts->by_id, &mount->id, mount);
        g_hash_table_replace(mounts->by_target, mount->target, GSIZE_TO_POINTER(others + mount->digest));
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
    g_hash_table_unref(mounts->by_target);
    g_ptr_array_unref(mounts->of_pods);
    g_ptr_array_unref(mounts->all);
    g_free(mounts);
}

const Mount *mounts_get(const Mounts *mounts, int id)
{
    return g_hash_table_lookup(mounts->by_id, &id);
}

uint64_t mounts_digest(const Mounts *mounts, const Mount *mount)
{
    g_autofree char *path = g_strdup(mount->target);
    uint64_t digest = mount->digest;

    for (char *end = path + strlen(path); end && end != path; end = strrchr(path, '/')) {
        *end = '\0';
        digest += GPOINTER_TO_SIZE(g_hash_table_lookup(mounts->by_target, path));
    }
    return digest;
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
            g_autofree char *joined = mount->devno == volume->devno
                                          ? g_build_filename(mount->root, path + strlen(mount->target), NULL)
                                          : NULL;

            if (joined && path_within(joined, volume->root))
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

/* Asks no server. The mask is empty if it fails. */
static struct statx inspect(int fd, unsigned mask)
{
    struct statx st;

    return statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, mask, &st) < 0 ? (struct statx){ 0 } : st;
}

uint64_t mount_unique_id(int fd)
{
    struct statx st = inspect(fd, STATX_MNT_ID_UNIQUE);

    return st.stx_mask & STATX_MNT_ID_UNIQUE ? st.stx_mnt_id : 0;
}

int mount_exists(uint64_t unique_id)
{
    struct {
        uint32_t size, spare;
        uint64_t id, wanted;
    } request = { sizeof(request), .id = unique_id };
    uint64_t answer[128];

    if (!unique_id)
        return -1;
    return syscall(SYS_statmount, &request, answer, sizeof(answer), 0) == 0 ? 1 : errno == ENOENT ? 0 : -1;
}

int mount_id_of(int fd, GError **error)
{
    struct statx st = inspect(fd, STATX_MNT_ID);

    /* From Linux 5.8. */
    if (st.stx_mask & STATX_MNT_ID)
        return (int)st.stx_mnt_id;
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
    struct statx top = inspect(fd, 0);

    /* From Linux 5.8. */
    if (top.stx_attributes & STATX_ATTR_MOUNT_ROOT)
        return 1;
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
