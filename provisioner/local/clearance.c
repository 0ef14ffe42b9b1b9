#include "provisioner/local/clearance.h"

#include "lib/base/work.h"

#include <fcntl.h>

#define CLEARANCE_SECONDS 20
#define CLEARANCE_PAUSE (100 * G_TIME_SPAN_MILLISECOND)

struct Clearance {
    char *entry, *token;
    int fd; /* of the directory, or -1; a worker's while `opening` */
    bool opening, given, abandoned;
};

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

/* A lock on a directory is the kernel's own affair, even on a network filesystem. */
static void apply(const Clearance *clearance)
{
    struct flock lock = lock_of(clearance->token, clearance->given ? F_RDLCK : F_UNLCK);

    if (clearance->fd >= 0)
        (void)fcntl(clearance->fd, F_OFD_SETLK, &lock);
}

static void close_directory(void *data)
{
    dw_close(&((Clearance *)data)->fd);
}

static void on_closed(void *data)
{
    g_autofree Clearance *clearance = data;

    g_free(clearance->entry);
    g_free(clearance->token);
}

static const WorkType closing = { close_directory, on_closed };

static void reach_directory(void *data)
{
    Clearance *clearance = data;

    clearance->fd = open_directory(clearance->entry);
}

static void on_reached(void *data)
{
    Clearance *clearance = data;

    clearance->opening = false;
    apply(clearance);
    if (clearance->abandoned)
        work_start(&closing, clearance);
}

Clearance *clearance_new(const char *entry, const char *token)
{
    Clearance *clearance = g_new(Clearance, 1);

    *clearance = (Clearance){ g_strdup(entry), g_strdup(token), -1 };
    clearance_set(clearance, true);
    return clearance;
}

void clearance_set(Clearance *clearance, bool given)
{
    static const WorkType opening = { reach_directory, on_reached };

    clearance->given = given;
    if (clearance->opening)
        return;
    apply(clearance);
    clearance->opening = given && clearance->fd < 0;
    if (clearance->opening)
        work_start(&opening, clearance);
}

void clearance_free(Clearance *clearance)
{
    clearance_set(clearance, false);
    clearance->abandoned = true;
    if (!clearance->opening)
        work_start(&closing, clearance);
}

int clearance_await(const char *entry, const char *token, GError **error)
{
    dw_autoclose int fd = open_directory(entry);

    for (gint64 waited = 0; waited < CLEARANCE_SECONDS * G_TIME_SPAN_SECOND; waited += CLEARANCE_PAUSE) {
        struct flock lock = lock_of(token, F_WRLCK);

        if (fd < 0 || fcntl(fd, F_OFD_GETLK, &lock) < 0)
            return dw_fail_errno(error, errno, "cannot look for the agent's word in the directory of %s",
                                 entry);
        if (lock.l_type != F_UNLCK)
            return 0;
        g_usleep(CLEARANCE_PAUSE);
    }
    return dw_fail(error, EPERM, "no running agent confirms that %s is still released; nothing was erased",
                   entry);
}
