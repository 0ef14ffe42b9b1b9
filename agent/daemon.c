#include "agent/daemon.h"

#include <glib-unix.h>
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

/* Below the 30 s that Kubernetes gives a pod by default. */
#define STOP_DEADLINE_MS 20000
/* Large buffers go back to the kernel when they are freed. */
#define MMAP_THRESHOLD (128 << 10)
/* Each class holds three, so the usual soft limit of 1,024 is too low. The hard limit can be too high for a
 * child that closes every number up to it. */
#define DESCRIPTORS 65536

static void allow_descriptors(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) < 0 || limit.rlim_cur >= DESCRIPTORS)
        return;
    limit.rlim_cur = MIN(limit.rlim_max, DESCRIPTORS);
    (void)setrlimit(RLIMIT_NOFILE, &limit);
}

static gboolean set_flag(void *flag)
{
    *(bool *)flag = true;
    return G_SOURCE_CONTINUE;
}

void daemon_flag_signal(int number, bool *flag)
{
    g_unix_signal_add(number, set_flag, flag);
}

void daemon_prepare(const DaemonOptions *options, bool *stopping)
{
    /* Each worker thread would otherwise keep a heap of its own. */
    (void)mallopt(M_ARENA_MAX, 1);
    (void)mallopt(M_MMAP_THRESHOLD, MMAP_THRESHOLD);
    allow_descriptors();
    (void)signal(SIGPIPE, SIG_IGN);
    log_configure(options->log_level, options->log_json);
    daemon_flag_signal(SIGTERM, stopping);
    daemon_flag_signal(SIGINT, stopping);
}

void daemon_drain(bool (*is_idle)(void *data), void *data, const char *stuck)
{
    bool overdue = false;
    guint deadline = g_timeout_add(STOP_DEADLINE_MS, set_flag, &overdue);

    while (!overdue && !is_idle(data))
        g_main_context_iteration(NULL, TRUE);
    g_source_remove(deadline);
    log_info("stopped%s%s", overdue ? ", leaving behind " : "", overdue ? stuck : "");
    /* A thread that is stuck still uses what would be freed. What is stored is safe against any end. */
    if (overdue)
        _exit(EXIT_SUCCESS);
}
