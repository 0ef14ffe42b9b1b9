/* Which nodes reach a local PV, and the steps that remove one that has none, and its claim. In doubt, a node
 * reaches it. Each step rests on fresh reads and has preconditions, so any number of controllers may take
 * them at once, and stop between any two. No `error` may be NULL. */
#pragma once

#include "lib/kube/sync.h"

/* On a PV that was switched to Retain; its value is the policy that the PV had. */
#define LOST_POLICY_ANNOTATION "diskwarden.io/policy-before-node-loss"

/* The borrowed node names and hostnames that a local PV is tied to. Empty if its affinity names none: such
 * a PV has no node that could be lost. `ret_open` tells whether a term could match yet other nodes. */
GPtrArray *reach_homes(json_object *pv, bool *ret_open);

/* Whether the node is one of the PV's homes, by name or by hostname label, or matches a term. */
bool reach_from(json_object *pv, const char *node, json_object *labels);

typedef enum {
    REMOVAL_WAIT,
    REMOVAL_RETAIN, /* the lost machine may still run an agent, which would wipe a released Delete volume */
    REMOVAL_DELETE_CLAIM,
    REMOVAL_DELETE_PV,
} RemovalStep;

/* `claim` is what has the name in the PV's claimRef, or NULL. No I/O. */
RemovalStep removal_decide(json_object *pv, json_object *claim);

/* Reads the claim in the PV's claimRef. `ret_claim` is NULL if there is none. */
int removal_read_claim(KubeSync *sync, json_object *pv, json_object **ret_claim, GError **error);

/* Asks the API server. Returns 1 if no node reaches the PV, 0 if one does, or -1. */
int removal_confirm(KubeSync *sync, json_object *pv, GError **error);

/* Returns 1, 0 if someone else changed or removed the object first, or -1. */
int removal_take(KubeSync *sync, RemovalStep step, json_object *pv, json_object *claim, GError **error);
