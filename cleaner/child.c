#include "cleaner/child.h"

#include "cleaner/attempt.h"
#include "cleaner/eraser.h"
#include "cleaner/sandbox.h"
#include "lib/base/text.h"

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define EXIT_CANNOT_RUN 127
#define EXIT_SIGNAL_BASE 128

static int parent_of(const char *pid)
{
    g_autofree char *path = g_strdup_printf("/proc/%s/stat", pid);
    g_autofree char *text = NULL;

    if (!g_file_get_contents(path, &text, NULL, NULL))
        return 0;
    /* "PID (NAME) S PPID ...", where the name may hold anything. */
    const char *rest = strrchr(text, ')');

    return rest && strlen(rest) > 4 ? (int)g_ascii_strtoll(rest + 4, NULL, 10) : 0;
}

/* Only our own children are signalled: until we reap one, its number cannot pass to a stranger. */
static void kill_children(void)
{
    g_autoptr(GDir) processes = g_dir_open("/proc", 0, NULL);
    const char *name;

    while (processes && (name = g_dir_read_name(processes)))
        if (g_ascii_isdigit(name[0]) && parent_of(name) == getpid())
            (void)kill((pid_t)g_ascii_strtoll(name, NULL, 10), SIGKILL);
}

/* The children of each process that dies become ours, whatever session they have moved to. */
static void end_descendants(void)
{
    const struct timespec patience = { .tv_nsec = 100000000 };
    sigset_t deaths;
    pid_t reaped;

    (void)sigemptyset(&deaths);
    (void)sigaddset(&deaths, SIGCHLD);
    while ((reaped = waitpid(-1, NULL, WNOHANG)) >= 0) {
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

static int wait_for(pid_t command, const sigset_t *signals)
{
    for (;;) {
        int received = sigwaitinfo(signals, NULL), status;
        pid_t reaped;

        if (received > 0 && received != SIGCHLD)
            return EXIT_SIGNAL_BASE + received;
        while ((reaped = waitpid(-1, &status, WNOHANG)) > 0)
            if (reaped == command)
                return WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_SIGNAL_BASE + WTERMSIG(status);
    }
}

/* The process between the agent and an external command. It returns only when it and all its descendants are
 * gone. They are killed when the command itself ends, on SIGTERM, and when `parent` dies. Returns an exit
 * status as a shell would. */
static int supervise(int parent, char **argv)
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
    pid_t command = fork();

    if (command < 0) {
        perror("cannot start the command");
        return EXIT_CANNOT_RUN;
    }
    if (command == 0)
        execute(argv);
    int status = wait_for(command, &signals);

    end_descendants();
    return status;
}

static bool send_message(const EraserMessage *message, void *data G_GNUC_UNUSED)
{
    return TEMP_FAILURE_RETRY(write(CHILD_PIPE_FD, message, sizeof(*message))) == sizeof(*message);
}

static G_NORETURN void erase(const EraseRequest *request)
{
    GError *error = NULL;
    Patterns *patterns = patterns_new(request->seed, eraser_random_passes(request), &error);
    EraserSetup setup = { request, CHILD_DEVICE_FD, direct_io_new(CHILD_DEVICE_FD, patterns), direct_io_erase,
                          send_message };
    EraserMessage last = { .kind = MESSAGE_FAILED };

    /* Ctrl-C, a hang-up and a service's stop reach the whole group, and are for the parent to act on. */
    (void)signal(SIGTERM, SIG_IGN);
    (void)signal(SIGINT, SIG_IGN);
    (void)signal(SIGHUP, SIG_IGN);
    if (request->method == WIPE_QUICK)
        setup.probe = signatures_prepare(CHILD_DEVICE_FD);
    if (patterns && sandbox_enter(request->parent, request->method == WIPE_QUICK, &error) == 0) {
        last = eraser_run(&setup);
    } else {
        last.errnum = error->code;
        (void)g_strlcpy(last.text, error->message, sizeof(last.text));
    }
    (void)close(CHILD_DEVICE_FD);
    (void)send_message(&last, NULL);
    /* Ending an AIO context takes the kernel tens of milliseconds, which the agent need not wait for. */
    (void)close(CHILD_PIPE_FD);
    /* Exit handlers would need more than the sandbox allows. */
    _exit(last.kind == MESSAGE_FAILED ? EXIT_FAILURE : EXIT_SUCCESS);
}

int cleaner_child_main(int argc, char **argv)
{
    EraseRequest request;

    /* Otherwise ps would call it "exe". */
    (void)prctl(PR_SET_NAME, "diskwarden-wipe", 0, 0, 0);
    set_idle_io(true);
    if (argc >= 4 && text_equal(argv[1], "supervise"))
        return supervise((int)g_ascii_strtoll(argv[2], NULL, 10), argv + 3);
    if (argc == 2 && text_equal(argv[1], "erase") && !isatty(STDIN_FILENO) &&
        read(STDIN_FILENO, &request, sizeof(request)) == sizeof(request) && request.parent == getppid())
        erase(&request);
    return -1;
}
