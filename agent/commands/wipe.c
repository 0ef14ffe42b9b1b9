/* A wipe by hand: its command line, the refusals, the facts and the question, and then the wipe itself with
 * its progress bar and its receipt. */
#include "agent/commands/wipe.h"

#include "agent/commands/commands.h"
#include "cleaner/forecast.h"
#include "lib/base/backoff.h"
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/block/sysfs.h"
#include "lib/block/usage.h"
#include "provisioner/csi/node/plugins.h"
#include "provisioner/drivers/pool/pools.h"
#include "provisioner/local/clearance.h"
#include "provisioner/local/provisioner.h"
#include "provisioner/local/receipts.h"

#include <glib-unix.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define PATIENCE (15 * G_TIME_SPAN_SECOND)
#define PAUSE_MS 50
/* Where the systemd unit looks. */
#define HOST_KUBECONFIG "/etc/diskwarden/kubeconfig"
#define CLEAR_LINE "\r\033[K"

typedef struct {
    const WipeOptions *options;
    const Probe *probe;
    const char *basis; /* of the check, as a static phrase: who was asked */
    char *claim;       /* whose data the device may hold, or NULL */
    Wipe *wipe;        /* while it runs */
    bool on_terminal;
    ProgressBar bar;
    int status;
} ManualWipe;

static int parse_passes(const char *text, WipeSpec *spec, GError **error)
{
    guint64 passes = wipe_default_passes(spec->method);

    if (text && spec->method != WIPE_SHRED && spec->method != WIPE_ZERO)
        return dw_fail(error, EINVAL, "--passes: only --method shred and --method zero have passes");
    if (text && !parse_number(text, spec->method == WIPE_ZERO, WIPE_MAX_PASSES, &passes))
        return dw_fail(error, EINVAL, "--passes: \"%s\" is not a number from %d to %d", text,
                       spec->method == WIPE_ZERO, WIPE_MAX_PASSES);
    spec->passes = passes;
    return 0;
}

static int parse_verify(const char *text, void *field, GError **error)
{
    return wipe_verify_parse(text, field, error);
}

static int parse_rate(const char *text, void *field, GError **error)
{
    g_autofree char *size = g_strndup(text, strlen(text) - (g_str_has_suffix(text, "/s") ? 2 : 0));

    return parse_quantity(size, field, error);
}

static int parse_identity(const char *text, void *field, GError **error)
{
    g_autoptr(json_object) object = json_parse(text, strlen(text), error);
    Identity **identity = field;

    g_clear_pointer(identity, identity_unref);
    *identity = object ? identity_from_json(object, error) : NULL;
    return *identity ? 0 : -1;
}

int wipe_options_parse(int argc, char **argv, WipeOptions *options, GError **error)
{
    const char *method = NULL, *passes = NULL;
    WipeSpec *spec = &options->spec;
    const Flag flags[] = {
        { "method", "METHOD", flag_text, &method,
          "auto (the default), discard, secure-discard, zero, shred, quick or nvme-format" },
        { "passes", "N", flag_text, &passes,
          "Random passes of shred before its zero pass (3), or passes of zero (1)" },
        { "verify", "sample|full", parse_verify, &spec->verify,
          "Read back samples (the default) or every block" },
        { "rate-limit", "SIZE", parse_rate, &spec->rate_limit, "At most this much a second, such as 100Mi" },
        { "yes", NULL, flag_switch, &options->yes, "Do not ask", .letter = 'y' },
        { "json", NULL, flag_switch, &options->json, "Print the receipt as JSON" },
        AGENT_CLIENT_FLAGS(options->agent),
        { "kubeconfig", "FILE", flag_text, &options->kubeconfig,
          "If no agent runs: the credentials with which to look for PVs", "KUBECONFIG" },
        { "node-name", "NAME", flag_text, &options->node_name, "If no agent runs: this machine's Node",
          "MY_NODE_NAME" },
        { "standalone", NULL, flag_switch, &options->standalone,
          "If no agent runs: this machine is in no cluster" },
        { "expect-identity", "JSON", parse_identity, &options->expected, "Refuse any other disk" },
        { "command", "ARG", flag_list, &spec->command, "Run this instead of a method; once for each word" },
        { 0 },
    };
    const CommandLine line = { "wipe", "Erases a block device that is not in use.", flags, "DEVICE",
                               &options->device };

    if (flags_parse(&line, argc, argv, error) < 0)
        return -1;
    if (spec->command && (method || passes))
        return dw_fail(error, EINVAL, "--command cannot be combined with --method or --passes");
    if (spec->command)
        spec->method = WIPE_COMMAND;
    if (method && wipe_method_parse(method, &spec->method, error) < 0) {
        g_prefix_error(error, "--method: ");
        return -1;
    }
    return parse_passes(passes, spec, error);
}

