#include "lib/iscsi/on_host.h"

#include "lib/base/child.h"
#include "lib/iscsi/db_lock.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/stat.h>
#include <unistd.h>

#define SEARCH_PATH "/usr/sbin:/sbin:/usr/local/sbin:/usr/bin:/bin:/run/current-system/sw/bin"
#define RUN_DEADLINE_MS 120000
#define GRACE_MS 2000

typedef struct {
    bool mounts;
    HostCall call;
    void *data;
    GError **error;
    int result;
} HostThread;

static bool has_program(const char *name)
{
    g_auto(GStrv) dirs = g_strsplit(SEARCH_PATH, ":", -1);

    for (char **dir = dirs; *dir; dir++) {
        g_autofree char *path = g_build_filename(*dir, name, NULL);

        if (access(path, X_OK) == 0)
            return true;
    }
    return false;
}

static bool is_host(void)
{
    struct stat ours, first;

    return has_program("iscsiadm") || (stat("/proc/self/ns/mnt", &ours) == 0 &&
                                       stat("/proc/1/ns/mnt", &first) == 0 && ours.st_ino == first.st_ino);
}

static int enter(const char *path, int type, GError **error)
{
    dw_autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);

    /* A thread can change its mounts only once it has a root and a working directory of its own. */
    if (fd < 0 || unshare(CLONE_FS) < 0 || setns(fd, type) < 0)
        return lun_fail(error, LUN_ERROR_NO_INITIATOR,
                        "there is no iscsiadm here, and %s cannot be entered (%s): install open-iscsi on the "
                        "host; a pod must also be privileged and have hostPID",
                        path, g_strerror(errno));
    return 0;
}

static void *run_on_host(void *data)
{
    HostThread *host = data;

    if (enter("/proc/1/ns/net", CLONE_NEWNET, host->error) == 0 &&
        (!host->mounts || enter("/proc/1/ns/mnt", CLONE_NEWNS, host->error) == 0))
        host->result = host->call(host->data, host->error);
    return NULL;
}

/* In a thread that ends with the call, so that no other work ever finds itself in those namespaces. */
static int call_there(bool mounts, HostCall call, void *data, GError **error)
{
    if (is_host())
        return call(data, error);
    HostThread host = { mounts, call, data, error, -1 };
    GThread *thread = g_thread_try_new("host", run_on_host, &host, error);

    if (thread)
        (void)g_thread_join(thread);
    return host.result;
}

int on_host(HostCall call, void *data, GError **error)
{
    return call_there(true, call, data, error);
}

int on_host_network(HostCall call, void *data, GError **error)
{
    return call_there(false, call, data, error);
}

int host_run(const char *const *argv, LunError missing, char **ret_output, GError **error)
{
    static const char *const environment[] = { "PATH=" SEARCH_PATH, "LC_ALL=C", NULL };
    ChildOptions options = { argv,
                             environment,
                             .deadline_ms = RUN_DEADLINE_MS,
                             .outlives_us = true,
                             .check_cancelled = lun_check_cancelled,
                             .grace_ms = GRACE_MS,
                             .may_kill = g_str_equal(argv[0], "iscsiadm") ? db_lock_is_free : NULL };
    g_autoptr(GError) failure = NULL;

    if (lun_check_cancelled(error) < 0)
        return -1;
    if (!has_program(argv[0]))
        return lun_fail(error, missing, "the host has no %s in %s", argv[0], SEARCH_PATH);
    int status = child_run(&options, ret_output, &failure);

    if (g_error_matches(failure, DW_ERROR, ETIMEDOUT))
        return lun_fail(error, LUN_ERROR_TIMEOUT, "%s", failure->message);
    if (failure)
        g_propagate_error(error, g_steal_pointer(&failure));
    return status;
}
