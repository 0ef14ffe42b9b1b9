#include "provisioner/local/clearance.h"

#include <fcntl.h>

#define PATIENCE_SECONDS 20
#define PAUSE (100 * G_TIME_SPAN_MILLISECOND)

static int open_directory(const char *entry)
{
    g_autofree char *dir = g_path_get_dirname(entry);

    return open(dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

static struct flock lock_of(const char *token, short type)
{
    g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, token, -1);

    hash[15] = '\0';
    return (struct flock){ .l_type = type, .l_start = g_ascii_strtoll(hash, NULL, 16), .l_len = 1 };
}

int clearance_give(const char *entry, const char *token)
{
    dw_autoclose int fd = open_directory(entry);
    struct flock lock = lock_of(token, F_RDLCK);

    return fd < 0 || fcntl(fd, F_OFD_SETLK, &lock) < 0 ? -1 : g_steal_fd(&fd);
}

int clearance_await(const char *entry, const char *token, GError **error)
{
    dw_autoclose int fd = open_directory(entry);

    for (gint64 waited = 0; waited < PATIENCE_SECONDS * G_TIME_SPAN_SECOND; waited += PAUSE) {
        struct flock lock = lock_of(token, F_WRLCK);

        if (fd < 0 || fcntl(fd, F_OFD_GETLK, &lock) < 0)
            return dw_fail_errno(error, errno, "cannot look for the agent's word in the directory of %s",
                                 entry);
        if (lock.l_type != F_UNLCK)
            return 0;
        g_usleep(PAUSE);
    }
    return dw_fail(error, EPERM, "no running agent confirms that %s is still released; nothing was erased",
                   entry);
}
