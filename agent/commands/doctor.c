#include "agent/commands/client.h"
#include "agent/commands/commands.h"
#include "agent/doctor/adoption.h"
#include "agent/doctor/node.h"
#include "agent/doctor/rollout.h"
#include "lib/base/log.h"

#include <signal.h>
#include <stdio.h>

#define REPORT_VERSION 1

typedef struct {
    const char *kubeconfig, *context, *namespace;
    const char *backend, *backend_config, *csi_name;
    gint64 timeout; /* 0 leaves it to the kind of check */
} DoctorFlags;

static int audit_cluster(Checks *checks, const DoctorFlags *flags)
{
    g_autoptr(GError) error = NULL;
    g_auto(KubeSync) sync = { kube_client_find(flags->kubeconfig, flags->context, &error) };

    if (!sync.client) {
        check_fail(checks, "api",
                   "give a --kubeconfig that works with kubectl; on a node, give the agent's --config", "%s",
                   error->message);
        return EXIT_USAGE;
    }
    doctor_rollout(checks, &sync, flags->namespace, flags->timeout ?: 2 * G_TIME_SPAN_MINUTE);
    return 0;
}

static int audit_driver(Checks *checks, const DoctorFlags *flags)
{
    const Driver *driver = driver_find(flags->backend);
    g_autoptr(GError) error = NULL;

    if (!driver)
        return command_fail(EXIT_USAGE, "--backend must be %s", driver_choices());
    g_auto(KubeSync) sync = { kube_client_find(flags->kubeconfig, flags->context, &error) };
    Adoption adoption = { checks, driver, flags->csi_name ?: driver->csi_name, &sync };
    gint64 timeout = flags->timeout ?: 5 * G_TIME_SPAN_MINUTE;
    /* A server can be checked before there is a cluster. */
    bool misled = !sync.client && (flags->kubeconfig || flags->context);

    json_set_text(checks->report, "backend", driver->name);
    json_set_text(checks->report, "driver", adoption.csi_name);
    if (!sync.client)
        check_flag(checks, misled ? CHECK_FAIL : CHECK_WARN, "api",
                   "give a --kubeconfig that works with kubectl", "the cluster is not checked: %s",
                   error->message);
    return doctor_driver(&adoption, flags->backend_config, timeout) < 0 || misled ? EXIT_USAGE : 0;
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
    g_autoptr(GError) error = NULL;
    g_autofree char *backend_help =
        g_strdup_printf("Check the server of %s, and the driver's objects", driver_choices());
    NodeAuditOptions node = { 0 };
    DoctorFlags given = { 0 };
    bool cluster = false, as_json = false;
    const Flag flags[] = {
        AGENT_CLIENT_FLAGS(node),
        { "node-name", "NAME", flag_text, &node.node_name, "This machine's Node (default: the agent's)" },
        { "standalone", NULL, flag_switch, &node.standalone, "The agent is in no cluster" },
        { "cluster", NULL, flag_switch, &cluster, "Check the rollout, even on a node" },
        { "namespace", "NAME", flag_text, &given.namespace, "Where the DaemonSet is (default: anywhere)",
          .letter = 'n' },
        { "backend", "NAME", flag_text, &given.backend, backend_help },
        { "backend-config", "FILE", flag_text, &given.backend_config, "The controller's config" },
        { "driver-name", "NAME", flag_text, &given.csi_name,
          "The CSI driver (default: the one it replaces)" },
        { "timeout", "DURATION", flag_timeout, &given.timeout,
          "For the rollout (default: 2m), a node's API checks (30s) or a back end (5m)" },
        { "kubeconfig", "FILE", flag_text, &given.kubeconfig, "The cluster (default: as kubectl finds it)" },
        { "context", "NAME", flag_text, &given.context, "The kubeconfig's context" },
        { "json", NULL, flag_switch, &as_json, "Print JSON" },
        { 0 },
    };
    const CommandLine line = {
        "doctor",
        "Where an agent is set up, checks all that it needs. Elsewhere, waits for the rollout of\n"
        "its DaemonSet and controllers, and explains a failure. With --backend, checks a storage server\n"
        "and whether a CSI driver's volumes can be taken over. Changes nothing.",
        flags
    };

    if (flags_parse(&line, argc, argv, &error) < 0)
        return command_usage(error);
    bool for_node = node.config || node.state_dir || node.node_name || node.standalone;
    bool for_cluster = cluster || given.namespace || given.context;

    if (for_node && for_cluster)
        return command_fail(EXIT_USAGE, "--config, --state-dir, --node-name and --standalone are about a "
                                        "node, and do not go with --cluster, --namespace or --context");
    if (given.backend && (for_node || cluster || given.namespace))
        return command_fail(EXIT_USAGE, "--backend takes no flag that is about a node or the rollout");
    if (!given.backend && (given.backend_config || given.csi_name))
        return command_fail(EXIT_USAGE, "--backend-config and --driver-name need --backend");
    g_autoptr(json_object) report = json_object_new_object();
    Checks checks = { report, as_json };

    node.kubeconfig = given.kubeconfig;
    node.timeout_usec = given.timeout ?: 30 * G_TIME_SPAN_SECOND;
    for_node |= !for_cluster && doctor_is_on_node();
    (void)signal(SIGPIPE, SIG_IGN);
    log_configure(LOG_LEVEL_ERROR, false);
    json_set_number(report, "version", REPORT_VERSION);
    json_set_text(report, "scope", given.backend ? "backend" : for_node ? "node" : "cluster");

    int status = given.backend                     ? audit_driver(&checks, &given)
                 : !for_node                       ? audit_cluster(&checks, &given)
                 : doctor_node(&checks, &node) < 0 ? EXIT_USAGE
                                                   : 0;

    return json_at(report, "checks") ? finish(&checks, status) : status;
}