void wipe_options_clear(WipeOptions *options)
{
    g_strfreev(options->spec.command);
    g_clear_pointer(&options->expected, identity_unref);
    agent_client_clear(&options->agent);
}

static int refuse_unfit(const WipeOptions *options, const Probe *probe, GError **error)
{
    if (probe->kind == PROBE_ABSENT)
        return dw_fail(error, ENOENT, "%s does not exist", options->device);
    if (probe->kind == PROBE_FAILED || probe->kind == PROBE_DANGLING)
        return dw_fail(error, EIO, "%s", probe->problem);
    if (probe->kind != PROBE_DEVICE)
        return dw_fail(error, ENOTBLK, "%s is not a block device", options->device);
    return 0;
}

static void print_fact(const char *label, const char *text)
{
    g_autofree char *printable = text ? text_printable(text) : NULL;

    if (printable)
        (void)fprintf(stderr, "%-10s%s\n", label, printable);
}

static char *describe_method(const WipeSpec *spec)
{
    const char *plural = spec->passes == 1 ? "" : "es";

    if (spec->method == WIPE_COMMAND)
        return g_strjoinv(" ", spec->command);
    if (spec->method == WIPE_QUICK)
        return g_strdup("quick, which erases signatures and leaves the data");
    if (spec->method == WIPE_SHRED)
        return g_strdup_printf("shred, %u random pass%s and then zeroes", spec->passes, plural);
    if (spec->method == WIPE_ZERO)
        return g_strdup_printf("zero, %u pass%s", spec->passes, plural);
    return g_strdup(wipe_method_name(spec->method));
}

static char *describe_forecast(const WipeSpec *spec, const Probe *probe)
{
    WipeForecast forecast = wipe_forecast(spec, probe->size, &probe->traits);
    g_autofree char *time = wipe_duration_text(forecast.seconds);

    if (forecast.seconds == 0)
        return NULL;
    return g_strdup_printf("about %s, by %s", time, forecast.mechanism ?: forecast.method);
}

/* A device that cannot be read can still be wiped, and a write may even mend it. */
static char *describe_content(Host *host, const char *path)
{
    g_autoptr(Probe) probe = probe_entry(host, path, PROBE_CONTENT);

    if (probe->kind != PROBE_DEVICE)
        return g_strdup_printf("unknown (%s)", probe->problem);
    return g_strdup(probe->signature ?: "no known signature, which does not mean no data");
}

static void show(Host *host, const ManualWipe *run)
{
    const Probe *probe = run->probe;
    g_autoptr(BlockDevice) device = block_device_new(probe->devno, NULL);
    g_autoptr(GPtrArray) partitions = device ? block_device_partitions(device, NULL) : NULL;
    g_autofree char *size = text_size(probe->size);
    g_autofree char *content = describe_content(host, run->options->device);
    g_autofree char *method = describe_method(&run->options->spec);
    g_autofree char *forecast = describe_forecast(&run->options->spec, probe);

    print_fact("Device:", probe->device);
    print_fact("Model:", probe->model);
    print_fact("Size:", size);
    print_fact("Identity:", probe->identity->id);
    print_fact("Holds:", content);
    for (unsigned i = 0; partitions && i < partitions->len; i++) {
        const BlockDevice *partition = partitions->pdata[i];
        g_autofree char *part_size = text_size(partition->size);
        g_autofree char *part_content = describe_content(host, partition->node);
        g_autofree char *line = g_strdup_printf("%s (%s): %s", partition->node, part_size, part_content);

        print_fact("", line);
    }
    print_fact("Method:", method);
    print_fact("Takes:", forecast);
    print_fact("Agent:", run->basis);
    print_fact("Claim:", run->claim);
}

static int confirm(GError **error)
{
    char answer[64];

    (void)fputs("\nThis cannot be undone. Type \"yes\" to erase it: ", stderr);
    if (!fgets(answer, sizeof(answer), stdin) || g_ascii_strcasecmp(g_strstrip(answer), "yes") != 0)
        return dw_fail(error, ECANCELED, "nothing was erased");
    return 0;
}

