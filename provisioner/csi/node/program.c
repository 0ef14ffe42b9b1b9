#include "provisioner/csi/node/program.h"

#include "lib/base/output.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define SYSTEM_PATH "/usr/sbin:/sbin:/usr/bin:/bin"

/* An mkfs that outlived us could finish under the next agent's feet. */
static void end_with_parent(void *parent)
{
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != *(pid_t *)parent)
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

static int explain(const char *name, int status, int output, GError **error)
{
    if (WIFSIGNALED(status))
        return grpc_fail(error, GRPC_INTERNAL, "%s was ended by signal %d%s", name, WTERMSIG(status),
                         WTERMSIG(status) == SIGKILL ? ", perhaps for lack of memory" : "");
    g_autofree char *said = output_beginning(output, name, error);

    if (!said)
        return -1;
    return grpc_fail(error, GRPC_INTERNAL, "%s failed with status %d: %s", name, WEXITSTATUS(status), said);
}

int program_run(const char *const *argv, const char *input, GError **error)
{
    g_autofree char *path = g_strconcat("PATH=", g_getenv("PATH") ?: SYSTEM_PATH, ":" SYSTEM_PATH, NULL);
    /* In a container, udev's answer to libdevmapper would never arrive. */
    const char *const environment[] = { path, "LC_ALL=C", "DM_DISABLE_UDEV=1", NULL };
    pid_t self = getpid();
    int status = 0;
    GPid child;

    if (input && strlen(input) > PROGRAM_MAX_INPUT)
        return dw_fail(error, E2BIG, "the input of %s is over %d bytes", argv[0], PROGRAM_MAX_INPUT);
    dw_autoclose int in = pipe_of(input ?: "");

    if (in < 0)
        return dw_fail_errno(error, errno, "cannot prepare to run %s", argv[0]);
    dw_autoclose int out = output_open(argv[0], error);

    if (out < 0)
        return -1;
    if (!g_spawn_async_with_fds("/", (char **)argv, (char **)environment,
                                G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_SEARCH_PATH_FROM_ENVP, end_with_parent,
                                &self, &child, in, out, out, error))
        return -1;
    if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
        return dw_fail_errno(error, errno, "cannot wait for %s", argv[0]);
    return status == 0 ? 0 : explain(argv[0], status, out, error);
}
