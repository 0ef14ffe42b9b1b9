/* Method calls as REST v2.0 requests. */
#include "provisioner/drivers/truenas/client.h"

#include "lib/base/text.h"

#include <string.h>

static GString *base_url(const TruenasConfig *config, const char *path)
{
    GString *url = g_string_new(NULL);

    g_string_printf(url, "%s://%s%s", config->tls ? "https" : "http", config->address, path);
    return url;
}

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
    if (json_at(options, "extra")) {
        json_object_object_foreach (json_at(options, "extra"), key, value) {
            g_autofree char *name = g_strconcat("extra.", key, NULL);

            add_parameter(url, name, value);
        }
    }
}

/* Completes the URL and returns the verb. A method has at most one argument besides an id. */
static const char *route(const char *method, json_object *params, GString *url, json_object **ret_body)
{
    static const char *const actions[] = { "query", "config", "create", "update", "delete", NULL };
    const char *action = strrchr(method, '.') + 1;
    g_autofree char *path =
        g_strndup(method, g_strv_contains(actions, action) ? (size_t)(action - method - 1) : strlen(method));
    json_object *first = json_object_array_get_idx(params, 0), *second = json_object_array_get_idx(params, 1);

    g_string_append(url, g_strdelimit(path, ".", '/'));
    if (text_equal(action, "create") || json_object_is_type(first, json_type_object)) {
        *ret_body = first;
        return "POST";
    }
    if (text_equal(action, "update") || text_equal(action, "delete")) {
        g_string_append(url, "/id/");
        g_string_append_uri_escaped(url, json_object_get_string(first), NULL, FALSE);
        *ret_body = second;
        return text_equal(action, "update") ? "PUT" : "DELETE";
    }
    add_query(url, first, second);
    return "GET";
}

int nas_rest_call(TruenasClient *client, const char *method, json_object *params, json_object **ret_result,
                  GError **error)
{
    g_autoptr(GString) url = base_url(client->config, "/api/v2.0/");
    g_autoptr(GString) reply = g_string_new(NULL);
    g_autoptr(GError) cause = NULL;
    g_autofree char *credentials = authorization(client->config);
    json_object *body = NULL;
    const char *verb = route(method, params, url, &body);
    const char *const headers[] = { credentials, body ? "Content-Type: application/json" : NULL, NULL };
    HttpRequest request = nas_request(client, verb, url->str);

    request.headers = headers;
    request.body = body ? json_format(body) : NULL;
    /* From 25.04 the REST layer no longer takes this method for a query. */
    if (client->release >= RELEASE(25, 4) && text_equal(method, "iscsi.global.sessions")) {
        request.method = "POST";
        request.body = "";
    }
    int status = http_call(client->caller, &request, reply, &cause);

    if (status < 0)
        return nas_lost(client, cause, error);
    if (status == 404 || status > 500)
        client->release = 0; /* It may be in the middle of an upgrade. */
    return reply_from_rest(client->config, method, status, reply, ret_result, error);
}

int nas_rest_newest_api(TruenasClient *client, unsigned *ret_release, GError **error)
{
    g_autoptr(GString) url = base_url(client->config, "/api/versions");
    g_autoptr(GString) reply = g_string_new(NULL);
    g_autoptr(GError) cause = NULL;
    HttpRequest request = nas_request(client, "GET", url->str);
    int status = http_call(client->caller, &request, reply, &cause);

    if (status < 0)
        return nas_lost(client, cause, error);
    if (status == 307 && !client->config->tls)
        return truenas_fail(error, TRUENAS_ERROR_NEEDS_TLS,
                            "TrueNAS at %s redirects to https: set httpConnection.protocol to https and port "
                            "to 443",
                            client->config->address);
    g_autoptr(json_object) versions = status == 200 ? json_parse(reply->str, reply->len, NULL) : NULL;

    *ret_release = 0;
    json_each (version, versions)
        *ret_release = MAX(*ret_release, reply_release(json_as_text(version)));
    return 0;
}
