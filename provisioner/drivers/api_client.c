#include "provisioner/drivers/api_client.h"

#include "lib/net/caller.h"

struct ApiClient {
    BackendOptions options;
    GPtrArray *callers;

    GMutex lock; /* of all below */
    GCond changed;
    GQueue idle;  /* HttpCallers; the last one used comes first, since its connection is open */
    GQueue turns; /* held and awaited ones, oldest first */
    bool cancelled;
};

struct ApiTurn {
    ApiClient *pool;
    char *object;
};

void api_reply_free(ApiReply *reply)
{
    if (!reply)
        return;
    g_free(reply->reason);
    json_object_put(reply->body);
    g_free(reply);
}

ApiClient *api_client_new(const BackendOptions *options, unsigned connections)
{
    ApiClient *pool = g_new0(ApiClient, 1);

    pool->options = (BackendOptions){ .observe = options->observe, .data = options->data };
    pool->callers = g_ptr_array_new_with_free_func((GDestroyNotify)http_caller_free);
    g_mutex_init(&pool->lock);
    g_cond_init(&pool->changed);
    for (unsigned i = 0; i < connections; i++) {
        g_queue_push_head(&pool->idle, http_caller_new());
        g_ptr_array_add(pool->callers, g_queue_peek_head(&pool->idle));
    }
    return pool;
}

void api_client_free(ApiClient *pool)
{
    if (!pool)
        return;
    g_queue_clear(&pool->idle);
    g_ptr_array_unref(pool->callers);
    g_cond_clear(&pool->changed);
    g_mutex_clear(&pool->lock);
    g_free(pool);
}

void api_client_cancel(ApiClient *pool)
{
    g_mutex_lock(&pool->lock);
    pool->cancelled = true;
    g_cond_broadcast(&pool->changed);
    g_mutex_unlock(&pool->lock);
    for (guint i = 0; i < pool->callers->len; i++)
        http_caller_cancel(pool->callers->pdata[i]);
}

static gint64 after_ms(unsigned ms)
{
    return g_get_monotonic_time() + (gint64)ms * 1000;
}

/* With the lock held. False once there is no point in waiting on. */
static bool await_change(ApiClient *pool, gint64 deadline)
{
    return !pool->cancelled && g_cond_wait_until(&pool->changed, &pool->lock, deadline);
}

static int fail_cancelled(GError **error)
{
    return grpc_fail(error, GRPC_UNAVAILABLE, "the controller is stopping");
}

static HttpCaller *borrow_caller(ApiClient *pool, unsigned patience_ms, GError **error)
{
    gint64 deadline = after_ms(patience_ms);

    g_mutex_lock(&pool->lock);
    while (g_queue_is_empty(&pool->idle) && await_change(pool, deadline))
        continue;
    HttpCaller *caller = pool->cancelled ? NULL : g_queue_pop_head(&pool->idle);

    if (pool->cancelled)
        fail_cancelled(error);
    else if (!caller)
        (void)grpc_fail(error, GRPC_UNAVAILABLE, "all %u connections to the server stay busy",
                        pool->callers->len);
    g_mutex_unlock(&pool->lock);
    return caller;
}

static void return_caller(ApiClient *pool, HttpCaller *caller)
{
    g_mutex_lock(&pool->lock);
    g_queue_push_head(&pool->idle, caller);
    g_cond_broadcast(&pool->changed);
    g_mutex_unlock(&pool->lock);
}

ApiReply *api_client_call(ApiClient *pool, const char *operation, const HttpRequest *request, GError **error)
{
    HttpCaller *caller = borrow_caller(pool, request->deadline_ms, error);

    if (!caller)
        return NULL;
    g_autoptr(ApiReply) reply = g_new0(ApiReply, 1);
    g_autoptr(GString) text = g_string_new(NULL);
    g_autoptr(GError) failure = NULL;
    gint64 start = g_get_monotonic_time();

    reply->status = http_call(caller, request, text, &failure);
    reply->reason = g_utf8_make_valid(http_caller_reason(caller), -1);
    return_caller(pool, caller);
    if (pool->options.observe)
        pool->options.observe(operation, failure || (reply->status >= 400 && reply->status != 404),
                              (double)(g_get_monotonic_time() - start) / G_USEC_PER_SEC, pool->options.data);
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

int api_client_pause(ApiClient *pool, unsigned ms, GError **error)
{
    gint64 deadline = after_ms(ms);

    g_mutex_lock(&pool->lock);
    while (await_change(pool, deadline))
        continue;
    bool cancelled = pool->cancelled;

    g_mutex_unlock(&pool->lock);
    return cancelled ? fail_cancelled(error) : 0;
}

static bool is_first(const ApiTurn *turn)
{
    const GList *link = turn->pool->turns.head;

    while (!g_str_equal(((const ApiTurn *)link->data)->object, turn->object))
        link = link->next;
    return link->data == turn;
}

ApiTurn *api_pool_take_turn(ApiClient *pool, const char *object, unsigned patience_ms, GError **error)
{
    g_autoptr(ApiTurn) turn = g_new0(ApiTurn, 1);
    gint64 deadline = after_ms(patience_ms);
    int r = 0;

    *turn = (ApiTurn){ pool, g_strdup(object) };
    g_mutex_lock(&pool->lock);
    g_queue_push_tail(&pool->turns, turn);
    while (!is_first(turn) && await_change(pool, deadline))
        continue;
    if (pool->cancelled)
        r = fail_cancelled(error);
    else if (!is_first(turn))
        r = grpc_fail(error, GRPC_UNAVAILABLE, "earlier changes to %s are still running", object);
    g_mutex_unlock(&pool->lock);
    return r < 0 ? NULL : g_steal_pointer(&turn);
}

void api_pool_end_turn(ApiTurn *turn)
{
    if (!turn)
        return;
    g_mutex_lock(&turn->pool->lock);
    g_queue_remove(&turn->pool->turns, turn);
    g_cond_broadcast(&turn->pool->changed);
    g_mutex_unlock(&turn->pool->lock);
    g_free(turn->object);
    g_free(turn);
}
