/* One piece of blocking work, as the argument of each function that does a part of it: whether anyone still
 * waits for the result, and what the work holds until it is over, such as locks.
 *
 * A call ends when it is cancelled or its deadline passes. That interrupts nothing but its waits. Work that
 * would do harm if it came late asks call_check() just before it acts. */
#pragma once

#include "lib/base/grpc_status.h"

typedef struct Call Call;

/* The deadline is on the monotonic clock, and 0 is none. */
Call *call_new(gint64 deadline);
/* Releases what it keeps, newest first. No thread may be working for it. Accepts NULL. */
void call_free(Call *call);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Call, call_free)

/* From any thread. */
void call_cancel(Call *call);

/* Makes the call end with `parent` too, though a wait notices that only when it is next woken. */
void call_nest(Call *call, Call *parent);
/* Makes the call end once the monotonic clock passes *until, which another thread may move. */
void call_end_at(Call *call, const gint64 *until);

/* Until it is set to NULL again, this thread sends no request to a server once the call has ended, not even
 * for work that has begun. That is for a leader who may have been replaced. */
void call_fence_thread(Call *call);
bool call_thread_is_fenced_off(void);

/* CANCELLED or DEADLINE_EXCEEDED once the call has ended. By then its caller may have had the work done
 * elsewhere, and even undone again. */
int call_check(Call *call, GError **error);

/* Marks the work as begun, so that it is not left half done: the call's end no longer cuts a wait short.
 * Fails as call_check() does, unless the work had begun already. */
int call_commit(Call *call, GError **error);

/* For work that may wait long before it does what cannot be undone. It then asks call_confirm(), which calls
 * `confirm` on the same thread, and fails if that does. */
void call_on_confirm(Call *call, int (*confirm)(void *data, GError **error), void *data);
int call_confirm(Call *call, GError **error);

/* Takes over `pointer`, which may be NULL, and returns it. One thread at a time. */
void *call_keep(Call *call, void *pointer, GDestroyNotify release);

/* Waits until call_signal() has set *flag, and returns 1, or for `ms`, and returns 0. Fails as call_check()
 * does. With no flag it is a pause. */
#define CALL_FOREVER G_MAXUINT
int call_wait(Call *call, const bool *flag, unsigned ms, GError **error);
/* From any thread. */
void call_signal(Call *call, bool *flag);
