/* The queue of requests, their attempts and their answers. call.h is its interface within lib/kube. */
#include "lib/kube/client.h"

#include "lib/base/backoff.h"
#include "lib/base/text.h"
#include "lib/kube/auth.h"
#include "lib/kube/call.h"
#include "lib/kube/path.h"
#include "lib/kube/split.h"
#include "lib/net/http.h"

/* A watch counts only until it is answered. */
#define MAX_IN_FLIGHT 16
/* How long a call may spend queued and throttled, as a multiple of the time for one attempt. */
#define PATIENCE 4
#define MAX_THROTTLED 10
#define MAX_MESSAGE 1024
#define LIST_SILENCE_MS 250

static const KubeTiming default_timing = {
    .request_ms = 30 * 1000,
    .plugin_ms = 30 * 1000,
    .silence_ms = 75 * 1000, /* bookmarks come every minute, so most clusters are never tested */
    .watch_ms = 2 * 3600 * 1000,
};

static const struct {
    const char *name;
    const char *method;
} verbs[] = {
    [KUBE_GET] = { "get", "GET" },          [KUBE_LIST] = { "list", "GET" },
    [KUBE_WATCH] = { "watch", "GET" },      [KUBE_CREATE] = { "create", "POST" },
    [KUBE_UPDATE] = { "update", "PUT" },    [KUBE_PATCH] = { "patch", "PATCH" },
    [KUBE_DELETE] = { "delete", "DELETE" },
};

struct KubeClient {
    GThread *thread; /* that runs the main loop */
    KubeConfig *config;
    KubeAuth *auth;
    HttpClient *http;
    KubeTiming timing;
    KubeObserver observer;
    void *observer_data;

    GQueue waiting;
    GQueue sent;      /* and not answered, or not finished unless a watch */
    GQueue watching;  /* answered watches */
    GQueue throttled; /* waiting out a 429 */
    guint pump;
    guint silence_timer;
    gint64 last_heard;
};

struct KubeCall {
    KubeClient *client;
    GQueue *queue;
    GList link;
    KubeVerb verb;
    const char *resource; /* interned */
    char *path;
    char *body;
    unsigned deadline_ms;
    KubeCallHandlers handlers;
    void *data;

    HttpTransfer *transfer;
    guint timer;
    gint64 give_up_at;
    gint64 sent_at;
    unsigned generation; /* of the credential last sent */
    unsigned throttles;
    GError *unauthorized; /* the first 401, reported if renewal brings nothing new */
    bool renewed;
};

G_DEFINE_QUARK(kube_error, kube_error)

bool kube_error_ignore(GError **error, int status)
{
    if (!kube_error_is(*error, status))
        return false;
    g_clear_error(error);
    return true;
}

GError *kube_status_error(int status, json_object *object)
{
    const char *message = json_text(object, "message");
    g_autofree char *cut = g_strndup(message && *message ? message : "the API server refused", MAX_MESSAGE);
    g_autofree char *printable = text_printable(cut);

    return g_error_new(KUBE_ERROR, status, "%s (HTTP %d)", printable, status);
}

GError *kube_unanswered_error(const GError *cause)
{
    return g_error_new(KUBE_ERROR, 0, "API server: %s", cause->message);
}

static gboolean pump(void *data);

static void pump_soon(void *data)
{
    KubeClient *client = data;

    if (!client->pump && client->waiting.head)
        client->pump = g_idle_add_full(G_PRIORITY_DEFAULT, pump, client, NULL);
}

static void unqueue(KubeCall *call)
{
    if (call->queue)
        g_queue_unlink(g_steal_pointer(&call->queue), &call->link);
}

static void move(KubeCall *call, GQueue *queue)
{
    unqueue(call);
    call->queue = queue;
    /* A repeated call keeps its turn. */
    if (call->sent_at)
        g_queue_push_head_link(queue, &call->link);
    else
        g_queue_push_tail_link(queue, &call->link);
    pump_soon(call->client);
}

void kube_call_cancel(KubeCall *call)
{
    if (!call)
        return;
    unqueue(call);
    pump_soon(call->client);
    http_cancel(call->transfer);
    g_clear_handle_id(&call->timer, g_source_remove);
    g_clear_error(&call->unauthorized);
    g_free(call->path);
    g_free(call->body);
    g_free(call);
}

