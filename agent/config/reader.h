/* Walks YAML along tables of keys, and collects all that is wrong with it in one pass. */
#pragma once

#include "agent/config/config.h"
#include "lib/yaml/yaml.h"

typedef struct {
    ConfigReport *report;
    GString *path;   /* of the key being read, as in "storageClassMap.fast.selector[0]" */
    bool harmless;   /* what is being read will not be used, so its errors are only warnings */
    unsigned errors; /* those too */
} Reader;

/* Reads a node into a field, or reports why not and leaves the field alone. */
typedef void (*ValueReader)(Reader *reader, const YamlNode *node, void *field);

typedef enum {
    KEY_OPTIONAL,
    KEY_REQUIRED,
    /* To go on without it could weaken a wipe or take the wrong disk, so a misspelt name or a missing value
     * is an error. Never for a key of the provisioner that we replace, whose configs must keep working. */
    KEY_GUARDED,
} KeyKind;

typedef struct {
    const char *name;
    ValueReader read;
    size_t offset;        /* of the field; 0 also serves a reader that wants the whole structure */
    const char *fallback; /* read in place of a key that is absent or has no value; may be NULL */
    KeyKind kind;
} ConfigKey;

typedef struct KeyTable KeyTable;

struct KeyTable {
    const ConfigKey *keys; /* in the order in which they are read; the last has no name */
    bool closed;           /* any unknown key is an error */
    /* For a key that was indented wrongly: the tables that it may belong to, where this table's keys go,
     * and the key that holds them (NULL if that need not be near). */
    const KeyTable *neighbours[2];
    const char *place;
    const char *holder;
};

void reader_error(Reader *reader, const YamlNode *node, const char *format, ...) G_GNUC_PRINTF(3, 4);
void reader_warning(Reader *reader, const YamlNode *node, const char *format, ...) G_GNUC_PRINTF(3, 4);

/* Reports the node unless it is a YAML_MAP, a YAML_LIST or, for YAML_TEXT, any scalar. */
bool reader_expect(Reader *reader, const YamlNode *node, YamlType type);

/* Names a character that a word processor or web page leaves behind, if the text has one; otherwise NULL. */
const char *pasted_character(const char *text);

/* Adds a key to the path, until reader_leave() is given the result. */
size_t reader_enter(Reader *reader, const char *key);
void reader_leave(Reader *reader, size_t mark);

/* Each returns whether all went well. A null node counts as an empty mapping. */
bool read_mapping(Reader *reader, const YamlNode *node, const KeyTable *table, void *target);
bool read_list(Reader *reader, const YamlNode *node, ValueReader read_item, void *target);

/* The value of a key in any letter case, or NULL if it is absent or null. */
const YamlNode *mapping_find(const YamlNode *node, const char *key);

/* The row of that name in any letter case, or NULL. */
const ConfigKey *table_find(const KeyTable *table, const char *name);
