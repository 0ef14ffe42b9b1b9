/* wipe_start() for the end-to-end tests, with every event as a line of JSON. SIGTERM cancels.
 *
 *   wipe_driver '{"path", "method", "passes", "verify", "rateLimit", "checkpoint", "identityOf"}'
 *
 * The expected identity is that of the path "identityOf", by default "path". */
#include "cleaner/child.h"
#include "cleaner/wipe.h"
#include "lib/base/text.h"
#include "lib/block/probe.h"

#include <glib-unix.h>
#include <stdio.h>

static Wipe *wipe;

static void emit(const char *name, json_object *value)
{
    g_autoptr(json_object) event = json_object_new_object();

    json_set(event, name, value);
    (void)puts(json_format(event));
    (void)fflush(stdout);
}

static void on_progress(const WipeProgress *progress, void *data G_GNUC_UNUSED)
{
    json_object *value = json_object_new_object();

    json_set_text(value, "phase", progress->phase);
    json_set_number(value, "done", progress->done);
    json_set_number(value, "total", progress->total);
    emit("progress", value);
}

static void on_checkpoint(json_object *checkpoint, void *data G_GNUC_UNUSED)
{
    emit("checkpoint", json_object_get(checkpoint));
}

static void on_finished(json_object *report, const GError *error, void *data G_GNUC_UNUSED)
{
    json_object *value = report ? json_object_get(report) : json_object_new_object();

    if (error) {
        json_set_number(value, "errno", error->code);
        json_set_text(value, "message", error->message);
    }
    emit(report ? "report" : "error", value);
    wipe = NULL;
}

static gboolean on_signal(void *data G_GNUC_UNUSED)
{
    if (wipe)
        wipe_cancel(wipe);
    return G_SOURCE_CONTINUE;
}

int main(int argc, char **argv)
{
    static const WipeHandlers handlers = { on_progress, on_checkpoint, on_finished };

    if (argc > 1 && text_equal(argv[1], CHILD_COMMAND))
        return cleaner_child_main(argc - 1, argv + 1);
    g_autoptr(json_object) request = argc == 2 ? json_parse(argv[1], strlen(argv[1]), NULL) : NULL;
    const char *path = json_text(request, "path"), *other = json_text(request, "identityOf");
    g_autoptr(Host) host = host_new();
    g_autoptr(Probe) probe = path ? probe_entry(host, other ? other : path, 0) : NULL;
    WipeSpec spec = { .passes = json_number(request, "passes"),
                      .rate_limit = json_number(request, "rateLimit") };

    if (!probe || !probe->identity ||
        wipe_method_parse(json_text(request, "method"), &spec.method, NULL) < 0 ||
        wipe_verify_parse(json_text(request, "verify"), &spec.verify, NULL) < 0) {
        (void)fputs("bad arguments: see tests/drivers/wipe_driver.c\n", stderr);
        return 2;
    }
    (void)g_unix_signal_add(SIGTERM, on_signal, NULL);
    wipe = wipe_start(&(WipeRequest){ path, probe->identity, &spec, json_at(request, "checkpoint") },
                      &handlers, NULL);
    while (wipe)
        (void)g_main_context_iteration(NULL, TRUE);
    return 0;
}
