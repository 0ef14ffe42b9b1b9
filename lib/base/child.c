#include "lib/base/child.h"

#include "lib/base/text.h"

#include <fcntl.h>
#include <glib-unix.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define QUOTED_BYTES 600
/* How often to look for a cancellation, and for the exit on a kernel that has no pidfd. */
#define POLL_MS 100
#define POLL_WITHOUT_PIDFD_MS 5

struct Child {
    GPid pid; /* 0 once reaped */
    gint64 deadline;
    int output;
    GString *answer;
    size_t max_answer;
};

typedef struct {
    pid_t parent; /* 0 if it may outlive that */
    sigset_t blocked;
} ProcessSetup;

static void prepare_process(void *data)
{
    const ProcessSetup *setup = data;

    (void)setsid();
    (void)sigprocmask(SIG_SETMASK, &setup->blocked, NULL);
    if (setup->parent && (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != setup->parent))
        _exit(EXIT_FAILURE);
}

/* The pipe holds all of the text, so nothing waits for the reader. */
static int pipe_of(const char *text)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    if (write(ends[1], text, strlen(text)) != (ssize_t)strlen(text))
        dw_close(&ends[0]);
    dw_close(&ends[1]);
    return ends[0];
}

/* Its standard output and error go to those files. With -1, the first is a pipe to us. */
static int spawn(const ChildOptions *options, int output, int printed, Child *child, GError **error)
{
    const char *input = options->input ?: "";
    bool answers = printed < 0;
    ProcessSetup setup = { options->outlives_us ? 0 : getpid() };

    (void)sigemptyset(&setup.blocked);
    if (options->may_kill) {
        (void)sigaddset(&setup.blocked, SIGTERM);
        (void)sigaddset(&setup.blocked, SIGINT);
        (void)sigaddset(&setup.blocked, SIGHUP);
    }
    if (strlen(input) > CHILD_MAX_INPUT)
        return dw_fail(error, E2BIG, "the input of %s is over %d bytes", options->argv[0], CHILD_MAX_INPUT);
    dw_autoclose int in = pipe_of(input);

    if (in < 0)
        return dw_fail_errno(error, errno, "cannot prepare to run %s", options->argv[0]);
    GSpawnFlags flags = G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_CLOEXEC_PIPES |
                        (answers ? G_SPAWN_SEARCH_PATH : G_SPAWN_SEARCH_PATH_FROM_ENVP);

    if (!g_spawn_async_with_pipes_and_fds(answers ? NULL : "/", options->argv, options->environment, flags,
                                          prepare_process, &setup, in, output, printed, NULL, NULL, 0,
                                          &child->pid, NULL, answers ? &child->output : NULL, NULL, error))
        return -1;
    child->deadline = g_get_monotonic_time() + options->deadline_ms * G_TIME_SPAN_MILLISECOND;
    return 0;
}

/* Returns true with the program stopped, or false with it running on. One that does not stop is in a system
 * call, and stops before it does anything else. */
static bool stop_for_kill(const ChildOptions *options, GPid pid)
{
    siginfo_t info = { 0 };

    (void)kill(-pid, SIGSTOP);
    for (unsigned waited = 0; !info.si_pid && waited < POLL_MS; waited++)
        if (waitid(P_PID, (id_t)pid, &info, WSTOPPED | WEXITED | WNOHANG | WNOWAIT) < 0 || !info.si_pid)
            g_usleep(G_TIME_SPAN_MILLISECOND);
    if (options->may_kill())
        return true;
    (void)kill(-pid, SIGCONT);
    return false;
}

