/* This machine's Node, and whether a PV's affinity lets pods use it here. */
#pragma once

#include "lib/base/json.h"

#define HOSTNAME_LABEL "kubernetes.io/hostname"
#define NAME_FIELD "metadata.name"

typedef struct {
    char *name;
    char *uid; /* NULL until the Node has been read */
    char *hostname;
    json_object *labels;
    /* real time; G_MAXINT64 while its kubelet does not report, and 0 if it never had one */
    gint64 ready_since;
    char *machine;       /* see node_machine() */
    unsigned relabelled; /* how often its labels were found changed */
} Node;

/* The borrowed values of a node selector's requirement if it is "KEY In VALUES", else NULL. */
json_object *requirement_values(json_object *requirement, const char *key);
/* 1 or 0, for a label or field with this value, which is NULL if the Node lacks it. An operator that we do
 * not know gives 1, and a Gt or Lt whose bound is no number gives -1. */
int requirement_is_met(json_object *requirement, const char *value);

/* Whether a NodeSelectorTerm lists the Node's name or hostname, and whether the Node meets it. An operator
 * that we do not know counts as met. */
bool term_names_node(json_object *term, const Node *node);
bool term_admits_node(json_object *term, const Node *node);

/* Node.ready_since, from a Node object. */
gint64 node_ready_since(json_object *object);
/* The borrowed UUID of a Node object's hardware, or NULL. */
const char *node_machine(json_object *object);