/* Process 1, which this is in a Job, gets only the signals that it has a handler for. */
static void give_up(int number G_GNUC_UNUSED)
{
    _exit(EXIT_FAILURE);
}

/* A Block volume that is staged, with no pod yet, holds no claim on its disk. */
static int refuse_csi(json_object *listing, const Probe *probe, GError **error)
{
    g_autoptr(BlockDevice) disk = block_device_disk_of(probe->devno);

    json_each (driver, disk ? json_at(listing, "csiDrivers") : NULL) {
        json_each (volume, json_at(driver, "volumes")) {
            /* guard: wipe-not-csi */
            if (text_equal(json_text(volume, "device"), disk->node))
                return dw_fail(error, EBUSY, "it holds the CSI volume %s; delete its claim",
                               json_text(volume, "handle") ?: "?");
        }
    }
    return 0;
}

/* Fails with ENOTCONN if none runs. */
static int ask_agent(ManualWipe *run, GError **error)
{
    const AgentClient *agent = &run->options->agent;
    g_autoptr(json_object) request = json_object_new_object();

    json_set(request, "identity", identity_to_json(run->probe->identity));
    json_set_flag(request, "lun", run->probe->lun);
    g_autoptr(json_object) answer = agent_client_ask(agent, "erasure", request, PATIENCE, error);

    if (!answer)
        return -1;
    g_autoptr(json_object) listing = agent_client_ask(agent, "list", NULL, 0, error);

    run->basis = "running, and has no PV on it";
    text_set(&run->claim, json_text(answer, "claim"));
    return listing ? refuse_csi(listing, run->probe, error) : -1;
}

typedef struct {
    ManualWipe *run;
    Provisioner *provisioner;
    GError **error;
    unsigned tries;
    bool done;
} PendingCheck;

static void ask_provisioner(void *data);

/* The repeats end: each request to the API server and each look at a disk has a deadline. */
static void on_checked(const char *claim, const GError *error, void *data)
{
    PendingCheck *pending = data;

    if (g_error_matches(error, DW_ERROR, EAGAIN)) {
        g_timeout_add_once(backoff_ms(++pending->tries, 2, PAUSE_MS), ask_provisioner, pending);
        return;
    }
    pending->done = true;
    text_set(&pending->run->claim, claim);
    if (error)
        g_propagate_error(pending->error, g_error_copy(error));
}

static void ask_provisioner(void *data)
{
    PendingCheck *pending = data;
    const Probe *probe = pending->run->probe;

    provisioner_check_erasure(pending->provisioner, probe->identity, probe->lun, on_checked, pending);
}

/* The agent's own check, by a provisioner that only looks. */
static int look_alone(ManualWipe *run, KubeClient *client, GError **error)
{
    const AgentClient *agent = &run->options->agent;
    g_autoptr(Settings) settings = agent->settings ? settings_ref(agent->settings) : settings_new();
    g_autoptr(json_object) listing = json_object_new_object();
    g_autofree char *node = g_ascii_strdown(run->options->node_name ?: g_get_host_name(), -1);
    const ProvisionerOptions look = {
        .client = client,
        .read_only = true,
        .node_name = node,
        .state_dir = agent->state_dir,
        .state_dirs = agent->settings ? NULL : agent->dirs,
    };
    PendingCheck pending = { run, provisioner_new(&look, settings, error), error };

    if (!pending.provisioner)
        return -1;
    ask_provisioner(&pending);
    while (!pending.done)
        g_main_context_iteration(NULL, TRUE);
    provisioner_close(pending.provisioner);
    run->basis = client ? "none found, but the cluster has no PV on it"
                 : *agent->dirs
                     ? "none found, and its records have no PV on it"
                     : "none found, nor its records or cluster, so nothing tells whether it is a PV";
    csi_node_describe_records(settings, listing);
    return *error ? -1 : refuse_csi(listing, run->probe, error);
}

