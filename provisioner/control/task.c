#include "provisioner/control/task.h"

#include "lib/base/log.h"
#include "provisioner/control/watches.h"

/* An object that the turn may change, and what the API server has of it. */
typedef struct {
    ObjectKind kind;
    json_object *object, *stored;
} ReadObject;

static void read_object_free(void *data)
{
    ReadObject *read = data;

    json_object_put(read->object);
    json_object_put(read->stored);
    g_free(read);
}

Task *task_new(ControlLoop *loop, const char *key)
{
    Control *control = loop->control;
    Task *task = g_new(Task, 1);

    *task = (Task){ loop,
                    loop->driver,
                    control->options.csi,
                    g_strdup(key),
                    { control->client, .call = call_new(0) },
                    .reads = g_ptr_array_new_with_free_func(read_object_free) };
    if (!control_is_agent(control))
        call_end_at(task->sync.call, kube_election_term(control->elections[loop->type->role]));
    return task;
}

void task_free(Task *task)
{
    call_free(task->operation);
    call_free(task->sync.call);
    g_ptr_array_unref(task->reads);
    g_clear_error(&task->error);
    g_free(task->failure_text);
    g_free(task->group);
    g_free(task->key);
    g_free(task);
}

static json_object *remember(Task *task, ObjectKind kind, json_object *object)
{
    if (object)
        g_ptr_array_add(task->reads,
                        g_memdup2(&(ReadObject){ kind, object, json_copy(object) }, sizeof(ReadObject)));
    return object;
}

static ReadObject *recall(const Task *task, json_object *object)
{
    for (guint i = 0; i < task->reads->len; i++)
        if (((ReadObject *)task->reads->pdata[i])->object == object)
            return task->reads->pdata[i];
    g_assert_not_reached();
}

json_object *task_get(Task *task, ObjectKind kind, const char *namespace, const char *name)
{
    KubeTarget target = object_target(kind, namespace, name);

    if (task->error || !csi_optional(name))
        return NULL;
    json_object *object = kube_sync_get(&task->sync, &target, &task->error);

    (void)kube_error_ignore(&task->error, 404);
    return remember(task, kind, object);
}

json_object *task_get_subject(Task *task, ObjectKind kind)
{
    const char *slash = strchr(task->key, '/');
    g_autofree char *namespace = slash ? g_strndup(task->key, (size_t)(slash - task->key)) : NULL;
    json_object *object = task_get(task, kind, namespace, slash ? slash + 1 : task->key);

    task->subject = task->subject ?: object;
    return object;
}

bool task_owns(const Task *task, json_object *object)
{
    const Control *control = task->loop->control;

    /* guard: agent-serves-its-own */
    if (control_is_agent(control) &&
        g_strcmp0(object_label(object, control_label(control)), control->options.node_value) != 0)
        return false;
    return true;
}

void task_set_subject(Task *task, json_object *object)
{
    task->subject = object;
}

json_object *task_list(Task *task, ObjectKind kind, const char *namespace, const char *labels)
{
    KubeTarget target = object_target(kind, namespace, NULL);

    target.labels = labels;
    json_object *list = task->error ? NULL : kube_sync_list(&task->sync, &target, NULL, NULL, &task->error);

    json_each (item, list)
        (void)remember(task, kind, json_object_get(item));
    return call_keep(task->sync.call, list, json_release);
}

/* `patch` is NULL to send the whole object. */
static void write_object(Task *task, ReadObject *read, const char *subresource, json_object *patch)
{
    KubeTarget target = object_target(read->kind, object_namespace(read->object), kube_name(read->object));

    target.subresource = subresource;
    if (patch)
        json_set_text(json_child(patch, "metadata"), "resourceVersion",
                      json_text(read->object, "metadata", "resourceVersion"));
    g_autoptr(json_object) written = patch
                                         ? kube_sync_patch(&task->sync, &target, patch, &task->error)
                                         : kube_sync_update(&task->sync, &target, read->object, &task->error);

    json_set_text(json_at(read->object, "metadata"), "resourceVersion",
                  json_text(written, "metadata", "resourceVersion"));
    /* Its deletion is another's write like any other. */
    if (kube_error_is(task->error, 404))
        task->error->code = 409;
}

int task_save(Task *task, json_object *object)
{
    if (task->error)
        return -1;
    ReadObject *read = recall(task, object);
    g_autoptr(json_object) changes = json_difference(read->stored, object);

    if (json_at(changes, "status")) {
        g_autoptr(json_object) patch = json_object_new_object();

        json_set(patch, "status", json_object_get(json_at(changes, "status")));
        json_unset(changes, "status");
        write_object(task, read, "status", patch);
    }
    if (changes && json_object_object_length(changes) > 0 && !task->error)
        write_object(task, read, NULL, object_kinds[read->kind].patched ? changes : NULL);
    if (changes && !task->error) {
        json_object_put(read->stored);
        read->stored = json_copy(object);
    }
    return task->error ? -1 : 0;
}

