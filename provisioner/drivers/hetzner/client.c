#include "provisioner/drivers/hetzner/client.h"

#include "lib/base/text.h"

#include <inttypes.h>

#define REQUEST_MS 15000
#define MAX_REPLY (4 << 20)
#define ATTEMPTS 5
#define LONGEST_PAUSE_MS 10000
#define ACTION_PATIENCE_USEC (120 * G_TIME_SPAN_SECOND)
/* The budget refills by one request a second. Reads that take half of that leave room for the changes that
 * follow them. */
#define PACE_MS 2000
#define PACED_FOR_USEC (60 * G_TIME_SPAN_SECOND)

/* After a 429, reads queue for a while. Changes never do: each follows a read that must stay fresh. */
static int keep_pace(Hetzner *hetzner, GError **error)
{
    gint64 now = g_get_monotonic_time();

    g_mutex_lock(&hetzner->lock);
    gint64 wait_ms = now < hetzner->paced_until ? MAX(hetzner->next_read - now, 0) / 1000 : 0;

    if (wait_ms <= REQUEST_MS)
        hetzner->next_read = now + (wait_ms + MIN(hetzner->config->poll_ms, PACE_MS)) * 1000;
    g_mutex_unlock(&hetzner->lock);
    if (wait_ms > REQUEST_MS)
        return grpc_fail(error, GRPC_UNAVAILABLE,
                         "the project's rate limit at Hetzner is used up, and earlier calls are waiting");
    return api_client_pause(hetzner->api, (unsigned)wait_ms, error);
}

/* A reload waits until no call is running, which is too late for a token that has been revoked. A file that
 * is unusable at the moment leaves the last token. */
static char *authorize(Hetzner *hetzner)
{
    const char *file = hetzner->config->token_file;
    g_autofree char *fresh =
        file && g_file_test(file, G_FILE_TEST_IS_REGULAR) ? hetzner_read_token(NULL, file, NULL) : NULL;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&hetzner->lock);

    if (fresh)
        text_set(&hetzner->config->token, fresh);
    return g_strconcat("Authorization: Bearer ", hetzner->config->token, NULL);
}

static json_object *accept_reply(Hetzner *hetzner, ApiReply *reply, const char *method, GError **error)
{
    if (reply->status == 429) {
        g_mutex_lock(&hetzner->lock);
        hetzner->paced_until = g_get_monotonic_time() + PACED_FOR_USEC;
        g_mutex_unlock(&hetzner->lock);
    }
    if (reply->status / 100 != 2)
        hetzner_explain(reply->status, reply->body, error);
    else if (reply->status == 204 && g_str_equal(method, "DELETE"))
        return json_object_new_object();
    else if (reply->body)
        return g_steal_pointer(&reply->body);
    else
        (void)grpc_fail(error, GRPC_UNAVAILABLE, "the reply of %s is not JSON", hetzner->config->endpoint);
    return NULL;
}

json_object *hetzner_request(Hetzner *hetzner, Call *call, GError **error, const char *operation,
                             const char *method, json_object *body, const char *path, ...)
{
    g_autoptr(GString) url = g_string_new(hetzner->config->endpoint);
    bool reads = g_str_equal(method, "GET");
    va_list arguments;

    va_start(arguments, path);
    g_string_append_vprintf(url, path, arguments);
    va_end(arguments);
    if (reads && keep_pace(hetzner, error) < 0)
        return NULL;
    g_autofree char *authorization = authorize(hetzner);
    HttpRequest request = {
        .method = method,
        .url = url->str,
        .headers = (const char *[]){ authorization, body ? "Content-Type: application/json" : NULL, NULL },
        .body = body ? json_format(body) : NULL,
        .max_body = MAX_REPLY,
        .deadline_ms = REQUEST_MS,
        .once = !reads,
        /* Each change has a new connection, which would take 40 ms and a megabyte to parse the bundle. */
        .access.by_directory = true,
    };
    g_autoptr(ApiReply) reply =
        api_client_call(hetzner->api, call, operation, &request, g_str_equal(method, "POST"), error);

    return reply ? accept_reply(hetzner, reply, method, error) : NULL;
}

int hetzner_uncertain(GError **error)
{
    if (error && *error)
        (*error)->code = GRPC_UNAVAILABLE;
    return -1;
}

/* The polling interval, doubled for each earlier pause. */
static int pause_again(Hetzner *hetzner, unsigned earlier, GError **error)
{
    unsigned first = hetzner->config->poll_ms;

    return api_client_pause(hetzner->api, MIN(first << MIN(earlier, 10), MAX(first, LONGEST_PAUSE_MS)),
                            error);
}

