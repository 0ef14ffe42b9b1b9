#include "agent/commands/wipe_run.h"

#include "agent/commands/commands.h"
#include "agent/commands/progress_bar.h"
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "provisioner/local/receipts.h"

#include <glib-unix.h>
#include <stdio.h>
#include <sys/ioctl.h>

#define CLEAR_LINE "\r\033[K"

typedef struct {
    const WipeOptions *options;
    const Probe *probe;
    const char *claim;
    char **state_dirs; /* NULL in a Job, whose agent keeps the receipt */
    Wipe *wipe;        /* NULL once it has finished */
    bool on_terminal;
    ProgressBar bar;
    int status;
} Run;

static void on_progress(const WipeProgress *progress, void *data)
{
    Run *run = data;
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

static json_object *make_receipt(const Run *run, json_object *report)
{
    json_object *receipt = json_copy(report);
    const char *node = g_getenv("MY_NODE_NAME");

    json_set_number(receipt, "version", RECEIPT_VERSION);
    json_set_text(receipt, "node", node && *node ? node : g_get_host_name());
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

    while (dirs && *dirs && !g_file_test(*dirs, G_FILE_TEST_IS_DIR))
        dirs++;
    if (dirs && *dirs && receipts_append(*dirs, receipt, &error) < 0)
        log_warning("%s", error->message);
}

static void print_summary(const Run *run, json_object *report)
{
    g_autofree char *size = text_size(json_number(report, "bytes"));
    g_autofree char *verified = text_size(json_number(report, "verification", "bytes"));

    (void)printf("Wiped %s (%s) by %s in %s s; verification: %s, %s read back.\n", run->probe->device, size,
                 json_text(report, "method"), json_format(json_at(report, "seconds")),
                 json_text(report, "verification", "level"), verified);
}

static void on_finished(json_object *report, const GError *error, void *data)
{
    Run *run = data;

    run->wipe = NULL;
    if (run->on_terminal)
        (void)fputs(CLEAR_LINE, stderr);
    if (error) {
        run->status = command_fail(EXIT_FAILURE, "%s%s", error->message,
                                   error->code == ECANCELED ? "; it may be partly erased" : "");
        return;
    }
    g_autoptr(json_object) receipt = make_receipt(run, report);

    keep_receipt(run->state_dirs, receipt);
    if (run->options->json)
        (void)puts(json_format(receipt));
    else
        print_summary(run, report);
    if (fflush(stdout) != 0 || ferror(stdout))
        run->status = command_fail(EXIT_FAILURE, "%s is wiped, but its receipt cannot be written: %s",
                                   run->probe->device, g_strerror(errno));
}

static gboolean on_signal(void *data)
{
    Run *run = data;

    if (run->wipe)
        wipe_cancel(run->wipe);
    return G_SOURCE_CONTINUE;
}

int wipe_in_foreground(const WipeOptions *options, const Probe *probe, const char *claim, char **dirs)
{
    static const WipeHandlers handlers = { .progress = on_progress, .finished = on_finished };
    /* Without --expect-identity, the disk to expect is the one that was shown. */
    WipeRequest request = { options->device, options->expected ? options->expected : probe->identity,
                            &options->spec };
    Run run = { options, probe, claim, dirs, .on_terminal = isatty(STDERR_FILENO) };
    guint interrupt = g_unix_signal_add(SIGINT, on_signal, &run);
    guint terminate = g_unix_signal_add(SIGTERM, on_signal, &run);

    run.wipe = wipe_start(&request, &handlers, &run);
    while (run.wipe)
        (void)g_main_context_iteration(NULL, TRUE);
    (void)g_source_remove(interrupt);
    (void)g_source_remove(terminate);
    return run.status;
}
