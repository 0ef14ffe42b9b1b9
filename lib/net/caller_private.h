/* What a WebSocket needs of its HttpCaller. Private to lib/net. Deadlines are on the monotonic clock. */
#pragma once

#include "lib/net/caller.h"
#include "lib/net/easy.h"

/* Runs a transfer to its end. The handle keeps its connection until caller_release(), which it needs even
 * after a failure. */
int caller_perform(HttpCaller *caller, Easy *easy, gint64 deadline, GError **error);
void caller_release(HttpCaller *caller, Easy *easy);

/* Fails if the caller was cancelled, its thread is fenced off (lib/base/call.h) or the deadline has passed.
 */
int caller_check(HttpCaller *caller, const Easy *easy, gint64 deadline, GError **error);
/* The same, and then sleeps until there may be something to do. `socket` may be NULL. */
int caller_wait(HttpCaller *caller, const Easy *easy, struct curl_waitfd *socket, gint64 deadline,
                GError **error);

static inline gint64 deadline_in(unsigned ms)
{
    return g_get_monotonic_time() + (gint64)ms * 1000;
}
