/* libcurl makes the connection and carries its bytes, and wslay does the framing. */
#include "lib/net/websocket.h"

#include "lib/net/caller_private.h"

#include <openssl/rand.h>
#include <string.h>
#include <wslay/wslay.h>

#define MAX_HEAD 16384
/* Between two messages of ours. Each fragment, and each ping whose answer is not read, takes memory. */
#define MAX_FRAMES 65536
#define ACCEPT_GUID "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
/* wslay reads for as long as bytes come, so it is made to pause for a look at the clock. */
#define READS_PER_TURN 16

struct WebSocket {
    HttpCaller *caller;
    Easy easy;
    curl_socket_t fd;
    wslay_event_context_ptr frames;
    GQueue messages; /* GBytes */
    size_t max_message;
    unsigned reads_left;
    unsigned frames_received; /* since our last message */
    bool broken;
};

/* These two return a count, which is 0 if the call would block, or -1 once the connection is gone. */
static ssize_t read_some(WebSocket *socket, void *buffer, size_t size)
{
    size_t count = 0;
    CURLcode code = curl_easy_recv(socket->easy.curl, buffer, size, &count);

    socket->broken |= code != CURLE_AGAIN && (code != CURLE_OK || count == 0);
    return socket->broken ? -1 : (ssize_t)count;
}

static ssize_t write_some(WebSocket *socket, const void *bytes, size_t size)
{
    size_t count = 0;
    CURLcode code = curl_easy_send(socket->easy.curl, bytes, size, &count);

    socket->broken |= code != CURLE_AGAIN && code != CURLE_OK;
    return socket->broken ? -1 : (ssize_t)count;
}

static int hung_up(const WebSocket *socket, GError **error)
{
    return dw_fail(error, ECONNRESET, "%s closed the connection", socket->easy.peer);
}

static int await(WebSocket *socket, short events, gint64 deadline, GError **error)
{
    struct curl_waitfd watch = { socket->fd, events, 0 };

    if (socket->broken)
        return hung_up(socket, error);
    return caller_wait(socket->caller, &socket->easy, &watch, deadline, error);
}

static ssize_t tell_wslay(wslay_event_context_ptr frames, ssize_t count)
{
    if (count > 0)
        return count;
    wslay_event_set_error(frames, count == 0 ? WSLAY_ERR_WOULDBLOCK : WSLAY_ERR_CALLBACK_FAILURE);
    return -1;
}

static ssize_t on_read(wslay_event_context_ptr frames, uint8_t *buffer, size_t size, int flags G_GNUC_UNUSED,
                       void *data)
{
    WebSocket *socket = data;

    if (socket->reads_left == 0)
        return tell_wslay(frames, 0);
    socket->reads_left--;
    return tell_wslay(frames, read_some(socket, buffer, size));
}

static ssize_t on_write(wslay_event_context_ptr frames, const uint8_t *bytes, size_t size,
                        int flags G_GNUC_UNUSED, void *data)
{
    return tell_wslay(frames, write_some(data, bytes, size));
}

static int on_mask(wslay_event_context_ptr frames G_GNUC_UNUSED, uint8_t *mask, size_t size,
                   void *data G_GNUC_UNUSED)
{
    return RAND_bytes(mask, (int)size) == 1 ? 0 : -1;
}

static void on_frame(wslay_event_context_ptr frames G_GNUC_UNUSED,
                     const struct wslay_event_on_frame_recv_start_arg *frame G_GNUC_UNUSED, void *data)
{
    ((WebSocket *)data)->frames_received++;
}

static void on_message(wslay_event_context_ptr frames G_GNUC_UNUSED,
                       const struct wslay_event_on_msg_recv_arg *message, void *data)
{
    WebSocket *socket = data;

    if (!wslay_is_ctrl_frame(message->opcode))
        g_queue_push_tail(&socket->messages, g_bytes_new(message->msg, message->msg_length));
}

/* Byte by byte, out of the TLS library's buffer, so that the first frame is left for wslay. */
static int read_head(WebSocket *socket, GString *head, gint64 deadline, GError **error)
{
    while (head->len < 4 || memcmp(head->str + head->len - 4, "\r\n\r\n", 4) != 0) {
        char byte;

        if (head->len >= MAX_HEAD)
            return dw_fail(error, EPROTO, "the headers from %s are too long", socket->easy.peer);
        if (read_some(socket, &byte, 1) > 0)
            g_string_append_c(head, byte);
        else if (await(socket, CURL_WAIT_POLLIN, deadline, error) < 0)
            return -1;
    }
    return 0;
}