/* Takes over the error. The handler may free the client. */
static void complete(KubeCall *call, json_object *object, GError *failure)
{
    g_autoptr(GError) error = failure;
    KubeReply done = call->handlers.done;
    void *data = call->data;

    kube_call_cancel(call);
    if (done)
        done(object, error, data);
}

static void observe(KubeCall *call, int status)
{
    KubeClient *client = call->client;

    kube_auth_report(client->auth, call->generation, status);
    if (client->observer)
        client->observer(verbs[call->verb].name, call->resource, status,
                         (double)(g_get_monotonic_time() - call->sent_at) / G_USEC_PER_SEC,
                         client->observer_data);
}

/* libcurl cannot send an HTTP/2 PING on demand, so this is a request that everyone may make. */
static void ping(KubeClient *client)
{
    KubeRequest probe = { KUBE_GET, "version", g_string_new("/version") };

    (void)kube_call_start(client, &probe, &(KubeCallHandlers){ 0 }, NULL);
}

/* Any answer will do. With none, its deadline closes the connection, and the watches fail and start again. */
static gboolean on_silence(void *data)
{
    KubeClient *client = data;
    gint64 left_ms = client->timing.silence_ms - (g_get_monotonic_time() - client->last_heard) / 1000;

    client->silence_timer = 0;
    if (!client->watching.head)
        return G_SOURCE_REMOVE;
    if (left_ms <= 0) {
        ping(client);
        left_ms = client->timing.silence_ms;
    }
    client->silence_timer = g_timeout_add((guint)left_ms, on_silence, client);
    return G_SOURCE_REMOVE;
}

static void on_opened(int status, void *data)
{
    KubeCall *call = data;
    KubeClient *client = call->client;

    client->last_heard = g_get_monotonic_time();
    if (call->verb != KUBE_WATCH)
        return;
    move(call, &client->watching);
    if (!client->silence_timer)
        client->silence_timer = g_timeout_add(client->timing.silence_ms, on_silence, client);
    observe(call, status);
}

/* If the frame that ends a stream overflows its buffer, libcurl 7.88 delivers the bytes and sees the end only
 * with the server's next packet, which may be a minute away. */
static gboolean on_list_silence(void *data)
{
    KubeCall *call = data;

    call->timer = 0;
    ping(call->client);
    return G_SOURCE_REMOVE;
}

static void on_received(const char *bytes, size_t length, void *data)
{
    KubeCall *call = data;

    call->client->last_heard = g_get_monotonic_time();
    if (call->verb == KUBE_LIST) {
        g_clear_handle_id(&call->timer, g_source_remove);
        call->timer = g_timeout_add(LIST_SILENCE_MS, on_list_silence, call);
    }
    call->handlers.received(bytes, length, call->data);
}

static gboolean on_throttle_over(void *data)
{
    KubeCall *call = data;

    call->timer = 0;
    move(call, &call->client->waiting);
    return G_SOURCE_REMOVE;
}

/* Returns whether the call will be repeated. */
static bool throttle(KubeCall *call, unsigned retry_after)
{
    gint64 wait_ms = (gint64)retry_after * 1000 + backoff_ms(++call->throttles, 250, 4000);

    if (call->throttles > MAX_THROTTLED || g_get_monotonic_time() + wait_ms * 1000 >= call->give_up_at)
        return false;
    move(call, &call->client->throttled);
    call->timer = g_timeout_add((guint)wait_ms, on_throttle_over, call);
    return true;
}

static void on_done(const HttpResponse *response, const GError *error, void *data)
{
    KubeCall *call = data;
    g_autoptr(GError) invalid = NULL;

    call->transfer = NULL;
    g_clear_handle_id(&call->timer, g_source_remove);
    if (call->queue != &call->client->watching)
        observe(call, response ? response->status : 0);
    if (!response) {
        complete(call, NULL, kube_unanswered_error(error));
        return;
    }
    call->client->last_heard = g_get_monotonic_time();
    if (response->status == 429 && throttle(call, response->retry_after))
        return;
    g_autoptr(json_object) object = json_parse(response->body, response->length, &invalid);

    if (response->status == 401 && !call->renewed) {
        call->renewed = true;
        call->unauthorized = kube_status_error(response->status, object);
        move(call, &call->client->waiting);
    } else if (response->status >= 300) {
        complete(call, NULL, kube_status_error(response->status, object));
    } else if (call->handlers.received || object) {
        complete(call, object, NULL);
    } else {
        complete(call, NULL, kube_unanswered_error(invalid));
    }
}

