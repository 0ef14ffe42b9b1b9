#include "agent/options.h"

#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/cli/command.h"
#include "provisioner/csi/request.h"

#include <string.h>

#define DEBUG_VERBOSITY 4
#define SHORTEST_PERIOD_USEC (100 * G_TIME_SPAN_MILLISECOND)
#define LONGEST_PERIOD_USEC G_TIME_SPAN_DAY

static int parse_directory(const char *text, void *field, GError **error)
{
    g_autofree char *absolute = *text ? g_canonicalize_filename(text, NULL) : g_strdup("");

    return flag_nonempty(g_intern_string(absolute), field, error);
}

/* A Node's name is in lower case, and the kubelet makes it so from the host's. */
static int parse_node_name(const char *text, void *field, GError **error)
{
    g_autofree char *lower = g_ascii_strdown(text, -1);

    return flag_nonempty(g_intern_string(lower), field, error);
}

static int parse_address(const char *text, void *field, GError **error)
{
    return httpd_check_address(text, error) < 0 ? -1 : flag_text(text, field, error);
}

static int parse_route(const char *text, void *field, GError **error)
{
    if (text[0] != '/')
        return dw_fail(error, EINVAL, "\"%s\" does not begin with a slash", text);
    if (text_equal(text, "/ready") || text_equal(text, "/healthz"))
        return dw_fail(error, EINVAL, "%s is taken by a health check", text);
    return flag_text(text, field, error);
}

/* The provisioner that we replace takes any period, even 0, so one out of range is not an error. */
static int parse_period(const char *text, void *field, GError **error)
{
    uint64_t usec;

    if (parse_duration(text, &usec, error) < 0)
        return -1;
    *(uint64_t *)field = CLAMP(usec, SHORTEST_PERIOD_USEC, LONGEST_PERIOD_USEC);
    return 0;
}

static int parse_level(const char *text, void *field, GError **error)
{
    return log_level_parse(text, field, error);
}

static int parse_format(const char *text, void *field, GError **error)
{
    static const char *const names[] = { "text", "json" };
    int index = text_lookup(names, G_N_ELEMENTS(names), text, error);

    if (index < 0)
        return -1;
    *(bool *)field = index == 1;
    return 0;
}

static int parse_verbosity(const char *text, void *field, GError **error)
{
    gint64 verbosity;

    if (!g_ascii_string_to_signed(text, 10, G_MININT32, G_MAXINT32, &verbosity, NULL))
        return dw_fail(error, EINVAL, "\"%s\" is not a whole number", text);
    if (verbosity >= DEBUG_VERBOSITY)
        *(LogLevel *)field = LOG_LEVEL_DEBUG;
    return 0;
}

static int parse_backend(const char *text, void *field, GError **error)
{
    const Driver *driver = driver_find(text);

    if (!driver)
        return dw_fail(error, EINVAL, "\"%s\" is not %s", text, driver_choices());
    *(const Driver **)field = driver;
    return 0;
}

static int parse_driver_name(const char *text, void *field, GError **error)
{
    return csi_check_driver_name(text, error) < 0 ? -1 : flag_text(text, field, error);
}

static int parse_endpoint(const char *text, void *field, GError **error)
{
    static const char scheme[] = "unix://";

    if (g_ascii_strncasecmp(text, scheme, strlen(scheme)) != 0 || !text[strlen(scheme)])
        return dw_fail(error, EINVAL, "\"%s\" is not a socket such as unix:///csi/csi.sock", text);
    return flag_text(text + strlen(scheme), field, error);
}

/* clang-format off */
#define COMMON_FLAGS(options) \
    { "kubeconfig", "FILE", flag_nonempty, &(options)->kubeconfig, "Credentials, if not the pod's", \
      "KUBECONFIG" }, \
    { "log-level", "LEVEL", parse_level, &(options)->daemon.log_level, "error, warning, info or debug", \
      "DISKWARDEN_LOG_LEVEL", "info" }, \
    { "log-format", "FORMAT", parse_format, &(options)->daemon.log_json, "text or json", \
      "DISKWARDEN_LOG_FORMAT", "text" }, \
    { "v", "N", parse_verbosity, &(options)->daemon.log_level }
/* clang-format on */

