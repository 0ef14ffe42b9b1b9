/* This node's PVs, kept current at a cost that does not depend on the cluster's size.
 *
 * A census, one paged list of all PVs, finds them. After it, those with our label are followed by one watch
 * and the others by a watch each. Lists, reads and events arrive in any order; the handlers see each PV move
 * forward only, unless the cluster itself was rolled back. */
#pragma once

#include "lib/kube/client.h"
#include "provisioner/local/pv_build.h"

#define PV_TARGET(...) (&(KubeTarget){ .api = "/api/v1", .resource = "persistentvolumes", __VA_ARGS__ })

typedef struct PvIndex PvIndex;

typedef struct {
    void (*changed)(const Pv *pv, void *data);
    /* `witnessed` means that `last` is the state in which it was deleted, and not only the last we saw.
     * A witnessed call can follow an unwitnessed one. */
    void (*gone)(const Pv *last, bool witnessed, void *data);
    /* Events of the PV, or of any if it is NULL, may have been lost. */
    void (*lapsed)(const Pv *pv, void *data);
    /* Something that the functions below report may have changed. */
    void (*progress)(void *data);
} PvIndexHandlers;

/* The node is borrowed, and has been read. */
PvIndex *pv_index_new(KubeClient *client, const Node *node, const PvIndexHandlers *handlers, void *data);
void pv_index_free(PvIndex *index);

/* Whether a census has finished. Before that, a PV's absence means nothing. */
bool pv_index_ready(const PvIndex *index);
/* Why the index may be out of date, or NULL. */
const char *pv_index_problem(const PvIndex *index);

/* A new array of borrowed Pv. */
GPtrArray *pv_index_list(const PvIndex *index);
const Pv *pv_index_find(const PvIndex *index, const char *name);

/* Only a census finds a PV that was made by hand since the last one, and it costs as much as the cluster is
 * large. The graver the step, the larger the cluster in which one is taken. */
typedef enum {
    CONFIRM_OFFER,
    CONFIRM_WIPE,
    CONFIRM_DOUBT, /* always */
} Confirmation;

/* Whether the PV (`name` may be NULL) has been read from the server at or after `since`, a monotonic time.
 * If not, starts such a read: ask again after `progress`. */
bool pv_index_confirm(PvIndex *index, const char *name, gint64 since, Confirmation level);

/* Takes in a PV from the answer to a request that began at the given time. */
void pv_index_learn(PvIndex *index, json_object *object, gint64 began);
/* Reads a PV again, because an answer contradicted what the index holds. */
void pv_index_doubt(PvIndex *index, const char *name);