static void send_call(KubeCall *call)
{
    KubeClient *client = call->client;
    const KubeConfig *config = client->config;
    g_autofree char *url = g_strconcat(config->server, call->path, NULL);
    g_autofree char *bearer =
        config->token.bytes
            ? g_strconcat("Authorization: Bearer ", g_bytes_get_data(config->token.bytes, NULL), NULL)
            : NULL;
    const char *type = call->verb == KUBE_PATCH ? "Content-Type: application/merge-patch+json"
                       : call->body             ? "Content-Type: application/json"
                                                : "Content-Type:";
    HttpRequest request = {
        .method = verbs[call->verb].method,
        .url = url,
        .headers = (const char *const[]){ "Accept: application/json", type, bearer, NULL },
        .body = call->body,
        .access = { config->authority.bytes, config->certificate.bytes, config->key.bytes, config->insecure,
                    config->server_name, config->proxy },
        .max_body = KUBE_MAX_OBJECT,
        .deadline_ms = call->deadline_ms,
        .answer_ms = call->verb == KUBE_WATCH ? client->timing.request_ms : 0,
    };
    HttpHandlers handlers = { on_opened, call->handlers.received ? on_received : NULL, on_done };

    g_clear_error(&call->unauthorized);
    call->generation = kube_auth_generation(client->auth);
    call->sent_at = g_get_monotonic_time();
    call->transfer = http_start(client->http, &request, &handlers, call);
    move(call, &client->sent);
}

/* Returns 1 if the call can be sent, 0 if it must wait for a credential, or -1. */
static int admit(KubeCall *call, GError **error)
{
    KubeClient *client = call->client;
    g_autoptr(GError) cause = NULL;

    if (!call->path) {
        g_set_error(error, KUBE_ERROR, 400,
                    "a name or namespace of %s is empty, \".\" or \"..\", or holds a slash", call->resource);
        return -1;
    }
    if (g_get_monotonic_time() >= call->give_up_at) {
        g_set_error(error, KUBE_ERROR, 0, "API server: earlier requests kept this one waiting for too long");
        return -1;
    }
    int ready = kube_auth_prepare(client->auth, client->timing.plugin_ms, &cause);

    if (ready < 0) {
        g_set_error_literal(error, KUBE_ERROR, 0, cause->message);
    } else if (ready && call->unauthorized && call->generation == kube_auth_generation(client->auth)) {
        g_propagate_error(error, g_steal_pointer(&call->unauthorized));
        return -1;
    }
    return ready;
}

static gboolean pump(void *data)
{
    KubeClient *client = data;
    GError *error = NULL;

    while (client->waiting.head && client->sent.length < MAX_IN_FLIGHT) {
        KubeCall *call = client->waiting.head->data;
        int verdict = admit(call, &error);

        if (verdict == 0)
            break;
        if (verdict < 0) {
            /* The client may be gone afterwards. If it is not, the next turn goes on from here. */
            complete(call, NULL, error);
            return G_SOURCE_CONTINUE;
        }
        send_call(call);
    }
    client->pump = 0;
    return G_SOURCE_REMOVE;
}

KubeCall *kube_call_start(KubeClient *client, const KubeRequest *request, const KubeCallHandlers *handlers,
                          void *data)
{
    KubeCall *call = g_new(KubeCall, 1);
    unsigned deadline_ms = client->timing.request_ms * (request->verb == KUBE_LIST ? 2 : 1);
    g_autofree char *timeout = g_strdup_printf("%ums", deadline_ms / 6 * 5);

    /* The server gives up first and says why, so our own deadline passes only on a silent connection. */
    if (request->verb == KUBE_WATCH)
        kube_path_add_number(request->path, "timeoutSeconds", request->watch_seconds);
    else
        kube_path_add(request->path, "timeout", timeout);
    *call = (KubeCall){
        .client = client,
        .link.data = call,
        .verb = request->verb,
        .resource = g_intern_string(request->resource),
        .path = request->path ? g_string_free(request->path, FALSE) : NULL,
        .body = request->body ? g_strdup(json_format(request->body)) : NULL,
        .deadline_ms = deadline_ms + request->watch_seconds * 1000,
        .handlers = *handlers,
        .data = data,
        .give_up_at = g_get_monotonic_time() + PATIENCE * G_TIME_SPAN_MILLISECOND * client->timing.request_ms,
    };
    move(call, &client->waiting);
    return call;
}

