/* nghttp2 is driven from the descriptor's watch alone. Answering only queues frames, so it is safe from
 * inside a callback and never closes a connection under its caller. */
#include "lib/net/grpc.h"

#include "lib/base/knock.h"
#include "lib/net/grpc_wire.h"

#include <glib-unix.h>
#include <nghttp2/nghttp2.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define CONTENT_TYPE "application/grpc"
/* What HTTP/2 adds to the size of each header. */
#define HEADER_OVERHEAD 32
/* The headers, requests and replies of all open streams. Past it, each connection may still have its share,
 * so clients that stall keep no small call out. */
#define MAX_HELD (16 << 20)
#define HELD_SHARE (MAX_HELD / GRPC_MAX_CONNECTIONS)
/* How long accepting rests when there are too many connections, or no descriptors. */
#define PAUSE_MS 50

typedef struct {
    int fd;
    nghttp2_session *session;
    guint watch;
    GIOCondition awaited;
    GQueue streams;
    size_t buffered; /* of unfinished requests */
    size_t held;
    GQueue *peers;
    GList link;
    GrpcHandler *handler;
    void *data;
} GrpcConnection;

/* It lasts until its stream has closed and the handler has answered. */
struct GrpcStream {
    GrpcConnection *connection; /* NULL once the stream has closed */
    GList link;
    int32_t id;
    char *path;
    size_t header_bytes;
    size_t held;
    bool is_post, is_grpc;
    GByteArray *request; /* NULL once it has been refused or handed on */
    Call *call;          /* while it is with the handler */
    GByteArray *reply;
    size_t sent;
};

static void await(GrpcConnection *connection, GIOCondition condition);

static nghttp2_nv header(const char *name, const char *value)
{
    return (nghttp2_nv){ (uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value) };
}

static void hold(GrpcStream *stream, size_t bytes)
{
    stream->held += bytes;
    stream->connection->held += bytes;
}

static bool holds_too_much(const GrpcConnection *connection)
{
    size_t total = 0;

    if (connection->held <= HELD_SHARE)
        return false;
    for (const GList *link = connection->peers->head; link; link = link->next)
        total += ((const GrpcConnection *)link->data)->held;
    return total > MAX_HELD;
}

static GByteArray *take_request(GrpcStream *stream)
{
    if (stream->request)
        stream->connection->buffered -= stream->request->len;
    return g_steal_pointer(&stream->request);
}

static void free_if_unused(GrpcStream *stream)
{
    if (stream->connection || stream->call)
        return;
    g_clear_pointer(&stream->reply, g_byte_array_unref);
    g_free(stream->path);
    g_free(stream);
}

static void leave_stream(GrpcStream *stream)
{
    g_autoptr(GByteArray) unfinished = take_request(stream);

    g_queue_unlink(&stream->connection->streams, &stream->link);
    stream->connection->held -= stream->held;
    stream->connection = NULL;
    if (stream->call)
        call_cancel(stream->call);
    free_if_unused(stream);
}

static void respond(GrpcStream *stream, const nghttp2_nv *headers, size_t count,
                    const nghttp2_data_provider *body)
{
    g_clear_pointer(&stream->call, call_free);
    if (stream->connection) {
        (void)nghttp2_submit_response(stream->connection->session, stream->id, headers, count, body);
        await(stream->connection, G_IO_OUT);
    }
    free_if_unused(stream);
}

void grpc_stream_fail(GrpcStream *stream, GrpcStatus status, const char *message)
{
    g_autofree char *number = g_strdup_printf("%d", status), *text = grpc_encode_text(message);
    const nghttp2_nv headers[] = { header(":status", "200"), header("content-type", CONTENT_TYPE),
                                   header("grpc-status", number), header("grpc-message", text) };

    respond(stream, headers, G_N_ELEMENTS(headers), NULL);
}

static ssize_t read_reply(nghttp2_session *session, int32_t id, uint8_t *buffer, size_t room, uint32_t *flags,
                          nghttp2_data_source *source, void *data G_GNUC_UNUSED)
{
    const nghttp2_nv trailer = header("grpc-status", "0");
    GrpcStream *stream = source->ptr;
    size_t length = MIN(room, stream->reply->len - stream->sent);

    memcpy(buffer, stream->reply->data + stream->sent, length);
    stream->sent += length;
    if (stream->sent < stream->reply->len)
        return (ssize_t)length;
    *flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
    if (nghttp2_submit_trailer(session, id, &trailer, 1) != 0)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    return (ssize_t)length;
}