int run_options_parse(int argc, char **argv, RunOptions *options, GError **error)
{
    const Flag flags[] = {
        { "config", "DIR|FILE", flag_nonempty, &options->config, "The configuration" },
        { "node-name", "NAME", parse_node_name, &options->node_name, "This machine's Node", "MY_NODE_NAME" },
        { "standalone", NULL, flag_switch, &options->standalone, "Run outside any cluster" },
        { "state-dir", "DIR", parse_directory, &options->state_dir, "Keep the state of all classes here" },
        { "listen", "HOST:PORT", parse_address, &options->daemon.listen, "Where to serve HTTP", NULL,
          ":8080" },
        { "metrics-path", "PATH", parse_route, &options->daemon.metrics_path, "The route of the metrics",
          NULL, "/metrics" },
        { "discovery-period", "TIME", parse_period, &options->discovery_usec, "Time between scans", NULL,
          "10s" },
        { "config-sync-period", "TIME", parse_period, &options->config_sync_usec,
          "Longest time between looks at the configuration", NULL, "5s" },
        { "endpoint", "unix://PATH", parse_endpoint, &options->endpoint,
          "For pools, only answer CSI's controller calls, on this socket" },
        COMMON_FLAGS(options),
        { NULL, NULL, flag_text, &options->job_namespace, NULL, "MY_NAMESPACE", "default" },
        { NULL, NULL, flag_text, &options->job_image, NULL, "JOB_CONTAINER_IMAGE" },

        /* The rest come from the provisioner that we replace, and from its logging library. */
        { "listen-address", "HOST:PORT", parse_address, &options->daemon.listen },
        { "add-dir-header" },
        { "alsologtostderr" },
        { "alsologtostderrthreshold", "LEVEL" },
        { "legacy-stderr-threshold-behavior" },
        { "log-backtrace-at", "LINE" },
        { "log-dir", "DIR" },
        { "log-file", "FILE" },
        { "log-file-max-size", "N" },
        { "log-flush-frequency", "TIME" },
        { "logtostderr" },
        { "one-output" },
        { "skip-headers" },
        { "skip-log-headers" },
        { "stderrthreshold", "LEVEL" },
        { "vmodule", "LIST" },
        { 0 },
    };
    const CommandLine line = {
        "run",
        "Publishes this node's disks as volumes, and wipes those that are released.",
        flags,
        .usage = "[run] [OPTION...]",
        .notes =
            "Cleaning Jobs run in $MY_NAMESPACE with the image $JOB_CONTAINER_IMAGE. The pools' room is "
            "published there.\n"
            "State is kept under $DISKWARDEN_STATE_HOME, or without it in <mountDir>/.diskwarden.\n"
            "The flags of local-static-provisioner are accepted too; -v 4 or more means --log-level debug.",
        .go_style = true
    };

    *options = (RunOptions){ 0 };
    if (flags_parse(&line, argc, argv, error) < 0)
        return -1;
    if (!options->node_name && !options->standalone)
        return dw_fail(error, EINVAL,
                       "the node's name is not known: give --node-name NAME, or set MY_NODE_NAME (in a pod, "
                       "from spec.nodeName); outside a cluster, use --standalone");
    return 0;
}

int controller_options_parse(int argc, char **argv, ControllerOptions *options, GError **error)
{
    const Flag flags[] = {
        { "backend", "NAME", parse_backend, &options->driver, driver_choices(), .required = true },
        { "backend-config", "FILE", flag_nonempty, &options->backend_config,
          "The config of the driver that it replaces" },
        { "driver-name", "NAME", parse_driver_name, &options->csi_name, "If not the name of that driver" },
        { "endpoint", "unix://PATH", parse_endpoint, &options->endpoint,
          "Only answer the stock sidecars, on this socket" },
        { "namespace", "NAME", flag_nonempty, &options->namespace,
          "Of the Leases, if not the pod's or the kubeconfig's", "POD_NAMESPACE" },
        { "timeout", "TIME", flag_timeout, &options->timeout_usec, "For an operation to get to its change",
          NULL, "5m" },
        { "reconcile-period", "TIME", flag_timeout, &options->period_usec,
          "Time between looks at attachments and free space", NULL, "1m" },
        { "no-snapshots", NULL, flag_switch, &options->no_snapshots, "Leave snapshots alone" },
        { "listen", "HOST:PORT", parse_address, &options->daemon.listen, "Where to serve HTTP, if anywhere" },
        COMMON_FLAGS(options),
        { 0 },
    };
    const CommandLine line = {
        "controller", "Serves the cluster's claims, attachments, growth and snapshots from a storage server.",
        flags, .usage = "controller --backend NAME [OPTION...]", .go_style = true
    };

    *options = (ControllerOptions){ 0 };
    if (flags_parse(&line, argc, argv, error) < 0)
        return -1;
    if (options->driver->node_label && (options->endpoint || options->backend_config || options->csi_name))
        return dw_fail(error, EINVAL,
                       "--backend %s takes no --backend-config, --driver-name or --endpoint: the agents have "
                       "its config, and make its volumes",
                       options->driver->name);
    options->csi_name = options->csi_name ?: options->driver->csi_name;
    return 0;
}
