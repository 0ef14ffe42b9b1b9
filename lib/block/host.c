#include "lib/block/host.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

/* In a pod, /etc/hosts is a file of the kubelet's, and so gives away the host's system disk. */
static const char *const system_paths[] = { "/", "/usr", "/etc/hosts", "/var/lib/kubelet" };

typedef struct {
    char *path;
    char *resolved; /* NULL until it has been looked up, and constant from then on */
    int mount_id;
} ProtectedPath;

/* Each part has its own lock, and none is held while a disk or a filesystem is waited for without end. */
struct Host {
    GMutex mounts_lock;
    GPtrArray *mounts; /* every table read so far, the newest last: earlier ones may still be borrowed */
    GMutex loops_lock;
    LoopTable *loops;
    GError *loops_error;
    GMutex disks_lock;
    DiskTable *disks;
    GMutex protected_lock;
    GArray *protected;
};

static void protected_clear(void *data)
{
    g_free(((ProtectedPath *)data)->path);
    g_free(((ProtectedPath *)data)->resolved);
}

Host *host_new(void)
{
    Host *host = g_atomic_rc_box_new0(Host);

    g_mutex_init(&host->mounts_lock);
    g_mutex_init(&host->loops_lock);
    g_mutex_init(&host->disks_lock);
    g_mutex_init(&host->protected_lock);
    host->mounts = g_ptr_array_new_with_free_func((GDestroyNotify)mounts_free);
    host->protected = g_array_new(FALSE, FALSE, sizeof(ProtectedPath));
    g_array_set_clear_func(host->protected, protected_clear);
    for (size_t i = 0; i < G_N_ELEMENTS(system_paths); i++)
        host_protect(host, system_paths[i]);
    return host;
}

Host *host_ref(Host *host)
{
    return g_atomic_rc_box_acquire(host);
}

static void host_clear(void *data)
{
    Host *host = data;

    g_ptr_array_unref(host->mounts);
    loop_table_free(host->loops);
    g_clear_error(&host->loops_error);
    disk_table_free(host->disks);
    g_array_unref(host->protected);
    g_mutex_clear(&host->mounts_lock);
    g_mutex_clear(&host->loops_lock);
    g_mutex_clear(&host->disks_lock);
    g_mutex_clear(&host->protected_lock);
}

void host_unref(Host *host)
{
    if (host)
        g_atomic_rc_box_release_full(host, host_clear);
}

void host_protect(Host *host, const char *path)
{
    ProtectedPath item = { g_canonicalize_filename(path, NULL) };

    g_array_append_val(host->protected, item);
}

/* The newest table, read again if that is the one that the caller found `outdated`. */
static const Mounts *newest_mounts(Host *host, const Mounts *outdated, GError **error)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&host->mounts_lock);
    Mounts *mounts = host->mounts->len ? host->mounts->pdata[host->mounts->len - 1] : NULL;

    if (mounts != outdated)
        return mounts;
    mounts = mounts_read(OWN_MOUNTINFO, error);
    if (mounts)
        g_ptr_array_add(host->mounts, mounts);
    return mounts;
}

const Mounts *host_mounts(Host *host, GError **error)
{
    return newest_mounts(host, NULL, error);
}

LoopTable *host_loops(Host *host, GError **error)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&host->loops_lock);

    if (!host->loops && !host->loops_error)
        host->loops = loop_table_read(&host->loops_error);
    if (host->loops_error)
        g_propagate_error(error, g_error_copy(host->loops_error));
    return host->loops;
}

bool host_disk(Host *host, dev_t devno, bool use, DiskState *ret_state, bool *ret_used)
{
    LoopTable *loops = host_loops(host, NULL);
    const Mounts *mounts = use ? host_mounts(host, NULL) : NULL;
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&host->disks_lock);

    host->disks = host->disks ?: disk_table_read(loops);
    if (use)
        disk_table_add_use(host->disks, loops, mounts);
    return disk_table_get(host->disks, devno, ret_state, ret_used);
}

