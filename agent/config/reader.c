#include "agent/config/reader.h"

#include "lib/base/text.h"

#include <string.h>

#define LONGEST_KEY 40    /* no table has a longer one */
#define LONGEST_CAUSE 400 /* a cause may quote a value of any length */
/* Each costs a search for what was meant, and a line in the log. */
#define MAX_UNKNOWN_KEYS 1000

G_GNUC_PRINTF(4, 0)
static void report(Reader *reader, GPtrArray *list, const YamlNode *node, const char *format, va_list args)
{
    g_autofree char *cause = g_strdup_vprintf(format, args);
    size_t length = strlen(cause);

    if (length > LONGEST_CAUSE) {
        char *cut = g_strdup_printf("%.100s...%s", cause, cause + length - (LONGEST_CAUSE - 103));

        g_free(cause);
        cause = cut;
    }
    g_autofree char *message = g_strdup_printf("%s:%u: %s%s%s", node->file, node->line, reader->path->str,
                                               reader->path->len ? ": " : "", cause);

    g_ptr_array_add(list, text_printable(message));
}

void reader_error(Reader *reader, const YamlNode *node, const char *format, ...)
{
    va_list args;

    reader->errors++;
    va_start(args, format);
    report(reader, reader->harmless ? reader->report->warnings : reader->report->errors, node, format, args);
    va_end(args);
}

void reader_warning(Reader *reader, const YamlNode *node, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    report(reader, reader->report->warnings, node, format, args);
    va_end(args);
}

bool reader_expect(Reader *reader, const YamlNode *node, YamlType type)
{
    const char *wanted = type == YAML_MAP    ? "a mapping (key: value)"
                         : type == YAML_LIST ? "a list"
                                             : "one value";

    if (type == YAML_TEXT ? node->text != NULL : node->type == type)
        return true;
    if (!node->text)
        reader_error(reader, node, "expected %s, not a %s%s", wanted,
                     node->type == YAML_MAP ? "mapping" : "list",
                     type == YAML_TEXT ? "; text that begins with [ or { needs quotes" : "");
    else if (strchr(node->text, '\n'))
        reader_error(reader, node, "expected %s, not a block of text; remove the | before it", wanted);
    else
        reader_error(reader, node, "expected %s, not \"%s\"", wanted, node->text);
    return false;
}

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

size_t reader_enter(Reader *reader, const char *key)
{
    size_t mark = reader->path->len;

    g_string_append_printf(reader->path, "%s%.100s", mark ? "." : "", key);
    return mark;
}

void reader_leave(Reader *reader, size_t mark)
{
    g_string_truncate(reader->path, mark);
}

