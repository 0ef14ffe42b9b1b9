/* Reads a mapping along a table, and says what an unknown key may have been meant to be. */
#include "lib/config/fields.h"

#include "lib/base/text.h"

#include <string.h>

#define LONGEST_KEY 40 /* no table has a longer one */
/* Each costs a search for what was meant, and a line in the log. */
#define MAX_UNKNOWN_KEYS 1000

const char *pasted_character(const char *text)
{
    /* In a directory a key is the name of a file, which may be any bytes. */
    if (!g_utf8_validate(text, -1, NULL))
        return "bytes that are not UTF-8";
    for (; *text; text = g_utf8_next_char(text)) {
        gunichar c = g_utf8_get_char(text);
        GUnicodeType type = g_unichar_type(c);

        if (type == G_UNICODE_INITIAL_PUNCTUATION || type == G_UNICODE_FINAL_PUNCTUATION)
            return "a curly quote";
        if (type == G_UNICODE_FORMAT || (type == G_UNICODE_SPACE_SEPARATOR && c != ' '))
            return "a no-break or invisible space";
    }
    return NULL;
}

void read_flag(Field field, void *out)
{
    *(bool *)out = field_flag(field, *(bool *)out);
}

void read_unsigned(Field field, void *out)
{
    *(unsigned *)out = field_integer(field, field.row->least, field.row->most, *(unsigned *)out);
}

void read_word(Field field, void *out)
{
    *(char **)out = field_word(field);
}

void read_text(Field field, void *out)
{
    if (!field_is(field, YAML_TEXT))
        return;
    const char *pasted = pasted_character(field.value->text);

    if (pasted)
        field_warning(field, "\"%s\" contains %s", field.value->text, pasted);
    (void)text_set(out, field.value->text);
}

const ConfigKey *table_find(const KeyTable *table, const char *name)
{
    for (const ConfigKey *key = table->keys; key->name; key++)
        if (g_ascii_strcasecmp(key->name, name) == 0)
            return key;
    return NULL;
}

/* How many letters must be added, dropped, changed or swapped with the next. */
static unsigned edit_distance(const char *a, const char *b)
{
    uint8_t cost[LONGEST_KEY + 1][LONGEST_KEY + 1];
    size_t rows = strlen(a), columns = strlen(b);

    for (size_t i = 0; i <= rows; i++)
        for (size_t k = 0; k <= columns; k++) {
            if (i == 0 || k == 0) {
                cost[i][k] = i + k;
                continue;
            }
            int best = MIN(cost[i - 1][k], cost[i][k - 1]) + 1;

            best = MIN(best, cost[i - 1][k - 1] + (a[i - 1] != b[k - 1]));
            if (i > 1 && k > 1 && a[i - 1] == b[k - 2] && a[i - 2] == b[k - 1])
                best = MIN(best, cost[i - 2][k - 2] + 1);
            cost[i][k] = best;
        }
    return cost[rows][columns];
}

/* In lower case and without punctuation, so that host_dir is as near to hostDir as can be. */
static void fold(const char *name, char folded[static LONGEST_KEY + 1])
{
    size_t length = 0;

    for (; *name && length < LONGEST_KEY; name++)
        if (g_ascii_isalnum(*name))
            folded[length++] = g_ascii_tolower(*name);
    folded[length] = '\0';
}

/* Replaces *nearest if the table, which may be NULL, has a key nearer than *distance. */
static bool find_nearer(const KeyTable *table, const char *typed, const ConfigKey **nearest,
                        unsigned *distance)
{
    const ConfigKey *before = *nearest;

    for (const ConfigKey *key = table ? table->keys : NULL; key && key->name; key++) {
        char name[LONGEST_KEY + 1];

        fold(key->name, name);
        unsigned edits = edit_distance(typed, name);
        bool is_part = strlen(typed) >= 4 && (strstr(name, typed) || g_str_has_prefix(typed, name));

        if ((is_part || edits <= MAX(2, strlen(name) / 4)) && edits < *distance) {
            *nearest = key;
            *distance = edits;
        }
    }
    return *nearest != before;
}

