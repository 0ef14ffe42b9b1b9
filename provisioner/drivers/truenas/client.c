#include "provisioner/drivers/truenas/client.h"

#include "lib/base/text.h"

#include <string.h>

/* The server's proxy drops a WebSocket that is idle for a minute, and a login lasts 30 days. */
#define MAX_IDLE (45 * G_TIME_SPAN_SECOND)
#define MAX_AGE G_TIME_SPAN_DAY
#define MAX_REPLY (32 << 20)
#define ENOTAUTHENTICATED 207 /* the connection's login has ended */
#define FIRST_WITH_WEBSOCKET RELEASE(25, 4)
#define FIRST_WITHOUT_REST RELEASE(26, 0)

TruenasClient *truenas_client_new(TruenasConfig *config)
{
    TruenasClient *client = g_new0(TruenasClient, 1);

    client->config = truenas_config_ref(config);
    client->caller = http_caller_new();
    client->logins = login_gate_new();
    client->counters = g_array_new(FALSE, TRUE, sizeof(LunServerCounter));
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
    login_gate_unref(client->logins);
    truenas_config_unref(client->config);
    g_array_unref(client->counters);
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
           !g_str_equal(g_array_index(client->counters, LunServerCounter, i).method, method))
        i++;
    g_array_set_size(client->counters, MAX(client->counters->len, i + 1));
    LunServerCounter *counter = &g_array_index(client->counters, LunServerCounter, i);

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

json_object *map_from(const char *const (*pairs)[2])
{
    json_object *map = json_object_new_object();

    for (; (*pairs)[0]; pairs++)
        json_set_text(map, (*pairs)[0], (*pairs)[1]);
    return map;
}

json_object *filter_with(const char *field, const char *comparison, json_object *value)
{
    return list_of(json_object_new_string(field), json_object_new_string(comparison), value);
}

json_object *filter_on(const char *field, const char *comparison, const char *value)
{
    return filter_with(field, comparison, json_object_new_string(value));
}

json_object *select_from(const char *const *fields)
{
    json_object *options = json_object_new_object();

    for (; *fields; fields++)
        json_append_text(json_list(options, "select"), *fields);
    return options;
}

static HttpRequest new_request(const TruenasClient *client, const char *verb, const char *url)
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

/* Restates an error of lib/net, forgets the server, and returns -1. */
static int fail_lost(TruenasClient *client, const GError *cause, GError **error)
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

/* Returns the status. `headers`, `body` and `reply` may be NULL. */
static int send_http(TruenasClient *client, const char *verb, const char *path, const char *const *headers,
                     const char *body, GString *reply, GError **error)
{
    const TruenasConfig *config = client->config;
    g_autofree char *url = g_strconcat(config->tls ? "https://" : "http://", config->address, path, NULL);
    g_autoptr(GError) cause = NULL;
    HttpRequest request = new_request(client, verb, url);

    request.headers = headers;
    request.body = body;
    int status = http_call(client->caller, &request, reply, &cause);

    return status < 0 ? fail_lost(client, cause, error) : status;
}

/* Method calls as REST v2.0 requests. */

static char *authorization(const TruenasConfig *config)
{
    if (config->api_key)
        return g_strconcat("Authorization: Bearer ", config->api_key, NULL);
    g_autofree char *pair = g_strconcat(config->username, ":", config->password, NULL);
    g_autofree char *encoded = g_base64_encode((const guchar *)pair, strlen(pair));

    return g_strconcat("Authorization: Basic ", encoded, NULL);
}

static void add_parameter(GString *url, const char *name, json_object *value)
{
    g_string_append_c(url, strchr(url->str, '?') ? '&' : '?');
    g_string_append_uri_escaped(url, name, NULL, FALSE);
    g_string_append_c(url, '=');
    g_string_append_uri_escaped(url, json_object_get_string(value), NULL, FALSE);
}

static void add_query(GString *url, json_object *filters, json_object *options)
{
    json_each (filter, filters) {
        const char *comparison = json_as_text(json_object_array_get_idx(filter, 1));
        g_autofree char *name = g_strconcat(json_as_text(json_object_array_get_idx(filter, 0)),
                                            text_equal(comparison, "=") ? NULL : "__", comparison, NULL);

        add_parameter(url, name, json_object_array_get_idx(filter, 2));
    }
    if (json_at(options, "count"))
        add_parameter(url, "count", json_at(options, "count"));
}

/* A URL has no room for lists, for OR, or for the options that keep a query short. */
static bool fits_url(json_object *filters, json_object *options)
{
    json_each (filter, filters) {
        json_object *value = json_object_array_get_idx(filter, 2);

        if (!value || json_object_is_type(value, json_type_array))
            return false;
    }
    return !options || json_object_object_length(options) == (json_at(options, "count") != NULL);
}

