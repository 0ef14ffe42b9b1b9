/* A list of all PVs, taken before data is erased or offered, for what the index cannot follow: a PV with
 * another node's label, and one that names a LUN and no path. It costs as much as the cluster is large, so
 * queries that come together share one.
 *
 * A PV that is used by a path on this node goes into the index, where the planner finds it. Of the others,
 * one that is claimed and means the same bytes is the answer. */
#pragma once

#include "provisioner/local/inventory.h"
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
    uint64_t version; /* 0, or from pv_index_recent_version(): then only the PVs without our label are listed,
                         as they were at that version or later */
} CensusQuery;

/* Called once, with borrowed arguments, of which one at most is not NULL. */
typedef void (*CensusReply)(const RivalPv *rival, const GError *error, void *data);

/* Once the owner has its index. */
Census *census_new(Provisioner *owner);
/* Goes on with the queries that waited for the Node or for a probe. */
void census_resume(Census *census);
/* Once the owner is stopping: fails the queries that are open, and any that come later. After this, g_free()
 * it, and free the client before the loop runs again. */
void census_stop(Census *census);

/* Copies the query. The list begins after this call. */
void census_ask(Census *census, const CensusQuery *query, CensusReply reply, void *data);
