/* Finds out whether a directory answers, without getting stuck in it.
 *
 * No signal ends a write to a frozen filesystem. A thread that waits there keeps its whole process from
 * exiting, with its locks and its port. So a child process that holds no descriptor goes first. */
#pragma once

#include <stdbool.h>

typedef enum {
    KNOCK_READ,  /* waits for a dead server */
    KNOCK_WRITE, /* and for a frozen filesystem; changes nothing */
} KnockKind;

#define KNOCK_FOREVER (-1)
/* For where somebody is waiting. */
#define KNOCK_BRIEF_MS 2000

/* False if the time ran out. An error is an answer too. Any thread may call it. */
bool knock(const char *dir, KnockKind kind, int timeout_ms);
