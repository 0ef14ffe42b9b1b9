#include "lib/daemon/httpd.h"

#include "lib/base/text.h"
#include "lib/base/units.h"

#include <microhttpd.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#define PLAIN_TEXT "text/plain; charset=utf-8"
#define METRICS_TEXT "text/plain; version=0.0.4; charset=utf-8"

typedef struct {
    struct MHD_Response *response;
    size_t length;
} HttpdResponse;

struct Httpd {
    GSource source;
    struct MHD_Daemon *daemon;
    const char *metrics_path;
    const HttpdHandlers *handlers;
    void *data;
    GQueue clients; /* by their latest request, oldest first */
    size_t unsent;
    HttpdResponse metrics; /* of this turn of the loop, if it has had a scrape */
    bool closed_one;
};

typedef struct {
    GList link;
    int fd;
    size_t unsent; /* the size of the answer that is on its way */
    bool dropped;  /* no longer counted, and about to be closed by the library */
} HttpdClient;

/* The host, without brackets and possibly empty; *ret_port points into the address. */
static char *split_address(const char *address, const char **ret_port, GError **error)
{
    const char *colon = strrchr(address, ':');
    size_t length = colon ? (size_t)(colon - address) : 0;
    bool bracketed = length > 2 && address[0] == '[' && address[length - 1] == ']';
    g_autofree char *host = bracketed ? g_strndup(address + 1, length - 2) : g_strndup(address, length);

    if (!colon || strpbrk(host, bracketed ? "[]" : "[]:") || !parse_number(colon + 1, 0, G_MAXUINT16, NULL)) {
        dw_fail(error, EINVAL, "\"%s\" is not an address such as :8080, 127.0.0.1:8080 or [::1]:8080",
                address);
        return NULL;
    }
    *ret_port = colon + 1;
    return g_steal_pointer(&host);
}

int httpd_check_address(const char *address, GError **error)
{
    const char *port;
    g_autofree char *host = split_address(address, &port, error);

    return host ? 0 : -1;
}

/* Sets errno on failure. */
static int listen_at(const struct addrinfo *where)
{
    static const int on = 1, off = 0;
    dw_autoclose int fd = socket(where->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) < 0)
        return -1;
    if (where->ai_family == AF_INET6 && setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof(off)) < 0)
        return -1;
    if (bind(fd, where->ai_addr, where->ai_addrlen) < 0 || listen(fd, SOMAXCONN) < 0)
        return -1;
    return g_steal_fd(&fd);
}

/* The first address of that family, or else the first of all. */
static const struct addrinfo *prefer(const struct addrinfo *list, int family)
{
    for (const struct addrinfo *item = list; item; item = item->ai_next)
        if (item->ai_family == family)
            return item;
    return list;
}

/* A listening socket, non-blocking and close-on-exec, or -1. */
static int listen_on(const char *address, GError **error)
{
    const struct addrinfo hints = { .ai_flags = AI_PASSIVE | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM };
    struct addrinfo *found;
    const char *port;
    g_autofree char *host = split_address(address, &port, error);

    if (!host)
        return -1;
    int status = getaddrinfo(*host ? host : NULL, port, &hints, &found);

    if (status != 0)
        return dw_fail(error, EADDRNOTAVAIL, "cannot listen on %s: %s", address, gai_strerror(status));
    /* The IPv6 wildcard takes both families. For a name such as localhost, clients expect IPv4. */
    int fd = listen_at(prefer(found, *host ? AF_INET : AF_INET6));

    if (fd < 0 && errno == EAFNOSUPPORT)
        fd = listen_at(prefer(found, AF_INET));
    if (fd < 0)
        dw_fail_errno(error, errno, "cannot listen on %s", address);
    freeaddrinfo(found);
    return fd;
}

