/* The lock under which a target's sessions are changed.
 *
 * Servers may share a target's name, and one that is dead must not hold up the others. So a listed LUN locks
 * the target only at the portals that it has to do with. A CSI volume, which takes all sessions of that name
 * for its own, locks it at every portal. */
#pragma once

#include "lib/base/error.h"

typedef struct TargetLock TargetLock;

/* `portals` holds their names, in any order and any number of times; NULL stands for all. */
TargetLock *target_lock(const char *target, GPtrArray *portals, GError **error);
/* Nothing tells two servers from two portals of one, where a second login would make a twin of each LUN. So
 * first logins take turns whatever their portals, but wait only a few seconds for that. */
void target_lock_await_turn(TargetLock *lock);
/* Adds a portal. That is out of order, so it soon gives up. */
int target_lock_extend(TargetLock *lock, const char *portal, GError **error);
/* Accepts NULL. */
void target_unlock(TargetLock *lock);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TargetLock, target_unlock)
