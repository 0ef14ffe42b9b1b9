#include "provisioner/drivers/truenas/reply.h"

#include "lib/base/text.h"

#include <string.h>

#define MAX_REASON 300
#define RPC_TOO_MANY_CALLS (-32000)
#define RPC_NO_METHOD (-32601)

G_DEFINE_QUARK(diskwarden_truenas_error, truenas_error)

const char *truenas_error_name(TruenasError code)
{
    static const char *const names[TRUENAS_ERROR_COUNT] = {
        [TRUENAS_ERROR_FAILED] = "failed",           [TRUENAS_ERROR_UNREACHABLE] = "unreachable",
        [TRUENAS_ERROR_TIMEOUT] = "timeout",         [TRUENAS_ERROR_CANCELLED] = "cancelled",
        [TRUENAS_ERROR_CERTIFICATE] = "certificate", [TRUENAS_ERROR_NEEDS_TLS] = "needs_tls",
        [TRUENAS_ERROR_BAD_REPLY] = "bad_reply",     [TRUENAS_ERROR_WRONG_KEY] = "wrong_key",
        [TRUENAS_ERROR_FORBIDDEN] = "forbidden",     [TRUENAS_ERROR_RATE_LIMITED] = "rate_limited",
        [TRUENAS_ERROR_NO_DATASET] = "no_dataset",   [TRUENAS_ERROR_NO_GROUP] = "no_group",
        [TRUENAS_ERROR_POOL_FULL] = "pool_full",     [TRUENAS_ERROR_SERVICE_OFF] = "service_off",
        [TRUENAS_ERROR_BAD_NAME] = "bad_name",       [TRUENAS_ERROR_BAD_SIZE] = "bad_size",
        [TRUENAS_ERROR_NOT_FOUND] = "not_found",     [TRUENAS_ERROR_NOT_OURS] = "not_ours",
        [TRUENAS_ERROR_IN_USE] = "in_use",           [TRUENAS_ERROR_HAS_SNAPSHOTS] = "has_snapshots",
        [TRUENAS_ERROR_DELETING] = "deleting",
    };

    return names[(unsigned)code < TRUENAS_ERROR_COUNT ? code : TRUENAS_ERROR_FAILED];
}

int truenas_fail(GError **error, TruenasError code, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    g_autofree char *message = g_strdup_vprintf(format, args);
    va_end(args);
    g_set_error_literal(error, TRUENAS_ERROR, (int)code, message);
    return -1;
}

unsigned reply_release(const char *text)
{
    char *end = NULL;
    guint64 major = text ? g_ascii_strtoull(text + strcspn(text, "0123456789"), &end, 10) : 0;
    guint64 minor = major && *end == '.' ? g_ascii_strtoull(end + 1, NULL, 10) : 0;

    return major < 100 && minor < 100 ? (unsigned)RELEASE(major, minor) : 0;
}

/* The first line only: later ones are a stack trace, or quote the request. */
static char *clean_reason(const TruenasConfig *config, const char *reason)
{
    const char *secrets[] = { config->api_key, config->password };
    g_autoptr(GString) text = g_string_new(reason ? reason : "it gave no reason");

    for (size_t i = 0; i < G_N_ELEMENTS(secrets); i++)
        if (secrets[i])
            (void)g_string_replace(text, secrets[i], "...", 0);
    g_string_truncate(text, MIN(strcspn(text->str, "\r\n"), MAX_REASON));
    return text_printable(text->str);
}

static bool holds(const char *text, const char *part)
{
    return text && strcasestr(text, part);
}

static int forbidden(const TruenasConfig *config, const char *method, const char *hint, GError **error)
{
    return truenas_fail(error, TRUENAS_ERROR_FORBIDDEN,
                        "TrueNAS at %s does not allow %s: the account lacks the role for it, or this host is "
                        "not among the allowed addresses%s",
                        config->address, method, hint);
}

/* Most causes share an errno, so the words decide. */
static int refusal(const TruenasConfig *config, const char *method, uint64_t number, const char *attribute,
                   const char *reason, GError **error)
{
    g_autofree char *clean = clean_reason(config, reason);
    bool deleting = g_str_has_suffix(method, ".delete");
    TruenasError code = TRUENAS_ERROR_FAILED;

    if (number == EACCES)
        return forbidden(config, method, "", error);
    if (holds(reason, "rate limit exceeded"))
        code = TRUENAS_ERROR_RATE_LIMITED;
    else if (number == ENOSPC || holds(reason, "out of space") || holds(reason, "80% of your available"))
        code = TRUENAS_ERROR_POOL_FULL;
    else if (holds(attribute, ".groups."))
        code = TRUENAS_ERROR_NO_GROUP;
    else if (deleting && (number == EBUSY || holds(reason, " in use")))
        code = TRUENAS_ERROR_IN_USE;
    else if (deleting && (number == ENOTEMPTY || holds(reason, "has children")))
        code = TRUENAS_ERROR_HAS_SNAPSHOTS;
    else if (number == ENOENT)
        code = TRUENAS_ERROR_NOT_FOUND;
    return truenas_fail(error, code, "%sTrueNAS at %s refused %s: %s",
                        code == TRUENAS_ERROR_POOL_FULL ? "the pool is full: " : "", config->address, method,
                        clean);
}

