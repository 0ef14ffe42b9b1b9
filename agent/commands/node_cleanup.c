/* The cluster-wide controller for lost nodes: its flags, its metrics and its listener. */
#include "agent/commands/commands.h"
#include "agent/daemon.h"
#include "agent/serve/httpd.h"
#include "agent/serve/registry.h"
#include "lib/base/log.h"
#include "lib/base/units.h"
#include "provisioner/control/lost/controller.h"

#include <signal.h>

#define MAX_AFTER (365 * G_TIME_SPAN_DAY)
#define PREFIX "local_volume_node_cleanup_"

/* Each pair is for success and for failure. */
static const Metric pv_deletions[] = {
    { PREFIX "persistentvolume_delete_total",
      METRIC_COUNTER,
      "PVs of lost nodes that were deleted.",
      { "phase" } },
    { PREFIX "persistentvolume_delete_failed_total",
      METRIC_COUNTER,
      "Failures to delete such a PV.",
      { "phase" } },
};
static const Metric claim_deletions[] = {
    { PREFIX "persistentvolumeclaim_delete_total", METRIC_COUNTER,
      "Claims on lost nodes that were deleted." },
    { PREFIX "persistentvolumeclaim_delete_failed_total", METRIC_COUNTER,
      "Failures to delete such a claim, or to set its PV to Retain first." },
};
static const Metric strays = { "diskwarden_lost_volumes", METRIC_GAUGE, "PVs that no node reaches." };

typedef struct {
    KubeSync sync;
    Registry *counters;
    Lost *lost;
    Httpd *httpd;
} Cleanup;

static void cleanup_clear(Cleanup *cleanup)
{
    g_clear_pointer(&cleanup->httpd, httpd_free);
    lost_free(cleanup->lost);
    g_clear_pointer(&cleanup->counters, registry_free);
    kube_sync_clear(&cleanup->sync);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Cleanup, cleanup_clear)

static void count_step(RemovalStep step, const char *phase, bool failed, void *data)
{
    Cleanup *cleanup = data;

    if (step == REMOVAL_DELETE_PV)
        registry_add(cleanup->counters, &pv_deletions[failed], 1, phase);
    else if (step == REMOVAL_DELETE_CLAIM || failed)
        registry_add(cleanup->counters, &claim_deletions[failed], 1);
}

static void render(GString *out, void *data)
{
    Cleanup *cleanup = data;
    g_autoptr(Registry) present = registry_new();

    registry_add(present, &strays, lost_count(cleanup->lost));
    registry_add_process(present);
    registry_render(cleanup->counters, out);
    registry_render(present, out);
}

static char *why_unready(void *data)
{
    return lost_unready(((Cleanup *)data)->lost);
}

static int serve(char **classes, gint64 after_usec, const char *kubeconfig, const char *listen)
{
    static const HttpdHandlers routes = { render, why_unready };
    g_autoptr(GError) error = NULL;
    g_auto(Cleanup) cleanup = { { kube_client_new(kubeconfig, &error) }, registry_new() };
    g_autofree char *names = g_strjoinv(", ", classes);

    if (!cleanup.sync.client)
        return command_fail(EXIT_USAGE, "%s", error->message);
    (void)signal(SIGPIPE, SIG_IGN);
    daemon_flag_signal(SIGTERM, &cleanup.sync.interrupted);
    daemon_flag_signal(SIGINT, &cleanup.sync.interrupted);
    cleanup.httpd = httpd_new(listen, "/metrics", &routes, &cleanup, &error);
    if (!cleanup.httpd)
        return command_fail(EXIT_FAILURE, "%s", error->message);
    for (size_t i = 0; i < G_N_ELEMENTS(claim_deletions); i++)
        registry_add(cleanup.counters, &claim_deletions[i], 0);
    cleanup.lost = lost_new(&cleanup.sync,
                            &(LostOptions){ (const char *const *)classes, after_usec, count_step, &cleanup });
    log_info("%s cleans up after lost nodes in %s, listening on %s", PACKAGE_STRING, names, listen);
    lost_run(cleanup.lost);
    log_info("stopped");
    return EXIT_SUCCESS;
}

int command_node_cleanup(int argc, char **argv)
{
    g_auto(GStrv) given = NULL;
    g_autofree char *after = NULL, *kubeconfig = NULL, *listen = NULL;
    g_autoptr(GError) error = NULL;
    uint64_t after_usec = 0;
    const GOptionEntry flags[] = {
        { "storage-class", 0, 0, G_OPTION_ARG_STRING_ARRAY, &given,
          "A class to look after; repeat it, or use commas", "NAME" },
        { "after", 0, 0, G_OPTION_ARG_STRING, &after, "How long a Node must have been gone", "DURATION" },
        { "kubeconfig", 0, 0, G_OPTION_ARG_FILENAME, &kubeconfig,
          "Default: $KUBECONFIG, or else the pod's service account", "FILE" },
        { "listen", 0, 0, G_OPTION_ARG_STRING, &listen, "For /metrics, /ready and /healthz (default: :8080)",
          "HOST:PORT" },
        G_OPTION_ENTRY_NULL,
    };

    if (command_parse(&argc, &argv, NULL,
                      "Deletes the local PVs and the claims of nodes that were deleted. It wipes nothing.",
                      flags) != 0)
        return EXIT_USAGE;
    if (!given || !after)
        return command_fail(EXIT_USAGE, "%s is missing; see \"diskwarden node-cleanup --help\"",
                            given ? "--after" : "--storage-class");
    if (parse_duration(after, &after_usec, &error) < 0)
        return command_fail(EXIT_USAGE, "--after: %s", error->message);
    if (after_usec < G_TIME_SPAN_SECOND || after_usec > MAX_AFTER)
        return command_fail(EXIT_USAGE, "--after must be between 1s and 8760h");

    g_autofree char *joined = g_strjoinv(",", given);
    g_auto(GStrv) classes = g_strsplit(joined, ",", -1);
    const char *variable = g_getenv("KUBECONFIG");

    for (char **name = classes; *name; name++)
        (void)g_strstrip(*name);
    /* An empty name would stand for the PVs that have no class. */
    if (!*classes || g_strv_contains((const char *const *)classes, ""))
        return command_fail(EXIT_USAGE, "--storage-class: a name is empty");
    if (!kubeconfig && variable && *variable)
        kubeconfig = g_strdup(variable);
    return serve(classes, (gint64)after_usec, kubeconfig, listen ?: ":8080");
}
