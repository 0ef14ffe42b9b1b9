/* Usage: kube_driver [KUBECONFIG]
 * Drives lib/kube for tests/e2e/test_kube_*.py: a JSON command on each line of the input, and a JSON line of
 * output for each callback. It stops at the end of its input. */
#include "lib/base/text.h"
#include "lib/kube/cache.h"
#include "lib/kube/election.h"
#include "lib/kube/events.h"
#include "lib/kube/list.h"
#include "lib/kube/watch.h"

#include <stdio.h>

typedef struct {
    json_object *command;
    KubeWatch *watch;
    KubeCache *cache;
    uint64_t items;
} Job;

static KubeClient *client;
static KubeEvents *events;
static GHashTable *jobs; /* by id */
static GMainLoop *loop;
static KubeElection *election;

static void run(json_object *command);

static void free_job(void *data)
{
    Job *job = data;

    kube_watch_free(job->watch);
    kube_cache_free(job->cache);
    json_object_put(job->command);
    g_free(job);
}

static void shut_down(void)
{
    g_main_loop_quit(loop);
    /* Releasing a Lease needs the client, and must not happen in a callback. */
    if (election)
        return;
    g_hash_table_remove_all(jobs);
    g_clear_pointer(&events, kube_events_free);
    g_clear_pointer(&client, kube_client_free);
}

/* A command's "on" maps the name of a callback to a command that is run from inside it. */
static void report(Job *job, const char *what, json_object *object, const GError *error)
{
    g_autoptr(json_object) line = json_object_new_object();
    g_autoptr(json_object) reaction = job ? json_object_get(json_at(job->command, "on", what)) : NULL;

    json_set_text(line, "id", job ? json_text(job->command, "id") : "client");
    json_set_text(line, "what", what);
    json_set(line, "object", json_object_get(object));
    json_set_number(line, "usec", (uint64_t)g_get_monotonic_time());
    if (error) {
        json_set_number(line, "code", (uint64_t)error->code);
        json_set_text(line, "error", error->message);
    }
    (void)puts(json_format(line));
    (void)fflush(stdout);
    if (reaction)
        run(reaction);
}

static void on_attempt(const char *verb, const char *resource, int status, double seconds G_GNUC_UNUSED,
                       void *data G_GNUC_UNUSED)
{
    g_autoptr(json_object) attempt = json_object_new_object();

    json_set_text(attempt, "verb", verb);
    json_set_text(attempt, "resource", resource);
    json_set_number(attempt, "status", (uint64_t)status);
    report(NULL, "attempt", attempt, NULL);
}

static void on_reply(json_object *object, const GError *error, void *data)
{
    report(data, "done", object, error);
}

static void on_item(json_object *item, void *data)
{
    Job *job = data;

    job->items++;
    if (!json_flag(job->command, "quiet"))
        report(job, "listed", item, NULL);
}

static void on_list_done(const char *resource_version, const GError *error, void *data)
{
    Job *job = data;
    g_autoptr(json_object) summary = json_object_new_object();

    json_set_text(summary, "version", resource_version);
    json_set_number(summary, "items", job->items);
    report(job, "done", summary, error);
}

static void on_changed(json_object *object, void *data)
{
    report(data, "changed", object, NULL);
}

static void on_deleted(json_object *object, void *data)
{
    report(data, "deleted", object, NULL);
}

static void on_listing(void *data)
{
    report(data, "listing", NULL, NULL);
}

static void on_synced(void *data)
{
    report(data, "synced", NULL, NULL);
}

static void on_failed(const GError *error, void *data)
{
    report(data, "failed", NULL, error);
}

static bool is_wanted(json_object *object, void *data G_GNUC_UNUSED)
{
    return !json_at(object, "data", "unwanted");
}

static void on_cached(const char *key, json_object *before, json_object *after, void *data)
{
    g_autoptr(json_object) change = json_object_new_object();

    json_set_text(change, "key", key);
    json_set(change, "before", json_object_get(before));
    json_set(change, "after", json_object_get(after));
    json_set(change, "all", kube_cache_list(((Job *)data)->cache));
    report(data, "changed", change, NULL);
}

static void on_election(void *data)
{
    report(data, kube_election_leads(election) ? "leads" : "follows", NULL, kube_election_error(election));
}

