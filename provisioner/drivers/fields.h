/* Typed values out of a YAML mapping that holds secrets: messages give the line and key, never a value.
 * Keys and words match in any letter case, and quotes change nothing. A reader that fails returns its
 * fallback, and only the first error is kept. */
#pragma once

#include "lib/config/source.h"
#include "lib/yaml/yaml.h"

typedef struct {
    ConfigSource *source;
    const char *file;
    YamlTree *tree;
    GError *error;
    GPtrArray *warnings;
    GPtrArray *remarks;       /* about keys that are not needed */
    GChecksum *digest;        /* of the files and variables that were read */
    GHashTable *visited;      /* the keys that were asked for */
    const YamlNode *reported; /* for unread.c */
} FieldReader;

typedef struct {
    FieldReader *reader;
    const YamlNode *node; /* a mapping, or NULL */
    const char *path;     /* "iscsi." */
} Section;

/* Reads the file. The top section has no node unless the document is a mapping. Clear the reader either way.
 */
int field_reader_open(FieldReader *reader, ConfigSource *source, const char *path, Section *ret_top,
                      GError **error);
/* Hands over the first error of any field. */
int field_reader_finish(FieldReader *reader, GError **error);
void field_reader_clear(FieldReader *reader);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(FieldReader, field_reader_clear)

/* `key` may be absent from the section. */
void field_error(const Section *section, const char *key, const char *format, ...) G_GNUC_PRINTF(3, 4);
void field_warning(const Section *section, const char *key, const char *text);

/* NULL for a key that is absent, null or empty. */
const YamlNode *field_find(const Section *section, const char *key);
/* The same, and an error for anything but that type: YAML_MAP, YAML_LIST or, for any scalar, YAML_TEXT. */
const YamlNode *field_typed(const Section *section, const char *key, YamlType type);

/* Without the space around it; NULL as for field_find(). */
char *field_text(const Section *section, const char *key);
char *field_required(const Section *section, const char *key);
bool field_flag(const Section *section, const char *key, bool fallback);
unsigned field_number(const Section *section, const char *key, unsigned least, unsigned most,
                      unsigned fallback);
/* An index into `names`, which end with NULL. A space or "-" in the value also matches "_". */
int field_choice(const Section *section, const char *key, const char *const *names, int fallback);

/* The value of KEY, the content of the file KEYFile (relative to the config), or the variable KEYEnv. */
char *field_secret(const Section *section, const char *key);
/* The same with other endings than "File" and "Env". */
char *field_secret_as(const Section *section, const char *key, const char *file_suffix,
                      const char *variable_suffix);
