/* Finds the processes of an earlier wipe that have outlived it: one that waits in the kernel dies late, and
 * one whose supervisor was killed may not have been told to.
 *
 * They carry a tag for the volume as their soft RLIMIT_LOCKS, which the kernel does not use. Unlike a
 * descriptor or a variable, that lasts through a daemon's start, and can be read without waiting for them. */
#pragma once

#include "lib/block/probe.h"

uint64_t survivors_tag_of(const Identity *identity);

/* Tags the calling process and all that it starts from here on. */
void survivors_take_tag(uint64_t tag);

/* The pid_t of each process with the tag that is visible from here, zombies included. NULL if /proc
 * cannot be read. */
GArray *survivors_list(uint64_t tag);

/* A wipe of the volume may leave processes, or has. The two below look at all processes once, and from then
 * on only for a volume that had some at that time or was named here. */
void survivors_suspect(const Identity *identity);

/* Fails with EALREADY, naming the process, while one lives. */
int survivors_refuse(const Identity *identity, GError **error);
/* Makes such a process the holder in a probe of use that has found no other. */
void survivors_note(Probe *probe);

/* A line of /proc/PID/FILE without its `key`, such as "Name:", or NULL. */
char *process_field(pid_t pid, const char *file, const char *key);