static int check_head(const WebSocket *socket, const char *head, const char *key, GError **error)
{
    static const char name[] = "\r\nSec-WebSocket-Accept:";
    g_autoptr(GChecksum) hash = g_checksum_new(G_CHECKSUM_SHA1);
    guint8 digest[20];
    gsize length = sizeof(digest);
    const char *after_version = g_str_has_prefix(head, "HTTP/") ? strchr(head, ' ') : NULL;
    unsigned status = after_version ? (unsigned)g_ascii_strtoull(after_version, NULL, 10) : 0;
    const char *value = strcasestr(head, name);

    if (status != 101)
        return dw_fail(error, status >= 500 ? EIO : EPROTO,
                       "%s answered the WebSocket upgrade with status %u", socket->easy.peer, status);
    g_checksum_update(hash, (const guchar *)key, -1);
    g_checksum_update(hash, (const guchar *)ACCEPT_GUID, -1);
    g_checksum_get_digest(hash, digest, &length);
    g_autofree char *expected = g_base64_encode(digest, length);

    if (value)
        value += strlen(name) + strspn(value + strlen(name), " \t");
    if (!value || !g_str_has_prefix(value, expected))
        return dw_fail(error, EPROTO, "%s did not confirm the WebSocket upgrade", socket->easy.peer);
    return 0;
}

static int upgrade(WebSocket *socket, const char *url, gint64 deadline, GError **error)
{
    g_autoptr(GUri) uri = g_uri_parse(url, G_URI_FLAGS_ENCODED, NULL);
    g_autoptr(GString) head = g_string_new(NULL);
    guint8 nonce[16];

    if (RAND_bytes(nonce, sizeof(nonce)) != 1)
        return dw_fail(error, EIO, "no random numbers for a WebSocket to %s", socket->easy.peer);
    g_autofree char *key = g_base64_encode(nonce, sizeof(nonce));
    g_autofree char *request =
        g_strdup_printf("GET %s HTTP/1.1\r\nHost: %s\r\nUser-Agent: " PACKAGE_NAME "/" PACKAGE_VERSION "\r\n"
                        "Upgrade: websocket\r\nConnection: Upgrade\r\n"
                        "Sec-WebSocket-Key: %s\r\nSec-WebSocket-Version: 13\r\n\r\n",
                        g_uri_get_path(uri), socket->easy.peer, key);

    for (const char *rest = request; *rest;) {
        ssize_t count = write_some(socket, rest, strlen(rest));

        if (count > 0)
            rest += count;
        else if (await(socket, CURL_WAIT_POLLOUT, deadline, error) < 0)
            return -1;
    }
    return read_head(socket, head, deadline, error) < 0 ? -1 : check_head(socket, head->str, key, error);
}