const Mount *host_mount_of(Host *host, int fd, const Mounts **ret_mounts, GError **error)
{
    g_autofree char *path = descriptor_path(fd, error);
    int top = path ? mount_is_top(fd, error) : -1;
    const Mounts *mounts = NULL;

    if (top == 0)
        dw_fail(error, EINVAL, "%s is not a mount point", path);
    int id = top > 0 ? mount_id_of(fd, error) : -1;

    if (id < 0)
        return NULL;
    if (g_str_has_suffix(path, " (deleted)") && access(path, F_OK) < 0) {
        dw_fail(error, ENOTSUP, "the mounted directory no longer exists: %s", path);
        return NULL;
    }
    /* The mount may be younger than the table, and mount ids are reused. */
    for (int tries = 0; tries < 3; tries++) {
        mounts = newest_mounts(host, mounts, error);
        if (!mounts)
            return NULL;
        const Mount *mount = mounts_get(mounts, id);

        if (mount && strcmp(mount->target, path) == 0) {
            *ret_mounts = mounts;
            return mount;
        }
    }
    dw_fail(error, ESTALE, "%s is no longer in the mount table", path);
    return NULL;
}

/* While the descriptor is open, the mount cannot be unmounted, so the table is read first. */
static int pin_mount(Host *host, const char *path, OpenMount *found, GError **error)
{
    (void)host_mounts(host, NULL);
    dw_autoclose int pin = open(path, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

    if (pin < 0)
        return dw_fail_errno(error, errno, "cannot open %s", path);
    found->mount = host_mount_of(host, pin, &found->mounts, error);
    found->unique_id = mount_unique_id(pin);
    return found->mount ? g_steal_fd(&pin) : -1;
}

int host_find_mount(Host *host, const char *path, OpenMount *ret_found, GError **error)
{
    dw_autoclose int pin = pin_mount(host, path, ret_found, error);

    return pin < 0 ? -1 : 0;
}

int host_open_mount(Host *host, const char *path, OpenMount *ret_opened, GError **error)
{
    dw_autoclose int pin = pin_mount(host, path, ret_opened, error);

    if (pin < 0)
        return -1;
    /* A copy would lack the mounts below it, and those keep it busy in any case. */
    bool bare = !g_hash_table_contains(ret_opened->mounts->by_parent_id, &ret_opened->mount->id);
    dw_autoclose int copy =
        bare ? open_tree(pin, "", AT_EMPTY_PATH | OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC) : -1;

    if (copy >= 0)
        dw_close(&pin);
    int fd = openat(copy >= 0 ? copy : pin, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    return fd < 0 ? dw_fail_errno(error, errno, "cannot open %s", path) : fd;
}

/* A directory that does not exist yet is protected through the nearest parent that does. */
static int locate(Host *host, ProtectedPath *item, GError **error)
{
    g_mutex_lock(&host->protected_lock);
    bool located = item->resolved != NULL;

    g_mutex_unlock(&host->protected_lock);
    if (located)
        return 0;
    g_autofree char *existing = g_strdup(item->path);
    dw_autoclose int fd = -1;

    while ((fd = open(existing, O_PATH | O_CLOEXEC)) < 0) {
        if ((errno != ENOENT && errno != ENOTDIR) || strcmp(existing, "/") == 0)
            return dw_fail_errno(error, errno, "cannot look at %s", existing);
        char *parent = g_path_get_dirname(existing);

        g_free(existing);
        existing = parent;
    }
    g_autofree char *resolved = descriptor_path(fd, error);
    int mount_id = resolved ? mount_id_of(fd, error) : -1;

    if (mount_id < 0)
        return -1;
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&host->protected_lock);

    if (!item->resolved) {
        item->resolved = g_build_filename(resolved, item->path + strlen(existing), NULL);
        item->mount_id = mount_id;
    }
    return 0;
}

int host_check_tree(Host *host, const Mounts *mounts, const Mount *mount, GError **error)
{
    g_autofree char *parent = g_path_get_dirname(mount->target);
    const char *found = NULL;

    for (unsigned i = 0; !found && i < host->protected->len; i++) {
        ProtectedPath *item = &g_array_index(host->protected, ProtectedPath, i);

        if (locate(host, item, error) < 0)
            return -1;
        if (mounts_reach(mounts, mount, item->mount_id, item->resolved))
            found = item->resolved;
    }
    if (!found && mounts_reach(mounts, mount, mount->parent_id, parent))
        found = parent;
    if (found)
        return dw_fail(error, ENOTSUP, "the tree mounted on %s contains %s, which must never be emptied",
                       mount->target, found);
    return 0;
}
