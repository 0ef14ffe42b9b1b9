#include "lib/kube/sync.h"

#include "lib/kube/call.h"
#include "lib/kube/list.h"
#include "lib/kube/path.h"

#define MAX_LOG_BYTES (256 << 10)
/* The end of a Call does not wake the main loop. */
#define CALL_POLL_MS 100

/* Ends a thread's wait when `done` is set or `sync` is interrupted, or at its ready time. */
typedef struct {
    GSource source;
    const bool *done; /* these three may be NULL */
    const KubeSync *sync;
    void (*then)(void *data);
    void *data;
    bool ended;
} WaitSource;

/* One request, on the stack of the thread that waits for it. */
typedef struct {
    const KubeSync *sync;
    KubeVerb verb;
    const KubeTarget *target;
    json_object *body;
    KubeKeep keep;
    const void *data;
    GString *log_path; /* of a request for text */

    KubeCall *call;
    KubeList *list;
    bool done;
    json_object *object;
    GString *text;
    GError *error;
} SyncRequest;

static GMutex mutex;
static GCond wait_ended;

static bool is_interrupted(const KubeSync *sync)
{
    return __atomic_load_n(&sync->interrupted, __ATOMIC_RELAXED) ||
           (sync->call && call_check(sync->call, NULL) < 0) || (sync->parent && is_interrupted(sync->parent));
}

static gboolean is_due(GSource *source, int *ret_timeout)
{
    const WaitSource *wait = (WaitSource *)source;

    *ret_timeout = wait->sync && wait->sync->call ? CALL_POLL_MS : -1;
    return (wait->done && *wait->done) || (wait->sync && is_interrupted(wait->sync));
}

/* A dispatch of its own, so that the client has dropped its references to an answer before another thread
 * gets that. */
static gboolean end_wait(GSource *source, GSourceFunc callback G_GNUC_UNUSED, void *unused G_GNUC_UNUSED)
{
    WaitSource *wait = (WaitSource *)source;

    if (wait->then)
        wait->then(wait->data);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&mutex);

    wait->ended = true;
    g_cond_broadcast(&wait_ended);
    return G_SOURCE_REMOVE;
}

static void await(const KubeSync *sync, const bool *done, bool interruptible, gint64 deadline,
                  void (*then)(void *data), void *data)
{
    static GSourceFuncs funcs = { .prepare = is_due, .dispatch = end_wait };
    g_autoptr(GSource) source = g_source_new(&funcs, sizeof(WaitSource));
    WaitSource *wait = (WaitSource *)source;

    *wait = (WaitSource){ *source, done, interruptible ? sync : NULL, then, data };
    g_source_set_ready_time(source, deadline ?: -1);
    g_source_attach(source, NULL);
    while (kube_call_on_main_thread(sync->client) && !wait->ended)
        g_main_context_iteration(NULL, TRUE);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&mutex);

    while (!wait->ended)
        g_cond_wait(&wait_ended, &mutex);
}

void kube_sync_clear(KubeSync *sync)
{
    g_clear_pointer(&sync->client, kube_client_free);
}

bool kube_sync_over(const KubeSync *sync)
{
    return is_interrupted(sync) || (sync->deadline && g_get_monotonic_time() >= sync->deadline);
}

bool kube_sync_pause(KubeSync *sync, unsigned ms)
{
    gint64 end = g_get_monotonic_time() + ms * G_TIME_SPAN_MILLISECOND;

    await(sync, NULL, true, MIN(end, sync->deadline ?: end), NULL, NULL);
    return !kube_sync_over(sync);
}

void kube_sync_invoke(KubeSync *sync, void (*function)(void *data), void *data)
{
    await(sync, &(bool){ true }, false, 0, function, data);
}

static void on_reply(json_object *object, const GError *error, void *data)
{
    SyncRequest *request = data;

    request->done = true;
    request->object = request->object ?: json_object_get(object);
    request->error = error ? g_error_copy(error) : NULL;
}

static void on_item(json_object *item, void *data)
{
    SyncRequest *request = data;
    json_object *kept = request->keep ? request->keep(item, request->data) : json_object_get(item);

    if (kept)
        (void)json_object_array_add(request->object, kept);
}

static void on_listed(const char *resource_version G_GNUC_UNUSED, const GError *error, void *request)
{
    on_reply(NULL, error, request);
}

static void on_text(const char *bytes, size_t length, void *data)
{
    GString *text = ((SyncRequest *)data)->text;

    g_string_append_len(text, bytes, (gssize)MIN(length, MAX_LOG_BYTES - text->len));
}

