/* The lock on open-iscsi's database, which all of its programs on the host share. It is a file that names no
 * owner, so a program that is killed leaves it behind. Each later one then waits for 30 s and, from 2.1.10,
 * fails. Call these inside on_host(). */
#pragma once

#include "lib/iscsi/cause.h"

bool db_lock_is_free(void);

/* Waits until the lock is free or has changed hands, and removes it if no process can be holding it. Fails
 * with TIMEOUT if that is not known within `patience_ms`. It looks once even if the agent is stopping. */
int db_lock_await(unsigned patience_ms, GError **error);
