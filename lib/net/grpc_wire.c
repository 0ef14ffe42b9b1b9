#include "lib/net/grpc_wire.h"

#include "lib/net/grpc.h"

const char *grpc_status_name(GrpcStatus status)
{
    static const char *const names[] = {
        [GRPC_OK] = "OK",
        [GRPC_CANCELLED] = "Canceled",
        [GRPC_UNKNOWN] = "Unknown",
        [GRPC_INVALID_ARGUMENT] = "InvalidArgument",
        [GRPC_DEADLINE_EXCEEDED] = "DeadlineExceeded",
        [GRPC_NOT_FOUND] = "NotFound",
        [GRPC_ALREADY_EXISTS] = "AlreadyExists",
        [GRPC_PERMISSION_DENIED] = "PermissionDenied",
        [GRPC_RESOURCE_EXHAUSTED] = "ResourceExhausted",
        [GRPC_FAILED_PRECONDITION] = "FailedPrecondition",
        [GRPC_ABORTED] = "Aborted",
        [GRPC_OUT_OF_RANGE] = "OutOfRange",
        [GRPC_UNIMPLEMENTED] = "Unimplemented",
        [GRPC_INTERNAL] = "Internal",
        [GRPC_UNAVAILABLE] = "Unavailable",
        [GRPC_DATA_LOSS] = "DataLoss",
        [GRPC_UNAUTHENTICATED] = "Unauthenticated",
    };

    return names[status < G_N_ELEMENTS(names) ? status : GRPC_UNKNOWN];
}

GByteArray *grpc_frame(const uint8_t *message, size_t length)
{
    const uint8_t prefix[GRPC_PREFIX] = { 0, length >> 24, length >> 16, length >> 8, length };
    GByteArray *framed = g_byte_array_sized_new(GRPC_PREFIX + length);

    g_byte_array_append(framed, prefix, GRPC_PREFIX);
    return length ? g_byte_array_append(framed, message, length) : framed;
}

int grpc_check_body(const uint8_t *body, size_t length, bool whole, GError **error)
{
    uint32_t promised;

    if (length < GRPC_PREFIX)
        return whole ? grpc_fail(error, GRPC_INTERNAL, "the request has no message") : 0;
    if (body[0] != 0)
        return grpc_fail(error, GRPC_UNIMPLEMENTED, "compressed messages are not supported");
    memcpy(&promised, body + 1, sizeof(promised));
    promised = GUINT32_FROM_BE(promised);
    if (promised > GRPC_MAX_MESSAGE)
        return grpc_fail(error, GRPC_RESOURCE_EXHAUSTED, "the message has %u bytes, and the limit is %d",
                         promised, GRPC_MAX_MESSAGE);
    if (length - GRPC_PREFIX > promised)
        return grpc_fail(error, GRPC_INTERNAL, "the request has more than one message");
    if (whole && length - GRPC_PREFIX < promised)
        return grpc_fail(error, GRPC_INTERNAL, "the request ends inside its message");
    return 0;
}

char *grpc_encode_text(const char *text)
{
    static const size_t longest_character = 4 * sizeof("%FF");
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    GString *out = g_string_new(NULL);

    for (const char *at = valid; *at; at++) {
        unsigned char byte = *at;
        bool continues = (byte & 0xc0) == 0x80;
        bool last = !at[1] || out->len + longest_character >= GRPC_MAX_STATUS_TEXT;

        if (!continues && out->len + longest_character > GRPC_MAX_STATUS_TEXT)
            break;
        /* HTTP/2 forbids a space at either end of a value. */
        if (byte < ' ' || byte > '~' || byte == '%' || (byte == ' ' && (at == valid || last)))
            g_string_append_printf(out, "%%%02X", byte);
        else
            g_string_append_c(out, (char)byte);
    }
    return g_string_free(out, FALSE);
}
