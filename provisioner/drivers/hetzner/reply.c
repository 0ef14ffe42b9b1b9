#include "provisioner/drivers/hetzner/reply.h"

#include "lib/base/text.h"

#define MAX_GB (1 << 20)

typedef struct {
    const char *code;
    GrpcStatus status;
    const char *advice;
} HetznerErrorCode;

/* Any other code may pass, and leaves open whether the request took effect. */
static const HetznerErrorCode error_codes[] = {
    { "rate_limit_exceeded", HETZNER_TRY_AGAIN, "all clients of the project share 3600 requests an hour" },
    { "locked", HETZNER_TRY_AGAIN, "another action is running on the volume or its server" },
    { "conflict", HETZNER_TRY_AGAIN, NULL },
    { "uniqueness_error", HETZNER_TRY_AGAIN, NULL },
    { "volume_already_attached", HETZNER_TRY_AGAIN, NULL },
    { "not_found", GRPC_NOT_FOUND, NULL },
    { "limit_exceeded_error", GRPC_RESOURCE_EXHAUSTED, NULL },
    { "resource_limit_exceeded", GRPC_RESOURCE_EXHAUSTED, "ask Hetzner to raise the project's limit" },
    { "no_space_left_in_location", GRPC_RESOURCE_EXHAUSTED, NULL },
    { "invalid_input", GRPC_INVALID_ARGUMENT, NULL },
    { "json_error", GRPC_INVALID_ARGUMENT, NULL },
    { "unauthorized", GRPC_UNAUTHENTICATED, "give the controller a valid API token of the project" },
    { "token_readonly", GRPC_PERMISSION_DENIED, "give the controller a Read & Write token" },
    { "forbidden", GRPC_PERMISSION_DENIED, NULL },
    { "protected", GRPC_FAILED_PRECONDITION, NULL },
    { "resource_locked", GRPC_FAILED_PRECONDITION, "ask Hetzner's support" },
};

static uint64_t id_at(json_object *object, const char *key)
{
    uint64_t id = json_number(object, key);

    return id <= HETZNER_MAX_ID ? id : 0;
}

/* The schema calls a size a number, so 10.0 may come. */
static uint64_t size_of(json_object *volume)
{
    json_object *size = json_at(volume, "size");
    double gb = json_object_is_type(size, json_type_double) ? json_object_get_double(size)
                                                            : (double)json_as_number(size);

    return gb >= 1 && gb <= MAX_GB ? (uint64_t)(gb * (double)HETZNER_GB) : 0;
}

json_object *hetzner_list_in(json_object *reply, const char *kind, GError **error)
{
    if (json_object_is_type(json_at(reply, kind), json_type_array))
        return json_at(reply, kind);
    if (reply)
        (void)grpc_fail(error, GRPC_UNAVAILABLE, "Hetzner's API sent no list of %s", kind);
    return NULL;
}

int hetzner_parse_volume(json_object *object, HetznerVolume *ret_volume, GError **error)
{
    const char *location = json_text(object, "location", "name");
    const char *status = json_text(object, "status");
    json_object *server = NULL;
    HetznerVolume volume = {
        .id = id_at(object, "id"),
        .size = size_of(object),
        .server = id_at(object, "server"),
        .creating = text_equal(status, "creating"),
        .delete_protected = json_flag(object, "protection", "delete"),
    };

    if (!volume.id || !volume.size || !status || !location || !*location ||
        g_strlcpy(volume.location, location, sizeof(volume.location)) >= sizeof(volume.location))
        return grpc_fail(error, GRPC_UNAVAILABLE,
                         "Hetzner's API sent a volume without a valid id, size, status or location");
    /* Only null means detached. */
    /* guard: hetzner-unclear-server */
    if (!json_object_object_get_ex(object, "server", &server) || (server && !volume.server))
        return grpc_fail(error, GRPC_UNAVAILABLE, "Hetzner's API does not say which server has the volume");
    *ret_volume = volume;
    return 0;
}

int hetzner_action_state(json_object *action, GError **error)
{
    static const char *const states[] = {
        [HETZNER_ACTION_RUNNING] = "running",
        [HETZNER_ACTION_SUCCEEDED] = "success",
        [HETZNER_ACTION_FAILED] = "error",
    };
    int state = text_lookup(states, G_N_ELEMENTS(states), json_text(action, "status"), NULL);

    if (state < 0 || !id_at(action, "id"))
        return grpc_fail(error, GRPC_UNAVAILABLE,
                         "Hetzner's API sent an action without a valid id or status");
    return state;
}

static HetznerErrorCode find_error_code(const char *code)
{
    for (size_t i = 0; i < G_N_ELEMENTS(error_codes); i++)
        if (text_equal(error_codes[i].code, code))
            return error_codes[i];
    return (HetznerErrorCode){ code, GRPC_UNAVAILABLE, NULL };
}

int hetzner_explain(int status, json_object *holder, GError **error)
{
    HetznerErrorCode cause =
        find_error_code(status == 429 ? "rate_limit_exceeded" : json_text(holder, "error", "code"));
    json_object *fields = json_at(holder, "error", "details", "fields");
    json_object *field = json_length(fields) ? json_object_array_get_idx(fields, 0) : NULL;
    json_object *messages = json_at(field, "messages");
    g_autoptr(GString) text = g_string_new(NULL);

    if (status)
        g_string_printf(text, "Hetzner's API answers %d", status);
    else
        g_string_printf(text, "Hetzner's action %.64s failed", json_text(holder, "command") ?: "");
    if (cause.code)
        g_string_append_printf(text, ": %.300s (%.64s)", json_text(holder, "error", "message") ?: "",
                               cause.code);
    if (json_length(messages))
        g_string_append_printf(text, ", %.64s: %.200s", json_text(field, "name") ?: "",
                               json_as_text(json_object_array_get_idx(messages, 0)) ?: "");
    if (cause.advice)
        g_string_append_printf(text, "; %s", cause.advice);
    /* An action that missed something does not show that the volume is gone. */
    if (cause.status == GRPC_NOT_FOUND && (status < 400 || status >= 500))
        cause.status = GRPC_UNAVAILABLE;
    g_autofree char *message = text_printable(text->str);

    return grpc_fail(error, cause.status, "%s", message);
}

RemoteVolume *hetzner_describe(const HetznerVolume *volume, bool provided_by)
{
    RemoteVolume *remote = g_new0(RemoteVolume, 1);

    remote->handle = hetzner_format_id(volume->id);
    remote->size = volume->size;
    remote->topologies = json_object_new_array();
    json_object_array_add(remote->topologies, hetzner_topology(volume->location, provided_by));
    remote->nodes = g_new0(char *, 2);
    remote->nodes[0] = volume->server ? hetzner_format_id(volume->server) : NULL;
    remote->trouble = volume->creating ? g_strdup("Hetzner has not finished creating the volume") : NULL;
    return remote;
}
