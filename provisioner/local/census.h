/* A list of all PVs, taken before data is erased or offered, for what the index cannot follow: a PV with
 * another node's label, and one that names a LUN and no path. It costs as much as the cluster is large, so
 * queries that come together share one.
 *
 * A PV that is used by a path on this node goes into the index, where the planner finds it. Of the others,
 * one that is claimed and means the same bytes is the answer. */
#pragma once

#include "provisioner/local/pv_index.h"
#include "provisioner/local/record.h"

typedef struct Census Census;

/* In rising order of rigour. */
typedef enum {
    CENSUS_FOR_OFFER,   /* of a clean volume, which is worth a list only in a small cluster */
    CENSUS_FOR_RELEASE, /* the wipe of a Released volume */
    CENSUS_FOR_ORDER,   /* no release of our own accounts for the data, so a PV that may mean another disk
                           counts */
} CensusPurpose;

typedef struct {
    CensusPurpose purpose;
    Identity *identity;
    bool lun;
    gint64 since;      /* what the answer relies on must be no older; 0 for now */
    const char *nonce; /* of the volume's own PV, by which a copy is known; may be NULL */
} CensusQuery;

/* Called once, with borrowed arguments, of which one at most is not NULL. */
typedef void (*CensusReply)(const RivalPv *rival, const GError *error, void *data);

/* Whether what a list is judged by has been read at or after `since`: 1, 0 while it is being read, or -1. */
typedef int (*CensusGate)(gint64 since, CensusPurpose purpose, GError **error, void *data);

Census *census_new(KubeClient *client, const Node *node, PvIndex *index, CensusGate gate, void *data);
/* Asks the gate again. */
void census_resume(Census *census);
/* Fails the queries that are open, and any that come later. */
void census_stop(Census *census);
/* After census_stop(). Free the client before the loop runs again. */
void census_free(Census *census);

/* Copies the query. The list begins after this call. */
void census_ask(Census *census, const CensusQuery *query, CensusReply reply, void *data);