int task_create(Task *task, ObjectKind kind, json_object *object)
{
    const Control *control = task->loop->control;
    KubeTarget target = object_target(kind, object_namespace(object), NULL);

    if (task->error)
        return -1;
    if (kind == KIND_PV && control_is_agent(control))
        object_set_label(object, control_label(control), control->options.node_value);
    json_object_put(kube_sync_create(&task->sync, &target, object, &task->error));
    (void)kube_error_ignore(&task->error, 409);
    return task->error ? -1 : 0;
}

int task_delete(Task *task, json_object *object)
{
    KubeTarget target =
        object_target(recall(task, object)->kind, object_namespace(object), kube_name(object));

    if (!task->error)
        (void)kube_sync_delete(&task->sync, &target, &(KubeDeletion){ object_uid(object) }, &task->error);
    return task->error ? -1 : 0;
}

typedef struct {
    Task *task;
    ObjectKind kind;
    const char *index;
    json_object *found;
} CacheQuery;

static void find_objects(void *data)
{
    CacheQuery *query = data;

    query->found = watch_find(query->task->loop->control, query->kind, query->index, &query->task->error);
}

static void find_segments(void *data)
{
    CacheQuery *query = data;

    query->found = watch_segments(query->task->loop->control, &query->task->error);
}

static json_object *ask_caches(CacheQuery query, void (*function)(void *data))
{
    if (!query.task->error)
        kube_sync_invoke(&query.task->sync, function, &query);
    return call_keep(query.task->sync.call, query.found, json_release);
}

json_object *task_find(Task *task, ObjectKind kind, const char *index)
{
    return ask_caches((CacheQuery){ task, kind, index }, find_objects);
}

json_object *task_segments(Task *task)
{
    return ask_caches((CacheQuery){ task }, find_segments);
}

Call *task_begin(Task *task, const char *method)
{
    /* A decision that rests on a read that failed must not be acted on. */
    g_assert_no_error(task->error);
    call_free(task->operation);
    task->method = method;
    task->began = g_get_monotonic_time();
    task->operation = call_new(task->began + task->loop->control->options.timeout_usec);
    call_nest(task->operation, task->sync.call);
    return task->operation;
}

int task_end(Task *task)
{
    const ControlOptions *options = &task->loop->control->options;
    double seconds = (double)(g_get_monotonic_time() - task->began) / G_USEC_PER_SEC;

    if (task->error && (task->error->domain != GRPC_ERROR || task->error->code == GRPC_OK))
        *task->error = (GError){ GRPC_ERROR, GRPC_INTERNAL, task->error->message };
    options->observe(task->driver, task->method, task->error ? (GrpcStatus)task->error->code : GRPC_OK,
                     seconds, options->observer_data);
    if (!task->error)
        log_write(task->subject ? LOG_LEVEL_INFO : LOG_LEVEL_DEBUG, NULL, "%s done in %.3fs for %s",
                  task->method, seconds, task->key);
    return task->error ? -1 : 0;
}

GPtrArray *task_find_volumes(Task *task, const char *name, json_object *parameters, bool anywhere)
{
    if (task->error)
        return NULL;
    GPtrArray *found = task->csi->driver->volumes->find(task->csi->server, task_begin(task, "ListVolumes"),
                                                        name, parameters, anywhere, &task->error);

    (void)task_end(task);
    return found;
}

GError *task_take_error(Task *task)
{
    return g_steal_pointer(&task->error);
}

void task_restore_error(Task *task, GError *error)
{
    if (!error)
        return;
    g_clear_error(&task->error);
    task->error = error;
}

typedef struct {
    const Task *task;
    bool warning;
    const char *reason, *message;
} TaskEvent;

static void emit(void *data)
{
    const TaskEvent *event = data;
    json_object *subject = event->task->subject;
    const KindInfo *kind = &object_kinds[recall(event->task, subject)->kind];

    kube_events_emit(event->task->loop->control->events,
                     &(KubeEvent){ kind->name, kube_name(subject), object_uid(subject), event->warning,
                                   event->reason, event->message, object_namespace(subject),
                                   kind->api_version });
}

void task_event(Task *task, const char *reason, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);

    va_end(arguments);
    if (task->subject)
        kube_sync_invoke(&task->sync, emit, &(TaskEvent){ task, false, reason, message });
}

void task_warn_as(Task *task, const char *reason, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    g_free(task->failure_text);
    task->failure_text = g_strdup_vprintf(format, arguments);
    task->failure_reason = reason;
    va_end(arguments);
}

void task_report(Task *task)
{
    g_autofree char *message = g_strconcat(task->failure_text ?: "failed", ": ", task->error->message, NULL);

    log_warning("%s: %s", task->key, message);
    if (task->subject && task->failure_reason)
        emit(&(TaskEvent){ task, true, task->failure_reason, message });
}
