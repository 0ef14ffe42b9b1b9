#include "lib/base/knock.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <limits.h>
#include <linux/close_range.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <unistd.h>

#define LONGEST_PAUSE (20 * G_TIME_SPAN_MILLISECOND)

typedef struct {
    _Alignas(16) char stack[64 << 10];
    KnockKind kind;
    char path[PATH_MAX];
    pid_t child;
} Knock;

/* It shares our memory, so it makes only plain system calls. */
__attribute__((no_sanitize_address)) static int child_main(void *data)
{
    const Knock *request = data;
    struct statfs fs;

    (void)syscall(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL);
    /* The first way never copies the descriptors, but needs Linux 5.9. */
    if (syscall(SYS_close_range, 0U, ~0U, CLOSE_RANGE_UNSHARE) < 0 && syscall(SYS_unshare, CLONE_FILES) == 0)
        closefrom(0);
    /* The kernel waits for a thaw before it looks for the name. */
    if (request->kind == KNOCK_WRITE)
        (void)syscall(SYS_unlinkat, AT_FDCWD, request->path, AT_REMOVEDIR);
    else
        (void)syscall(SYS_statfs, request->path, &fs);
    return 0;
}

/* The child must run none of our signal handlers. It sends no SIGCHLD, so no other wait can take it. */
static pid_t start_child(Knock *request)
{
    sigset_t all, before;

    (void)sigfillset(&all);
    (void)pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t child = clone(child_main, request->stack + sizeof(request->stack), CLONE_VM | CLONE_FILES, request);

    (void)pthread_sigmask(SIG_SETMASK, &before, NULL);
    return child;
}

static bool await(pid_t child, int timeout_ms)
{
    gint64 until = g_get_monotonic_time() + timeout_ms * G_TIME_SPAN_MILLISECOND;

    for (gulong pause = 50;; pause = MIN(2 * pause, LONGEST_PAUSE)) {
        pid_t ended = waitpid(child, NULL, __WALL | (timeout_ms == KNOCK_FOREVER ? 0 : WNOHANG));

        if (ended > 0 || (ended < 0 && errno == ECHILD))
            return true;
        if (timeout_ms != KNOCK_FOREVER && g_get_monotonic_time() >= until)
            return false;
        g_usleep(pause);
    }
}

static void *reap(void *data)
{
    Knock *request = data;

    (void)await(request->child, KNOCK_FOREVER);
    (void)munmap(request, sizeof(Knock));
    return NULL;
}

bool knock(const char *dir, KnockKind kind, int timeout_ms)
{
    Knock *request = mmap(NULL, sizeof(Knock), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (request == MAP_FAILED)
        return true;
    request->kind = kind;
    (void)g_snprintf(request->path, sizeof(request->path), "%s%s", dir,
                     kind == KNOCK_WRITE ? "/.diskwarden-no-such-name" : "");
    request->child = start_child(request);
    if (request->child < 0 || await(request->child, timeout_ms)) {
        (void)munmap(request, sizeof(Knock));
        return true;
    }
    /* On a frozen filesystem even this takes effect only at the thaw. */
    (void)kill(request->child, SIGKILL);
    GThread *reaper = g_thread_try_new("reaper", reap, request, NULL);

    g_clear_pointer(&reaper, g_thread_unref);
    return false;
}
