#include "provisioner/drivers/api_client.h"

#include "lib/base/pool.h"
#include "lib/net/caller.h"

struct ApiClient {
    DriverOptions options;
    Pool *callers;
    Call *lifetime; /* ends when the client is cancelled */
};

void api_reply_free(ApiReply *reply)
{
    if (!reply)
        return;
    g_free(reply->reason);
    json_object_put(reply->body);
    g_free(reply);
}

ApiClient *api_client_new(const DriverOptions *options, unsigned connections)
{
    GPtrArray *callers = g_ptr_array_new_with_free_func((GDestroyNotify)http_caller_free);

    while (callers->len < connections)
        g_ptr_array_add(callers, http_caller_new());
    ApiClient client = { { .observe = options->observe, .data = options->data },
                         pool_new(callers),
                         call_new(0) };

    return g_memdup2(&client, sizeof(client));
}

void api_client_free(ApiClient *client)
{
    pool_free(client->callers);
    call_free(client->lifetime);
    g_free(client);
}

void api_client_cancel(ApiClient *client)
{
    call_cancel(client->lifetime);
    pool_each(client->callers, (GDestroyNotify)http_caller_cancel);
}

int api_client_pause(ApiClient *client, unsigned ms, GError **error)
{
    if (call_wait(client->lifetime, NULL, ms, NULL) < 0)
        return grpc_fail(error, GRPC_UNAVAILABLE, "the controller is stopping");
    return 0;
}

ApiReply *api_client_call(ApiClient *client, Call *call, const char *operation, const HttpRequest *request,
                          bool if_awaited, GError **error)
{
    HttpCaller *caller = api_client_pause(client, 0, error) < 0
                             ? NULL
                             : pool_take(client->callers, call, request->deadline_ms, error);

    if (!caller)
        return NULL;
    /* guard: api-late-request */
    if (if_awaited && call_check(call, error) < 0) {
        pool_return(client->callers, caller);
        return NULL;
    }
    g_autoptr(ApiReply) reply = g_new0(ApiReply, 1);
    g_autoptr(GString) text = g_string_new(NULL);
    g_autoptr(GError) failure = NULL;
    gint64 start = g_get_monotonic_time();

    reply->status = http_call(caller, request, text, &failure);
    reply->reason = g_utf8_make_valid(http_caller_reason(caller), -1);
    pool_return(client->callers, caller);
    if (client->options.observe)
        client->options.observe(operation, failure || (reply->status >= 400 && reply->status != 404),
                                (double)(g_get_monotonic_time() - start) / G_USEC_PER_SEC,
                                client->options.data);
    if (failure) {
        (void)grpc_fail(error, GRPC_UNAVAILABLE, "%s", failure->message);
        return NULL;
    }
    reply->body = json_parse(text->str, text->len, &failure);
    if (g_error_matches(failure, DW_ERROR, EMSGSIZE)) {
        (void)grpc_fail(error, GRPC_UNAVAILABLE, "the reply to %s is refused: %s", operation,
                        failure->message);
        return NULL;
    }
    return g_steal_pointer(&reply);
}
