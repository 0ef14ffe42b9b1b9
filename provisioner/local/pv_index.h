/* The PVs that a pod on this node can use, and those that its records name, kept current.
 *
 * One watch follows the PVs with this node's label. Another follows those with no node's label, and drops the
 * ones that are of no concern as it reads them. A PV with another node's label is followed by name, once
 * something has shown that it matters. Lists, reads and events arrive in any order; the handlers see each PV
 * move forward only, unless the cluster itself was rolled back. */
#pragma once

#include "lib/kube/client.h"
#include "provisioner/local/pv.h"

typedef struct PvIndex PvIndex;

typedef struct {
    void (*changed)(const Pv *pv, void *data);
    /* `witnessed` means that `last` is the state in which it was deleted, and not only the last we saw.
     * A witnessed call can follow an unwitnessed one. */
    void (*gone)(const Pv *last, bool witnessed, void *data);
    /* Events of the PV, or of any if it is NULL, may have been lost. */
    void (*interrupted)(const Pv *pv, void *data);
    /* Whether a record names the PV, which makes it this node's whatever node it was made for. */
    bool (*recorded)(const Pv *pv, void *data);
    /* Something that the functions below report may have changed. */
    void (*progress)(void *data);
} PvIndexHandlers;

/* The node is borrowed, and has been read. */
PvIndex *pv_index_new(KubeClient *client, const Node *node, const PvIndexHandlers *handlers, void *data);
void pv_index_free(PvIndex *index);

/* Lists again if the Node's labels have changed, since they decide which PVs a pod here can use. */
void pv_index_follow_node(PvIndex *index);

/* Whether both watches have had their first list. Before that, a PV's absence means nothing. */
bool pv_index_ready(const PvIndex *index);
/* Why the index may be out of date, or NULL. */
const char *pv_index_problem(const PvIndex *index);
/* Whether both watches are following events, and not catching up after a break. */
bool pv_index_is_current(const PvIndex *index);

const Pv *pv_index_find(const PvIndex *index, const char *name);

/* Whether the index is current, and the PV (`name` may be NULL) has been read from the server at or after
 * `since`, a monotonic time. If not, starts such a read: ask again after `progress`. */
bool pv_index_confirm(PvIndex *index, const char *name, gint64 since);

/* A resource version up to which the index has every change to the PVs with this node's label. 0 unless that
 * includes the present state of `pv`, and came at most a moment before `since`. */
uint64_t pv_index_recent_version(const PvIndex *index, const Pv *pv, gint64 since);
/* How many of those it knows to exist. */
unsigned pv_index_count_labelled(const PvIndex *index);

/* Takes in a PV from the answer to a request that began at the given time, which is 0 for an answer that may
 * be older than its request. False if it is of no concern. */
bool pv_index_learn(PvIndex *index, json_object *object, gint64 began);
/* Reads a PV by name, because an answer or a record contradicts what the index holds. */
void pv_index_doubt(PvIndex *index, const char *name);
/* Whether such a read has yet to say if a PV that the index lacks exists. */
bool pv_index_is_seeking(const PvIndex *index, const char *name);
