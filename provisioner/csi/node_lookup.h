/* Reads Nodes for worker threads, through a client that lives on the main loop. */
#pragma once

#include "lib/kube/client.h"

typedef struct NodeLookup NodeLookup;

/* With no kubeconfig, uses the pod's service account. */
NodeLookup *node_lookup_new(const char *kubeconfig, GError **error);
/* Main loop only. Waiting and later reads fail. */
void node_lookup_cancel(NodeLookup *lookup);
/* No thread may be waiting. */
void node_lookup_free(NodeLookup *lookup);

/* Blocks, so never on the main loop. *ret_node is NULL if there is no such Node; an error is UNAVAILABLE. */
int node_lookup_get(NodeLookup *lookup, const char *name, json_object **ret_node, GError **error);