void grpc_stream_reply(GrpcStream *stream, const uint8_t *message, size_t length)
{
    const nghttp2_nv headers[] = { header(":status", "200"), header("content-type", CONTENT_TYPE) };

    stream->reply = grpc_frame(message, length);
    if (stream->connection)
        hold(stream, length);
    respond(stream, headers, G_N_ELEMENTS(headers),
            &(nghttp2_data_provider){ { .ptr = stream }, read_reply });
}

static int check_request(const GrpcStream *stream, bool whole, GError **error)
{
    if (stream->header_bytes > GRPC_MAX_HEADERS)
        return grpc_fail(error, GRPC_RESOURCE_EXHAUSTED, "the headers pass the limit of %d bytes",
                         GRPC_MAX_HEADERS);
    if (!stream->is_post || !stream->is_grpc || !stream->path)
        return grpc_fail(error, GRPC_INTERNAL, "a call is a POST to a path, of the type " CONTENT_TYPE);
    if (stream->connection->buffered > GRPC_MAX_BUFFERED)
        return grpc_fail(error, GRPC_UNAVAILABLE, "unfinished requests pass the limit of %d bytes",
                         GRPC_MAX_BUFFERED);
    if (holds_too_much(stream->connection))
        return grpc_fail(error, GRPC_UNAVAILABLE, "the calls of all clients pass the limit of %d bytes",
                         MAX_HELD);
    return grpc_check_body(stream->request->data, stream->request->len, whole, error);
}

/* A bad request is refused as soon as that shows; a good one is handed on when it is whole. */
static void advance(GrpcStream *stream, bool whole)
{
    g_autoptr(GError) error = NULL;

    if (check_request(stream, whole, &error) == 0 && !whole)
        return;
    g_autoptr(GByteArray) request = take_request(stream);

    stream->call = call_new(0);
    if (error)
        grpc_stream_fail(stream, error->code, error->message);
    else
        stream->connection->handler(stream, stream->call, stream->path, request->data + GRPC_PREFIX,
                                    request->len - GRPC_PREFIX, stream->connection->data);
}

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *data)
{
    GrpcConnection *connection = data;

    if (frame->hd.type != NGHTTP2_HEADERS || frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0;
    GrpcStream *stream = g_new(GrpcStream, 1);

    *stream = (GrpcStream){ connection, { stream }, frame->hd.stream_id, .request = g_byte_array_new() };
    g_queue_push_tail_link(&connection->streams, &stream->link);
    (void)nghttp2_session_set_stream_user_data(session, stream->id, stream);
    return 0;
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name_bytes,
                     size_t name_length, const uint8_t *value_bytes, size_t value_length,
                     uint8_t flags G_GNUC_UNUSED, void *data G_GNUC_UNUSED)
{
    GrpcStream *stream = nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);
    const char *name = (const char *)name_bytes, *value = (const char *)value_bytes;

    if (!stream || !stream->request)
        return 0;
    stream->header_bytes += name_length + value_length + HEADER_OVERHEAD;
    if (stream->header_bytes > GRPC_MAX_HEADERS || strlen(name) != name_length ||
        strlen(value) != value_length)
        return 0;
    if (g_str_equal(name, ":method"))
        stream->is_post = g_str_equal(value, "POST");
    else if (g_str_equal(name, "content-type"))
        stream->is_grpc = g_str_has_prefix(value, CONTENT_TYPE) && strchr("+;", value[strlen(CONTENT_TYPE)]);
    else if (g_str_equal(name, ":path") && !stream->path)
        stream->path = g_strdup(value);
    hold(stream, value_length);
    return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags G_GNUC_UNUSED, int32_t id, const uint8_t *bytes,
                   size_t length, void *data G_GNUC_UNUSED)
{
    GrpcStream *stream = nghttp2_session_get_stream_user_data(session, id);

    if (stream && stream->request) {
        g_byte_array_append(stream->request, bytes, length);
        stream->connection->buffered += length;
        hold(stream, length);
    }
    return 0;
}

static bool carries_call(const nghttp2_frame *frame)
{
    return frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *data G_GNUC_UNUSED)
{
    GrpcStream *stream = nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);

    if (stream && stream->request && carries_call(frame))
        advance(stream, frame->hd.flags & NGHTTP2_FLAG_END_STREAM);
    return 0;
}