static json_object *query_body(const char *filters_key, json_object *filters, json_object *options)
{
    json_object *body = json_object_new_object();

    json_set(body, filters_key, json_object_get(filters));
    json_set(body, "query-options", json_object_get(options));
    return body;
}

/* Completes the URL and returns the verb. A method has at most one argument besides an id. */
static const char *rest_route(unsigned release, const char *method, json_object *params, GString *url,
                              json_object **ret_body)
{
    static const char *const actions[] = { "query", "config", "create", "update", "delete", NULL };
    const char *action = strrchr(method, '.') + 1;
    g_autofree char *path =
        g_strndup(method, g_strv_contains(actions, action) ? (size_t)(action - method - 1) : strlen(method));
    json_object *first = json_object_array_get_idx(params, 0), *second = json_object_array_get_idx(params, 1);

    g_string_append(url, g_strdelimit(path, ".", '/'));
    if (text_equal(action, "create") || json_object_is_type(first, json_type_object)) {
        *ret_body = json_object_get(first);
        return "POST";
    }
    if (text_equal(action, "update") || text_equal(action, "delete")) {
        g_string_append(url, "/id/");
        g_string_append_uri_escaped(url, json_object_get_string(first), NULL, FALSE);
        *ret_body = json_object_get(second);
        return text_equal(action, "update") ? "PUT" : "DELETE";
    }
    /* From 25.04 the REST layer no longer takes this method for a query. */
    if (release >= RELEASE(25, 4) && text_equal(method, "iscsi.global.sessions")) {
        *ret_body = query_body("query_filters", first, NULL);
        return "POST";
    }
    if (fits_url(first, second))
        add_query(url, first, second);
    else
        *ret_body = query_body("query-filters", first, second);
    return "GET";
}

static int rest_call(TruenasClient *client, const char *method, json_object *params, json_object **ret_result,
                     GError **error)
{
    g_autoptr(GString) path = g_string_new("/api/v2.0/"), reply = g_string_new(NULL);
    g_autofree char *credentials = authorization(client->config);
    g_autoptr(json_object) body = NULL;
    const char *verb = rest_route(client->release, method, params, path, &body);
    const char *const headers[] = { credentials, body ? "Content-Type: application/json" : NULL, NULL };
    int status = send_http(client, verb, path->str, headers, body ? json_format(body) : NULL, reply, error);

    if (status < 0)
        return -1;
    if (status == 404 || status > 500)
        client->release = 0; /* It may be in the middle of an upgrade. */
    return reply_from_rest(client->config, method, status, reply, ret_result, error);
}

/* The newest release in the server's list of API versions, or 0 if it has none. It sends no credentials. */
static int rest_newest_api(TruenasClient *client, GError **error)
{
    g_autoptr(GString) reply = g_string_new(NULL);
    int status = send_http(client, "GET", "/api/versions", NULL, NULL, reply, error);
    unsigned newest = 0;

    if (status < 0)
        return -1;
    if (status == 307 && !client->config->tls)
        return truenas_fail(error, TRUENAS_ERROR_NEEDS_TLS,
                            "TrueNAS at %s redirects to https: set httpConnection.protocol to https and port "
                            "to 443",
                            client->config->address);
    g_autoptr(json_object) versions = status == 200 ? json_parse(reply->str, reply->len, NULL) : NULL;

    json_each (version, versions)
        newest = MAX(newest, reply_release(json_as_text(version)));
    return (int)newest;
}

/* Method calls as JSON-RPC over a WebSocket, one at a time. */

/* An error that the server could not tie to a request has no id, and can only be about ours. */
static bool answers(json_object *message, uint64_t id)
{
    return json_at(message, "id") ? json_number(message, "id") == id : json_at(message, "error") != NULL;
}

/* Errors are those of lib/net. */
static json_object *exchange(TruenasClient *client, const char *method, json_object *params, GError **error)
{
    gint64 deadline = g_get_monotonic_time() + client->config->timeout_ms * G_TIME_SPAN_MILLISECOND;
    g_autoptr(json_object) request = map_of({ "jsonrpc", "2.0" });

    json_set_number(request, "id", ++client->last_id);
    json_set_text(request, "method", method);
    json_set(request, "params", json_object_get(params));
    if (websocket_send(client->socket, json_format(request), deadline, error) < 0)
        return NULL;
    for (;;) {
        g_autoptr(GBytes) text = websocket_receive(client->socket, deadline, error);

        if (!text)
            return NULL;
        const char *bytes = g_bytes_get_data(text, NULL);
        g_autoptr(json_object) message = json_parse(bytes ? bytes : "", g_bytes_get_size(text), error);

        if (!message || answers(message, client->last_id))
            return g_steal_pointer(&message);
    }
}

