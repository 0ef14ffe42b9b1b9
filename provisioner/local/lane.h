/* The calls that discovery.c makes into a directory, each on a worker, and what they leave for it. */
#pragma once

#include "provisioner/local/state_files.h"

typedef struct Provisioner Provisioner;

typedef enum {
    LANE_LIST, /* the entries of a discovery directory */
    LANE_LOAD, /* a state directory's lock and records, anew if it was replaced */
    LANE_TEND, /* whether a locked directory takes writes; then its spare files and its socket */
    LANE_KINDS,
} LaneKind;

/* One kind of call for one directory, of which one runs at a time. A lane outlasts its class, with its locks.
 */
typedef struct Lane {
    Provisioner *provisioner; /* NULL once that was freed */
    LaneKind kind;
    char *dir;      /* a mountDir if there is a `host_dir`, otherwise a state directory */
    char *host_dir; /* may be NULL */
    bool read_only;
    bool chosen; /* by --state-dir */
    bool wanted; /* by the present settings */
    bool running, again, late;
    bool heard;     /* its call has ended or is late, since its result was last outdated */
    bool succeeded; /* ever */
    bool empty;     /* its last call failed for want of anything to read */
    bool full;      /* or for want of space */
    char *problem;
    const struct Lane *source; /* LANE_TEND, like the next four: the lane that took the lock, or NULL */
    DirLock *tended;
    bool has_records, reserved, listening;

    /* These are the worker's while it runs. */
    const char *place; /* atomic: where it is at work, if not in `dir` */
    GError *error;
    GPtrArray *paths; /* LANE_LIST: as the host sees them */
    char *state_dir, *inside, *either;
    DirLock *lock, *inside_lock;
    bool loaded, inside_tried, has_records_dir;
    bool unmade; /* there are no records, and no space for the state directory */
    int moved;
    StateFiles *files;
    bool reserving; /* LANE_TEND; stays set if that failed */
} Lane;

void lane_free(Lane *lane);

/* The call of each kind, which takes a Lane and may block for good. */
void lane_list(void *data);
void lane_load(void *data);
void lane_tend(void *data);