/* After an early refusal, tells the client to keep the rest of its request. */
static int on_sent(nghttp2_session *session, const nghttp2_frame *frame, void *data G_GNUC_UNUSED)
{
    if (carries_call(frame) && (frame->hd.flags & NGHTTP2_FLAG_END_STREAM) &&
        nghttp2_session_get_stream_remote_close(session, frame->hd.stream_id) == 0)
        (void)nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, frame->hd.stream_id, NGHTTP2_NO_ERROR);
    return 0;
}

static int on_stream_closed(nghttp2_session *session, int32_t id, uint32_t cause G_GNUC_UNUSED,
                            void *data G_GNUC_UNUSED)
{
    GrpcStream *stream = nghttp2_session_get_stream_user_data(session, id);

    if (stream) {
        (void)nghttp2_session_set_stream_user_data(session, id, NULL);
        leave_stream(stream);
    }
    return 0;
}

static ssize_t transmit(nghttp2_session *session G_GNUC_UNUSED, const uint8_t *bytes, size_t length,
                        int flags G_GNUC_UNUSED, void *data)
{
    GrpcConnection *connection = data;
    ssize_t sent = send(connection->fd, bytes, length, MSG_NOSIGNAL);

    if (sent >= 0)
        return sent;
    return errno == EAGAIN ? NGHTTP2_ERR_WOULDBLOCK : NGHTTP2_ERR_CALLBACK_FAILURE;
}

/* Says goodbye, as far as that takes no waiting. */
static void grpc_connection_close(GrpcConnection *connection)
{
    if (nghttp2_session_send(connection->session) == 0 &&
        nghttp2_session_terminate_session(connection->session, NGHTTP2_NO_ERROR) == 0)
        (void)nghttp2_session_send(connection->session);
    nghttp2_session_del(connection->session);
    for (GrpcStream *stream; (stream = g_queue_peek_head(&connection->streams));)
        leave_stream(stream);
    g_source_remove(connection->watch);
    g_queue_unlink(connection->peers, &connection->link);
    dw_close(&connection->fd);
    g_free(connection);
}

static gboolean on_ready(int fd, GIOCondition condition G_GNUC_UNUSED, void *data)
{
    GrpcConnection *connection = data;
    nghttp2_session *session = connection->session;
    uint8_t buffer[16 << 10];
    ssize_t length = recv(fd, buffer, sizeof(buffer), 0);
    bool received =
        length > 0 ? nghttp2_session_mem_recv(session, buffer, length) >= 0 : length < 0 && errno == EAGAIN;
    bool healthy = received && nghttp2_session_send(session) == 0;

    if (healthy && nghttp2_session_want_write(session))
        await(connection, G_IO_OUT);
    else if (healthy && nghttp2_session_want_read(session))
        await(connection, G_IO_IN);
    else
        grpc_connection_close(connection);
    return G_SOURCE_CONTINUE;
}

/* While output waits, input wakes nothing: a client that does not read cannot pile up answers. */
static void await(GrpcConnection *connection, GIOCondition condition)
{
    if (connection->awaited == condition)
        return;
    g_clear_handle_id(&connection->watch, g_source_remove);
    connection->awaited = condition;
    connection->watch = g_unix_fd_add(connection->fd, condition, on_ready, connection);
}

void grpc_connection_open(int fd, GQueue *peers, GrpcHandler *handler, void *data)
{
    static const nghttp2_settings_entry settings[] = {
        { NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, GRPC_MAX_STREAMS },
        { NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, GRPC_MAX_HEADERS },
    };
    nghttp2_session_callbacks *callbacks;
    nghttp2_option *option;
    GrpcConnection *connection = g_new(GrpcConnection, 1);

    *connection =
        (GrpcConnection){ fd, .peers = peers, .link.data = connection, .handler = handler, .data = data };
    if (nghttp2_session_callbacks_new(&callbacks) != 0 || nghttp2_option_new(&option) != 0)
        g_error("out of memory");
    nghttp2_session_callbacks_set_send_callback(callbacks, transmit);
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_sent);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_closed);
    /* Older kubelets give the socket's path as :authority, which HTTP's own rules refuse. */
    nghttp2_option_set_no_http_messaging(option, 1);
    nghttp2_option_set_no_closed_streams(option, 1);
    if (nghttp2_session_server_new2(&connection->session, callbacks, connection, option) != 0 ||
        nghttp2_submit_settings(connection->session, NGHTTP2_FLAG_NONE, settings, G_N_ELEMENTS(settings)) !=
            0)
        g_error("out of memory");
    nghttp2_option_del(option);
    nghttp2_session_callbacks_del(callbacks);
    g_queue_push_tail_link(peers, &connection->link);
    await(connection, G_IO_OUT);
}

