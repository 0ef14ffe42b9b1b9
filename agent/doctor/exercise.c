#include "agent/doctor/exercise.h"

#include "lib/base/text.h"
#include "provisioner/csi/volumes.h"

#include <stdio.h>
#include <string.h>

#define SCRATCH "diskwarden-doctor"
#define NAME_DIGITS 12
#define SIZE_STEP (UINT64_C(64) << 20) /* which a back end rounds up to its own */
#define RESERVED "csi.storage.k8s.io/"
#define FIX_STEP "do as the message says; if the server is in order, attach this report to a bug"

typedef struct {
    const ExercisePlan *plan;
    const char *name;
    char *snapshot_name;
    json_object *parameters, *record;
    VolumeCapability capability;

    TimedServer *server;
    CsiController controller;
    json_object *requests; /* of the step that is running */

    char *handle, *snapshot;
    uint64_t size;
    bool volume_may_exist, snapshot_may_exist;
} Exercise;

/* Returns a new text that says what it has shown, or NULL. */
typedef char *ExerciseStep(Exercise *run, Call *call, GError **error);

static json_object *seconds_of(double seconds)
{
    g_autofree char *text = g_strdup_printf("%.3f", seconds);

    return json_object_new_double_s(seconds, text);
}

static void observe(const char *operation, bool failed, double seconds, void *data)
{
    json_object *row = json_append(((Exercise *)data)->requests);

    json_set_text(row, "operation", operation);
    json_set_flag(row, "failed", failed);
    json_set(row, "seconds", seconds_of(seconds));
}

/* A server whose calls have been ended serves no more, so the clean-up gets a new one. */
static int connect_anew(Exercise *run, GError **error)
{
    DriverOptions options = run->plan->options;

    options.observe = observe;
    options.data = run;
    timed_server_close(run->server);
    run->server = timed_server_open(run->plan->driver, &options, run->plan->timeout_usec, error);
    run->controller.driver = run->plan->driver;
    run->controller.server = run->server ? run->server->self : NULL;
    return run->server ? 0 : -1;
}

static bool take_step(Exercise *run, const char *name, ExerciseStep *step)
{
    json_object *row = json_append(json_list(run->record, "steps"));
    gint64 start = g_get_monotonic_time();
    g_autoptr(GError) error = NULL;
    g_autoptr(Call) call = call_new(0);

    json_set_text(row, "name", name);
    run->requests = json_list(row, "requests");

    g_autofree char *shown = step(run, call, &error);
    double seconds = (double)(g_get_monotonic_time() - start) / G_TIME_SPAN_SECOND;
    bool late = run->server && g_atomic_int_get(&run->server->cut) && interruptions() < 2;

    json_set_flag(row, "ok", shown != NULL);
    json_set(row, "seconds", seconds_of(seconds));
    if (shown) {
        check_pass(run->plan->checks, "exercise", "%s: %s (%.2f s, %zu requests)", name, shown, seconds,
                   json_length(run->requests));
        return true;
    }
    g_autofree char *message = g_utf8_make_valid(error->message, -1);

    json_set_text(row, "error", message);
    check_fail(run->plan->checks, "exercise",
               late ? "check the server, or give a longer --timeout" : FIX_STEP,
               "%s: %s%s (%.2f s, %zu requests)", name, late ? "no answer within the timeout: " : "", message,
               seconds, json_length(run->requests));
    return false;
}

/* An answer is not believed until the server shows it. */
static char *confirm_size(Exercise *run, Call *call, uint64_t least, GError **error)
{
    const RemoteVolume *volume = controller_get(&run->controller, call, run->handle, error);

    if (!volume)
        return NULL;
    g_autofree char *size = text_size(volume->size), *wanted = text_size(least);

    run->size = volume->size;
    if (volume->trouble)
        (void)grpc_fail(error, GRPC_INTERNAL, "%s: %s", run->handle, volume->trouble);
    else if (volume->size < least)
        (void)grpc_fail(error, GRPC_INTERNAL, "%s has %s, and should have %s", run->handle, size, wanted);
    else
        return g_strdup_printf("%s has %s", run->handle, size);
    return NULL;
}

static char *create(Exercise *run, Call *call, GError **error)
{
    CreateRequest request = {
        run->name, { SIZE_STEP }, .parameters = run->parameters, .topologies = run->plan->facts->topologies
    };

    run->volume_may_exist = true;
    const RemoteVolume *volume = controller_create(
        &run->controller, call, request, (const VolumeCapability *const[]){ &run->capability, NULL }, error);

    if (!volume)
        return NULL;
    run->handle = g_strdup(volume->handle);
    json_set_text(run->record, "volume", run->handle);
    return confirm_size(run, call, SIZE_STEP, error);
}