static void abandon(void *data)
{
    SyncRequest *request = data;

    if (request->done)
        return;
    kube_call_cancel(request->call);
    kube_list_cancel(request->list);
    request->done = true;
    request->error = g_error_new_literal(
        KUBE_ERROR, 0, is_interrupted(request->sync) ? "interrupted" : "API server: no answer in time");
}

static void start(void *data)
{
    SyncRequest *request = data;
    KubeClient *client = request->sync->client;

    if (kube_sync_over(request->sync))
        abandon(request);
    else if (request->verb == KUBE_LIST)
        request->list = kube_list_start(client, request->target, NULL,
                                        &(KubeListHandlers){ on_item, on_listed }, request);
    else if (request->text)
        request->call = kube_call_start(
            client, &(KubeRequest){ KUBE_GET, "pods/log", g_steal_pointer(&request->log_path) },
            &(KubeCallHandlers){ on_text, on_reply }, request);
    else
        request->call =
            kube_call_object(client, request->verb, request->target, request->body, on_reply, request);
}

static json_object *perform(KubeSync *sync, SyncRequest *request, GError **error)
{
    request->sync = sync;
    kube_sync_invoke(sync, start, request);
    await(sync, &request->done, request->verb == KUBE_GET || request->verb == KUBE_LIST, sync->deadline,
          abandon, request);
    if (!request->error)
        return request->object;
    json_object_put(request->object);
    g_propagate_error(error, request->error);
    return NULL;
}

json_object *kube_sync_get(KubeSync *sync, const KubeTarget *target, GError **error)
{
    return perform(sync, &(SyncRequest){ .verb = KUBE_GET, target }, error);
}

json_object *kube_sync_create(KubeSync *sync, const KubeTarget *target, json_object *object, GError **error)
{
    return perform(sync, &(SyncRequest){ .verb = KUBE_CREATE, target, object }, error);
}

json_object *kube_sync_update(KubeSync *sync, const KubeTarget *target, json_object *object, GError **error)
{
    return perform(sync, &(SyncRequest){ .verb = KUBE_UPDATE, target, object }, error);
}

json_object *kube_sync_patch(KubeSync *sync, const KubeTarget *target, json_object *patch, GError **error)
{
    return perform(sync, &(SyncRequest){ .verb = KUBE_PATCH, target, patch }, error);
}

int kube_sync_delete(KubeSync *sync, const KubeTarget *target, const KubeDeletion *deletion, GError **error)
{
    g_autoptr(GError) failure = NULL;
    g_autoptr(json_object) options = kube_delete_options(deletion);
    g_autoptr(json_object) answer =
        perform(sync, &(SyncRequest){ .verb = KUBE_DELETE, target, options }, &failure);

    if (answer || kube_error_is(failure, 404))
        return answer != NULL;
    g_propagate_error(error, g_steal_pointer(&failure));
    return -1;
}

json_object *kube_sync_list(KubeSync *sync, const KubeTarget *target, KubeKeep keep, const void *data,
                            GError **error)
{
    SyncRequest request = { .verb = KUBE_LIST, target, NULL, keep, data, .object = json_object_new_array() };

    return perform(sync, &request, error);
}

char *kube_sync_log(KubeSync *sync, const KubeTarget *pod, const char *container, bool previous,
                    unsigned lines, GError **error)
{
    g_autoptr(GString) text = g_string_new(NULL);
    GError *failure = NULL;
    GString *path = kube_path(pod, true);
    SyncRequest request = { .verb = KUBE_GET, .log_path = path, .text = text };

    if (path)
        g_string_append(path, "/log");
    kube_path_add(path, "container", container);
    kube_path_add(path, "previous", previous ? "true" : NULL);
    kube_path_add_number(path, "tailLines", lines);
    kube_path_add_number(path, "limitBytes", MAX_LOG_BYTES);
    (void)perform(sync, &request, &failure);
    if (request.log_path)
        g_string_free(request.log_path, TRUE);
    if (failure) {
        g_propagate_error(error, failure);
        return NULL;
    }
    /* The kubelet keeps one dead container of each name, and reports the loss of another with a 200. */
    if (!g_str_has_prefix(text->str, "unable to retrieve container logs for "))
        return g_utf8_make_valid(text->str, (gssize)text->len);
    g_set_error_literal(error, KUBE_ERROR, 404, "the node no longer has it");
    return NULL;
}