KubeCall *kube_call_object(KubeClient *client, KubeVerb verb, const KubeTarget *target, json_object *body,
                           KubeReply reply, void *data)
{
    KubeRequest request = { verb, target->resource, kube_path(target, verb != KUBE_CREATE), body };

    return kube_call_start(client, &request, &(KubeCallHandlers){ .done = reply }, data);
}

void kube_get(KubeClient *client, const KubeTarget *target, KubeReply reply, void *data)
{
    (void)kube_call_object(client, KUBE_GET, target, NULL, reply, data);
}

void kube_create(KubeClient *client, const KubeTarget *target, json_object *object, KubeReply reply,
                 void *data)
{
    (void)kube_call_object(client, KUBE_CREATE, target, object, reply, data);
}

void kube_update(KubeClient *client, const KubeTarget *target, json_object *object, KubeReply reply,
                 void *data)
{
    (void)kube_call_object(client, KUBE_UPDATE, target, object, reply, data);
}

void kube_patch(KubeClient *client, const KubeTarget *target, json_object *patch, KubeReply reply, void *data)
{
    (void)kube_call_object(client, KUBE_PATCH, target, patch, reply, data);
}

json_object *kube_delete_options(const KubeDeletion *deletion)
{
    json_object *options = json_object_new_object();

    json_set_text(options, "apiVersion", "v1");
    json_set_text(options, "kind", "DeleteOptions");
    if (deletion) {
        json_set_text(json_child(options, "preconditions"), "uid", deletion->uid);
        json_set_text(json_child(options, "preconditions"), "resourceVersion", deletion->resource_version);
        json_set_text(options, "propagationPolicy", deletion->propagation);
    }
    return options;
}

void kube_delete(KubeClient *client, const KubeTarget *target, const KubeDeletion *deletion, KubeReply reply,
                 void *data)
{
    g_autoptr(json_object) options = kube_delete_options(deletion);

    (void)kube_call_object(client, KUBE_DELETE, target, options, reply, data);
}

bool kube_call_on_main_thread(const KubeClient *client)
{
    return client->thread == g_thread_self();
}

void kube_call_reconnect(KubeClient *client)
{
    http_client_reset(client->http);
}

/* Takes over the config, which is NULL after an error. */
static KubeClient *client_new(KubeConfig *config, const char *origin, GError **error)
{
    KubeClient *client = g_new0(KubeClient, 1);

    client->thread = g_thread_self();
    client->timing = default_timing;
    client->config = config;
    if (client->config) {
        client->auth = kube_auth_new(client->config, pump_soon, client, error);
        g_prefix_error(error, "%s: ", origin);
    }
    if (!client->auth) {
        kube_client_free(client);
        return NULL;
    }
    client->http = http_client_new();
    return client;
}

KubeClient *kube_client_new(const char *kubeconfig, GError **error)
{
    return kubeconfig ? client_new(kube_config_find(kubeconfig, NULL, error), kubeconfig, error)
                      : client_new(kube_config_in_cluster(error), "service account", error);
}

KubeClient *kube_client_find(const char *kubeconfig, const char *context, GError **error)
{
    return client_new(kube_config_find(kubeconfig, context, error), kubeconfig ?: "credentials", error);
}

const char *kube_client_namespace(const KubeClient *client)
{
    return client->config->namespace;
}

const char *kube_client_home(const KubeClient *client)
{
    return client->config->namespace ?: client->config->pod_namespace;
}

static void drop_calls(GQueue *queue)
{
    while (queue->head) {
        KubeCall *call = queue->head->data;
        void (*dropped)(void *) = call->handlers.dropped;
        void *data = call->data;

        kube_call_cancel(call);
        if (dropped)
            dropped(data);
    }
}

void kube_client_free(KubeClient *client)
{
    if (!client)
        return;
    drop_calls(&client->waiting);
    drop_calls(&client->sent);
    drop_calls(&client->watching);
    drop_calls(&client->throttled);
    g_clear_handle_id(&client->pump, g_source_remove);
    g_clear_handle_id(&client->silence_timer, g_source_remove);
    http_client_free(client->http);
    kube_auth_free(client->auth);
    kube_config_free(client->config);
    g_free(client);
}

KubeTiming *kube_client_timing(KubeClient *client)
{
    return &client->timing;
}

void kube_client_observe(KubeClient *client, KubeObserver observer, void *data)
{
    client->observer = observer;
    client->observer_data = data;
}