static int check_alone(ManualWipe *run, GError **error)
{
    const char *kubeconfig = run->options->kubeconfig;

    if (!kubeconfig || !*kubeconfig)
        kubeconfig = g_file_test(HOST_KUBECONFIG, G_FILE_TEST_EXISTS) ? HOST_KUBECONFIG : NULL;
    bool in_cluster = !run->options->standalone && (kubeconfig || g_getenv("KUBERNETES_SERVICE_HOST"));

    log_configure(LOG_LEVEL_ERROR, false);
    KubeClient *client = in_cluster ? kube_client_new(kubeconfig, error) : NULL;
    bool cut_off = in_cluster && !client;
    int result = cut_off ? -1 : look_alone(run, client, error);

    log_configure(LOG_LEVEL_INFO, false);
    g_clear_pointer(&client, kube_client_free);
    if (cut_off || g_error_matches(*error, DW_ERROR, EHOSTUNREACH))
        g_prefix_error(error,
                       "no agent runs and the cluster cannot be asked (see --kubeconfig and --node-name, or "
                       "give --standalone if this machine has left it): ");
    return result;
}

/* The running agent says whether the device may be erased; if there is none, a look at its records and at the
 * cluster does. */
static int check_unclaimed(ManualWipe *run, GError **error)
{
    g_autoptr(GError) failure = NULL;

    if (pools_refuse_erasure(run->probe->devno, &failure) == 0 && ask_agent(run, &failure) == 0)
        return 0;
    if (g_error_matches(failure, DW_ERROR, ENOTCONN)) {
        g_clear_error(&failure);
        if (check_alone(run, &failure) == 0)
            return 0;
    }
    return dw_fail(error, EBUSY, "%s is not erased: %s", run->probe->device, failure->message);
}

/* A Job has the agent's word in place of a check of its own. */
static int check(ManualWipe *run, GError **error)
{
    const WipeOptions *options = run->options;
    const Probe *probe = run->probe;
    const char *token = g_getenv(CLEARANCE_VARIABLE);

    if (options->expected && identity_match(probe->identity, options->expected) == IDENTITY_DIFFERENT)
        return dw_fail(error, ESTALE, "%s is %s, not %s", probe->device, probe->identity->id,
                       options->expected->id);
    if (!options->expected || !token)
        return check_unclaimed(run, error);
    /* guard: job-clearance */
    if (clearance_await(options->device, token, error) < 0)
        return -1;
    return 0;
}

#define WIDEST_BAR 40
#define WIDEST_TEXT 46

char *progress_bar_update(ProgressBar *bar, const WipeProgress *progress, int64_t now, unsigned columns)
{
    GString *line = g_string_new(NULL);
    uint64_t done = MIN(progress->done, progress->total);

    wipe_rate_update(bar, progress, now);
    g_string_append_printf(line, "%-10s", progress->phase);
    if (progress->total > 0) {
        double share = (double)done / (double)progress->total;
        int width = CLAMP((int)columns - WIDEST_TEXT - 1, 0, WIDEST_BAR);

        for (int i = 0; i < width; i++)
            g_string_append_c(line, i == 0                     ? '['
                                    : i == width - 1           ? ']'
                                    : i <= share * (width - 2) ? '#'
                                                               : '-');
        g_string_append_printf(line, " %3d%%", (int)(share * 100));
    }
    if (bar->rate >= 1) {
        g_autofree char *rate = text_size((uint64_t)bar->rate);
        uint64_t left = wipe_rate_seconds_left(bar, progress);

        g_string_append_printf(line, "  %s/s  %" PRIu64 ":%02u:%02u left", rate, left / 3600,
                               (unsigned)(left / 60 % 60), (unsigned)(left % 60));
    }
    return g_string_free(g_string_truncate(line, MAX(columns, 1) - 1), FALSE);
}

static void on_progress(const WipeProgress *progress, void *data)
{
    ManualWipe *run = data;
    struct winsize window = { 0 };

    /* A command's output needs the line for itself. */
    if (!run->on_terminal || run->options->spec.method == WIPE_COMMAND)
        return;
    (void)ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    g_autofree char *line =
        progress_bar_update(&run->bar, progress, g_get_monotonic_time(), window.ws_col ? window.ws_col : 80);

    /* The cursor goes back to the start, so that a log line replaces the bar. */
    (void)fprintf(stderr, CLEAR_LINE "%s\r", line);
}

static json_object *make_receipt(const ManualWipe *run, json_object *report)
{
    json_object *receipt = json_copy(report);

    json_set_number(receipt, "version", RECEIPT_VERSION);
    json_set_text(receipt, "node", text_from_env("MY_NODE_NAME") ?: g_get_host_name());
    json_set_text(receipt, "entry", run->options->device);
    json_set_text(receipt, "device", run->probe->device);
    json_set(receipt, "identity", identity_to_json(run->probe->identity));
    json_set_text(receipt, "trigger", "order");
    json_set_text(receipt, "claim", run->claim);
    return receipt;
}