static HttpdClient *client_of(struct MHD_Connection *connection)
{
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

static void set_unsent(Httpd *httpd, HttpdClient *client, size_t bytes)
{
    httpd->unsent = httpd->unsent - client->unsent + bytes;
    client->unsent = bytes;
}

static void forget(Httpd *httpd, HttpdClient *client)
{
    if (!client->dropped)
        g_queue_unlink(&httpd->clients, &client->link);
    client->dropped = true;
    set_unsent(httpd, client, 0);
}

/* Spares the newest client, however large its answer. Those that are being answered can keep half of the
 * places, so that a scrape over a slow link outlasts idle clients that keep coming back. */
static void make_room(Httpd *httpd)
{
    unsigned answered = 0;

    for (GList *link = httpd->clients.head, *next; link != httpd->clients.tail; link = next) {
        HttpdClient *client = link->data;
        bool keeps_place = client->unsent > 0 && ++answered <= HTTPD_MAX_CONNECTIONS / 2;

        next = link->next;
        if ((httpd->clients.length > HTTPD_MAX_CONNECTIONS && !keeps_place) ||
            (httpd->unsent > HTTPD_MAX_UNSENT_BYTES && client->unsent > 0)) {
            /* The library has no call to close a connection, but it notices this. */
            (void)shutdown(client->fd, SHUT_RDWR);
            forget(httpd, client);
        }
    }
}

static void on_connection(void *data, struct MHD_Connection *connection, void **context,
                          enum MHD_ConnectionNotificationCode code)
{
    Httpd *httpd = data;
    HttpdClient *client = *context;

    if (code == MHD_CONNECTION_NOTIFY_STARTED) {
        *context = client = g_new0(HttpdClient, 1);
        client->link.data = client;
        client->fd = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
        g_queue_push_tail_link(&httpd->clients, &client->link);
        make_room(httpd);
    } else {
        forget(httpd, client);
        g_clear_pointer(context, g_free);
        httpd->closed_one = true;
    }
}

static void on_completed(void *data, struct MHD_Connection *connection, void **request G_GNUC_UNUSED,
                         enum MHD_RequestTerminationCode code G_GNUC_UNUSED)
{
    set_unsent(data, client_of(connection), 0);
}

/* Takes over the body. */
static HttpdResponse response_new(GString *body, const char *type)
{
    HttpdResponse answer = { .length = body->len };
    char *text = g_string_free(body, FALSE);

    answer.response = MHD_create_response_from_buffer_with_free_callback(answer.length, text, g_free);
    if (!answer.response)
        g_error("out of memory");
    (void)MHD_add_response_header(answer.response, MHD_HTTP_HEADER_CONTENT_TYPE, type);
    (void)MHD_add_response_header(answer.response, "X-Content-Type-Options", "nosniff");
    return answer;
}

static enum MHD_Result respond(Httpd *httpd, struct MHD_Connection *connection, unsigned status,
                               HttpdResponse answer)
{
    HttpdClient *client = client_of(connection);

    g_queue_unlink(&httpd->clients, &client->link);
    g_queue_push_tail_link(&httpd->clients, &client->link);
    set_unsent(httpd, client, answer.length);
    make_room(httpd);
    return MHD_queue_response(connection, status, answer.response);
}

static enum MHD_Result say(Httpd *httpd, struct MHD_Connection *connection, unsigned status, const char *text)
{
    HttpdResponse answer = response_new(g_string_new(text), PLAIN_TEXT);

    if (status == MHD_HTTP_METHOD_NOT_ALLOWED)
        (void)MHD_add_response_header(answer.response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
    enum MHD_Result result = respond(httpd, connection, status, answer);

    MHD_destroy_response(answer.response);
    return result;
}

/* Nothing changes within a turn of the loop, so its scrapes share one answer. However many clients ask, the
 * rest of the agent then waits for one rendering at most. */
static enum MHD_Result scrape(Httpd *httpd, struct MHD_Connection *connection)
{
    if (!httpd->metrics.response) {
        GString *body = g_string_new(NULL);

        httpd->handlers->metrics(body, httpd->data);
        httpd->metrics = response_new(body, METRICS_TEXT);
    }
    return respond(httpd, connection, MHD_HTTP_OK, httpd->metrics);
}

static enum MHD_Result route(Httpd *httpd, struct MHD_Connection *connection, const char *path)
{
    if (text_equal(path, "/healthz"))
        return say(httpd, connection, MHD_HTTP_OK, "ok");
    if (text_equal(path, "/ready")) {
        g_autofree char *reason = httpd->handlers->unready(httpd->data);

        return reason ? say(httpd, connection, MHD_HTTP_INTERNAL_SERVER_ERROR, reason)
                      : say(httpd, connection, MHD_HTTP_OK, "ok");
    }
    /* To the provisioner that we replace, a path that ends in a slash stands for all below it. */
    if (text_equal(path, httpd->metrics_path) ||
        (g_str_has_suffix(httpd->metrics_path, "/") && g_str_has_prefix(path, httpd->metrics_path)))
        return scrape(httpd, connection);
    return say(httpd, connection, MHD_HTTP_NOT_FOUND, "not found\n");
}

static bool has_body(struct MHD_Connection *connection)
{
    const char *length = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "Content-Length");

    return (length && !text_equal(length, "0")) ||
           MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "Transfer-Encoding");
}