/* The newer method needs the name of the key's owner, which most configs lack. */
static int log_in(TruenasClient *client, GError **error)
{
    const TruenasConfig *config = client->config;
    const char *method = config->username ? "auth.login_ex" : "auth.login_with_api_key";
    const char *mechanism = config->api_key ? "API_KEY_PLAIN" : "PASSWORD_PLAIN";
    json_object *argument = config->username
                                ? map_of({ "mechanism", mechanism }, { "username", config->username },
                                         { "api_key", config->api_key }, { "password", config->password })
                                : json_object_new_string(config->api_key);
    g_autoptr(json_object) result = NULL;
    g_autoptr(GError) cause = NULL;

    if (nas_call(client, method, list_of(argument), &result, &cause) < 0) {
        /* TrueNAS is withdrawing the older method. */
        if (!config->username && client->socket &&
            (cause->code == TRUENAS_ERROR_BAD_REPLY || cause->code == TRUENAS_ERROR_FORBIDDEN))
            return truenas_fail(
                error, TRUENAS_ERROR_FORBIDDEN,
                "TrueNAS at %s does not take a key without the name of its owner: put that in "
                "httpConnection.username, with no password",
                config->address);
        return pass_on(&cause, error);
    }
    if (json_as_flag(result) || text_equal(json_text(result, "response_type"), "SUCCESS"))
        return 0;
    return reply_wrong_key(config, error);
}

static int rpc_open(TruenasClient *client, GError **error)
{
    g_autofree char *url = g_strdup_printf("https://%s/api/current", client->config->address);
    g_autoptr(GError) cause = NULL;
    HttpRequest request = new_request(client, "GET", url);

    client->socket = websocket_open(client->caller, &request, &cause);
    return client->socket ? login_gate_pass(client->logins, log_in, client, error)
                          : fail_lost(client, cause, error);
}

static int rpc_call(TruenasClient *client, const char *method, json_object *params, json_object **ret_result,
                    GError **error)
{
    g_autoptr(GError) cause = NULL;
    g_autoptr(json_object) message = exchange(client, method, params, &cause);

    if (json_number(message, "error", "data", "error") == ENOTAUTHENTICATED &&
        !g_str_has_prefix(method, "auth.")) {
        if (login_gate_pass(client->logins, log_in, client, error) < 0)
            return -1;
        json_object_put(message);
        message = exchange(client, method, params, &cause);
    }
    if (!message)
        return fail_lost(client, cause, error);
    return reply_from_rpc(client->config, method, message, ret_result, error);
}

/* Which API gets the credentials. From 25.04, TrueNAS revokes a key that logs in over a WebSocket which
 * reached its web server without TLS, as it does behind a proxy that ends TLS. REST has no such rule, but
 * takes only the key of a full administrator, and release 26 lacks it. */

/* What the web server of TrueNAS shows of the way to it. */
typedef enum {
    ROUTE_TLS,
    ROUTE_PLAIN,
    ROUTE_PROXIED, /* something on the way has changed the request or the answer */
    ROUTE_UNTOLD,  /* it has neither of the redirects */
} NasRoute;

static bool is_plain(const char *location)
{
    return location && g_ascii_strncasecmp(location, "http:", strlen("http:")) == 0;
}

/* The web server redirects / to SCHEME://HOST/ui/, with the scheme that it saw and the Host header as it
 * came. A proxy may put its own address there, but would not spell the port with a leading zero as we do. The
 * other redirect is for a proxy that passes on nothing but /api. Neither request has credentials. */
static int find_route(TruenasClient *client, GError **error)
{
    const char *address = client->config->address, *port = strrchr(address, ':') + 1;
    g_autofree char *host = g_strdup_printf("%.*s0%s", (int)(port - address), address, port);
    g_autofree char *header = g_strconcat("Host: ", host, NULL),
                    *echo = g_strconcat("https://", host, "/ui/", NULL);
    int ui_status = send_http(client, "GET", "/", (const char *const[]){ header, NULL }, NULL, NULL, error);
    g_autofree char *ui = g_strdup(http_caller_location(client->caller));

    if (ui_status < 0)
        return -1;
    if (text_equal(ui, echo))
        return ROUTE_TLS;
    int docs_status = send_http(client, "GET", "/api/docs", NULL, NULL, NULL, error);

    if (docs_status < 0)
        return -1;
    if (is_plain(ui) || is_plain(http_caller_location(client->caller)))
        return ROUTE_PLAIN;
    return ui_status == 404 && docs_status == 404 ? ROUTE_UNTOLD : ROUTE_PROXIED;
}

