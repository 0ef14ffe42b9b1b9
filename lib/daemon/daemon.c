#include "lib/daemon/daemon.h"

#include "lib/base/text.h"
#include "lib/cli/command.h"

#include <glib-unix.h>
#include <malloc.h>
#include <openssl/crypto.h>
#include <signal.h>
#include <sys/resource.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

/* Below the 30 s that Kubernetes gives a pod by default. */
#define STOP_DEADLINE_MS 20000
/* Large buffers go back to the kernel when they are freed. */
#define MMAP_THRESHOLD (128 << 10)
/* The agent holds three for each class, so the usual soft limit of 1,024 is too low. The hard limit can be
 * too high for a child that closes every number up to it. */
#define DESCRIPTORS 65536
#define STATUS_PERIOD_S 2
#define FEEDS_PER_TIMEOUT 3

static gboolean set_flag(void *flag)
{
    *(bool *)flag = true;
    return G_SOURCE_CONTINUE;
}

void daemon_flag_signal(int number, bool *flag)
{
    g_unix_signal_add(number, set_flag, flag);
}

static gboolean on_hangup(void *data)
{
    Daemon *daemon = data;

    if (daemon->status)
        (void)sd_notifyf(0, "RELOADING=1\nMONOTONIC_USEC=%" G_GINT64_FORMAT, g_get_monotonic_time());
    daemon->type->reload(daemon->data);
    return G_SOURCE_CONTINUE;
}

static void prepare_process(Daemon *daemon, const DaemonOptions *options)
{
    struct rlimit limit;

    /* Each worker thread would otherwise keep a heap of its own. */
    (void)mallopt(M_ARENA_MAX, 1);
    (void)mallopt(M_MMAP_THRESHOLD, MMAP_THRESHOLD);
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur < DESCRIPTORS) {
        limit.rlim_cur = MIN(limit.rlim_max, DESCRIPTORS);
        (void)setrlimit(RLIMIT_NOFILE, &limit);
    }
    /* OpenSSL would free its state at exit, under an idle worker thread that is ending. */
    (void)OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL);
    (void)signal(SIGPIPE, SIG_IGN);
    log_configure(options->log_level, options->log_json);
    daemon_flag_signal(SIGTERM, &daemon->stopping);
    daemon_flag_signal(SIGINT, &daemon->stopping);
    if (daemon->type->reload)
        g_unix_signal_add(SIGHUP, on_hangup, daemon);
}

static void render_metrics(GString *out, void *data)
{
    const Daemon *daemon = data;
    g_autoptr(Registry) gauges = registry_new();

    if (daemon->type->gauges)
        daemon->type->gauges(gauges, daemon->data);
    registry_add_process(gauges);
    registry_render(daemon->counters, out);
    registry_render(gauges, out);
}

static char *why_unready(void *data)
{
    const Daemon *daemon = data;

    return daemon->type->unready(daemon->data);
}

static gboolean send_status(void *data)
{
    Daemon *daemon = data;
    g_autoptr(GString) line = g_string_new(NULL);
    g_autofree char *unready = why_unready(daemon);

    daemon->type->status(line, daemon->data);
    if (unready)
        g_string_append_printf(line, "; not ready: %s", unready);
    /* After a newline, systemd would take the rest of a server's message for an order. */
    g_autofree char *status = text_printable(line->str);

    if (text_set(&daemon->status, status))
        (void)sd_notifyf(0, "STATUS=%s", status);
    return G_SOURCE_CONTINUE;
}

static gboolean feed_watchdog(void *data G_GNUC_UNUSED)
{
    (void)sd_notify(0, "WATCHDOG=1");
    return G_SOURCE_CONTINUE;
}

/* This does not wait for the API server, which may itself need this node to finish booting. */
static void report_start(Daemon *daemon)
{
    uint64_t timeout_usec;

    if (!daemon->type->status || sd_notify(0, "READY=1") == 0)
        return;
    (void)send_status(daemon);
    daemon->status_timer = g_timeout_add_seconds(STATUS_PERIOD_S, send_status, daemon);
    if (sd_watchdog_enabled(0, &timeout_usec) > 0)
        g_timeout_add(CLAMP(timeout_usec / 1000 / FEEDS_PER_TIMEOUT, 1, G_MAXINT), feed_watchdog, NULL);
}

void daemon_reloaded(Daemon *daemon)
{
    if (!daemon->status || daemon->stopping)
        return;
    (void)send_status(daemon);
    (void)sd_notify(0, "READY=1");
}

/* Returns the exit status of a start that failed. */
static int start(Daemon *daemon, const DaemonOptions *options, GError **error)
{
    static const HttpdHandlers routes = { render_metrics, why_unready };

    if (daemon->type->configure(daemon->data, error) < 0)
        return EXIT_USAGE;
    if (options->listen && !(daemon->httpd = httpd_new(options->listen, options->metrics_path ?: "/metrics",
                                                       &routes, daemon, error)))
        return EXIT_FAILURE;
    return daemon->type->start(daemon->data, error) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

static void serve(Daemon *daemon)
{
    const DaemonType *type = daemon->type;
    bool overdue = false;

    report_start(daemon);
    while (!daemon->stopping) {
        if (type->turn)
            type->turn(daemon->data);
        g_main_context_iteration(NULL, TRUE);
    }
    if (daemon->status)
        (void)sd_notify(0, "STOPPING=1");
    type->stop(daemon->data);

    guint deadline = g_timeout_add(STOP_DEADLINE_MS, set_flag, &overdue);

    while (!overdue && !type->is_idle(daemon->data))
        g_main_context_iteration(NULL, TRUE);
    g_source_remove(deadline);
    log_info("stopped%s%s", overdue ? ", leaving behind " : "", overdue ? type->stuck : "");
    /* A thread that is stuck still uses what would be freed. What is stored is safe against any end. */
    if (overdue) {
        /* It also keeps the process's descriptors, and with them the port and the locks of the next one. */
        closefrom(STDERR_FILENO + 1);
        _exit(EXIT_SUCCESS);
    }
}

int daemon_run(Daemon *daemon, const DaemonType *type, const DaemonOptions *options, void *data)
{
    g_autoptr(GError) error = NULL;

    *daemon = (Daemon){ .counters = registry_new(), .type = type, .data = data };
    prepare_process(daemon, options);

    int status = start(daemon, options, &error);

    if (status == EXIT_SUCCESS)
        serve(daemon);
    else
        log_error("%s", error->message);
    g_clear_handle_id(&daemon->status_timer, g_source_remove);
    g_clear_pointer(&daemon->status, g_free);
    g_clear_pointer(&daemon->httpd, httpd_free);
    type->clear(data);
    g_clear_pointer(&daemon->counters, registry_free);
    return status;
}