static void start_job(json_object *command, const char *op)
{
    static const KubeListHandlers list = { on_item, on_list_done };
    static const KubeWatchHandlers watch = {
        on_changed, on_deleted, on_listing, on_item, on_synced, on_failed
    };
    static const KubeField fields[] = { { { "data", "kept" } }, { { 0 } } };
    static const KubeCacheType cache = { fields, is_wanted, on_cached, on_listing, on_synced, on_failed };
    KubeElectionTiming timing = { json_number(command, "lease_seconds"), json_number(command, "renew_ms"),
                                  json_number(command, "retry_ms") };
    KubeTarget target = { "/api/v1", json_text(command, "resource"), json_text(command, "namespace"),
                          json_text(command, "name"), json_text(command, "labels") };
    KubeDeletion deletion = { json_text(command, "uid"), json_text(command, "version"),
                              json_text(command, "propagation") };
    json_object *body = json_at(command, "body");
    Job *job = g_new0(Job, 1);

    job->command = json_object_get(command);
    g_hash_table_replace(jobs, g_strdup(json_text(command, "id")), job);
    if (text_equal(op, "get"))
        kube_get(client, &target, on_reply, job);
    else if (text_equal(op, "create"))
        kube_create(client, &target, body, on_reply, job);
    else if (text_equal(op, "update"))
        kube_update(client, &target, body, on_reply, job);
    else if (text_equal(op, "patch"))
        kube_patch(client, &target, body, on_reply, job);
    else if (text_equal(op, "delete"))
        kube_delete(client, &target, &deletion, on_reply, job);
    else if (text_equal(op, "list"))
        kube_list(client, &target, &list, job);
    else if (text_equal(op, "watch"))
        job->watch = kube_watch_new(client, &target, json_text(command, "version"), &watch, job);
    else if (text_equal(op, "cache"))
        job->cache = kube_cache_new(client, &target, &cache, job);
    else if (text_equal(op, "elect"))
        election = kube_election_new(client, target.namespace, target.name, timing, on_election, job);
    else
        g_error("unknown op %s", op);
}

static void set_time(unsigned *field, json_object *command, const char *key)
{
    if (json_number(command, key))
        *field = (unsigned)json_number(command, key);
}

static void run(json_object *command)
{
    const char *op = json_text(command, "op");

    if (text_equal(op, "timing")) {
        set_time(&kube_client_timing(client)->request_ms, command, "request_ms");
        set_time(&kube_client_timing(client)->plugin_ms, command, "plugin_ms");
        set_time(&kube_client_timing(client)->silence_ms, command, "silence_ms");
        set_time(&kube_client_timing(client)->watch_ms, command, "watch_ms");
    } else if (text_equal(op, "event")) {
        KubeEvent event = { json_text(command, "kind"),   json_text(command, "name"),
                            json_text(command, "uid"),    json_flag(command, "warning"),
                            json_text(command, "reason"), json_text(command, "message") };

        kube_events_emit(events, &event);
    } else if (text_equal(op, "unwatch")) {
        g_hash_table_remove(jobs, json_text(command, "watch"));
    } else if (text_equal(op, "quit")) {
        shut_down();
    } else {
        start_job(command, op);
    }
}

static gboolean on_input(GIOChannel *input, GIOCondition condition G_GNUC_UNUSED, void *data G_GNUC_UNUSED)
{
    g_autofree char *line = NULL;
    size_t length = 0;

    if (!client)
        return G_SOURCE_REMOVE;
    if (g_io_channel_read_line(input, &line, &length, NULL, NULL) != G_IO_STATUS_NORMAL) {
        shut_down();
        return G_SOURCE_REMOVE;
    }
    g_autoptr(json_object) command = json_parse(line, length, NULL);

    run(command);
    return G_SOURCE_CONTINUE;
}

int main(int argc, char **argv)
{
    g_autoptr(GIOChannel) input = g_io_channel_unix_new(0);
    g_autoptr(GError) error = NULL;

    client = kube_client_new(argc > 1 ? argv[1] : NULL, &error);
    if (!client) {
        (void)fprintf(stderr, "%s\n", error->message);
        return 2;
    }
    kube_client_observe(client, on_attempt, NULL);
    events = kube_events_new(client, "kube-driver", "some-node");
    jobs = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, free_job);
    loop = g_main_loop_new(NULL, FALSE);
    g_io_add_watch(input, G_IO_IN | G_IO_HUP, on_input, NULL);
    g_main_loop_run(loop);
    g_clear_pointer(&election, kube_election_free);
    shut_down();
    g_main_loop_unref(loop);
    g_hash_table_unref(jobs);
    return 0;
}
