/* A blocking WebSocket client for text messages, over TLS only. After any error, close it. */
#pragma once

#include "lib/net/caller.h"

typedef struct WebSocket WebSocket;

/* Uses the request's https URL, access, deadline and, as the limit for a message, max_body. Errors are
 * those of http_call(), and EPROTO if the server does not speak WebSocket there. */
WebSocket *websocket_open(HttpCaller *caller, const HttpRequest *request, GError **error);
/* Before its caller is freed. */
void websocket_close(WebSocket *socket);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(WebSocket, websocket_close)

/* Deadlines are on the monotonic clock. */
int websocket_send(WebSocket *socket, const char *text, gint64 deadline, GError **error);
/* The next message. If the server closes instead, the error is EACCES for a reason of policy (1008) and
 * otherwise ECONNRESET. */
GBytes *websocket_receive(WebSocket *socket, gint64 deadline, GError **error);

/* Whether the connection still looks open. It does not wait. */
bool websocket_alive(WebSocket *socket);