static enum MHD_Result on_request(void *data, struct MHD_Connection *connection, const char *path,
                                  const char *method, const char *version G_GNUC_UNUSED,
                                  const char *upload G_GNUC_UNUSED, size_t *upload_size G_GNUC_UNUSED,
                                  void **request)
{
    Httpd *httpd = data;

    if (client_of(connection)->dropped)
        return MHD_NO;
    if (*request)
        return route(httpd, connection, path);
    /* This is the first of two calls. An answer now also closes the connection, with any body unread. */
    if (!text_equal(method, MHD_HTTP_METHOD_GET) && !text_equal(method, MHD_HTTP_METHOD_HEAD))
        return say(httpd, connection, MHD_HTTP_METHOD_NOT_ALLOWED, "only GET and HEAD are allowed\n");
    if (has_body(connection))
        return say(httpd, connection, MHD_HTTP_CONTENT_TOO_LARGE, "a request may have no body\n");
    *request = httpd;
    return MHD_YES;
}

static gboolean dispatch(GSource *source, GSourceFunc callback G_GNUC_UNUSED, void *data G_GNUC_UNUSED)
{
    Httpd *httpd = (Httpd *)source;
    MHD_UNSIGNED_LONG_LONG wait_ms = 0;

    httpd->closed_one = false;
    (void)MHD_run(httpd->daemon);
    g_clear_pointer(&httpd->metrics.response, MHD_destroy_response);
    /* A library that was full listens again only in the run after the one that closed a connection. */
    if (httpd->closed_one || MHD_get_timeout(httpd->daemon, &wait_ms) == MHD_YES)
        g_source_set_ready_time(source, g_get_monotonic_time() + (gint64)wait_ms * 1000);
    else
        g_source_set_ready_time(source, -1);
    return G_SOURCE_CONTINUE;
}

Httpd *httpd_new(const char *address, const char *metrics_path, const HttpdHandlers *handlers, void *data,
                 GError **error)
{
    static GSourceFuncs functions = { .dispatch = dispatch };
    static const int defer_seconds = HTTPD_IDLE_SECONDS;
    int fd = listen_on(address, error);

    if (fd < 0)
        return NULL;
    /* A connection gets its place with its first bytes, or a crowd could push it out before its request. */
    (void)setsockopt(fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, &defer_seconds, sizeof(defer_seconds));
    Httpd *httpd = (Httpd *)g_source_new(&functions, sizeof(Httpd));
    const struct MHD_OptionItem options[] = {
        { MHD_OPTION_LISTEN_SOCKET, fd },
        /* Above our own limit, so that a newcomer is let in while a dropped client is still closing. */
        { MHD_OPTION_CONNECTION_LIMIT, HTTPD_MAX_CONNECTIONS + 16 },
        { MHD_OPTION_CONNECTION_MEMORY_LIMIT, HTTPD_REQUEST_BYTES },
        { MHD_OPTION_CONNECTION_TIMEOUT, HTTPD_IDLE_SECONDS },
        { MHD_OPTION_END },
    };

    httpd->metrics_path = metrics_path;
    httpd->handlers = handlers;
    httpd->data = data;
    /* The library owns the socket from here on. */
    httpd->daemon = MHD_start_daemon(MHD_USE_EPOLL, 0, NULL, NULL, on_request, httpd, MHD_OPTION_ARRAY,
                                     options, MHD_OPTION_NOTIFY_CONNECTION, on_connection, httpd,
                                     MHD_OPTION_NOTIFY_COMPLETED, on_completed, httpd, MHD_OPTION_END);
    if (!httpd->daemon) {
        dw_fail_errno(error, errno, "cannot serve HTTP on %s", address);
        g_source_unref(&httpd->source);
        return NULL;
    }
    (void)g_source_add_unix_fd(
        &httpd->source, MHD_get_daemon_info(httpd->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd, G_IO_IN);
    (void)g_source_attach(&httpd->source, NULL);
    return httpd;
}

void httpd_free(Httpd *httpd)
{
    if (!httpd)
        return;
    g_source_destroy(&httpd->source);
    MHD_stop_daemon(httpd->daemon);
    g_source_unref(&httpd->source);
}