static int check_route(TruenasClient *client, bool has_rest, GError **error)
{
    const TruenasConfig *config = client->config;
    bool vouched = config->api == TRUENAS_API_WEBSOCKET;
    const char *other_way = !has_rest ? ""
                            : vouched
                                ? ", or remove httpConnection.api and use a key with the role FULL_ADMIN"
                                : ", or give the key the role FULL_ADMIN, without which REST refuses it";
    int route = find_route(client, error);

    if (route < 0)
        return -1;
    /* guard: nas-key-not-through-plain-proxy */
    if (route == ROUTE_PLAIN)
        return truenas_fail(
            error, TRUENAS_ERROR_NEEDS_TLS,
            "a proxy at %s forwards plain http to TrueNAS, whose WebSocket API would revoke the "
            "key, so it was not sent there: name the https port of TrueNAS itself in "
            "httpConnection, or have the proxy forward to that port%s",
            config->address, other_way);
    /* Each release with REST is known to have the redirects. A later one may drop them, and has no other API.
     */
    /* guard: nas-key-not-through-unknown-proxy */
    if (!vouched && (route == ROUTE_PROXIED || (route == ROUTE_UNTOLD && has_rest)))
        return truenas_fail(
            error, TRUENAS_ERROR_NEEDS_TLS,
            "a proxy at %s hides whether it reaches TrueNAS over https. If not, the WebSocket API "
            "would revoke the key, so it was not sent there: name the https port of TrueNAS "
            "itself in httpConnection, or set httpConnection.api to websocket if the proxy "
            "forwards to that port%s",
            config->address, other_way);
    return 0;
}

/* Returns 1 or 0. A refusal is expected of a key with single roles, so it is not counted, and is remembered.
 */
static int rest_takes_key(TruenasClient *client, GError **error)
{
    g_autoptr(json_object) none = json_object_new_array(), result = NULL;
    g_autoptr(GError) cause = NULL;

    if (client->rest_refused)
        return 0;
    if (rest_call(client, "system.version", none, &result, &cause) == 0)
        return 1;
    return cause->code == TRUENAS_ERROR_FORBIDDEN ? 0 : pass_on(&cause, error);
}

/* Logs in over the WebSocket if that is the API to use, and safe for the key. `newest` is as above. */
static int choose_api(TruenasClient *client, unsigned newest, GError **error)
{
    const TruenasConfig *config = client->config;
    bool has_rest = newest < FIRST_WITHOUT_REST;

    if (!config->tls && !has_rest)
        return truenas_fail(
            error, TRUENAS_ERROR_NEEDS_TLS,
            "TrueNAS at %s has no REST API, and its WebSocket API revokes a key that comes "
            "without TLS, so ours was not sent: set httpConnection.protocol to https and port "
            "to 443, and for a self-signed certificate pinnedCertificateFile",
            config->address);
    if (config->api == TRUENAS_API_REST && !has_rest)
        return truenas_fail(error, TRUENAS_ERROR_FAILED,
                            "TrueNAS at %s has no REST API: remove httpConnection.api", config->address);
    if (!config->tls || newest < FIRST_WITH_WEBSOCKET || config->api == TRUENAS_API_REST)
        return 0;
    if (!config->api_key)
        return rpc_open(client, error);
    int by_rest = has_rest && config->api == TRUENAS_API_AUTO ? rest_takes_key(client, error) : 0;

    if (by_rest != 0)
        return MIN(by_rest, 0);
    /* After a failure REST is asked again, since the key may have been given the role. */
    client->rest_refused = check_route(client, has_rest, error) == 0 && rpc_open(client, error) == 0;
    return client->rest_refused ? 0 : -1;
}

int nas_call(TruenasClient *client, const char *method, json_object *params, json_object **ret_result,
             GError **error)
{
    g_autoptr(json_object) owned = params ? params : json_object_new_array();
    g_autoptr(json_object) result = NULL;
    gint64 started = g_get_monotonic_time();
    int outcome = (client->socket ? rpc_call : rest_call)(client, method, owned, &result, error);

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

static int connect_anew(TruenasClient *client, GError **error)
{
    gint64 started = g_get_monotonic_time();
    g_autoptr(json_object) name = NULL;
    int newest = rest_newest_api(client, error);

    count(client, "api.versions", started, newest < 0);
    if (newest < 0 || choose_api(client, (unsigned)newest, error) < 0)
        return -1;
    client->opened = g_get_monotonic_time();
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

int nas_connect(TruenasClient *client, GError **error)
{
    gint64 now = g_get_monotonic_time();

    /* With REST too, since the server may have been upgraded in a pause. */
    if (now - client->last_used > MAX_IDLE || now - client->opened > MAX_AGE ||
        (client->socket && !websocket_alive(client->socket)))
        disconnect(client);
    if (client->release == 0 &&
        (login_gate_check(client->logins, error) < 0 || connect_anew(client, error) < 0)) {
        disconnect(client);
        return -1;
    }
    return 0;
}
