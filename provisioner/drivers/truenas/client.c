#include "provisioner/drivers/truenas/client.h"

#include "lib/base/text.h"

/* The server's proxy drops a WebSocket that is idle for a minute, and a login lasts 30 days. */
#define MAX_IDLE (45 * G_TIME_SPAN_SECOND)
#define MAX_AGE G_TIME_SPAN_DAY

TruenasClient *truenas_client_new(TruenasConfig *config)
{
    TruenasClient *client = g_new0(TruenasClient, 1);

    client->config = truenas_config_ref(config);
    client->caller = http_caller_new();
    client->counters = g_array_new(FALSE, TRUE, sizeof(TruenasCounter));
    g_mutex_init(&client->turn);
    g_mutex_init(&client->counters_lock);
    return client;
}

static void disconnect(TruenasClient *client)
{
    g_clear_pointer(&client->socket, websocket_close);
    client->release = 0;
}

void truenas_client_free(TruenasClient *client)
{
    if (!client)
        return;
    disconnect(client);
    http_caller_free(client->caller);
    truenas_config_unref(client->config);
    g_array_unref(client->counters);
    g_mutex_clear(&client->turn);
    g_mutex_clear(&client->counters_lock);
    g_free(client->release_name);
    g_free(client);
}

void truenas_client_cancel(TruenasClient *client)
{
    http_caller_cancel(client->caller);
}

GArray *truenas_client_counters(TruenasClient *client)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&client->counters_lock);

    return g_array_copy(client->counters);
}

static void count(TruenasClient *client, const char *method, gint64 started, bool failed)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&client->counters_lock);
    double seconds = (double)(g_get_monotonic_time() - started) / G_TIME_SPAN_SECOND;
    guint i = 0;

    while (i < client->counters->len &&
           !g_str_equal(g_array_index(client->counters, TruenasCounter, i).method, method))
        i++;
    g_array_set_size(client->counters, MAX(client->counters->len, i + 1));
    TruenasCounter *counter = &g_array_index(client->counters, TruenasCounter, i);

    counter->method = method;
    counter->calls++;
    counter->failures += failed;
    counter->seconds += seconds;
    if (client->observe)
        client->observe(method, failed, seconds, client->observer);
}

json_object *list_from(json_object *const *values)
{
    json_object *list = json_object_new_array();

    for (; *values; values++)
        (void)json_object_array_add(list, *values);
    return list;
}

json_object *filter_on(const char *field, const char *comparison, const char *value)
{
    return list_of(json_object_new_string(field), json_object_new_string(comparison),
                   json_object_new_string(value));
}

HttpRequest nas_request(const TruenasClient *client, const char *verb, const char *url)
{
    const TruenasConfig *config = client->config;

    return (HttpRequest){
        .method = verb,
        .url = url,
        .access = { .authority = config->authority, .pin = config->pin, .insecure = config->insecure },
        .max_body = MAX_REPLY,
        .deadline_ms = config->timeout_ms,
    };
}

int nas_lost(TruenasClient *client, const GError *cause, GError **error)
{
    disconnect(client);
    switch (cause->code) {
    case ECANCELED:
        return truenas_fail(error, TRUENAS_ERROR_CANCELLED, "%s", cause->message);
    case ETIMEDOUT:
        return truenas_fail(error, TRUENAS_ERROR_TIMEOUT, "TrueNAS: %s", cause->message);
    case EKEYREJECTED:
        return truenas_fail(error, TRUENAS_ERROR_CERTIFICATE,
                            "the certificate of TrueNAS is not trusted: %s; httpConnection.caFile names its "
                            "authority, or pinnedCertificateFile a copy of the certificate",
                            cause->message);
    case EACCES:
        return truenas_fail(error, TRUENAS_ERROR_FORBIDDEN,
                            "TrueNAS does not have this host among its allowed addresses: %s",
                            cause->message);
    case EMSGSIZE:
    case EBADMSG:
    case EPROTO:
        return truenas_fail(error, TRUENAS_ERROR_BAD_REPLY, "bad reply from TrueNAS: %s", cause->message);
    default:
        return truenas_fail(error, TRUENAS_ERROR_UNREACHABLE, "cannot reach TrueNAS: %s", cause->message);
    }
}

int nas_call(TruenasClient *client, const char *method, json_object *params, json_object **ret_result,
             GError **error)
{
    g_autoptr(json_object) owned = params ? params : json_object_new_array();
    g_autoptr(json_object) result = NULL;
    gint64 started = g_get_monotonic_time();
    int outcome = (client->socket ? nas_rpc_call : nas_rest_call)(client, method, owned, &result, error);

    count(client, method, started, outcome < 0);
    client->last_used = g_get_monotonic_time();
    if (outcome == 0 && ret_result)
        *ret_result = g_steal_pointer(&result);
    return outcome;
}

json_object *nas_query(TruenasClient *client, const char *method, json_object *params, GError **error)
{
    g_autoptr(json_object) rows = NULL;

    if (nas_call(client, method, params, &rows, error) < 0)
        return NULL;
    /* A reply that we cannot read must not pass for "there is none". */
    bool valid = json_object_is_type(rows, json_type_array);

    json_each (row, rows)
        valid &= json_object_is_type(row, json_type_object);
    if (valid)
        return g_steal_pointer(&rows);
    truenas_fail(error, TRUENAS_ERROR_BAD_REPLY, "the reply of %s to %s is not a list of objects",
                 client->config->address, method);
    return NULL;
}

static int learn_release(TruenasClient *client, GError **error)
{
    g_autoptr(json_object) name = NULL;

    if (nas_call(client, "system.version", NULL, &name, error) < 0)
        return -1;
    client->release = reply_release(json_as_text(name));
    if (client->release == 0)
        return truenas_fail(error, TRUENAS_ERROR_BAD_REPLY, "%s does not say which release of TrueNAS it is",
                            client->config->address);
    g_free(client->release_name);
    client->release_name = text_printable(json_as_text(name));
    return 0;
}

static int connect_anew(TruenasClient *client, GError **error)
{
    gint64 started = g_get_monotonic_time();
    unsigned newest = 0;
    int outcome = nas_rest_newest_api(client, &newest, error);

    count(client, "api.versions", started, outcome < 0);
    if (outcome < 0 || nas_choose_api(client, newest, error) < 0)
        return -1;
    client->opened = g_get_monotonic_time();
    return learn_release(client, error);
}

int nas_connect(TruenasClient *client, GError **error)
{
    gint64 now = g_get_monotonic_time();

    /* With REST too, since the server may have been upgraded in a pause. */
    if (now - client->last_used > MAX_IDLE || now - client->opened > MAX_AGE ||
        (client->socket && !websocket_alive(client->socket)))
        disconnect(client);
    if (client->release == 0 && connect_anew(client, error) < 0) {
        disconnect(client);
        return -1;
    }
    return 0;
}

GMutexLocker *nas_begin(TruenasClient *client, GError **error)
{
    g_autoptr(GMutexLocker) turn = g_mutex_locker_new(&client->turn);

    return nas_connect(client, error) < 0 ? NULL : g_steal_pointer(&turn);
}
