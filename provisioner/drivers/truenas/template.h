/* The part of Handlebars that democratic-csi's configs use: text, and values in {{ }} or {{{ }}}. No I/O. */
#pragma once

#include "lib/base/json.h"

#define MAX_TEMPLATE 1024

typedef struct {
    const char *name;        /* {{ name }} */
    json_object *parameters; /* {{ parameters.KEY }} and {{ parameters.[KEY] }}: a map, or NULL */
    const char *dataset;     /* {{ zfs.datasetName }} */
} TemplateValues;

/* NULL if it is within that part, and else the rest of a sentence about it. */
char *template_fault(const char *text, bool has_dataset);

/* These two are for a text that has no fault. As in Handlebars, a missing parameter is empty, and {{ }}
 * escapes for HTML. *ret_missing, if asked for, gets the key of the first parameter that is missing or empty.
 */
char *template_render(const char *text, const TemplateValues *values, char **ret_missing);
/* `text` may be NULL. */
bool template_has_parameter(const char *text, const char *key);

/* The strategies of democratic-csi's idHash. */
typedef enum {
    ID_HASH_NONE,
    ID_HASH_MD5,
    ID_HASH_CRC8,
    ID_HASH_CRC16,
    ID_HASH_CRC32,
} IdHash;

char *id_hash(IdHash strategy, const char *text);
