#include "tests/fuzz/server.h"

#include "lib/net/websocket.h"
#include "provisioner/drivers/api_client.h"
#include "tests/fuzz/fuzz.h"

#include <fnmatch.h>

/* After these the server is gone. That ends the polling for a task that never does. */
#define REQUESTS 60
/* An operation that goes on after so many failures would never end. */
#define FAILURES 1000

typedef struct {
    const char *pattern, *body;
    int status;
    bool used;
} Reply;

static char *text;
static GArray *replies;
static unsigned requests;
static char *last_message;
static const char *last_body;

void server_start(const char *script)
{
    text = g_strdup(script);
    replies = g_array_new(FALSE, FALSE, sizeof(Reply));
    requests = 0;
    for (char *line = text, *end;; line = end + 1) {
        for (end = strchr(line, '\n'); end && end[1] == ' ';)
            end = strchr(end + 1, '\n');
        if (end)
            *end = '\0';
        char *space = strchr(line, ' '), *body;

        if (space) {
            *space = '\0';
            Reply reply = { line, NULL, (int)(g_ascii_strtoull(space + 1, &body, 10) % 1000) };

            reply.body = body;
            g_array_append_val(replies, reply);
        }
        if (!end)
            break;
    }
}

void server_stop(void)
{
    g_clear_pointer(&replies, g_array_unref);
    g_clear_pointer(&text, g_free);
    g_clear_pointer(&last_message, g_free);
}

static const Reply *find_reply(const char *verb, const char *what, GError **error)
{
    g_autofree char *request = g_strconcat(verb, ":", what, NULL);
    Reply *found = NULL;

    require(++requests < REQUESTS + FAILURES);
    for (guint i = 0; i < replies->len && requests <= REQUESTS && (!found || found->used); i++) {
        Reply *reply = &g_array_index(replies, Reply, i);

        if (found ? g_str_equal(reply->pattern, found->pattern) : fnmatch(reply->pattern, request, 0) == 0)
            found = reply;
    }
    log_debug("%s gets %s", request, found ? found->pattern : "no reply");
    if (found)
        found->used = true;
    else
        dw_fail_errno(error, ECONNRESET, "no reply");
    return found;
}

HttpCaller *__wrap_http_caller_new(void);
const char *__wrap_http_caller_reason(const HttpCaller *caller);
int __wrap_http_call(HttpCaller *caller, const HttpRequest *request, GString *body, GError **error);
const char *__wrap_http_caller_location(const HttpCaller *caller);
void __wrap_http_caller_free(HttpCaller *caller);
WebSocket *__wrap_websocket_open(HttpCaller *caller, const HttpRequest *request, GError **error);
void __wrap_websocket_close(WebSocket *socket);
bool __wrap_websocket_alive(WebSocket *socket);
int __wrap_websocket_send(WebSocket *socket, const char *message, gint64 deadline, GError **error);
GBytes *__wrap_websocket_receive(WebSocket *socket, gint64 deadline, GError **error);
int __wrap_api_client_pause(ApiClient *client, unsigned ms, GError **error);
void __wrap_g_usleep(gulong usec);
gint64 __wrap_g_get_monotonic_time(void);

/* Too small for the real functions to use, so none of them can reach a network. */
HttpCaller *__wrap_http_caller_new(void)
{
    return g_malloc(1);
}

void __wrap_http_caller_free(HttpCaller *caller)
{
    g_free(caller);
}

const char *__wrap_http_caller_reason(const HttpCaller *caller G_GNUC_UNUSED)
{
    return "a reason";
}

/* What a reply said stays text in later requests. */
static void check_request(const HttpRequest *request)
{
    const char *url = request->url;

    require(!url[strspn(url, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-._~%/:?&=^")]);
    require(!strstr(url, "/../") && !strstr(url, "/./"));
    for (const char *const *header = request->headers; header && *header; header++)
        require(!strpbrk(*header, "\r\n"));
}

int __wrap_http_call(HttpCaller *caller G_GNUC_UNUSED, const HttpRequest *request, GString *body,
                     GError **error)
{
    g_autofree char *what = g_strconcat(strchr(request->url + strlen("https://"), '/'),
                                        g_str_equal(request->method, "GET") ? request->body : NULL, NULL);
    const Reply *reply = find_reply(request->method, what, error);

    check_request(request);
    last_body = reply ? reply->body : NULL;
    if (!reply)
        return -1;
    if (body)
        g_string_append(body, reply->body);
    return reply->status;
}

/* The reply's text stands for its Location header. */
const char *__wrap_http_caller_location(const HttpCaller *caller G_GNUC_UNUSED)
{
    return last_body;
}

WebSocket *__wrap_websocket_open(HttpCaller *caller, const HttpRequest *request G_GNUC_UNUSED,
                                 GError **error G_GNUC_UNUSED)
{
    return (WebSocket *)caller;
}

void __wrap_websocket_close(WebSocket *socket G_GNUC_UNUSED)
{
}

bool __wrap_websocket_alive(WebSocket *socket G_GNUC_UNUSED)
{
    return true;
}

int __wrap_websocket_send(WebSocket *socket G_GNUC_UNUSED, const char *message, gint64 deadline G_GNUC_UNUSED,
                          GError **error G_GNUC_UNUSED)
{
    text_set(&last_message, message);
    return 0;
}

GBytes *__wrap_websocket_receive(WebSocket *socket G_GNUC_UNUSED, gint64 deadline G_GNUC_UNUSED,
                                 GError **error)
{
    const Reply *reply = find_reply("RPC", last_message, error);

    return reply ? g_bytes_new(reply->body, strlen(reply->body)) : NULL;
}

int __wrap_api_client_pause(ApiClient *client G_GNUC_UNUSED, unsigned ms G_GNUC_UNUSED,
                            GError **error G_GNUC_UNUSED)
{
    return 0;
}

void __wrap_g_usleep(gulong usec G_GNUC_UNUSED)
{
}

/* No outcome may depend on the machine's speed. */
gint64 __wrap_g_get_monotonic_time(void)
{
    return G_USEC_PER_SEC;
}
