#include "lib/block/host.h"

#include "lib/base/cpu_time.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

/* In a pod, /etc/hosts is a file of the kubelet's, and so gives away the host's system disk. */
static const char *const system_paths[] = { "/", "/usr", "/etc/hosts", "/var/lib/kubelet" };

typedef struct {
    char *path;
    int mount_id; /* -1 until it has been looked up */
} ProtectedPath;

/* Each part has its own lock: a loop device on a dead file server must not stall the directories. */
struct Host {
    GMutex mounts_lock;
    GPtrArray *mounts; /* every table read so far, the newest last: earlier ones may still be borrowed */
    GMutex loops_lock;
    GPtrArray *loops;
    GError *loops_error;
    GMutex protected_lock;
    GArray *protected;
    _Atomic gint64 reading_time;
};

static void protected_clear(void *data)
{
    g_free(((ProtectedPath *)data)->path);
}

Host *host_new(void)
{
    Host *host = g_atomic_rc_box_new0(Host);

    g_mutex_init(&host->mounts_lock);
    g_mutex_init(&host->loops_lock);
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
    g_clear_pointer(&host->loops, g_ptr_array_unref);
    g_clear_error(&host->loops_error);
    g_array_unref(host->protected);
    g_mutex_clear(&host->mounts_lock);
    g_mutex_clear(&host->loops_lock);
    g_mutex_clear(&host->protected_lock);
}

void host_unref(Host *host)
{
    if (host)
        g_atomic_rc_box_release_full(host, host_clear);
}

void host_protect(Host *host, const char *path)
{
    ProtectedPath item = { g_canonicalize_filename(path, NULL), -1 };

    g_array_append_val(host->protected, item);
}

gint64 host_reading_time(const Host *host)
{
    return atomic_load(&host->reading_time);
}

/* The newest table, read again if that is the one that the caller found `outdated`. */
static const Mounts *newest_mounts(Host *host, const Mounts *outdated, GError **error)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&host->mounts_lock);
    Mounts *mounts = host->mounts->len ? host->mounts->pdata[host->mounts->len - 1] : NULL;

    if (mounts != outdated)
        return mounts;
    gint64 began = cpu_time();

    mounts = mounts_read(OWN_MOUNTINFO, error);
    host->reading_time += cpu_time() - began;
    if (mounts)
        g_ptr_array_add(host->mounts, mounts);
    return mounts;
}

const Mounts *host_mounts(Host *host, GError **error)
{
    return newest_mounts(host, NULL, error);
}

const GPtrArray *host_loops(Host *host, GError **error)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&host->loops_lock);

    if (!host->loops && !host->loops_error) {
        gint64 began = cpu_time();

        host->loops = loop_list(&host->loops_error);
        host->reading_time += cpu_time() - began;
    }
    if (host->loops_error)
        g_propagate_error(error, g_error_copy(host->loops_error));
    return host->loops;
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

/* A directory that does not exist yet is protected through the nearest parent that does. */
static int locate(ProtectedPath *item, GError **error)
{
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

    item->mount_id = resolved ? mount_id_of(fd, error) : -1;
    if (item->mount_id < 0)
        return -1;
    char *whole = g_build_filename(resolved, item->path + strlen(existing), NULL);

    g_free(item->path);
    item->path = whole;
    return 0;
}

int host_check_tree(Host *host, const Mounts *mounts, const Mount *mount, GError **error)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&host->protected_lock);
    g_autofree char *parent = g_path_get_dirname(mount->target);
    const char *found = NULL;

    for (unsigned i = 0; !found && i < host->protected->len; i++) {
        ProtectedPath *item = &g_array_index(host->protected, ProtectedPath, i);

        if (item->mount_id < 0 && locate(item, error) < 0)
            return -1;
        if (mounts_reach(mounts, mount, item->mount_id, item->path))
            found = item->path;
    }
    if (!found && mounts_reach(mounts, mount, mount->parent_id, parent))
        found = parent;
    if (found)
        return dw_fail(error, ENOTSUP, "the tree mounted on %s contains %s, which must never be emptied",
                       mount->target, found);
    return 0;
}
