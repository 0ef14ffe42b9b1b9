/* Method calls as JSON-RPC over a WebSocket, one at a time. */
#include "provisioner/drivers/truenas/client.h"

#include "lib/base/text.h"

/* An error that the server could not tie to a request has no id, and can only be about ours. */
static bool answers(json_object *message, uint64_t id)
{
    return json_at(message, "id") ? json_number(message, "id") == id : json_at(message, "error") != NULL;
}

/* Errors are those of lib/net. */
static json_object *exchange(TruenasClient *client, const char *method, json_object *params, GError **error)
{
    gint64 deadline = g_get_monotonic_time() + client->config->timeout_ms * G_TIME_SPAN_MILLISECOND;
    g_autoptr(json_object) request = json_object_new_object();

    json_set_text(request, "jsonrpc", "2.0");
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

static json_object *credentials(const TruenasConfig *config)
{
    json_object *login = json_object_new_object();

    json_set_text(login, "mechanism", config->api_key ? "API_KEY_PLAIN" : "PASSWORD_PLAIN");
    json_set_text(login, "username", config->username);
    json_set_text(login, "api_key", config->api_key);
    json_set_text(login, "password", config->password);
    return login;
}

/* The newer method needs the name of the key's owner, which most configs lack. */
static int log_in(TruenasClient *client, GError **error)
{
    const TruenasConfig *config = client->config;
    const char *method = config->username ? "auth.login_ex" : "auth.login_with_api_key";
    json_object *argument = config->username ? credentials(config) : json_object_new_string(config->api_key);
    g_autoptr(json_object) result = NULL;

    if (nas_call(client, method, list_of(argument), &result, error) < 0)
        return -1;
    if (json_as_flag(result) || text_equal(json_text(result, "response_type"), "SUCCESS"))
        return 0;
    return reply_wrong_key(config, error);
}

int nas_rpc_open(TruenasClient *client, GError **error)
{
    g_autofree char *url = g_strdup_printf("https://%s/api/current", client->config->address);
    g_autoptr(GError) cause = NULL;
    HttpRequest request = nas_request(client, "GET", url);

    client->socket = websocket_open(client->caller, &request, &cause);
    return client->socket ? log_in(client, error) : nas_lost(client, cause, error);
}

int nas_rpc_call(TruenasClient *client, const char *method, json_object *params, json_object **ret_result,
                 GError **error)
{
    g_autoptr(GError) cause = NULL;
    g_autoptr(json_object) message = exchange(client, method, params, &cause);

    if (reply_wants_login(message) && !g_str_has_prefix(method, "auth.")) {
        if (log_in(client, error) < 0)
            return -1;
        json_object_put(message);
        message = exchange(client, method, params, &cause);
    }
    if (!message)
        return nas_lost(client, cause, error);
    return reply_from_rpc(client->config, method, message, ret_result, error);
}
