#include "agent/options.h"

#include "agent/flags.h"
#include "agent/serve/listener.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "provisioner/csi/service.h"
#include "provisioner/drivers/driver.h"

#include <stdio.h>
#include <string.h>

#define DEBUG_VERBOSITY 4
#define SHORTEST_PERIOD_USEC (100 * G_TIME_SPAN_MILLISECOND)
#define LONGEST_PERIOD_USEC G_TIME_SPAN_DAY

static int parse_text(const char *text, void *field, GError **error)
{
    if (!*text)
        return dw_fail(error, EINVAL, "the value is empty");
    (void)text_set(field, text);
    return 0;
}

static int parse_directory(const char *text, void *field, GError **error)
{
    g_autofree char *absolute = *text ? g_canonicalize_filename(text, NULL) : g_strdup("");

    return parse_text(absolute, field, error);
}

/* A Node's name is in lower case, and the kubelet makes it so from the host's. */
static int parse_node_name(const char *text, void *field, GError **error)
{
    g_autofree char *lower = g_ascii_strdown(text, -1);

    return parse_text(lower, field, error);
}

static int parse_address(const char *text, void *field, GError **error)
{
    return listener_check(text, error) < 0 ? -1 : parse_text(text, field, error);
}

static int parse_route(const char *text, void *field, GError **error)
{
    if (text[0] != '/')
        return dw_fail(error, EINVAL, "\"%s\" does not begin with a slash", text);
    if (text_equal(text, "/ready") || text_equal(text, "/healthz"))
        return dw_fail(error, EINVAL, "%s is taken by a health check", text);
    return parse_text(text, field, error);
}

static int parse_switch(const char *text, void *field, GError **error)
{
    static const char *const words[] = { "false", "true", "f", "t", "0", "1" };
    int index = text_lookup(words, G_N_ELEMENTS(words), text, error);

    if (index < 0)
        return -1;
    *(bool *)field = index % 2;
    return 0;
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
    if (driver->volumes_on_node)
        return dw_fail(error, EINVAL, "%s needs no controller: the agents make its volumes", driver->name);
    return parse_text(driver->name, field, error);
}

static int parse_driver_name(const char *text, void *field, GError **error)
{
    return csi_check_driver_name(text, error) < 0 ? -1 : parse_text(text, field, error);
}

static int parse_endpoint(const char *text, void *field, GError **error)
{
    static const char scheme[] = "unix://";

    if (g_ascii_strncasecmp(text, scheme, strlen(scheme)) != 0 || !text[strlen(scheme)])
        return dw_fail(error, EINVAL, "\"%s\" is not a socket such as unix:///csi/csi.sock", text);
    return parse_text(text + strlen(scheme), field, error);
}

#define FIELD(name) offsetof(RunOptions, name)

/* clang-format off */
#define COMMON_FLAGS \
    { "kubeconfig", "FILE", parse_text, FIELD(kubeconfig), "Credentials, if not the pod's", "KUBECONFIG" }, \
    { "log-level", "LEVEL", parse_level, FIELD(log_level), "error, warning, info or debug", \
      "DISKWARDEN_LOG_LEVEL", "info" }, \
    { "log-format", "FORMAT", parse_format, FIELD(log_json), "text or json", "DISKWARDEN_LOG_FORMAT", \
      "text" }, \
    { "help", NULL, parse_switch, FIELD(help), "Show this help" }, \
    { "h", NULL, parse_switch, FIELD(help) }, \
    { "v", "N", parse_verbosity, FIELD(log_level) }
/* clang-format on */

