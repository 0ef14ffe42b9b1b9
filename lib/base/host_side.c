#include "lib/base/host_side.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    const char *program;
    int namespaces;
    HostCall call;
    void *data;
    GError **error;
    int result;
} HostThread;

bool host_has_program(const char *name)
{
    g_auto(GStrv) dirs = g_strsplit(HOST_SEARCH_PATH, ":", -1);

    for (char **dir = dirs; *dir; dir++) {
        g_autofree char *path = g_build_filename(*dir, name, NULL);

        if (access(path, X_OK) == 0)
            return true;
    }
    return false;
}

static bool is_host(const char *program)
{
    struct stat ours, first;

    return host_has_program(program) || (stat("/proc/self/ns/mnt", &ours) == 0 &&
                                         stat("/proc/1/ns/mnt", &first) == 0 && ours.st_ino == first.st_ino);
}

static int enter(const HostThread *host, const char *path, int type)
{
    if (!(host->namespaces & type))
        return 0;
    dw_autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);

    /* A thread can change its mounts only once it has a root and a working directory of its own. */
    if (fd < 0 || unshare(CLONE_FS) < 0 || setns(fd, type) < 0)
        return dw_fail(host->error, ENOEXEC, "there is no %s here, and %s cannot be entered (%s)",
                       host->program, path, g_strerror(errno));
    return 0;
}

static void *run_on_host(void *data)
{
    HostThread *host = data;

    if (enter(host, "/proc/1/ns/net", CLONE_NEWNET) == 0 &&
        enter(host, "/proc/1/ns/ipc", CLONE_NEWIPC) == 0 &&
        enter(host, "/proc/1/ns/uts", CLONE_NEWUTS) == 0 && enter(host, "/proc/1/ns/mnt", CLONE_NEWNS) == 0)
        host->result = host->call(host->data, host->error);
    return NULL;
}

/* In a thread that ends with the call, so that no other work ever finds itself in those namespaces. */
int host_call(const char *program, int namespaces, HostCall call, void *data, GError **error)
{
    if (is_host(program))
        return call(data, error);
    HostThread host = { program, namespaces, call, data, error, -1 };
    GThread *thread = g_thread_try_new("host", run_on_host, &host, error);

    if (thread)
        (void)g_thread_join(thread);
    return host.result;
}
