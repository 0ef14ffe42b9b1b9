/* Finds the entries that have changed with no event that names them. A probe of each would cost as much as
 * the node is large, so their stamps (lib/block/stamp.h) are compared with the kernel's tables, and only
 * those that differ are probed. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <sys/types.h>

typedef struct Provisioner Provisioner;

typedef struct {
    bool running, late, again;
    gint64 due;               /* see pace_charge() */
    guint timer;              /* for that */
    guint burst, second_look; /* after a device's event */
    bool reading_loops;
    int scans;       /* since one compared all stamps */
    char *last_turn; /* the path of the volume that was last probed in turn */
} RecheckState;

/* After an event of the mount table, and of a device. */
void recheck_request(Provisioner *provisioner);
void recheck_device(Provisioner *provisioner, dev_t devno);
/* For the periodic scan. It also probes a few volumes in turn, for what leaves no trace in the tables. */
void recheck_scan(Provisioner *provisioner);
void recheck_clear(RecheckState *state);
