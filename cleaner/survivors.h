/* Finds the processes of an earlier wipe that have outlived it: one that waits in the kernel dies late, and
 * one whose supervisor was killed may not have been told to.
 *
 * They carry a tag for the volume as their soft RLIMIT_LOCKS, which the kernel does not use. Unlike a
 * descriptor or a variable, that lasts through a daemon's start, and can be read without waiting for them. */
#pragma once

#include "lib/block/identity.h"

uint64_t survivors_tag_of(const Identity *identity);

/* Tags the calling process and all that it starts from here on. */
void survivors_take_tag(uint64_t tag);

/* The pid_t of each process with the tag that is visible from here, zombies included. */
GArray *survivors_list(uint64_t tag);

/* Fails with EALREADY, naming the process, while one lives. */
int survivors_refuse(const Identity *identity, GError **error);

/* A line of /proc/PID/FILE without its `key`, such as "Name:", or NULL. */
char *process_field(pid_t pid, const char *file, const char *key);
