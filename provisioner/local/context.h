/* The state that the stages of a pass share, and how they ask for the next pass. Private to this directory.
 *
 * Events only ask for a pass. A pass brings the records up to date, gathers each volume's facts, has the
 * planner decide, and takes the plan one step further, so every step is checked against current facts. */
#pragma once

#include "lib/kube/events.h"
#include "provisioner/local/census.h"
#include "provisioner/local/cluster.h"
#include "provisioner/local/discovery.h"
#include "provisioner/local/provisioner.h"
#include "provisioner/local/recheck.h"
#include "provisioner/local/scope.h"
#include "provisioner/local/store.h"

struct Provisioner {
    ProvisionerOptions options;
    Settings *settings;
    Store *store;
    Cluster *cluster; /* these four are NULL outside a cluster, */
    PvIndex *index;   /* and these three until the Node has been read */
    Census *census;
    KubeEvents *events;
    GTree *volumes; /* host path -> Volume */
    Scope *scope;
    bool stopping;

    /* provisioner.c */
    unsigned cluster_changes; /* as cluster_changes() last said */

    /* discovery.c */
    Discovery *discovery;
    GHashTable *loaded; /* the state directories whose records we have */
    GSList *hung;       /* the hostDirs whose listing is late, borrowed */
    char *scan_problem;
    bool scanned;        /* each directory of these settings has answered, or is late */
    bool records_unread; /* some directory may have records or entries that we have never seen */

    /* inventory.c */
    int inotify; /* on the directories that are offered; -1 until there is one */
    guint inotify_source;
    unsigned probes; /* in flight, and not late */

    /* recheck.c */
    RecheckState recheck;

    /* slots.c */
    unsigned wipes;    /* that have a slot */
    GQueue wipe_queue; /* of Volume, oldest first */

    /* cleaning.c */
    unsigned receipt_writes;

    /* pass.c and context.c */
    bool decided; /* a pass has got as far as the plans */
    bool current; /* and the last one did */
    bool steady;  /* and it knew the PVs, or needed none */
    GSource *timer;
    gint64 pass_due; /* see pace_charge() */
    Host *host;      /* NULL between passes */
    GQueue replies;
};

/* As soon as the pace allows, or by a monotonic time. The pass looks at the volumes that have work under way,
 * and at what was touched (scope.h). */
void pass_request(Provisioner *provisioner);
void pass_request_at(Provisioner *provisioner, gint64 time);
/* The same, for a volume of which something has changed. */
void pass_request_for(const Volume *volume);
/* The view of the host that the work of this pass shares. */
Host *pass_host(Provisioner *provisioner);

/* Why the PVs are unknown or may be out of date, or NULL. */
const char *provisioner_outage(const Provisioner *provisioner);

/* The answer to an order waits until the records that have changed since the last pass are on disk, and a
 * moment for receipts. Takes over the message. */
void replies_add(Provisioner *provisioner, char *message, OrderDone done, void *data);
/* Sends those that need wait no longer. */
void replies_send(Provisioner *provisioner);

/* Limits a job whose cost grows with the node to a share of the time. Were it done for each event, and each
 * volume has a few, the total would grow with the square of the volumes.
 *
 * Moves on the time from which the job may run again, for one run. `cost` is CPU time, which a busy
 * machine or a hung device does not raise. The next run never waits for more than a second. */
void pace_charge(gint64 *due, gint64 now, gint64 cost);
