/* One attempt at a wipe, and what its three kinds share. wipe.c opens and checks the volume and hands it to
 * builtin.c, command.c or directory.c, which ends the attempt with wipe_conclude(). */
#pragma once

#include "cleaner/protocol.h"
#include "cleaner/wipe.h"

/* An eraser that has been started, and has neither its order nor the device yet. */
typedef struct {
    GPid pid; /* 0 if there is none */
    int orders, messages;
} IdleEraser;

struct Wipe {
    char *path;
    Identity *identity;
    WipeSpec spec;
    json_object *checkpoint;
    json_object *reached; /* the checkpoint for where this try is known to be, or NULL */
    json_object *root;
    WipeHandlers handlers;
    void *data;

    int fd; /* checked; for a built-in method also claimed, writable and direct */
    bool is_directory;
    char *node; /* the path with its links resolved */
    IdleEraser idle;

    gint cancelled;             /* atomic */
    void (*stop)(void *runner); /* hurries a cancelled runner; may be NULL */
    void *runner;               /* the state of the kind that has it, or NULL; freed with the wipe */

    int64_t started; /* real time */
    int64_t began;   /* monotonic time */
    json_object *report;
    GError *error;
};

/* One for each kind, on the main loop. */
void wipe_run_builtin(Wipe *wipe);
void wipe_run_command(Wipe *wipe);
void wipe_run_directory(Wipe *wipe);

void wipe_tell_progress(Wipe *wipe, const char *phase, uint64_t done, uint64_t total);

/* Fills in the part of the report that every success has. */
void wipe_describe(Wipe *wipe, const char *method, uint64_t bytes, const char *level, uint64_t verified);
void wipe_describe_fallback(Wipe *wipe, const char *from, const char *reason);

/* Closes the volume, tells the handlers and frees the wipe. Call it once nothing can write: after
 * wipe_describe(), or with `error` or `cancelled` set. */
void wipe_conclude(Wipe *wipe);

/* Starts a child in one of the roles of child.c, with the descriptors `from` at the numbers `to` and no
 * others but standard error. Main loop only: the signal at a parent's death follows the thread that spawned.
 */
int cleaner_spawn(const Wipe *wipe, const char *role, char **environment, const int *from, const int *to,
                  size_t count, GPid *ret_pid, GError **error);

/* Fills in `idle`, unless there is such an eraser. One that is still there when the wipe ends is killed. */
int cleaner_start_eraser(Wipe *wipe, GError **error);

/* For a child whose exit is being watched. `pid` may be 0. */
void cleaner_signal(GPid pid, int number);

/* "exited with status 3" or "was ended by signal 9 (Killed)". */
char *describe_wait_status(int wait_status);

typedef struct {
    int number;
    Extent extent;
} Partition;

/* The partition devices that the kernel keeps for a disk, whatever its table says by now: an array of
 * Partition, empty if the device is itself one. Blocks. */
GArray *partitions_list(int fd, GError **error);

/* Removes them all. Fails with EBUSY if one stays open. Blocks. */
int partitions_remove(int fd, GError **error);
