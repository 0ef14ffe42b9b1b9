/* YAML 1.1 as nodes that remember their place and their spelling, which JSON values cannot.
 * Aliases and merge keys are already resolved, and a mapping has each key once. */
#pragma once

#include "lib/base/json.h"

#define YAML_MAX_BYTES (4 << 20) /* of a file, and of a tree's text once its aliases are expanded */
#define YAML_MAX_NODES 100000    /* keys and values, once aliases are expanded */
#define YAML_MAX_DEPTH 32

typedef enum {
    YAML_NULL,
    YAML_FLAG,
    YAML_INTEGER,
    YAML_REAL,
    YAML_TEXT,
    YAML_LIST,
    YAML_MAP,
} YamlType;

typedef struct YamlNode YamlNode;

typedef struct {
    const YamlNode *key; /* a scalar; NULL in a list */
    const YamlNode *value;
    bool merged; /* it came through "<<"; such items follow the mapping's own */
} YamlItem;

struct YamlNode {
    YamlType type;
    unsigned line;
    const char *file;
    const char *text; /* a scalar as it was written, whatever its type; NULL for a list or mapping */
    YamlItem *items;
    size_t count;
};

/* Owns the nodes of one or more files, which share its anchors and its limits. */
typedef struct YamlTree YamlTree;

/* The errors of a `secret` tree give lines but no names of keys or anchors. */
YamlTree *yaml_tree_new(bool secret);
void yaml_tree_free(YamlTree *tree);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(YamlTree, yaml_tree_free)

/* Returns a list of the file's documents, without the empty ones. */
const YamlNode *yaml_tree_parse(YamlTree *tree, const char *file, GBytes *content, GError **error);

/* The only document of such a list, or NULL if it has none. */
int yaml_only_document(const YamlNode *documents, const YamlNode **ret_document, GError **error);

/* NULL for YAML's null. */
json_object *yaml_to_json(const YamlNode *node);