static int await_exit(const ChildOptions *options, Child *child, GError **error)
{
    dw_autoclose int pidfd = (int)syscall(SYS_pidfd_open, child->pid, 0);
    const char *name = options->argv[0];
    int status = 0;
    pid_t ended;

    while ((ended = waitpid(child->pid, &status, WNOHANG)) == 0) {
        gint64 now = g_get_monotonic_time();
        bool cancelled = options->check_cancelled && options->check_cancelled(NULL) < 0;

        if (cancelled)
            child->deadline = MIN(child->deadline, now + options->grace_ms * G_TIME_SPAN_MILLISECOND);
        if (now >= child->deadline &&
            (!options->may_kill || now >= child->deadline + options->grace_ms * G_TIME_SPAN_MILLISECOND ||
             stop_for_kill(options, child->pid))) {
            (void)kill(-child->pid, SIGKILL);
            (void)TEMP_FAILURE_RETRY(waitpid(child->pid, NULL, 0));
            if (cancelled)
                return options->check_cancelled(error);
            return dw_fail(error, ETIMEDOUT, "%s did not end within %u s", name, options->deadline_ms / 1000);
        }
        (void)poll(&(struct pollfd){ pidfd, POLLIN }, 1, pidfd < 0 ? POLL_WITHOUT_PIDFD_MS : POLL_MS);
    }
    if (ended < 0)
        return dw_fail_errno(error, errno, "cannot wait for %s", name);
    if (WIFSIGNALED(status))
        return dw_fail(error, ECHILD, "%s was ended by signal %d%s", name, WTERMSIG(status),
                       WTERMSIG(status) == SIGKILL ? ", perhaps for lack of memory" : "");
    return WEXITSTATUS(status);
}

/* Not a pipe, so nobody has to read it meanwhile, and a daemon that the program starts is not harmed. Only
 * the pages that are written take memory. */
static int output_file(void)
{
    dw_autoclose int fd = memfd_create("output", MFD_CLOEXEC | MFD_ALLOW_SEALING);

    return fd < 0 || ftruncate(fd, CHILD_MAX_PRINTED) < 0 || fcntl(fd, F_ADD_SEALS, F_SEAL_GROW) < 0
               ? -1
               : g_steal_fd(&fd);
}

int child_run(const ChildOptions *options, char **ret_printed, GError **error)
{
    GString *answer = options->answer;
    dw_autoclose int printed = output_file(), output = answer ? output_file() : -1;
    char text[QUOTED_BYTES + 1] = "";
    Child child = { 0 };

    if (printed < 0 || (answer && output < 0))
        return dw_fail_errno(error, errno, "cannot make a file for the output of %s", options->argv[0]);
    int status = spawn(options, answer ? output : printed, printed, &child, error) < 0
                     ? -1
                     : await_exit(options, &child, error);

    if (status < 0)
        return -1;
    if (answer)
        g_string_set_size(answer, (gsize)MAX(lseek(output, 0, SEEK_CUR), 0));
    if (pread(printed, text, QUOTED_BYTES, 0) < 0 ||
        (answer && pread(output, answer->str, answer->len, 0) < 0))
        return dw_fail_errno(error, errno, "cannot read the output of %s", options->argv[0]);
    *ret_printed = text_printable(g_strstrip(g_strdelimit(text, "\n", ' ')));
    return status;
}

Child *child_start(const ChildOptions *options, size_t max_answer, GError **error)
{
    g_autofree Child *child = g_new0(Child, 1);

    if (spawn(options, -1, -1, child, error) < 0)
        return NULL;
    (void)g_unix_set_fd_nonblocking(child->output, TRUE, NULL);
    child->answer = g_string_new(NULL);
    child->max_answer = max_answer;
    return g_steal_pointer(&child);
}

/* The exit ends the run, not the end of the output, which a daemon that the program started may keep open. */
int child_poll(Child *child, const GString **ret_answer, GError **error)
{
    char buffer[4096];
    ssize_t length;
    int status = 0;

    if (waitpid(child->pid, &status, WNOHANG) == child->pid)
        child->pid = 0;
    if (!g_spawn_check_wait_status(status, error))
        return -1;
    while ((length = read(child->output, buffer, sizeof(buffer))) > 0)
        if (g_string_append_len(child->answer, buffer, length)->len > child->max_answer)
            return dw_fail(error, EMSGSIZE, "it wrote more than %zu bytes", child->max_answer);
    if (length < 0 && errno != EAGAIN && errno != EINTR)
        return dw_fail_errno(error, errno, "cannot read its output");
    if (child->pid && g_get_monotonic_time() >= child->deadline)
        return dw_fail(error, ETIMEDOUT, "it did not finish in time");
    *ret_answer = child->answer;
    return !child->pid;
}

static void on_reaped(GPid pid, int status G_GNUC_UNUSED, void *unused G_GNUC_UNUSED)
{
    g_spawn_close_pid(pid);
}

void child_free(Child *child)
{
    if (!child)
        return;
    if (child->pid) {
        (void)kill(-child->pid, SIGKILL);
        (void)g_child_watch_add(child->pid, on_reaped, NULL);
    }
    dw_close(&child->output);
    g_string_free(child->answer, TRUE);
    g_free(child);
}
