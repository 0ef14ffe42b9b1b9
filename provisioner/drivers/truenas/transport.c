/* Which API gets the credentials. From 25.04, TrueNAS revokes a key that logs in over a WebSocket which
 * reached its web server without TLS, as it does behind a proxy that ends TLS. REST has no such rule, but
 * takes only the key of a full administrator, and release 26 lacks it. */
#include "provisioner/drivers/truenas/client.h"

#include "lib/base/text.h"

#include <string.h>

#define FIRST_WITH_WEBSOCKET RELEASE(25, 4)
#define FIRST_WITHOUT_REST RELEASE(26, 0)

/* What the web server of TrueNAS shows of the way to it. */
typedef enum {
    ROUTE_TLS,
    ROUTE_PLAIN,
    ROUTE_PROXIED, /* something on the way has changed the request or the answer */
    ROUTE_UNTOLD,  /* it has neither of the redirects */
} Route;

static int locate(TruenasClient *client, const char *path, const char *header, char **ret_location,
                  GError **error)
{
    g_autofree char *url = g_strconcat("https://", client->config->address, path, NULL);
    g_autoptr(GError) cause = NULL;
    const char *const headers[] = { header, NULL };
    HttpRequest request = nas_request(client, "GET", url);

    request.headers = headers;
    int status = http_call(client->caller, &request, NULL, &cause);

    *ret_location = g_strdup(http_caller_location(client->caller));
    return status < 0 ? nas_lost(client, cause, error) : status;
}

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
    g_autofree char *ui = NULL, *docs = NULL;
    int ui_status = locate(client, "/", header, &ui, error);

    if (ui_status < 0)
        return -1;
    if (text_equal(ui, echo))
        return ROUTE_TLS;
    int docs_status = locate(client, "/api/docs", NULL, &docs, error);

    if (docs_status < 0)
        return -1;
    if (is_plain(ui) || is_plain(docs))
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
    if (nas_rest_call(client, "system.version", none, &result, &cause) == 0)
        return 1;
    if (cause->code == TRUENAS_ERROR_FORBIDDEN)
        return 0;
    g_propagate_error(error, g_steal_pointer(&cause));
    return -1;
}

int nas_choose_api(TruenasClient *client, unsigned newest, GError **error)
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
        return nas_rpc_open(client, error);
    int by_rest = has_rest && config->api == TRUENAS_API_AUTO ? rest_takes_key(client, error) : 0;

    if (by_rest != 0)
        return MIN(by_rest, 0);
    /* After a failure REST is asked again, since the key may have been given the role. */
    client->rest_refused = check_route(client, has_rest, error) == 0 && nas_rpc_open(client, error) == 0;
    return client->rest_refused ? 0 : -1;
}