int reply_wrong_key(const TruenasConfig *config, GError **error)
{
    return truenas_fail(error, TRUENAS_ERROR_WRONG_KEY, "TrueNAS at %s refused the %s", config->address,
                        config->api_key ? "API key: it is wrong, expired or revoked"
                                        : "username and password: they are wrong, or need a second factor");
}

static json_object *item(json_object *array, size_t index)
{
    return index < json_length(array) ? json_object_array_get_idx(array, index) : NULL;
}

/* Either {"message", "errno"}, or lists of those under the names of the attributes at fault. */
static int rest_refusal(const TruenasConfig *config, const char *method, json_object *body, GError **error)
{
    const char *attribute = NULL;

    if (json_object_is_type(body, json_type_object) && !json_text(body, "message")) {
        json_object_object_foreach (body, key, complaints) {
            attribute = key;
            body = item(complaints, 0);
            break;
        }
    }
    return refusal(config, method, json_number(body, "errno"), attribute, json_text(body, "message"), error);
}

int reply_from_rest(const TruenasConfig *config, const char *method, int status, const GString *body,
                    json_object **ret_result, GError **error)
{
    /* The body may be a bare string or number. */
    g_autoptr(GString) wrapped = g_string_append_len(g_string_new("["), body->str, (gssize)body->len);
    g_autoptr(GError) syntax = NULL;

    g_string_append_c(wrapped, ']');
    g_autoptr(json_object) list = json_parse(wrapped->str, wrapped->len, &syntax);

    if (status == 200 && json_length(list) == 1) {
        *ret_result = json_object_get(item(list, 0));
        return 0;
    }
    if (status == 200)
        return truenas_fail(error, TRUENAS_ERROR_BAD_REPLY, "the reply of %s to %s is not TrueNAS's: %s",
                            config->address, method, syntax ? syntax->message : "it is not one JSON value");
    if (status == 401)
        return reply_wrong_key(config, error);
    if (status == 403)
        return forbidden(config, method,
                         "; from 25.04 REST needs the role FULL_ADMIN, and single roles work only over https",
                         error);
    if (status == 400 && !config->tls && holds(body->str, "HTTPS port"))
        return truenas_fail(error, TRUENAS_ERROR_NEEDS_TLS,
                            "%s expects TLS: set httpConnection.protocol to https", config->address);
    if (status == 400 || status == 422 || status == 500)
        return rest_refusal(config, method, item(list, 0), error);
    if (status == 429)
        return truenas_fail(error, TRUENAS_ERROR_RATE_LIMITED, "%s refused %s: too many requests",
                            config->address, method);
    if (status > 500)
        return truenas_fail(error, TRUENAS_ERROR_UNREACHABLE,
                            "the API of TrueNAS at %s is not up: it answers with status %d", config->address,
                            status);
    return truenas_fail(error, TRUENAS_ERROR_BAD_REPLY,
                        "%s answers %s with status %d; is that the address of TrueNAS?", config->address,
                        method, status);
}

int reply_from_rpc(const TruenasConfig *config, const char *method, json_object *message,
                   json_object **ret_result, GError **error)
{
    json_object *fault = json_at(message, "error"), *result;
    json_object *complaint = item(json_at(fault, "data", "extra"), 0); /* [attribute, message, errno] */
    const char *reason = json_text(fault, "data", "reason");
    int code = json_object_get_int(json_at(fault, "code"));

    if (!fault && json_object_object_get_ex(message, "result", &result)) {
        *ret_result = json_object_get(result);
        return 0;
    }
    if (!fault)
        return truenas_fail(error, TRUENAS_ERROR_BAD_REPLY, "the reply of %s to %s has no result",
                            config->address, method);
    if (code == RPC_NO_METHOD)
        return truenas_fail(error, TRUENAS_ERROR_BAD_REPLY,
                            "TrueNAS at %s has no method %s: this release is not supported", config->address,
                            method);
    if (code == RPC_TOO_MANY_CALLS)
        return truenas_fail(error, TRUENAS_ERROR_RATE_LIMITED, "%s refused %s: too many calls at once",
                            config->address, method);
    if (json_as_text(item(complaint, 1)))
        return refusal(config, method, json_as_number(item(complaint, 2)), json_as_text(item(complaint, 0)),
                       json_as_text(item(complaint, 1)), error);
    return refusal(config, method, json_number(fault, "data", "error"), NULL,
                   reason ? reason : json_text(fault, "message"), error);
}
