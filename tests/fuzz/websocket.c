/* The real WebSocket, which server.c hides from the back ends, with the input in place of its connection. */
#include "tests/fuzz/websocket.h"

#include "lib/net/caller_private.h"
#include "lib/net/websocket.h"

#define MAX_MESSAGE 200

static const char *unread;
static size_t left;
static unsigned pieces;
static bool waited;

WebSocket *__real_websocket_open(HttpCaller *caller, const HttpRequest *request, GError **error);
void __real_websocket_close(WebSocket *socket);
GBytes *__real_websocket_receive(WebSocket *socket, gint64 deadline, GError **error);

int __wrap_caller_perform(HttpCaller *caller, Easy *easy, gint64 deadline, GError **error);
int __wrap_caller_check(HttpCaller *caller, const Easy *easy, gint64 deadline, GError **error);
int __wrap_caller_wait(HttpCaller *caller, const Easy *easy, void *socket, gint64 deadline, GError **error);
void __wrap_caller_release(HttpCaller *caller, Easy *easy);
CURLcode __wrap_curl_easy_getinfo(CURL *curl, CURLINFO what, ...);
CURLcode __wrap_curl_easy_recv(CURL *curl, void *buffer, size_t size, size_t *ret_count);
CURLcode __wrap_curl_easy_send(CURL *curl, const void *bytes, size_t size, size_t *ret_count);
int __wrap_RAND_bytes(unsigned char *bytes, int size);

int __wrap_caller_perform(HttpCaller *caller G_GNUC_UNUSED, Easy *easy G_GNUC_UNUSED,
                          gint64 deadline G_GNUC_UNUSED, GError **error G_GNUC_UNUSED)
{
    return 0;
}

int __wrap_caller_check(HttpCaller *caller G_GNUC_UNUSED, const Easy *easy G_GNUC_UNUSED,
                        gint64 deadline G_GNUC_UNUSED, GError **error G_GNUC_UNUSED)
{
    return 0;
}

int __wrap_caller_wait(HttpCaller *caller G_GNUC_UNUSED, const Easy *easy G_GNUC_UNUSED,
                       void *socket G_GNUC_UNUSED, gint64 deadline G_GNUC_UNUSED,
                       GError **error G_GNUC_UNUSED)
{
    waited = true;
    return 0;
}

void __wrap_caller_release(HttpCaller *caller G_GNUC_UNUSED, Easy *easy)
{
    easy_clear(easy);
}

/* Leaves the socket's number at 0; nothing uses it. */
CURLcode __wrap_curl_easy_getinfo(CURL *curl G_GNUC_UNUSED, CURLINFO what G_GNUC_UNUSED, ...)
{
    return CURLE_OK;
}

/* Each piece comes only after a wait. */
CURLcode __wrap_curl_easy_recv(CURL *curl G_GNUC_UNUSED, void *buffer, size_t size, size_t *ret_count)
{
    if (pieces && !waited)
        return CURLE_AGAIN;
    waited = false;
    *ret_count = fuzz_piece(&pieces, MIN(size, left));
    memcpy(buffer, unread, *ret_count);
    unread += *ret_count;
    left -= *ret_count;
    return CURLE_OK;
}

CURLcode __wrap_curl_easy_send(CURL *curl G_GNUC_UNUSED, const void *bytes G_GNUC_UNUSED, size_t size,
                               size_t *ret_count)
{
    *ret_count = size;
    return CURLE_OK;
}

/* So that a seed can hold the answer to the key. */
int __wrap_RAND_bytes(unsigned char *bytes, int size)
{
    memset(bytes, 0, size);
    return 1;
}

static GString *read_messages(const char *text, size_t length, unsigned first_pieces)
{
    static const HttpRequest request = { "GET", "https://nas.invalid/", .max_body = MAX_MESSAGE };
    g_autoptr(GError) error = NULL;
    GString *messages = g_string_new(NULL);

    unread = text;
    left = length;
    pieces = first_pieces;
    WebSocket *socket = __real_websocket_open(NULL, &request, &error);

    if (!succeeded(socket, &error))
        return messages;
    while (true) {
        g_autoptr(GBytes) message = __real_websocket_receive(socket, 0, &error);

        if (!succeeded(message, &error))
            break;
        require(g_bytes_get_size(message) <= MAX_MESSAGE);
        g_string_append_len(messages, g_bytes_get_data(message, NULL), (gssize)g_bytes_get_size(message));
        g_string_append_c(messages, '\n');
    }
    __real_websocket_close(socket);
    return messages;
}

bool fuzz_websocket(const char *text, size_t length)
{
    g_autoptr(GString) whole = read_messages(text, length, 0);
    g_autoptr(GString) cut = read_messages(text, length, 1 + length % 2 * length);

    require(g_string_equal(whole, cut));
    return whole->len > 0;
}
