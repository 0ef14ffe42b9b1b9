#include "lib/kube/sync.h"

#include "lib/kube/call.h"
#include "lib/kube/list.h"
#include "lib/kube/path.h"

#define MAX_LOG_BYTES (256 << 10)

typedef struct {
    bool done;
    json_object *object;
    GError *error;
    GString *text;
    KubeKeep keep;
    const void *data;
} Answer;

void kube_sync_clear(KubeSync *sync)
{
    g_clear_pointer(&sync->client, kube_client_free);
}

bool kube_sync_over(const KubeSync *sync)
{
    return sync->interrupted || (sync->deadline && g_get_monotonic_time() >= sync->deadline);
}

static gboolean on_time(void *flag)
{
    *(bool *)flag = true;
    return G_SOURCE_CONTINUE;
}

static void run_until(const KubeSync *sync, const bool *done, gint64 deadline, bool interruptible)
{
    bool late = false;
    gint64 left_ms = CLAMP((deadline - g_get_monotonic_time()) / 1000 + 1, 0, G_MAXINT);
    guint timer = deadline ? g_timeout_add((guint)left_ms, on_time, &late) : 0;

    while (!late && !(done && *done) && !(interruptible && sync->interrupted))
        g_main_context_iteration(NULL, TRUE);
    g_clear_handle_id(&timer, g_source_remove);
}

bool kube_sync_pause(KubeSync *sync, unsigned ms, const bool *wake)
{
    gint64 end = g_get_monotonic_time() + ms * G_TIME_SPAN_MILLISECOND;

    run_until(sync, wake, sync->deadline ? MIN(end, sync->deadline) : end, true);
    return !kube_sync_over(sync);
}

static json_object *conclude(const KubeSync *sync, Answer *answer, GError **error)
{
    if (!answer->done)
        answer->error = g_error_new_literal(
            KUBE_ERROR, 0, sync->interrupted ? "interrupted" : "API server: no answer in time");
    if (!answer->error)
        return answer->object;
    json_object_put(answer->object);
    g_propagate_error(error, answer->error);
    return NULL;
}

static void on_reply(json_object *object, const GError *error, void *data)
{
    Answer *answer = data;

    answer->done = true;
    answer->object = json_object_get(object);
    answer->error = error ? g_error_copy(error) : NULL;
}

static void on_text(const char *bytes, size_t length, void *data)
{
    GString *text = ((Answer *)data)->text;

    g_string_append_len(text, bytes, (gssize)MIN(length, MAX_LOG_BYTES - text->len));
}

static void exchange(KubeSync *sync, const KubeRequest *request, Answer *answer)
{
    const KubeCallHandlers handlers = { answer->text ? on_text : NULL, on_reply };
    KubeCall *call = kube_call_start(sync->client, request, &handlers, answer);

    if (!kube_sync_over(sync))
        run_until(sync, &answer->done, sync->deadline, request->verb == KUBE_GET);
    if (!answer->done)
        kube_call_cancel(call);
}

static json_object *ask(KubeSync *sync, KubeVerb verb, const KubeTarget *target, json_object *body,
                        GError **error)
{
    Answer answer = { 0 };

    exchange(sync, &(KubeRequest){ verb, target->resource, kube_path(target, verb != KUBE_CREATE), body },
             &answer);
    return conclude(sync, &answer, error);
}

json_object *kube_sync_get(KubeSync *sync, const KubeTarget *target, GError **error)
{
    return ask(sync, KUBE_GET, target, NULL, error);
}

json_object *kube_sync_create(KubeSync *sync, const KubeTarget *target, json_object *object, GError **error)
{
    return ask(sync, KUBE_CREATE, target, object, error);
}

json_object *kube_sync_patch(KubeSync *sync, const KubeTarget *target, json_object *patch, GError **error)
{
    return ask(sync, KUBE_PATCH, target, patch, error);
}

int kube_sync_delete(KubeSync *sync, const KubeTarget *target, const KubeDeletion *deletion, GError **error)
{
    g_autoptr(GError) failure = NULL;
    g_autoptr(json_object) options = kube_delete_options(deletion);
    g_autoptr(json_object) answer = ask(sync, KUBE_DELETE, target, options, &failure);

    if (answer || kube_error_is(failure, 404))
        return answer != NULL;
    g_propagate_error(error, g_steal_pointer(&failure));
    return -1;
}

static void on_item(json_object *item, void *data)
{
    Answer *answer = data;
    json_object *kept = answer->keep ? answer->keep(item, answer->data) : json_object_get(item);

    if (kept)
        (void)json_object_array_add(answer->object, kept);
}

static void on_listed(const char *resource_version G_GNUC_UNUSED, const GError *error, void *data)
{
    Answer *answer = data;

    answer->done = true;
    answer->error = error ? g_error_copy(error) : NULL;
}

json_object *kube_sync_list(KubeSync *sync, const KubeTarget *target, KubeKeep keep, const void *data,
                            GError **error)
{
    Answer answer = { .object = json_object_new_array(), .keep = keep, .data = data };
    KubeList *list =
        kube_list_start(sync->client, target, 0, &(KubeListHandlers){ on_item, on_listed }, &answer);

    if (!kube_sync_over(sync))
        run_until(sync, &answer.done, sync->deadline, true);
    if (!answer.done)
        kube_list_cancel(list);
    return conclude(sync, &answer, error);
}

char *kube_sync_log(KubeSync *sync, const KubeTarget *pod, const char *container, bool previous,
                    unsigned lines, GError **error)
{
    g_autoptr(GString) text = g_string_new(NULL);
    Answer answer = { .text = text };
    GString *path = kube_path(pod, true);

    if (path)
        g_string_append(path, "/log");
    kube_path_add(path, "container", container);
    kube_path_add(path, "previous", previous ? "true" : NULL);
    kube_path_add_number(path, "tailLines", lines);
    kube_path_add_number(path, "limitBytes", MAX_LOG_BYTES);
    exchange(sync, &(KubeRequest){ KUBE_GET, "pods/log", path }, &answer);
    /* The kubelet keeps one dead container of each name, and reports the loss of another with a 200. */
    if (answer.done && !answer.error && g_str_has_prefix(text->str, "unable to retrieve container logs for "))
        answer.error = g_error_new_literal(KUBE_ERROR, 404, "the node no longer has it");
    if (answer.done && !answer.error)
        return g_utf8_make_valid(text->str, (gssize)text->len);
    (void)conclude(sync, &answer, error);
    return NULL;
}