json_object *hetzner_follow(Hetzner *hetzner, Call *call, json_object *action, GError **error)
{
    g_autoptr(json_object) latest = json_object_get(action);
    gint64 deadline = g_get_monotonic_time() + ACTION_PATIENCE_USEC;

    for (unsigned polls = 0;; polls++) {
        int state = hetzner_action_state(latest, error);

        if (state != HETZNER_ACTION_RUNNING)
            return state < 0 ? NULL : g_steal_pointer(&latest);
        if (g_get_monotonic_time() > deadline) {
            (void)grpc_fail(error, GRPC_UNAVAILABLE, "Hetzner's action %" PRIu64 " is still running",
                            json_number(latest, "id"));
            return NULL;
        }
        if (pause_again(hetzner, polls, error) < 0)
            return NULL;
        g_autoptr(json_object) reply = hetzner_request(hetzner, call, error, "get_action", "GET", NULL,
                                                       "/actions/%" PRIu64, json_number(latest, "id"));

        if (reply) {
            json_object_put(latest);
            latest = json_object_get(json_at(reply, "action"));
        } else if ((*error)->code == HETZNER_TRY_AGAIN) {
            g_clear_error(error); /* the rate limit is in the way */
        } else {
            hetzner_uncertain(error);
            return NULL;
        }
    }
}

int hetzner_read_volume(Hetzner *hetzner, Call *call, uint64_t id, HetznerVolume *ret_volume, GError **error)
{
    g_autoptr(json_object) reply =
        hetzner_request(hetzner, call, error, "get_volume", "GET", NULL, "/volumes/%" PRIu64, id);

    return reply ? hetzner_parse_volume(json_at(reply, "volume"), ret_volume, error) : -1;
}

/* The actions come first: one that ended between a read and the list would go unnoticed. */
int hetzner_read_settled(Hetzner *hetzner, Call *call, uint64_t id, HetznerVolume *ret_volume, GError **error)
{
    g_autoptr(json_object) reply = hetzner_request(hetzner, call, error, "list_actions", "GET", NULL,
                                                   "/volumes/%" PRIu64 "/actions?status=running", id);
    json_object *actions = hetzner_list_in(reply, "actions", error);

    json_each (action, actions) {
        g_autoptr(json_object) ended = NULL;

        /* guard: hetzner-running-action */
        if (!(ended = hetzner_follow(hetzner, call, action, error)))
            return -1;
    }
    return actions ? hetzner_read_volume(hetzner, call, id, ret_volume, error) : -1;
}

int hetzner_delete_volume(Hetzner *hetzner, Call *call, uint64_t id, GError **error)
{
    g_autoptr(json_object) reply =
        hetzner_request(hetzner, call, error, "delete_volume", "DELETE", NULL, "/volumes/%" PRIu64, id);

    return reply ? 0 : -1;
}

json_object *hetzner_read_server(Hetzner *hetzner, Call *call, uint64_t id, GError **error)
{
    g_autoptr(json_object) reply =
        hetzner_request(hetzner, call, error, "get_server", "GET", NULL, "/servers/%" PRIu64, id);

    return reply ? json_object_get(json_at(reply, "server")) ?: json_object_new_object() : NULL;
}

int hetzner_find(Hetzner *hetzner, Call *call, const char *kind, const char *name, json_object **ret_object,
                 GError **error)
{
    g_autofree char *escaped = g_uri_escape_string(name, NULL, FALSE);
    g_autoptr(json_object) reply =
        hetzner_request(hetzner, call, error, "find_by_name", "GET", NULL, "/%s?name=%s", kind, escaped);
    json_object *list = hetzner_list_in(reply, kind, error);

    *ret_object = NULL;
    json_each (object, list) {
        /* guard: hetzner-other-name */
        if (!text_equal(json_text(object, "name"), name))
            continue;
        *ret_object = *ret_object ?: json_object_get(object);
    }
    return list ? 0 : -1;
}

int hetzner_operate(Hetzner *hetzner, Call *call, HetznerAttempt attempt, void *data, GError **error)
{
    g_autoptr(GError) failure = NULL;

    for (unsigned earlier = 0; attempt(hetzner, call, data, &failure) < 0 &&
                               failure->code == HETZNER_TRY_AGAIN && earlier + 1 < ATTEMPTS;
         earlier++) {
        g_clear_error(&failure);
        if (pause_again(hetzner, earlier, &failure) < 0)
            break;
    }
    g_mutex_lock(&hetzner->lock);
    hetzner->changes++;
    hetzner->cached_until = 0;
    g_mutex_unlock(&hetzner->lock);
    if (failure && failure->code == HETZNER_TRY_AGAIN)
        failure->code = GRPC_UNAVAILABLE;
    return pass_on(&failure, error);
}
