#include "agent/commands/commands.h"
#include "agent/commands/locate.h"
#include "agent/doctor/admin.h"
#include "agent/doctor/driver.h"
#include "agent/doctor/evidence.h"
#include "agent/doctor/node.h"
#include "agent/doctor/rollout.h"
#include "lib/base/log.h"

#include <signal.h>
#include <stdio.h>

#define REPORT_VERSION 1

static int audit_cluster(Checks *checks, const AdminFlags *flags)
{
    g_autoptr(GError) error = NULL;
    gint64 timeout = 0;

    if (admin_timeout(flags, "2m", &timeout) != 0)
        return EXIT_USAGE;
    g_auto(KubeSync) sync = { kube_client_find(flags->kubeconfig, flags->context, &error) };

    if (!sync.client) {
        check_fail(checks, "api",
                   "give a --kubeconfig that works with kubectl; on a node, give the agent's --config", "%s",
                   error->message);
        return EXIT_USAGE;
    }
    doctor_rollout(checks, &sync, flags->namespace, timeout);
    return 0;
}

static int audit_node(Checks *checks, const AdminFlags *flags, NodeAuditOptions *options)
{
    if (admin_timeout(flags, "30s", &options->timeout_usec) != 0)
        return EXIT_USAGE;
    return doctor_node(checks, options) < 0 ? EXIT_USAGE : 0;
}

static int audit_backend(Checks *checks, const AdminFlags *flags, const char *name,
                         DriverAuditOptions *options)
{
    g_autoptr(GError) error = NULL;

    options->driver = driver_find(name);
    if (!options->driver)
        return command_fail(EXIT_USAGE, "--backend must be %s", driver_choices());
    if (admin_timeout(flags, "5m", &options->timeout_usec) != 0)
        return EXIT_USAGE;
    options->csi_name = options->csi_name ?: options->driver->csi_name;
    json_set_text(checks->report, "backend", options->driver->name);
    json_set_text(checks->report, "driver", options->csi_name);

    g_auto(KubeSync) sync = { kube_client_find(flags->kubeconfig, flags->context, &error) };
    /* A server can be checked before there is a cluster. */
    bool misled = !sync.client && (flags->kubeconfig || flags->context);

    if (!sync.client)
        check_flag(checks, misled ? CHECK_FAIL : CHECK_WARN, "api",
                   "give a --kubeconfig that works with kubectl", "the cluster is not checked: %s",
                   error->message);
    return doctor_driver(checks, &sync, options) < 0 || misled ? EXIT_USAGE : 0;
}

static int finish(const Checks *checks, int status)
{
    json_set_flag(checks->report, "ok", checks->failures == 0);
    if (checks->quiet) {
        (void)puts(json_format_pretty(checks->report));
    } else {
        evidence_print(checks->report);
        (void)printf("\n%s: %u failed, %u with a warning\n", checks->failures ? "FAILED" : "ok",
                     checks->failures, checks->warnings);
    }
    if (command_flush("the report") != 0)
        return EXIT_FAILURE;
    return status ?: checks->failures ? EXIT_FAILURE : EXIT_SUCCESS;
}

int command_doctor(int argc, char **argv)
{
    g_auto(AdminFlags) admin = { 0 };
    g_auto(Location) location = { 0 };
    g_autofree char *node_name = NULL, *backend = NULL, *backend_config = NULL, *driver = NULL;
    gboolean standalone = FALSE, cluster = FALSE;
    const GOptionEntry flags[] = {
        LOCATION_FLAGS(location),
        { "node-name", 0, 0, G_OPTION_ARG_STRING, &node_name, "This machine's Node (default: the agent's)",
          "NAME" },
        { "standalone", 0, 0, G_OPTION_ARG_NONE, &standalone, "The agent is in no cluster", NULL },
        { "cluster", 0, 0, G_OPTION_ARG_NONE, &cluster, "Check the rollout, even on a node", NULL },
        { "namespace", 'n', 0, G_OPTION_ARG_STRING, &admin.namespace,
          "Where the DaemonSet is (default: anywhere)", "NAME" },
        { "backend", 0, 0, G_OPTION_ARG_STRING, &backend,
          "Check the server of truenas, proxmox or hetzner, and the driver's objects", "NAME" },
        { "backend-config", 0, 0, G_OPTION_ARG_FILENAME, &backend_config, "The controller's config", "FILE" },
        { "driver-name", 0, 0, G_OPTION_ARG_STRING, &driver, "The CSI driver (default: the one it replaces)",
          "NAME" },
        { "timeout", 0, 0, G_OPTION_ARG_STRING, &admin.timeout,
          "For the rollout (default: 2m), a node's API checks (30s) or a back end (5m)", "DURATION" },
        ADMIN_FLAGS(admin),
        G_OPTION_ENTRY_NULL,
    };

    if (command_parse(
            &argc, &argv, NULL,
            "Where an agent is set up, checks all that it needs. Elsewhere, waits for the rollout of\n"
            "its DaemonSet and controllers, and explains a failure. With --backend, checks a storage server\n"
            "and whether a CSI driver's volumes can be taken over. Changes nothing.",
            flags) != 0)
        return EXIT_USAGE;
    bool for_node = location.config || location.state_dir || node_name || standalone;
    bool for_cluster = cluster || admin.namespace || admin.context;

    if (for_node && for_cluster)
        return command_fail(EXIT_USAGE, "--config, --state-dir, --node-name and --standalone are about a "
                                        "node, and do not go with --cluster, --namespace or --context");
    if (backend && (for_node || cluster || admin.namespace))
        return command_fail(EXIT_USAGE, "--backend takes no flag that is about a node or the rollout");
    if (!backend && (backend_config || driver))
        return command_fail(EXIT_USAGE, "--backend-config and --driver-name need --backend");
    g_autoptr(json_object) report = json_object_new_object();
    Checks checks = { report, admin.json };
    NodeAuditOptions options = { location.config, location.state_dir, admin.kubeconfig, node_name,
                                 standalone };

    for_node |= !for_cluster && doctor_is_on_node();
    (void)signal(SIGPIPE, SIG_IGN);
    log_configure(LOG_LEVEL_ERROR, false);
    json_set_number(report, "version", REPORT_VERSION);
    json_set_text(report, "scope", backend ? "backend" : for_node ? "node" : "cluster");

    DriverAuditOptions of_driver = { .config = backend_config, .csi_name = driver };
    int status = backend    ? audit_backend(&checks, &admin, backend, &of_driver)
                 : for_node ? audit_node(&checks, &admin, &options)
                            : audit_cluster(&checks, &admin);

    return json_at(report, "checks") ? finish(&checks, status) : status;
}
