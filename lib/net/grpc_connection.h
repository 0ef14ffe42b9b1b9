/* One client of the gRPC server. */
#pragma once

#include "lib/net/grpc.h"

typedef struct GrpcConnection GrpcConnection;

/* Takes over the descriptor, and is a member of `peers` until it closes, by itself or by the call below. */
void grpc_connection_open(int fd, GQueue *peers, GrpcHandler *handler, void *data);
/* Says goodbye, as far as that takes no waiting. */
void grpc_connection_close(GrpcConnection *connection);