const YamlNode *mapping_find(const YamlNode *node, const char *key)
{
    for (size_t i = 0; node->type == YAML_MAP && i < node->count; i++)
        if (g_ascii_strcasecmp(node->items[i].key->text, key) == 0)
            return node->items[i].value->type == YAML_NULL ? NULL : node->items[i].value;
    return NULL;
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

/* Replaces *nearest if the table has a key nearer than *distance. */
static bool find_nearer(const KeyTable *table, const char *typed, const ConfigKey **nearest,
                        unsigned *distance)
{
    const ConfigKey *before = *nearest;

    for (const ConfigKey *key = table->keys; key->name; key++) {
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

static void report_unknown(Reader *reader, const YamlNode *key, const KeyTable *table)
{
    g_autoptr(GString) cause = g_string_new("unknown key");
    const ConfigKey *nearest = NULL;
    const KeyTable *home = NULL;
    unsigned distance = G_MAXUINT;
    char typed[LONGEST_KEY + 1];

    fold(key->text, typed);
    (void)find_nearer(table, typed, &nearest, &distance);
    for (size_t i = 0; i < G_N_ELEMENTS(table->neighbours); i++)
        if (table->neighbours[i] && find_nearer(table->neighbours[i], typed, &nearest, &distance))
            home = table->neighbours[i];
    bool fatal = table->closed || (nearest ? nearest->kind == KEY_GUARDED : g_str_has_prefix(typed, "wipe"));
    const char *pasted = pasted_character(key->text);

    if (fatal)
        g_string_append(cause, ", and to ignore it could put data at risk");
    if (pasted)
        g_string_append_printf(cause, "; it contains %s", pasted);
    else if (nearest && home)
        g_string_append_printf(cause, "; \"%s\" belongs %s", nearest->name, home->place);
    else if (nearest)
        g_string_append_printf(cause, "; did you mean \"%s\"?", nearest->name);
    else if (g_str_has_suffix(key->text, ".yaml") || g_str_has_suffix(key->text, ".yml"))
        g_string_append(cause, "; if this file is the whole configuration, give its path to --config");
    (fatal ? reader_error : reader_warning)(reader, key, "%s", cause->str);
}

/* An error even where errors are harmless: the keys that go unexamined may be guarded ones. */
static void refuse_more_unknown(const Reader *reader, const YamlNode *key)
{
    Reader strict = { reader->report, reader->path };

    reader_error(&strict, key, "more than %d unknown keys", MAX_UNKNOWN_KEYS);
}

static void report_unknown_keys(Reader *reader, const YamlNode *map, KeyTable table)
{
    for (size_t i = 0; i < G_N_ELEMENTS(table.neighbours); i++)
        if (table.neighbours[i] && table.neighbours[i]->holder &&
            !mapping_find(map, table.neighbours[i]->holder))
            table.neighbours[i] = NULL;
    for (size_t i = 0; i < map->count; i++) {
        const YamlNode *key = map->items[i].key;
        size_t mark = reader_enter(reader, key->text);

        if (!table_find(&table, key->text)) {
            size_t count = ++reader->report->unknown_keys;

            if (count <= MAX_UNKNOWN_KEYS)
                report_unknown(reader, key, &table);
            else if (count == MAX_UNKNOWN_KEYS + 1 || reader->report->errors->len == 0)
                refuse_more_unknown(reader, key);
        }
        reader_leave(reader, mark);
    }
}

static void read_key(Reader *reader, const YamlNode *map, const ConfigKey *key, void *target)
{
    const YamlItem *given = NULL;
    void *field = (char *)target + key->offset;

    for (size_t i = 0; i < map->count; i++) {
        const YamlItem *item = &map->items[i];

        if (g_ascii_strcasecmp(item->key->text, key->name) != 0)
            continue;
        if (!given)
            given = item;
        else if (!item->merged)
            reader_error(reader, item->key, "given twice, as \"%s\" and \"%s\"", given->key->text,
                         item->key->text);
    }
    /* To Go, and so to existing configs, an empty string is the same as no value. */
    if (given && given->value->type != YAML_NULL && !text_equal(given->value->text, "")) {
        key->read(reader, given->value, field);
        return;
    }
    if (key->kind == KEY_REQUIRED)
        reader_error(reader, given ? given->key : map, given ? "has no value" : "this key is required");
    else if (given && key->kind == KEY_GUARDED)
        reader_error(reader, given->key, "has no value; give it one or remove the key");
    else if (given && key->fallback)
        reader_warning(reader, given->key, "has no value; \"%s\" is used", key->fallback);
    if (key->fallback)
        key->read(reader, &(YamlNode){ YAML_TEXT, map->line, map->file, key->fallback }, field);
}

bool read_mapping(Reader *reader, const YamlNode *node, const KeyTable *table, void *target)
{
    unsigned errors = reader->errors;

    if (node->type != YAML_NULL && !reader_expect(reader, node, YAML_MAP))
        return false;
    report_unknown_keys(reader, node, *table);
    for (const ConfigKey *key = table->keys; key->name; key++) {
        size_t mark = reader_enter(reader, key->name);

        read_key(reader, node, key, target);
        reader_leave(reader, mark);
    }
    return reader->errors == errors;
}

bool read_list(Reader *reader, const YamlNode *node, ValueReader read_item, void *target)
{
    unsigned errors = reader->errors;
    size_t mark = reader->path->len;

    if (!reader_expect(reader, node, YAML_LIST))
        return false;
    for (size_t i = 0; i < node->count; i++) {
        g_string_append_printf(reader->path, "[%zu]", i);
        read_item(reader, node->items[i].value, target);
        reader_leave(reader, mark);
    }
    return reader->errors == errors;
}
