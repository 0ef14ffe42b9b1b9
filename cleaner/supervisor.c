#include "cleaner/supervisor.h"

#include "cleaner/survivors.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#define EXIT_CANNOT_RUN 127
#define EXIT_SIGNAL_BASE 128
#define LOOK_SECONDS 2

/* Only our own children are signalled: until we reap one, its number cannot pass to a stranger. */
static void kill_children(void)
{
    g_autoptr(GDir) processes = g_dir_open("/proc", 0, NULL);

    for (const char *name; processes && (name = g_dir_read_name(processes));) {
        pid_t pid = (pid_t)g_ascii_strtoll(name, NULL, 10);
        g_autofree char *parent = pid > 0 ? process_field(pid, "status", "PPid:") : NULL;

        if (parent && g_ascii_strtoll(parent, NULL, 10) == getpid())
            (void)kill(pid, SIGKILL);
    }
}

/* The children of each process that dies become ours, whatever session they have moved to. */
static void end_descendants(void)
{
    const struct timespec patience = { .tv_nsec = 100000000 };
    sigset_t deaths;
    pid_t reaped;

    (void)sigemptyset(&deaths);
    (void)sigaddset(&deaths, SIGCHLD);
    while ((reaped = waitpid(-1, NULL, WNOHANG | __WALL)) >= 0) {
        if (reaped > 0)
            continue;
        kill_children();
        (void)sigtimedwait(&deaths, NULL, &patience);
    }
}

static G_NORETURN void execute(char **argv)
{
    sigset_t none;

    (void)prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
    (void)signal(SIGPIPE, SIG_DFL);
    (void)sigemptyset(&none);
    (void)sigprocmask(SIG_SETMASK, &none, NULL);
    (void)execvp(argv[0], argv);
    (void)fprintf(stderr, "cannot run %s: %s\n", argv[0], g_strerror(errno));
    _exit(EXIT_CANNOT_RUN);
}

/* The kernel kills a tracer's processes when it dies, even by SIGKILL. A PID namespace would do that too, but
 * would give all commands the same $$. Where tracing is forbidden, as in the systemd unit, the cgroup ends
 * them, and survivors.h finds whatever is left. */
static pid_t start_traced(char **argv)
{
    const long options = PTRACE_O_EXITKILL | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE;
    int gate[2];
    char go = 0;

    if (pipe2(gate, O_CLOEXEC) < 0)
        return -1;
    dw_autoclose int out = gate[0], in = gate[1];
    pid_t command = fork();

    if (command == 0) {
        dw_close(&in);
        if (read(out, &go, 1) != 1)
            _exit(EXIT_CANNOT_RUN);
        execute(argv);
    }
    if (command < 0)
        return -1;
    (void)ptrace(PTRACE_SEIZE, command, 0L, options);
    return write(in, &go, 1) == 1 ? command : -1;
}

/* Lets it go on as if nobody traced it. */
static void resume(pid_t pid, int status)
{
    int event = status >> 16;
    long number = WSTOPSIG(status);

    if (event == PTRACE_EVENT_STOP && number != SIGTRAP)
        (void)ptrace(PTRACE_LISTEN, pid, 0L, 0L);
    else
        (void)ptrace(PTRACE_CONT, pid, 0L, event ? 0L : number);
}

/* Writes can stay in the page cache for half a minute, and only then show in the disk's counts. */
static void tell_of_writes(uint64_t tag, uint64_t *written)
{
    g_autoptr(GArray) pids = survivors_list(tag);
    uint64_t sum = 0;

    for (guint i = 0; pids && i < pids->len; i++) {
        g_autofree char *bytes = process_field(g_array_index(pids, pid_t, i), "io", "write_bytes:");

        sum += g_ascii_strtoull(bytes ?: "", NULL, 10);
    }
    if (sum != *written && write(STDOUT_FILENO, "", 1) == 1)
        *written = sum;
}

static int wait_for(pid_t command, uint64_t tag, const sigset_t *signals)
{
    gint64 looked = g_get_monotonic_time();
    uint64_t written = 0;

    for (;;) {
        int received = sigtimedwait(signals, NULL, &(struct timespec){ LOOK_SECONDS }), status;
        pid_t pid;

        if (received > 0 && received != SIGCHLD)
            return EXIT_SIGNAL_BASE + received;
        while ((pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0) {
            if (WIFSTOPPED(status))
                resume(pid, status);
            else if (pid == command)
                return WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_SIGNAL_BASE + WTERMSIG(status);
        }
        if (g_get_monotonic_time() - looked >= LOOK_SECONDS * G_TIME_SPAN_SECOND) {
            looked = g_get_monotonic_time();
            tell_of_writes(tag, &written);
        }
    }
}

int supervise(int parent, uint64_t tag, char **argv)
{
    static const int awaited[] = { SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGQUIT };
    sigset_t signals;

    (void)sigemptyset(&signals);
    for (size_t i = 0; i < G_N_ELEMENTS(awaited); i++)
        (void)sigaddset(&signals, awaited[i]);
    /* A session of our own keeps us alive to clean up when the agent's whole group is killed. */
    if (sigprocmask(SIG_BLOCK, &signals, NULL) < 0 || setsid() < 0 ||
        prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) < 0 || prctl(PR_SET_PDEATHSIG, SIGTERM, 0, 0, 0) < 0 ||
        getppid() != parent) {
        perror("cannot supervise the command");
        return EXIT_CANNOT_RUN;
    }
    (void)signal(SIGPIPE, SIG_IGN);
    dw_autoclose int device = open(g_getenv(DEVICE_VARIABLE) ?: "", O_RDONLY | O_CLOEXEC);
    pid_t command = start_traced(argv);

    if (command < 0) {
        perror("cannot start the command");
        return EXIT_CANNOT_RUN;
    }
    int status = wait_for(command, tag, &signals);

    end_descendants();
    /* If the disk hangs, better we wait for it than a thread of the agent, which then could not exit. The
     * agent learns of an error from its own flush. */
    (void)fsync(device);
    return status;
}
