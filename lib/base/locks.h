/* Locks by key, such as "volume a" or "VM 101", for any thread. Each is granted in order of arrival. */
#pragma once

#include "lib/base/call.h"

/* The keys of one table do not meet those of another. It starts as zeroes, needs no clearing, and must
 * outlive its locks. */
typedef struct {
    GQueue queue; /* held and awaited locks, oldest first */
} Locks;

typedef struct Lock Lock;

/* `holders` is how many may have the key at once: one of these, or any number between. */
#define LOCK_EXCLUSIVE 1
#define LOCK_SHARED G_MAXUINT

/* Never waits, and holds "KIND NAME" until the call is freed, whether or not it has ended. ABORTED if the key
 * is taken. */
int lock_for_call(Locks *locks, Call *call, const char *kind, const char *name, unsigned holders,
                  GError **error);

/* Waits for the key as call_wait() does. UNAVAILABLE after `patience_ms`, which may be 0 or CALL_FOREVER. */
Lock *lock_acquire(Locks *locks, Call *call, const char *key, unsigned holders, unsigned patience_ms,
                   GError **error);
/* From any thread, also after the call was freed. Accepts NULL. */
void lock_release(Lock *lock);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Lock, lock_release)
