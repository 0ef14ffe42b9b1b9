/* gRPC's encodings, apart from any connection. */
#pragma once

#include "lib/base/grpc_status.h"

/* Before each message: a byte that says whether it is compressed, and its length. */
#define GRPC_PREFIX 5
/* Of an encoded status message. Clients limit their headers to 8 KiB. */
#define GRPC_MAX_STATUS_TEXT 4096

/* "OK", "NotFound" and so on, as Go spells them. */
const char *grpc_status_name(GrpcStatus status);

GByteArray *grpc_frame(const uint8_t *message, size_t length);

/* Checks the body of a unary request, or with `whole` unset as much of it as has come. */
int grpc_check_body(const uint8_t *body, size_t length, bool whole, GError **error);

/* The value of a grpc-message header: UTF-8, percent-encoded, and cut between characters. */
char *grpc_encode_text(const char *text);