struct GrpcServer {
    struct sockaddr_un address;
    struct stat file;
    int fd;
    guint source; /* the watch, or the timer that brings it back */
    GQueue connections;
    GrpcHandler *handler;
    void *data;
};

static int new_socket(void)
{
    return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

static int remove_stale(const struct sockaddr_un *address, GError **error)
{
    const char *path = address->sun_path;
    struct stat file;

    if (lstat(path, &file) < 0)
        return errno == ENOENT ? 0 : dw_fail_errno(error, errno, "cannot listen on %s", path);
    if (!S_ISSOCK(file.st_mode))
        return dw_fail(error, EEXIST, "cannot listen on %s: it exists, and is not a socket", path);
    dw_autoclose int fd = new_socket();

    if (fd < 0)
        return dw_fail_errno(error, errno, "cannot listen on %s", path);
    if (connect(fd, (const struct sockaddr *)address, sizeof(*address)) == 0 || errno == EAGAIN)
        return dw_fail(error, EADDRINUSE, "cannot listen on %s: another process serves it", path);
    if (errno != ECONNREFUSED || unlink(path) < 0)
        return dw_fail_errno(error, errno, "cannot replace %s", path);
    return 0;
}

static gboolean resume(void *data);

static gboolean on_client(int listener, GIOCondition condition G_GNUC_UNUSED, void *data)
{
    GrpcServer *server = data;

    if (server->connections.length < GRPC_MAX_CONNECTIONS) {
        int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

        if (fd >= 0)
            grpc_connection_open(fd, &server->connections, server->handler, server->data);
        if (fd >= 0 || errno == EAGAIN)
            return G_SOURCE_CONTINUE;
    }
    server->source = g_timeout_add(PAUSE_MS, resume, server);
    return G_SOURCE_REMOVE;
}

static gboolean resume(void *data)
{
    GrpcServer *server = data;

    server->source = g_unix_fd_add(server->fd, G_IO_IN, on_client, server);
    return G_SOURCE_REMOVE;
}

static int start_listening(GrpcServer *server, const char *path, GError **error)
{
    struct sockaddr_un *address = &server->address;

    if (g_strlcpy(address->sun_path, path, sizeof(address->sun_path)) >= sizeof(address->sun_path))
        return dw_fail(error, ENAMETOOLONG, "cannot listen on %s: a socket's path has at most %zu bytes",
                       path, sizeof(address->sun_path) - 1);
    if (remove_stale(address, error) < 0)
        return -1;
    dw_autoclose int fd = new_socket();

    /* The file takes its mode from the descriptor, so it is never open to others. */
    if (fd < 0 || fchmod(fd, 0600) < 0 || bind(fd, (struct sockaddr *)address, sizeof(*address)) < 0 ||
        listen(fd, SOMAXCONN) < 0 || lstat(path, &server->file) < 0)
        return dw_fail_errno(error, errno, "cannot listen on %s", path);
    server->fd = g_steal_fd(&fd);
    (void)resume(server);
    return 0;
}

GrpcServer *grpc_server_new(const char *path, GrpcHandler *handler, void *data, GError **error)
{
    g_autofree GrpcServer *server = g_new(GrpcServer, 1);

    *server = (GrpcServer){ .address.sun_family = AF_UNIX, .handler = handler, .data = data };
    return start_listening(server, path, error) < 0 ? NULL : g_steal_pointer(&server);
}

/* The open socket keeps its inode, so no other file can have that number. */
bool grpc_server_is_reachable(const GrpcServer *server)
{
    struct stat file;

    return server->fd >= 0 && lstat(server->address.sun_path, &file) == 0 &&
           file.st_dev == server->file.st_dev && file.st_ino == server->file.st_ino;
}

void grpc_server_unlisten(GrpcServer *server)
{
    g_autofree char *dir = g_path_get_dirname(server->address.sun_path);

    /* A socket that stays refuses callers, and the next server replaces it. */
    if (grpc_server_is_reachable(server) && knock(dir, KNOCK_WRITE, KNOCK_BRIEF_MS))
        (void)unlink(server->address.sun_path);
    g_clear_handle_id(&server->source, g_source_remove);
    dw_close(&server->fd);
}

void grpc_server_free(GrpcServer *server)
{
    if (!server)
        return;
    grpc_server_unlisten(server);
    while (server->connections.head)
        grpc_connection_close(server->connections.head->data);
    g_free(server);
}