/* Only where an agent has been: the provisioner that we replace turns unready on a new state directory. */
static void keep_receipt(char **dirs, json_object *receipt)
{
    g_autoptr(GError) error = NULL;

    while (*dirs && !g_file_test(*dirs, G_FILE_TEST_IS_DIR))
        dirs++;
    if (*dirs && receipts_append(*dirs, receipt, &error) < 0)
        log_warning("%s", error->message);
}

static void on_finished(json_object *report, const GError *error, void *data)
{
    ManualWipe *run = data;

    run->wipe = NULL;
    if (run->on_terminal)
        (void)fputs(CLEAR_LINE, stderr);
    if (error) {
        run->status = command_fail(EXIT_FAILURE, "%s%s", error->message,
                                   error->code == ECANCELED ? "; it may be partly erased" : "");
        return;
    }
    g_autoptr(json_object) receipt = make_receipt(run, report);
    g_autofree char *size = text_size(json_number(report, "bytes"));
    g_autofree char *verified = text_size(json_number(report, "verification", "bytes"));

    /* A Job's agent keeps the receipt. */
    if (!run->options->expected)
        keep_receipt(run->options->agent.dirs, receipt);
    if (run->options->json)
        (void)puts(json_format(receipt));
    else
        (void)printf("Wiped %s (%s) by %s in %s s; verification: %s, %s read back.\n", run->probe->device,
                     size, json_text(report, "method"), json_format(json_at(report, "seconds")),
                     json_text(report, "verification", "level"), verified);
    if (fflush(stdout) != 0 || ferror(stdout))
        run->status = command_fail(EXIT_FAILURE, "%s is wiped, but its receipt cannot be written: %s",
                                   run->probe->device, g_strerror(errno));
}

static gboolean on_signal(void *data)
{
    ManualWipe *run = data;

    if (run->wipe)
        wipe_cancel(run->wipe);
    return G_SOURCE_CONTINUE;
}

/* Returns the exit status. */
static int check_and_wipe(Host *host, ManualWipe *run)
{
    static const WipeHandlers handlers = { .progress = on_progress, .finished = on_finished };
    const WipeOptions *options = run->options;
    g_autoptr(GError) error = NULL;

    /* The agent is asked first: looking for a holder takes the claim, which could fail a pod's mount. */
    if (refuse_unfit(options, run->probe, &error) < 0 || check(run, &error) < 0 ||
        (!options->yes && usage_check_device(host, options->device, &error) < 0))
        return command_fail(EXIT_FAILURE, "%s", error->message);
    show(host, run);
    if (!options->yes && !isatty(STDIN_FILENO))
        return command_fail(EXIT_USAGE, "there is no terminal to ask on; pass --yes to erase %s",
                            run->probe->device);
    /* A question can stay open for long enough for the disk to be published. */
    if (!options->yes && (confirm(&error) < 0 || check(run, &error) < 0))
        return command_fail(EXIT_FAILURE, "%s", error->message);
    /* Without --expect-identity, the disk to expect is the one that was shown. */
    WipeRequest request = { options->device, options->expected ?: run->probe->identity, &options->spec };
    guint interrupt = g_unix_signal_add(SIGINT, on_signal, run);
    guint terminate = g_unix_signal_add(SIGTERM, on_signal, run);

    run->wipe = wipe_start(&request, &handlers, run);
    while (run->wipe)
        (void)g_main_context_iteration(NULL, TRUE);
    (void)g_source_remove(interrupt);
    (void)g_source_remove(terminate);
    return run->status;
}

int command_wipe(int argc, char **argv)
{
    g_auto(WipeOptions) options = { 0 };
    g_autoptr(Host) host = host_new();
    g_autoptr(GError) error = NULL;

    (void)signal(SIGTERM, give_up);
    (void)signal(SIGINT, give_up);
    if (wipe_options_parse(argc, argv, &options, &error) < 0 ||
        agent_client_locate_optional(&options.agent, options.device, &error) < 0)
        return command_usage(error);
    g_autoptr(Probe) probe = probe_entry(host, options.device, 0);
    ManualWipe run = { &options, probe, .on_terminal = isatty(STDERR_FILENO) };
    int status = check_and_wipe(host, &run);

    g_free(run.claim);
    return status;
}