static int start(WebSocket *socket, const HttpRequest *request, GError **error)
{
    static const struct wslay_event_callbacks callbacks = {
        .recv_callback = on_read,
        .send_callback = on_write,
        .genmask_callback = on_mask,
        .on_frame_recv_start_callback = on_frame,
        .on_msg_recv_callback = on_message,
    };
    gint64 deadline = deadline_in(request->deadline_ms);

    if (!g_str_has_prefix(request->url, "https://"))
        return dw_fail(error, EINVAL, "a WebSocket needs an https address");
    if (easy_prepare(&socket->easy, request, error) < 0)
        return -1;
    (void)curl_easy_setopt(socket->easy.curl, CURLOPT_CONNECT_ONLY, 1L);
    (void)curl_easy_setopt(socket->easy.curl, CURLOPT_FRESH_CONNECT, 1L);
    /* A server that is offered HTTP/2 takes it, and that has no upgrade. */
    (void)curl_easy_setopt(socket->easy.curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    if (caller_perform(socket->caller, &socket->easy, deadline, error) < 0)
        return -1;
    if (curl_easy_getinfo(socket->easy.curl, CURLINFO_ACTIVESOCKET, &socket->fd) != CURLE_OK ||
        socket->fd == CURL_SOCKET_BAD)
        return hung_up(socket, error);
    if (upgrade(socket, request->url, deadline, error) < 0)
        return -1;
    if (wslay_event_context_client_init(&socket->frames, &callbacks, socket) != 0)
        return dw_fail_errno(error, ENOMEM, "cannot start a WebSocket to %s", socket->easy.peer);
    wslay_event_config_set_max_recv_msg_length(socket->frames, socket->max_message);
    return 0;
}

WebSocket *websocket_open(HttpCaller *caller, const HttpRequest *request, GError **error)
{
    g_autoptr(WebSocket) socket = g_new0(WebSocket, 1);

    socket->caller = caller;
    socket->max_message = request->max_body;
    return start(socket, request, error) < 0 ? NULL : g_steal_pointer(&socket);
}

void websocket_close(WebSocket *socket)
{
    if (!socket)
        return;
    if (socket->frames) {
        (void)wslay_event_queue_close(socket->frames, WSLAY_CODE_NORMAL_CLOSURE, NULL, 0);
        if (!socket->broken)
            (void)wslay_event_send(socket->frames);
        wslay_event_context_free(socket->frames);
    }
    caller_release(socket->caller, &socket->easy);
    g_queue_clear_full(&socket->messages, (GDestroyNotify)g_bytes_unref);
    g_free(socket);
}

/* Reads what has come, and sends what is queued: messages, and the answers to pings and to a close. */
static void turn(WebSocket *socket)
{
    socket->reads_left = READS_PER_TURN;
    if (!socket->broken && wslay_event_want_read(socket->frames))
        socket->broken |= wslay_event_recv(socket->frames) != 0;
    if (!socket->broken && wslay_event_want_write(socket->frames))
        socket->broken |= wslay_event_send(socket->frames) != 0;
}

static int check_frames(const WebSocket *socket, GError **error)
{
    if (socket->frames_received > MAX_FRAMES)
        return dw_fail(error, EMSGSIZE, "%s sent more than %d WebSocket frames for one request",
                       socket->easy.peer, MAX_FRAMES);
    return 0;
}

static int check_open(WebSocket *socket, GError **error)
{
    const char *peer = socket->easy.peer;
    unsigned received = wslay_event_get_status_code_received(socket->frames);

    if (wslay_event_get_close_received(socket->frames))
        return dw_fail(error, received == WSLAY_CODE_POLICY_VIOLATION ? EACCES : ECONNRESET,
                       "%s closed the WebSocket with status %u", peer, received);
    if (wslay_event_get_status_code_sent(socket->frames) == WSLAY_CODE_MESSAGE_TOO_BIG)
        return dw_fail(error, EMSGSIZE, "the reply of %s is larger than %zu bytes", peer,
                       socket->max_message);
    if (check_frames(socket, error) < 0)
        return -1;
    if (socket->broken)
        return hung_up(socket, error);
    if (!wslay_event_want_read(socket->frames))
        return dw_fail(error, EPROTO, "%s sent a WebSocket frame that is not valid", peer);
    return 0;
}

static int await_turn(WebSocket *socket, gint64 deadline, GError **error)
{
    if (check_open(socket, error) < 0)
        return -1;
    /* The rest may lie in the TLS library's buffer, where poll() does not see it. */
    if (socket->reads_left == 0)
        return caller_check(socket->caller, &socket->easy, deadline, error);
    return await(socket, CURL_WAIT_POLLIN | (wslay_event_want_write(socket->frames) ? CURL_WAIT_POLLOUT : 0),
                 deadline, error);
}

int websocket_send(WebSocket *socket, const char *text, gint64 deadline, GError **error)
{
    const struct wslay_event_msg message = { WSLAY_TEXT_FRAME, (const uint8_t *)text, strlen(text) };

    if (caller_check(socket->caller, &socket->easy, deadline, error) < 0 || check_open(socket, error) < 0)
        return -1;
    if (wslay_event_queue_msg(socket->frames, &message) != 0)
        return hung_up(socket, error);
    socket->frames_received = 0;
    for (turn(socket); wslay_event_get_queued_msg_count(socket->frames) > 0; turn(socket))
        if (await_turn(socket, deadline, error) < 0)
            return -1;
    return 0;
}

GBytes *websocket_receive(WebSocket *socket, gint64 deadline, GError **error)
{
    if (caller_check(socket->caller, &socket->easy, deadline, error) < 0 || check_frames(socket, error) < 0)
        return NULL;
    while (g_queue_is_empty(&socket->messages)) {
        turn(socket);
        if (g_queue_is_empty(&socket->messages) && await_turn(socket, deadline, error) < 0)
            return NULL;
    }
    return g_queue_pop_head(&socket->messages);
}

bool websocket_alive(WebSocket *socket)
{
    turn(socket);
    return check_open(socket, NULL) == 0;
}
