/* The child that empties a directory. A thread would do, but one that waits for a frozen filesystem keeps its
 * whole process from ending. Unlike a device's child it has no sandbox: it needs paths and root's privileges.
 */
#pragma once

#include "lib/base/error.h"

#include <signal.h>

/* It ends soon after this signal, and leaves nothing half changed. */
#define EMPTIER_STOP SIGUSR1

typedef struct {
    uint64_t removed; /* entries */
    uint64_t size;    /* of the filesystem */
    bool last;
    int errnum; /* in the last one: 0 if the directory is empty */
    char text[1400];
} EmptierMessage;

/* The directory is at CHILD_DEVICE_FD, the pipe for the messages at CHILD_PIPE_FD, and standard input has the
 * description for root_restore(), or nothing. Returns an exit status. */
int emptier_main(int parent);
