#include "lib/iscsi/on_host.h"

#include "lib/base/output.h"
#include "lib/base/text.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define SEARCH_PATH "/usr/sbin:/sbin:/usr/local/sbin:/usr/bin:/bin:/run/current-system/sw/bin"
#define RUN_DEADLINE_S 120
/* iscsiadm leaves its lock behind when it is killed, so it gets a moment even when we stop. */
#define GRACE_S 2
#define POLL_USEC 5000

typedef struct {
    bool mounts;
    HostCall call;
    void *data;
    GError **error;
    int result;
} Visit;

static char *find_program(const char *name)
{
    g_auto(GStrv) dirs = g_strsplit(SEARCH_PATH, ":", -1);

    for (char **dir = dirs; *dir; dir++) {
        g_autofree char *path = g_build_filename(*dir, name, NULL);

        if (access(path, X_OK) == 0)
            return g_steal_pointer(&path);
    }
    return NULL;
}

static bool is_host(void)
{
    g_autofree char *iscsiadm = find_program("iscsiadm");
    struct stat ours, first;

    return iscsiadm || (stat("/proc/self/ns/mnt", &ours) == 0 && stat("/proc/1/ns/mnt", &first) == 0 &&
                        ours.st_ino == first.st_ino);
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

static void *visit_host(void *data)
{
    Visit *visit = data;

    if (enter("/proc/1/ns/net", CLONE_NEWNET, visit->error) == 0 &&
        (!visit->mounts || enter("/proc/1/ns/mnt", CLONE_NEWNS, visit->error) == 0))
        visit->result = visit->call(visit->data, visit->error);
    return NULL;
}

/* In a thread that ends with the call, so that no other work ever finds itself in those namespaces. */
static int call_there(bool mounts, HostCall call, void *data, GError **error)
{
    if (is_host())
        return call(data, error);
    Visit visit = { mounts, call, data, error, -1 };
    GThread *thread = g_thread_try_new("host", visit_host, &visit, error);

    if (thread)
        (void)g_thread_join(thread);
    return visit.result;
}

int on_host(HostCall call, void *data, GError **error)
{
    return call_there(true, call, data, error);
}

int on_host_network(HostCall call, void *data, GError **error)
{
    return call_there(false, call, data, error);
}

static int await_exit(GPid pid, const char *name, GError **error)
{
    gint64 deadline = g_get_monotonic_time() + RUN_DEADLINE_S * G_TIME_SPAN_SECOND;
    int status = 0;
    pid_t ended;

    while ((ended = waitpid(pid, &status, WNOHANG)) == 0) {
        gint64 now = g_get_monotonic_time();

        if (now >= deadline) {
            (void)kill(pid, SIGKILL);
            (void)waitpid(pid, NULL, 0);
            if (lun_check_cancelled(error) < 0)
                return -1;
            return lun_fail(error, LUN_ERROR_TIMEOUT, "%s did not end within %d s", name, RUN_DEADLINE_S);
        }
        if (lun_check_cancelled(NULL) < 0)
            deadline = MIN(deadline, now + GRACE_S * G_TIME_SPAN_SECOND);
        g_usleep(POLL_USEC);
    }
    if (ended < 0)
        return dw_fail_errno(error, errno, "cannot wait for %s", name);
    if (!WIFEXITED(status))
        return lun_fail(error, LUN_ERROR_FAILED, "%s was ended by signal %d", name, WTERMSIG(status));
    return WEXITSTATUS(status);
}

int host_run(const char *const *argv, LunError missing, char **ret_output, GError **error)
{
    static const char *const environment[] = { "PATH=" SEARCH_PATH, "LC_ALL=C", NULL };
    g_autofree char *program = find_program(argv[0]);
    g_auto(GStrv) words = g_strdupv((char **)argv);
    GPid pid;

    if (lun_check_cancelled(error) < 0)
        return -1;
    if (!program)
        return lun_fail(error, missing, "the host has no %s in %s", argv[0], SEARCH_PATH);
    dw_autoclose int output = output_open(program, error);

    if (output < 0)
        return -1;
    (void)text_set(&words[0], program);
    if (!g_spawn_async_with_fds("/", words, (char **)environment, G_SPAWN_DO_NOT_REAP_CHILD, NULL, NULL, &pid,
                                -1, output, output, error))
        return -1;
    int status = await_exit(pid, argv[0], error);

    if (status < 0)
        return -1;
    *ret_output = output_beginning(output, program, error);
    return *ret_output ? status : -1;
}
