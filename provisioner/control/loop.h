/* A control loop: one kind of work under one role's Lease, with a queue of keys.
 *
 * The caches only say which keys need a turn. A turn reads its objects afresh, decides by plan.h, takes one
 * step, and writes with the version that it read as a precondition. So it may be cut off or repeated at any
 * point. These functions belong to the main loop. */
#pragma once

#include "lib/kube/cache.h"
#include "lib/kube/election.h"
#include "lib/kube/events.h"
#include "lib/kube/queue.h"
#include "provisioner/control/control.h"
#include "provisioner/control/objects.h"

typedef struct ControlLoop ControlLoop;
typedef struct Task Task;

typedef struct {
    ControlRole role;
    /* A cached object has changed, as in lib/kube/cache.h. When the role is won, each is shown as new. */
    void (*notice)(ControlLoop *loop, ObjectKind kind, json_object *before, json_object *after);
    /* A turn, on a worker thread. If it leaves an error in the task, the key has another after a back-off. */
    void (*run)(Task *task);
    unsigned workers;
    unsigned longest_retry_seconds;
    const char *periodic_key; /* has a turn when the role is won, and then once a period; may be NULL */
    /* The turns of objects with the same text here take only some of the workers, so that one sick storage or
     * node does not stall the rest. The object is the key's, in the cache of `grouped`. May be NULL. */
    const char *(*group)(json_object *object);
    ObjectKind grouped;
} ControlLoopType;

extern const ControlLoopType provision_loop, reclaim_loop, clone_protection_loop, restore_protection_loop,
    volume_sweep_loop, forced_claim_loop, capacity_loop, attach_loop, attach_repair_loop,
    attach_protection_loop, resize_loop, snapshot_loop, snapshot_sweep_loop, remember_loop, claim_route_loop,
    volume_route_loop, content_route_loop;

typedef struct {
    Control *control;
    ObjectKind kind;
    KubeCacheType type;
    KubeCache *cache; /* NULL if the driver has no use for the kind */
    char *problem;    /* why the cache does not follow the server, or NULL */
    bool undefined;   /* the cluster has no such kind */
} Watch;

struct Control {
    ControlOptions options;
    KubeClient *client;
    KubeEvents *events;
    Watch watches[WATCHED_KINDS];
    KubeElection *elections[ROLES]; /* NULL for a role that the driver does not have */
    bool leads[ROLES];
    GPtrArray *loops;
    bool stopping, paused;
    void (*listed)(Control *control); /* is called each time that a cache has been filled */

    json_object *segments; /* of all nodes; NULL until it is needed */
    GHashTable *lost;      /* the names of attachments that the server does not have */
    int destroyed;         /* atomic: counts the volumes, each before its PV goes */
    GMutex sweeps;         /* is held by the turn that changes their Lease */
};

/* NULL unless the driver's volumes are on the nodes. */
#define control_label(control) ((control)->options.csi->driver->node_label)
#define control_is_agent(control) ((control)->options.node_name != NULL)
#define control_is_router(control) (control_label(control) && !control_is_agent(control))

struct ControlLoop {
    const ControlLoopType *type;
    Control *control;
    const char *driver; /* its name */
    KubeQueueType queue_type;
    KubeQueue *queue;
    GHashTable *running; /* key -> Task */
    GHashTable *failing; /* by the keys whose last turn failed */
    GHashTable *parked;  /* a group -> the GQueue of keys that wait for one of its turns to end */
};

ControlLoop *control_loop_new(Control *control, const ControlLoopType *type);
void control_loop_free(ControlLoop *loop);
/* NULL if the driver does not have it. */
ControlLoop *control_loop_find(const Control *control, const ControlLoopType *type);

/* These three do nothing unless the role is ours. */
void loop_add(ControlLoop *loop, const char *key, gint64 delay_usec);
void loop_add_object(ControlLoop *loop, json_object *object);
/* Cuts short the back-off of each key whose last turn failed, or only where that was before it asked the
 * server, and so for want of some object. */
void loop_retry(ControlLoop *loop, gint64 delay_usec, bool all);
/* Shows it each cached object of the kind as new. */
void loop_replay(ControlLoop *loop, ObjectKind kind);
/* Ends the running turn of the key, or with NULL those of all keys, before its next request. */
void loop_interrupt(ControlLoop *loop, const char *key);
