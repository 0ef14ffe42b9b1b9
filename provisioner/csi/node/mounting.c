#include "provisioner/csi/node/mounting.h"

#include <fcntl.h>
#include <libmount.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* The kernel cuts longer options short without a word. */
#define MAX_OPTIONS_BYTES 4000
#define OPERATIONS (MS_BIND | MS_MOVE | MS_REMOUNT | MS_SHARED | MS_SLAVE | MS_PRIVATE | MS_UNBINDABLE)
/* statvfs() has the same bits for these. */
#define OF_ONE_MOUNT (MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC | MS_NOATIME | MS_NODIRATIME)
/* A scrape, or a child of ours that has not reached exec, holds a mount for a moment. */
#define BUSY_TRIES 20
#define BUSY_PAUSE_USEC 25000

int mount_options_parse(const char *const *words, MountOptions *ret_options, GError **error)
{
    g_autofree char *text = g_strjoinv(",", (char **)words);
    unsigned long flags = 0;
    unsigned quotes = 0;
    char *data = NULL;

    if (strlen(text) > MAX_OPTIONS_BYTES)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "the mount options are over %d bytes",
                         MAX_OPTIONS_BYTES);
    /* libmount would drop what follows an open quote, a backslash or a value with no name, `ro` included. */
    for (const char *c = text; *c; c++)
        quotes += *c == '"';
    if (quotes % 2 || strchr(text, '\\') || *text == '=' || strstr(text, ",="))
        return grpc_fail(error, GRPC_INVALID_ARGUMENT,
                         "the mount options have a stray quote, backslash or equals sign");
    if (mnt_optstr_get_flags(text, &flags, mnt_get_builtin_optmap(MNT_LINUX_MAP)) < 0 || flags & OPERATIONS ||
        strstr(text, "X-mount.subdir") || mnt_optstr_get_option(text, "move", NULL, NULL) == 0)
        return grpc_fail(
            error, GRPC_INVALID_ARGUMENT,
            "the mount options must not ask for bind, move, remount, a subdirectory or a propagation");
    if (mnt_split_optstr(text, NULL, NULL, &data, 0, 0) < 0)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "the mount options cannot be parsed");
    *ret_options = (MountOptions){ flags, data };
    return 0;
}

void mount_options_clear(MountOptions *options)
{
    g_clear_pointer(&options->data, free);
}

static int make_directory(const char *path, GError **error)
{
    return g_mkdir_with_parents(path, 0750) < 0 ? dw_fail_errno(error, errno, "cannot make %s", path) : 0;
}

/* Not libmount's own call, which would run helpers, keep a table, and fall back to read-only. */
int mount_device(const char *node, const char *path, const char *type, const MountOptions *options,
                 GError **error)
{
    /* Other drivers know an encrypted volume by a source under /dev/mapper, which this turns dm-N into. */
    g_autofree char *source = mnt_resolve_path(node, NULL);

    if (make_directory(path, error) < 0)
        return -1;
    if (mount(source ?: node, path, type, options->flags, options->data) == 0)
        return 0;
    if (errno == EINVAL)
        return grpc_fail(
            error, GRPC_INTERNAL,
            "cannot mount %s as %s: a mount option is wrong or the filesystem is damaged; see the "
            "kernel's log",
            node, type);
    if (errno == EBUSY)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION,
                         "cannot mount %s: something else holds it, such as a pod that has it from before an "
                         "error",
                         node);
    return dw_fail_errno(error, errno, "cannot mount %s as %s", node, type);
}

static int bind(const char *source, const char *path, GError **error)
{
    if (mount(source, path, NULL, MS_BIND, NULL) < 0)
        return dw_fail_errno(error, errno, "cannot bind %s to %s", source, path);
    return 0;
}

int mount_bind(const char *source, const char *path, GError **error)
{
    return make_directory(path, error) < 0 ? -1 : bind(source, path, error);
}

int mount_bind_node(const char *node, const char *path, GError **error)
{
    g_autofree char *parent = g_path_get_dirname(path);

    if (make_directory(parent, error) < 0)
        return -1;
    if (mknod(path, S_IFREG | 0600, 0) < 0 && errno != EEXIST)
        return dw_fail_errno(error, errno, "cannot make %s", path);
    return bind(node, path, error);
}

bool mount_lacks(const char *path, unsigned long flags)
{
    struct statvfs st;

    /* ST_RDONLY may come from the filesystem, which can become writable again. */
    return flags & MS_RDONLY || statvfs(path, &st) < 0 || flags & OF_ONE_MOUNT & ~st.f_flag;
}

int mount_restrict(const char *path, unsigned long flags, GError **error)
{
    struct statvfs st;

    if (statvfs(path, &st) < 0 ||
        mount(NULL, path, NULL, MS_REMOUNT | MS_BIND | ((flags | st.f_flag) & OF_ONE_MOUNT), NULL) < 0)
        return dw_fail_errno(error, errno, "cannot set the flags of the mount at %s", path);
    return 0;
}

int mount_remove(const char *path, GError **error)
{
    for (int tries = 0; tries < BUSY_TRIES;) {
        if (umount2(path, UMOUNT_NOFOLLOW) == 0)
            continue;
        if (errno == EINVAL || errno == ENOENT || errno == ENOTDIR)
            return 0;
        if (errno != EBUSY)
            return dw_fail_errno(error, errno, "cannot unmount %s", path);
        tries++;
        g_usleep(BUSY_PAUSE_USEC);
    }
    return grpc_fail(error, GRPC_FAILED_PRECONDITION, "cannot unmount %s: a process or another mount uses it",
                     path);
}

int mount_point_remove(const char *path, GError **error)
{
    struct stat st;

    if (lstat(path, &st) < 0)
        return errno == ENOENT || errno == ENOTDIR ? 0
                                                   : dw_fail_errno(error, errno, "cannot inspect %s", path);
    bool directory = S_ISDIR(st.st_mode);

    /* guard: csi-keep-data */
    if (!directory && (!S_ISREG(st.st_mode) || st.st_size > 0))
        return grpc_fail(error, GRPC_FAILED_PRECONDITION,
                         "%s is neither a mount nor an empty file, so it stays; move it away", path);
    if ((directory ? rmdir(path) : unlink(path)) == 0)
        return 0;
    if (errno == ENOTEMPTY)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION,
                         "%s holds files that are not on the volume, so it stays; move them away", path);
    return dw_fail_errno(error, errno, "cannot remove %s", path);
}
