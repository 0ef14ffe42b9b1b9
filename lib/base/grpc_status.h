/* The code of a GRPC_ERROR is the status that the caller gets. */
#pragma once

#include "lib/base/error.h"

#define GRPC_ERROR g_quark_from_static_string("grpc-error")

typedef enum {
    GRPC_OK,
    GRPC_CANCELLED,
    GRPC_UNKNOWN,
    GRPC_INVALID_ARGUMENT,
    GRPC_DEADLINE_EXCEEDED,
    GRPC_NOT_FOUND,
    GRPC_ALREADY_EXISTS,
    GRPC_PERMISSION_DENIED,
    GRPC_RESOURCE_EXHAUSTED,
    GRPC_FAILED_PRECONDITION,
    GRPC_ABORTED,
    GRPC_OUT_OF_RANGE,
    GRPC_UNIMPLEMENTED,
    GRPC_INTERNAL,
    GRPC_UNAVAILABLE,
    GRPC_DATA_LOSS,
    GRPC_UNAUTHENTICATED,
} GrpcStatus;

/* Sets the error and returns -1. */
#define grpc_fail(error, status, ...) (g_set_error((error), GRPC_ERROR, (status), __VA_ARGS__), -1)