static char *grow(Exercise *run, Call *call, GError **error)
{
    const SizeRange range = { run->size + SIZE_STEP };
    uint64_t size;

    return controller_expand(&run->controller, call, run->handle, &range, &run->capability, &size, error) < 0
               ? NULL
               : confirm_size(run, call, range.required, error);
}

/* Fails unless the server lists that many under the snapshot's handle. */
static int confirm_snapshots(Exercise *run, Call *call, unsigned count, GError **error)
{
    g_autoptr(GPtrArray) found =
        run->server->ops->list_snapshots(run->server->self, call, run->snapshot, NULL, error);

    if (found && found->len != count)
        return grpc_fail(error, GRPC_INTERNAL, "the server %s %s", count ? "does not list" : "still lists",
                         run->snapshot);
    return found ? 0 : -1;
}

static char *take_snapshot(Exercise *run, Call *call, GError **error)
{
    run->snapshot_may_exist = true;
    const RemoteSnapshot *taken =
        controller_snapshot(&run->controller, call, run->snapshot_name, run->handle, NULL, error);

    if (!taken)
        return NULL;
    run->snapshot = g_strdup(taken->handle);
    return confirm_snapshots(run, call, 1, error) < 0 ? NULL : g_strdup_printf("%s is listed", run->snapshot);
}

static char *delete_snapshot(Exercise *run, Call *call, GError **error)
{
    if (controller_delete_snapshot(&run->controller, call, run->snapshot, error) < 0 ||
        confirm_snapshots(run, call, 0, error) < 0)
        return NULL;
    run->snapshot_may_exist = false;
    return g_strdup("it is gone");
}

static int confirm_gone(Exercise *run, Call *call, GError **error)
{
    g_autoptr(GError) cause = NULL;

    if (controller_get(&run->controller, call, run->handle, &cause))
        return grpc_fail(error, GRPC_INTERNAL, "the server still has %s", run->handle);
    return cause->code == GRPC_NOT_FOUND ? 0 : pass_on(&cause, error);
}

static char *delete_volume(Exercise *run, Call *call, GError **error)
{
    if (controller_delete(&run->controller, call, run->handle, error) < 0 ||
        confirm_gone(run, call, error) < 0)
        return NULL;
    run->volume_may_exist = false;
    return g_strdup("it is gone");
}

/* Without the volume's handle, the snapshot is known only by its name, with which its own handle ends. */
static int discard_snapshot(Exercise *run, Call *call, GError **error)
{
    const VolumeOps *ops = run->server->ops;

    if (run->handle)
        return ops->discard_snapshot(run->server->self, call, run->snapshot_name, run->handle, error);
    g_autoptr(GPtrArray) all = ops->list_snapshots(run->server->self, call, NULL, NULL, error);

    for (guint i = 0; all && i < all->len; i++) {
        const RemoteSnapshot *snapshot = all->pdata[i];

        /* guard: doctor-own-snapshot */
        if (!g_str_has_suffix(snapshot->handle, run->snapshot_name))
            continue;
        return controller_delete_snapshot(&run->controller, call, snapshot->handle, error);
    }
    return all ? 0 : -1;
}

static char *clean_up(Exercise *run, Call *call, GError **error)
{
    if (connect_anew(run, error) < 0 || (run->snapshot_may_exist && discard_snapshot(run, call, error) < 0) ||
        run->server->ops->discard(run->server->self, call, run->name, run->parameters, true, error) < 0 ||
        (run->handle && confirm_gone(run, call, error) < 0))
        return NULL;
    run->volume_may_exist = run->snapshot_may_exist = false;
    return g_strdup_printf("nothing of %s is on the server", run->name);
}

/* As a provisioner hands them on. A config's templates may need a claim's names. */
static json_object *scratch_parameters(json_object *of_class, const char *name)
{
    json_object *parameters = json_object_new_object();

    if (json_object_is_type(of_class, json_type_object)) {
        json_object_object_foreach (of_class, key, value)
            if (!g_str_has_prefix(key, RESERVED))
                json_set_text(parameters, key, json_as_text(value));
    }
    json_set_text(parameters, RESERVED "pv/name", name);
    json_set_text(parameters, RESERVED "pvc/name", name);
    json_set_text(parameters, RESERVED "pvc/namespace", SCRATCH);
    return parameters;
}