static void report_unknown(Field key, const KeyTable *table, const KeyTable *outer, const KeyTable *inner)
{
    g_autoptr(GString) cause = g_string_new("unknown key");
    const ConfigKey *nearest = NULL;
    const KeyTable *home = NULL;
    unsigned distance = G_MAXUINT;
    char typed[LONGEST_KEY + 1];

    fold(key.name, typed);
    (void)find_nearer(table, typed, &nearest, &distance);
    if (find_nearer(outer, typed, &nearest, &distance))
        home = outer;
    if (find_nearer(inner, typed, &nearest, &distance))
        home = inner;
    bool fatal = table->closed || (nearest ? nearest->kind == KEY_GUARDED : g_str_has_prefix(typed, "wipe"));
    const char *pasted = pasted_character(key.name);

    if (fatal)
        g_string_append(cause, ", and to ignore it could put data at risk");
    if (pasted)
        g_string_append_printf(cause, "; it contains %s", pasted);
    else if (nearest && home)
        g_string_append_printf(cause, "; \"%s\" belongs %s", nearest->name, home->place);
    else if (nearest)
        g_string_append_printf(cause, "; did you mean \"%s\"?", nearest->name);
    else if (g_str_has_suffix(key.name, ".yaml") || g_str_has_suffix(key.name, ".yml"))
        g_string_append(cause, "; if this file is the whole configuration, give its path to --config");
    field_report(key, fatal ? FIELD_ERROR : FIELD_WARNING, "%s", cause->str);
}

static void report_unknown_keys(const Field *map)
{
    const KeyTable *table = map->table, *outer = NULL;
    const KeyTable *inner =
        !table->inner_key || yaml_find(map->value, table->inner_key) ? table->inner : NULL;

    for (const Field *up = map->parent; table->tries_outer && up && !outer; up = up->parent)
        outer = up->table == table ? NULL : up->table;
    for (size_t i = 0; i < map->value->count; i++) {
        Field key = field_at(field_item(map, i), map->value->items[i].key);

        if (table_find(table, key.name))
            continue;
        size_t count = ++map->reader->unknown_keys;

        if (count <= MAX_UNKNOWN_KEYS) {
            report_unknown(key, table, outer, inner);
        } else if (count == MAX_UNKNOWN_KEYS + 1 || map->reader->errors->len == 0) {
            /* The keys that go unexamined may be guarded ones. */
            key.harmless = false;
            field_error(key, "more than %d unknown keys", MAX_UNKNOWN_KEYS);
        }
    }
}

static void read_key(const Field *map, const ConfigKey *row, void *out)
{
    YamlNode fallback = { YAML_TEXT, map->value->line, map->value->file, row->fallback };
    Field field = field_get(map, row->name);

    if (!field.value && row->kind == KEY_REQUIRED)
        field_error(field, field.key ? "has no value" : "this key is required");
    else if (!field.value && field.key && row->kind == KEY_GUARDED)
        field_error(field, "has no value; give it one or remove the key");
    else if (!field.value && field.key && row->fallback)
        field_warning(field, "has no value; \"%s\" is used", row->fallback);
    if (!field.value && row->fallback)
        field.value = &fallback;
    field.row = row;
    if (row->is_list)
        (void)field_read_items(field, row->read, out);
    else if (field.value)
        row->read(field, out);
}

bool field_read_keys(Field map, const KeyTable *table, void *out)
{
    unsigned errors = field_error_count(map);

    if (map.value->type != YAML_NULL && !field_is(map, YAML_MAP))
        return false;
    map.table = table;
    report_unknown_keys(&map);
    for (const ConfigKey *row = table->keys; row->name; row++)
        read_key(&map, row, (char *)out + row->offset);
    return field_error_count(map) == errors;
}

bool field_read_items(Field list, FieldRead read, void *out)
{
    unsigned errors = field_error_count(list);

    if (!list.value || !field_is(list, YAML_LIST))
        return false;
    for (size_t i = 0; i < list.value->count; i++)
        read(field_item(&list, i), out);
    return field_error_count(list) == errors;
}
