#include "agent/commands/client.h"
#include "agent/commands/commands.h"
#include "agent/doctor/driver.h"
#include "agent/doctor/exercise.h"
#include "agent/doctor/node.h"
#include "agent/doctor/rollout.h"
#include "lib/base/log.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>

#define REPORT_VERSION 1

typedef struct {
    const char *kubeconfig, *context, *namespace;
    const char *backend, *backend_config, *backend_secret, *csi_name;
    bool exercise;
    const char *storage_class, *clean_up;
    char **parameters;
    gint64 timeout; /* 0 leaves it to the kind of check */
} DoctorFlags;

static void doctor_flags_clear(DoctorFlags *flags)
{
    g_strfreev(flags->parameters);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(DoctorFlags, doctor_flags_clear)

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

/* NULL if they go together. */
static const char *judge_backend_flags(const DoctorFlags *flags)
{
    if (!flags->backend && (flags->backend_config || flags->backend_secret || flags->csi_name ||
                            flags->exercise || flags->clean_up))
        return "--backend-config, --backend-secret, --driver-name, --exercise and --clean-up need --backend";
    if (flags->backend_config && flags->backend_secret)
        return "give only one of --backend-config and --backend-secret";
    if (flags->backend_secret && !backend_secret_is_reference(flags->backend_secret))
        return "--backend-secret must be NAMESPACE/NAME or NAMESPACE/NAME/KEY";
    if ((flags->storage_class || flags->parameters) && !flags->exercise && !flags->clean_up)
        return "--storage-class and --parameter need --exercise";
    if (flags->storage_class && flags->parameters)
        return "give only one of --storage-class and --parameter";
    for (char **pair = flags->parameters; pair && *pair; pair++)
        if (**pair == '=' || !strchr(*pair, '=') || !g_utf8_validate(*pair, -1, NULL))
            return "--parameter must be KEY=VALUE";
    if (flags->exercise && flags->clean_up)
        return "give only one of --exercise and --clean-up";
    /* guard: doctor-scratch-name */
    if (flags->clean_up && !exercise_is_scratch_name(flags->clean_up))
        return "--clean-up takes only the name of a scratch volume, as --exercise has printed it";
    return NULL;
}

static json_object *map_of_pairs(char **pairs)
{
    json_object *map = pairs ? json_object_new_object() : NULL;

    for (; pairs && *pairs; pairs++) {
        g_auto(GStrv) parts = g_strsplit(*pairs, "=", 2);

        json_set_text(map, parts[0], parts[1]);
    }
    return map;
}

static int audit_driver(Checks *checks, const DoctorFlags *flags)
{
    const Driver *driver = driver_find(flags->backend);
    g_autoptr(GError) error = NULL;

    if (!driver)
        return command_fail(EXIT_USAGE, "--backend must be %s", driver_choices());
    if (driver->node_label)
        return command_fail(EXIT_USAGE,
                            "a %s is checked where its agent runs, by `diskwarden doctor` without --backend",
                            driver->name);
    g_auto(KubeSync) sync = { kube_client_find(flags->kubeconfig, flags->context, &error) };
    Adoption adoption = { checks, driver, flags->csi_name ?: driver->csi_name, &sync };
    g_autoptr(json_object) parameters = map_of_pairs(flags->parameters);
    DriverAudit audit = { { flags->backend_config },
                          flags->timeout ?: 5 * G_TIME_SPAN_MINUTE,
                          flags->exercise,
                          flags->storage_class,
                          parameters,
                          flags->clean_up };
    /* A server can be checked before there is a cluster. */
    bool misled = !sync.client && (flags->kubeconfig || flags->context || flags->backend_secret);

    json_set_text(checks->report, "backend", driver->name);
    json_set_text(checks->report, "driver", adoption.csi_name);
    json_set_text(json_child(checks->report, "versions"), "diskwarden", PACKAGE_VERSION);
    if (!sync.client && (misled || !flags->clean_up))
        check_flag(checks, misled ? CHECK_FAIL : CHECK_BARRED, "api",
                   "give a --kubeconfig that works with kubectl", "the cluster%s: %s",
                   misled ? " cannot be reached" : "'s Nodes, classes, volumes and pods", error->message);
    /* A mistake in the command is no time to change anything. */
    if (misled && (flags->backend_secret || flags->exercise || flags->clean_up))
        return EXIT_USAGE;
    sync.deadline = g_get_monotonic_time() + audit.timeout_usec;
    if (flags->backend_secret &&
        backend_secret_read(&sync, flags->backend_secret, driver, &audit.options, &error) < 0) {
        check_fail(checks, "config",
                   "give the Secret as NAMESPACE/NAME or NAMESPACE/NAME/KEY, with an account that may get it",
                   "cannot read the config from %s: %s", flags->backend_secret, error->message);
        return EXIT_USAGE;
    }
    /* The back end is opened more than once, and a pipe can be read only once. */
    g_autoptr(ConfigSource) source = audit.options.source = audit.options.source ?: config_source_new();
    g_autofree char *label = flags->backend_secret ? (char *)audit.options.config : NULL;

    return doctor_driver(&adoption, &audit) < 0 || misled ? EXIT_USAGE : 0;
}

static int finish(const Checks *checks, int status)
{
    json_set_flag(checks->report, "ok", checks->failures == 0);
    json_set_number(checks->report, "notChecked", checks->unchecked);
    if (checks->quiet) {
        (void)puts(json_format_pretty(checks->report));
    } else {
        evidence_print(checks->report);
        exercise_print(checks->report);
        (void)printf("\n%s: %u failed, %u with a warning", checks->failures ? "FAILED" : "ok",
                     checks->failures, checks->warnings);
        if (checks->unchecked > 0)
            (void)printf(", %u not checked", checks->unchecked);
        (void)putchar('\n');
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
    g_auto(DoctorFlags) given = { 0 };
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
        { "backend-secret", "NAMESPACE/NAME[/KEY]", flag_text, &given.backend_secret,
          "Read that config from a Secret" },
        { "driver-name", "NAME", flag_text, &given.csi_name,
          "The CSI driver (default: the one it replaces)" },
        { "exercise", NULL, flag_switch, &given.exercise,
          "Create, grow, snapshot and delete a scratch volume" },
        { "storage-class", "NAME", flag_nonempty, &given.storage_class,
          "Whose parameters it gets (default: a class of the driver)" },
        { "parameter", "KEY=VALUE", flag_list, &given.parameters,
          "A parameter in place of those; may be repeated" },
        { "clean-up", "NAME", flag_text, &given.clean_up, "Only remove a scratch volume that was left" },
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
        "and whether a CSI driver's volumes can be taken over. Only --exercise and --clean-up change "
        "anything.",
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
    const char *mistake = judge_backend_flags(&given);

    if (mistake)
        return command_fail(EXIT_USAGE, "%s", mistake);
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
