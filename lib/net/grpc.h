/* A server of unary gRPC calls on a Unix socket that only its owner can use. Main loop only. */
#pragma once

#include "lib/base/call.h"

#define GRPC_MAX_MESSAGE (1 << 20)  /* of a request; a reply has no limit */
#define GRPC_MAX_BUFFERED (4 << 20) /* all of one connection's unfinished requests */
#define GRPC_MAX_HEADERS (16 << 10)
#define GRPC_MAX_STREAMS 256     /* on one connection */
#define GRPC_MAX_CONNECTIONS 256 /* more wait until one closes */

typedef struct GrpcServer GrpcServer;
typedef struct GrpcStream GrpcStream;

/* `path` and `message` are borrowed. Each stream must be answered once, now or later, also if its client or
 * the server has gone by then. Its call is cancelled when the client stops waiting, and freed with the
 * answer. The handler must not free the server. */
typedef void GrpcHandler(GrpcStream *stream, Call *call, const char *path, const uint8_t *message,
                         size_t length, void *data);

/* Replaces a socket that nobody listens on. One that is in use is EADDRINUSE. */
GrpcServer *grpc_server_new(const char *path, GrpcHandler *handler, void *data, GError **error);
/* Whether the path still leads to this server. */
bool grpc_server_is_reachable(const GrpcServer *server);
/* Removes the socket, and keeps the connections. */
void grpc_server_unlisten(GrpcServer *server);
/* Sends what it can without waiting. Accepts NULL. */
void grpc_server_free(GrpcServer *server);

/* Serves one client. Takes over the descriptor, and is a member of `peers` until the client leaves. */
void grpc_connection_open(int fd, GQueue *peers, GrpcHandler *handler, void *data);

/* Each of these is the answer. */
void grpc_stream_reply(GrpcStream *stream, const uint8_t *message, size_t length);
void grpc_stream_fail(GrpcStream *stream, GrpcStatus status, const char *message);
