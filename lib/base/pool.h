/* A fixed number of connections to one server, each lent to one thread at a time, in order of arrival. */
#pragma once

#include "lib/base/call.h"

typedef struct Pool Pool;

/* Takes over the array, which owns the connections. */
Pool *pool_new(GPtrArray *connections);
/* None may be lent. */
void pool_free(Pool *pool);

/* Lends the first that is free, so a quiet pool uses only one. It waits as lock_acquire() does, and then
 * commits the call: work that nobody awaits does not begin, and work that has begun is not cut short. */
void *pool_take(Pool *pool, Call *call, unsigned patience_ms, GError **error);
void pool_return(Pool *pool, void *connection);

/* Also visits those that are lent. */
void pool_each(Pool *pool, void (*visit)(void *connection));
