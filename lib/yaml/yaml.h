/* YAML 1.1 as nodes that remember their place and their spelling, which JSON values cannot.
 * Aliases and merge keys are already resolved, and a mapping has each key once. */
#pragma once

#include "lib/base/json.h"

#define YAML_MAX_BYTES (4 << 20) /* of a file, and of a tree's text once its aliases are expanded */
#define YAML_MAX_NODES 100000    /* keys and values, once aliases are expanded */
#define YAML_MAX_DEPTH 32

#define WORDS(...) ((const char *const[]){ __VA_ARGS__, NULL })

typedef enum {
    YAML_NULL,
    YAML_FLAG,
    YAML_INTEGER,
    YAML_REAL,
    YAML_TEXT,
    YAML_LIST,
    YAML_MAP,
} YamlType;

/* What a scalar without quotes means, as Kubernetes reads it: no dates and no base 60. */
YamlType yaml_scalar_type(const char *text);

/* Each returns whether the text is of that type, and sets the value only then. */
bool yaml_scalar_flag(const char *text, bool *ret_flag);
bool yaml_scalar_integer(const char *text, int64_t *ret_integer);
bool yaml_scalar_real(const char *text, double *ret_real);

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

/* The value of a key in any letter case, or NULL if it is absent or null, or the node is no mapping. */
const YamlNode *yaml_find(const YamlNode *node, const char *key);

/* NULL for YAML's null. */
json_object *yaml_to_json(const YamlNode *node);

/* Reads the one document in a file. Errors name the file and line, and never quote the file's content,
 * which may be a secret. A file with no document gives an empty object. */
json_object *yaml_load_file(const char *path, GError **error);

/* The bytes of a file or pipe, or an error if there are more than YAML_MAX_BYTES. A relative `name` is
 * looked up in `dir_fd`, which may be AT_FDCWD; errors speak of `path`. */
GBytes *yaml_read_at(int dir_fd, const char *name, const char *path, GError **error);
