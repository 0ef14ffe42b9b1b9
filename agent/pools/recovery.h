/* What `diskwarden recover` does for one volume. Pure. */
#pragma once

#include "lib/base/json.h"

typedef struct {
    const char *node_value; /* this node's value of the pools' label */
    json_object *item;      /* from pools_inventory() */
    json_object *items;     /* all of those */
    json_object
        *pvs; /* the cluster's PVs that have its handle, its PV's name or its claim; more do no harm */
    json_object *claim; /* what has its claim's name, or NULL */
} RecoveryFacts;

typedef enum {
    RECOVERY_NONE, /* it has its PV */
    RECOVERY_SKIP,
    RECOVERY_RESERVE, /* a new PV, which only its claim can bind */
    RECOVERY_RETAIN,  /* a new PV that is Released, with the policy Retain */
    RECOVERY_MOVE,    /* its PV names another node, and is made anew */
} RecoveryStep;

typedef struct {
    RecoveryStep step;
    json_object *old; /* borrowed, for RECOVERY_MOVE */
    json_object *pv;  /* to be created */
    char *note;       /* a sentence for the admin, or NULL */
} Recovery;

Recovery recovery_plan(const RecoveryFacts *facts);
void recovery_clear(Recovery *recovery);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Recovery, recovery_clear)