static Exercise begin(const ExercisePlan *plan, const char *name)
{
    Exercise run = { plan,
                     name,
                     g_strconcat(name, "-snapshot", NULL),
                     scratch_parameters(plan->parameters, name),
                     json_child(plan->checks->report, "exercise"),
                     { ACCESS_SINGLE_NODE_WRITER, .mount = true,
                       .fs_type = json_text(plan->parameters, RESERVED "fstype") } };

    json_set_text(run.record, "name", name);
    json_set(run.record, "parameters", run.parameters);
    interruptions_catch();
    return run;
}

/* `in_doubt`: a request was given up, and the server may carry it out after the clean-up has looked. */
static void end(Exercise *run, bool in_doubt)
{
    g_autofree char *fix = g_strdup_printf(
        "when the server answers, run this again with --clean-up %s in place of --exercise", run->name);

    if (run->volume_may_exist && interruptions() < 2)
        (void)take_step(run, "clean up", clean_up);
    json_set_flag(run->record, "cleanedUp", !run->volume_may_exist);
    if (run->volume_may_exist)
        check_fail(run->plan->checks, "leftover", fix, "the scratch volume %s%s may be left on the server",
                   run->name, run->snapshot_may_exist ? " and its snapshot" : "");
    else if (in_doubt)
        check_warn(run->plan->checks, "leftover", fix,
                   "a request was not answered in time, and the server may yet make %s", run->name);
    timed_server_close(run->server);
    g_free(run->snapshot_name);
    g_free(run->handle);
    g_free(run->snapshot);
}

void exercise_run(const ExercisePlan *plan)
{
    bool snapshots = plan->driver->volumes->snapshot != NULL;
    const struct {
        const char *name;
        ExerciseStep *step;
    } steps[] = {
        { "create", create },
        { "grow", grow },
        { "snapshot", snapshots ? take_snapshot : NULL },
        { "delete snapshot", snapshots ? delete_snapshot : NULL },
        { "delete", delete_volume },
    };
    g_autofree char *random = g_uuid_string_random(), *digits = short_hash(random, NAME_DIGITS);
    g_autofree char *name = g_strconcat(SCRATCH "-", digits, NULL);
    g_autoptr(GError) error = NULL;
    Exercise run = begin(plan, name);
    bool going = connect_anew(&run, &error) == 0;

    if (!going)
        check_fail(plan->checks, "config", "correct it", "%s", error->message);
    /* For whoever has to clean up after a kill -9. */
    (void)fflush(stdout);
    (void)fprintf(stderr, "The scratch volume is %s.\n", name);
    for (size_t i = 0; i < G_N_ELEMENTS(steps); i++) {
        /* A step that has begun is finished: the clean-up could overtake a request that was given up. */
        if (going && interruptions() > 0) {
            check_fail(plan->checks, "exercise", "run it again", "interrupted by a signal");
            going = false;
        }
        if (steps[i].step && going)
            going = take_step(&run, steps[i].name, steps[i].step);
        else if (steps[i].step)
            check_omit(plan->checks, "exercise", "%s", steps[i].name);
    }
    if (going && plan->facts->growth)
        check_omit(plan->checks, "exercise", "the growth itself: %s", plan->facts->growth);
    end(&run, !run.handle && run.server && g_atomic_int_get(&run.server->cut));
}

bool exercise_is_scratch_name(const char *name)
{
    return g_regex_match_simple("^" SCRATCH "-[0-9a-f]{" G_STRINGIFY(NAME_DIGITS) "}$", name,
                                G_REGEX_DOLLAR_ENDONLY, 0);
}

void exercise_clean_up(const ExercisePlan *plan, const char *name)
{
    Exercise run = begin(plan, name);

    run.volume_may_exist = true;
    run.snapshot_may_exist = plan->driver->volumes->snapshot != NULL;
    end(&run, false);
}

void exercise_print(json_object *report)
{
    json_object *record = json_at(report, "exercise"), *versions = json_at(report, "versions");

    if (!json_at(record, "steps"))
        return;
    (void)putchar('\n');
    print_line("Versions: diskwarden %s; server: %s; kubelet: %s", json_text(versions, "diskwarden"),
               json_text(versions, "server") ?: "unknown", json_text(versions, "kubelet") ?: "unknown");
    print_line("Parameters: %s", json_format(json_at(record, "parameters")));
    json_each (step, json_at(record, "steps")) {
        print_line("Requests to %s:", json_text(step, "name"));
        json_each (request, json_at(step, "requests"))
            print_line("  %8.3f s  %s%s", json_object_get_double(json_at(request, "seconds")),
                       json_text(request, "operation"), json_flag(request, "failed") ? " (failed)" : "");
    }
}
