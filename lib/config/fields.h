/* Typed values out of YAML. One pass collects all that is wrong, each with its file, line and key. Keys and
 * words match in any letter case, quotes never change what a value means, and text keeps its spelling.
 *
 * A mapping is read key by key with field_get(), or along a table with field_read_keys(). */
#pragma once

#include "lib/config/source.h"
#include "lib/yaml/yaml.h"

typedef struct {
    /* Messages never show a value, and so say what it must be. Such configs are the drivers', in which a
     * blank value counts as none and a number has no sign. */
    bool secret;
    const char *file_suffix, *variable_suffix; /* for field_secret() */
    void *context;                             /* for the functions of tables */

    YamlTree *tree;
    GPtrArray *errors, *warnings; /* printable sentences */
    GPtrArray *remarks;           /* the same, about keys that are not needed */
    unsigned harmless_errors;     /* which are among the warnings */
    unsigned unknown_keys;        /* that tables met */
    bool lacks_variable;          /* that is the first error */

    /* Only after field_reader_open(): */
    ConfigSource *source;
    const char *file;
    GHashTable *visited; /* the YamlItems that were asked for */
    GChecksum *digest;   /* of the file and its secrets */
} FieldReader;

typedef struct Field Field;
typedef struct KeyTable KeyTable;
typedef struct ConfigKey ConfigKey;

/* A place in a document. It is passed by value, and must not outlive its parent. */
struct Field {
    FieldReader *reader;
    const YamlNode *value; /* NULL if a key is absent, null or empty */
    const Field *parent;
    const char *name;      /* NULL at the top and in a list */
    size_t index;          /* in a list */
    const YamlNode *key;   /* NULL unless the key is there */
    const KeyTable *table; /* by which the mapping is being read */
    const ConfigKey *row;  /* by which the key is being read */
    bool harmless;         /* it will not be used, so its errors are only warnings */
};

/* Set the options of the reader first. Clear it whatever these return. */
void field_reader_init(FieldReader *reader);
/* The same, and reads a file that holds secrets. `source` may be NULL. */
int field_reader_open(FieldReader *reader, ConfigSource *source, const char *path, Field *ret_top,
                      GError **error);
/* Fails with the first error of any field: ENOKEY if a secret's variable is not set, otherwise EINVAL. */
int field_reader_finish(const FieldReader *reader, GError **error);
void field_reader_clear(FieldReader *reader);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(FieldReader, field_reader_clear)

/* A key of a mapping. Anything else has none. */
Field field_get(const Field *map, const char *name);
/* The same for a key that is to hold a mapping. Any other value is reported, and counts as none. */
Field field_map(const Field *map, const char *name);
/* An item of a list or mapping, with its value even if that is null. */
Field field_item(const Field *collection, size_t index);
/* The field with another node for its value, for a message about that one's line. */
Field field_at(Field field, const YamlNode *node);

typedef enum {
    FIELD_REMARK,
    FIELD_WARNING,
    FIELD_ERROR,
} FieldSeverity;

void field_report(Field field, FieldSeverity severity, const char *format, ...) G_GNUC_PRINTF(3, 4);
#define field_warning(field, ...) field_report(field, FIELD_WARNING, __VA_ARGS__)
#define field_error(field, ...) field_report(field, FIELD_ERROR, __VA_ARGS__)
/* Rises with each error in or below the field. */
unsigned field_error_count(Field field);

/* Each of these reports a value of the wrong kind. For that, and for no value, it returns false, NULL or the
 * fallback. */

/* `type` is YAML_MAP, YAML_LIST or, for any scalar, YAML_TEXT. */
bool field_is(Field field, YamlType type);
/* A scalar without the space around it. */
char *field_word(Field field);
/* The same, and it reports a key without a value too. */
char *field_required(Field field);
bool field_flag(Field field, bool fallback);
int64_t field_integer(Field field, int64_t least, int64_t most, int64_t fallback);
/* An index into `names`, which end with NULL. A space or "-" in the value also matches "_". */
int field_choice(Field field, const char *const *names, int fallback);
/* In microseconds. `range` gives the bounds in words. */
uint64_t field_duration(Field field, uint64_t least, uint64_t most, const char *range, uint64_t fallback);
/* A quantity, which may end with `suffix`. Zero passes, but not a number so small that its unit must have
 * been forgotten. Not for a secret reader. */
bool field_bytes(Field field, const char *suffix, uint64_t *ret_bytes);
/* The scalars of a list, or a lone one as a list of one. `check` sees each, and may be NULL. */
char **field_texts(Field field, void (*check)(Field text));
/* The key's own value, or else that of the key with a suffix, which names a variable, or a file relative to
 * the config. */
char *field_secret(Field field);
/* Such a secret in PEM form. Returns its pin, and gives its text in *ret_pem unless that is NULL. */
char *field_certificate(Field field, GBytes **ret_pem);

/* Names a character that a word processor or web page leaves behind, if the text has one; otherwise NULL. */
const char *pasted_character(const char *text);

/* Reads a field that has a value into `out`, or reports why not. */
typedef void (*FieldRead)(Field field, void *out);

void read_flag(Field field, void *out);     /* bool */
void read_unsigned(Field field, void *out); /* unsigned, within the bounds of its row */
void read_word(Field field, void *out);     /* char * */
void read_text(Field field, void *out);     /* char *, with any space around it */

typedef enum {
    KEY_OPTIONAL,
    KEY_REQUIRED,
    /* To go on without it could weaken a wipe or take the wrong disk, so a misspelt name or a missing value
     * is an error. Never for a key of the provisioner that we replace, whose configs must keep working. */
    KEY_GUARDED,
} KeyKind;

struct ConfigKey {
    const char *name;
    FieldRead read;
    size_t offset;        /* of the member; 0 also serves a function that wants the whole structure */
    const char *fallback; /* read in place of a key that is absent or has no value; may be NULL */
    KeyKind kind;
    bool is_list;             /* `read` gets each item */
    unsigned least, most;     /* for read_unsigned() */
    const char *const *names; /* for a function that reads one of them */
};

struct KeyTable {
    const ConfigKey *keys; /* in the order in which they are read; the last has no name */
    bool closed;           /* any unknown key is an error */
    /* A key that was indented wrongly may belong to the table around this one, or to one inside it. */
    bool tries_outer;
    const KeyTable *inner;
    const char *inner_key; /* if not NULL, only where this key is given */
    const char *place;     /* where this table's keys go, for that message */
};

/* Each returns whether all went well. A null value counts as an empty mapping. Unknown keys are reported by
 * name, so tables are not for a secret reader. */
bool field_read_keys(Field map, const KeyTable *table, void *out);
bool field_read_items(Field list, FieldRead read, void *out);

/* The row of that name in any letter case, or NULL. */
const ConfigKey *table_find(const KeyTable *table, const char *name);