static const Flag run_flags[] = {
    { "config", "DIR|FILE", parse_text, FIELD(config), "The configuration" },
    { "node-name", "NAME", parse_node_name, FIELD(node_name), "This machine's Node", "MY_NODE_NAME" },
    { "standalone", NULL, parse_switch, FIELD(standalone), "Run outside any cluster" },
    { "state-dir", "DIR", parse_directory, FIELD(state_dir), "Keep the state of all classes here" },
    { "listen", "HOST:PORT", parse_address, FIELD(listen), "Where to serve HTTP", NULL, ":8080" },
    { "metrics-path", "PATH", parse_route, FIELD(metrics_path), "The route of the metrics", NULL,
      "/metrics" },
    { "discovery-period", "TIME", parse_period, FIELD(discovery_usec), "Time between full scans", NULL,
      "10s" },
    { "config-sync-period", "TIME", parse_period, FIELD(config_sync_usec),
      "Longest time between looks at the configuration", NULL, "5s" },
    COMMON_FLAGS,

    /* Variables that have no flag. */
    { NULL, NULL, parse_text, FIELD(job_namespace), NULL, "MY_NAMESPACE", "default" },
    { NULL, NULL, parse_text, FIELD(job_image), NULL, "JOB_CONTAINER_IMAGE" },

    /* The rest come from the provisioner that we replace, and from its logging library. */
    { "listen-address", "HOST:PORT", parse_address, FIELD(listen) },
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
};

static const Flag controller_flags[] = {
    { "backend", "NAME", parse_backend, FIELD(backend), "truenas, proxmox or hetzner" },
    { "backend-config", "FILE", parse_text, FIELD(backend_config),
      "The config of the driver that it replaces" },
    { "driver-name", "NAME", parse_driver_name, FIELD(driver_name), "If not the name of that driver" },
    { "endpoint", "unix://PATH", parse_endpoint, FIELD(endpoint), "The socket that the sidecars call" },
    { "listen", "HOST:PORT", parse_address, FIELD(listen), "Where to serve HTTP, if anywhere" },
    COMMON_FLAGS,
};

static const FlagSet run = { "run", run_flags, G_N_ELEMENTS(run_flags) };
static const FlagSet controller = { "controller", controller_flags, G_N_ELEMENTS(controller_flags) };

int controller_options_parse(int argc, char **argv, RunOptions *options, GError **error)
{
    *options = (RunOptions){ 0 };
    if (flags_parse(&controller, argc, argv, options, error) < 0)
        return -1;
    if (!options->help && (!options->backend || !options->endpoint))
        return dw_fail(error, EINVAL, "%s is missing; see \"diskwarden controller --help\"",
                       options->backend ? "--endpoint" : "--backend");
    return 0;
}

int run_options_parse(int argc, char **argv, RunOptions *options, GError **error)
{
    *options = (RunOptions){ 0 };
    if (flags_parse(&run, argc, argv, options, error) < 0)
        return -1;
    if (!options->node_name && !options->standalone && !options->help)
        return dw_fail(error, EINVAL,
                       "the node's name is not known: give --node-name NAME, or set MY_NODE_NAME (in a pod, "
                       "from spec.nodeName); outside a cluster, use --standalone");
    return 0;
}

void run_options_clear(RunOptions *options)
{
    g_free(options->config);
    g_free(options->kubeconfig);
    g_free(options->node_name);
    g_free(options->listen);
    g_free(options->metrics_path);
    g_free(options->state_dir);
    g_free(options->job_namespace);
    g_free(options->job_image);
    g_free(options->backend);
    g_free(options->backend_config);
    g_free(options->driver_name);
    g_free(options->endpoint);
    *options = (RunOptions){ 0 };
}

void run_options_print_help(void)
{
    (void)puts("Usage: diskwarden [run] [OPTION...]\n\n"
               "Publishes this node's disks as volumes, and wipes those that are released.\n\n"
               "Options:");
    flags_print(&run);
    (void)puts(
        "\nCleaning Jobs run in $MY_NAMESPACE with the image $JOB_CONTAINER_IMAGE.\n"
        "State is kept under $DISKWARDEN_STATE_HOME, or without it in <mountDir>/.diskwarden.\n"
        "The flags of local-static-provisioner are accepted too; -v 4 or more means --log-level debug.");
}

void controller_options_print_help(void)
{
    (void)puts("Usage: diskwarden controller --backend NAME --endpoint unix://PATH [OPTION...]\n\n"
               "Makes, attaches, grows and deletes volumes on a storage server, for the CSI sidecars.\n\n"
               "Options:");
    flags_print(&controller);
}
