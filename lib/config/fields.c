#include "lib/config/fields.h"

#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/net/http.h"

#include <inttypes.h>
#include <string.h>

#define LONGEST_CAUSE 400 /* a cause may quote a value of any length */
#define FEWEST_BYTES 4096

void field_reader_init(FieldReader *reader)
{
    reader->tree = yaml_tree_new(reader->secret);
    reader->errors = g_ptr_array_new_with_free_func(g_free);
    reader->warnings = g_ptr_array_new_with_free_func(g_free);
    reader->remarks = g_ptr_array_new_with_free_func(g_free);
}

int field_reader_open(FieldReader *reader, ConfigSource *source, const char *path, Field *ret_top,
                      GError **error)
{
    reader->secret = true;
    reader->source = source;
    reader->file = path;
    reader->visited = g_hash_table_new(NULL, NULL);
    reader->digest = g_checksum_new(G_CHECKSUM_SHA256);
    field_reader_init(reader);
    g_autoptr(GBytes) content = config_source_file(source, path, path, error);
    const YamlNode *documents = content ? yaml_tree_parse(reader->tree, path, content, error) : NULL;
    const YamlNode *document;

    if (!documents || yaml_only_document(documents, &document, error) < 0)
        return -1;
    g_checksum_update(reader->digest, g_bytes_get_data(content, NULL), (gssize)g_bytes_get_size(content));
    *ret_top = (Field){ reader, document && document->type == YAML_MAP ? document : NULL };
    return 0;
}

int field_reader_finish(const FieldReader *reader, GError **error)
{
    if (reader->errors->len == 0)
        return 0;
    return dw_fail(error, reader->lacks_variable ? ENOKEY : EINVAL, "%s", (char *)reader->errors->pdata[0]);
}

void field_reader_clear(FieldReader *reader)
{
    g_clear_pointer(&reader->tree, yaml_tree_free);
    g_clear_pointer(&reader->errors, g_ptr_array_unref);
    g_clear_pointer(&reader->warnings, g_ptr_array_unref);
    g_clear_pointer(&reader->remarks, g_ptr_array_unref);
    g_clear_pointer(&reader->visited, g_hash_table_unref);
    g_clear_pointer(&reader->digest, g_checksum_free);
}

/* As in "storageClassMap.fast.selector[0]". */
static void append_path(GString *path, const Field *field)
{
    if (!field->parent)
        return;
    append_path(path, field->parent);
    if (field->name)
        g_string_append_printf(path, "%s%.100s", path->len ? "." : "", field->name);
    else
        g_string_append_printf(path, "[%zu]", field->index);
}

void field_report(Field field, FieldSeverity severity, const char *format, ...)
{
    FieldReader *reader = field.reader;
    GPtrArray *lists[] = { reader->remarks, reader->warnings,
                           field.harmless ? reader->warnings : reader->errors };
    const YamlNode *node = reader->secret ? field.key ?: field.value : field.value ?: field.key ?: field.parent->value;
    g_autoptr(GString) path = g_string_new(NULL);
    g_autoptr(GString) cause = g_string_new(NULL);
    g_autofree char *message = NULL;
    va_list args;

    append_path(path, &field);
    va_start(args, format);
    g_string_vprintf(cause, format, args);
    va_end(args);
    if (cause->len > LONGEST_CAUSE)
        g_string_insert(g_string_erase(cause, 100, (gssize)cause->len - LONGEST_CAUSE + 3), 100, "...");
    if (!reader->secret)
        message = g_strdup_printf("%s:%u: %s%s%s", node->file, node->line, path->str, path->len ? ": " : "",
                                  cause->str);
    else if (node)
        message = g_strdup_printf("%s:%u: %.200s %s", node->file, node->line, path->str, cause->str);
    else
        message = g_strdup_printf("%s: %s %s", reader->file, path->str, cause->str);
    g_ptr_array_add(lists[severity], text_printable(message));
    reader->harmless_errors += field.harmless && severity == FIELD_ERROR;
}

unsigned field_error_count(Field field)
{
    return field.harmless ? field.reader->harmless_errors : field.reader->errors->len;
}

Field field_item(const Field *collection, size_t index)
{
    const YamlItem *item = &collection->value->items[index];

    return (Field){ collection->reader,
                    item->value,
                    collection,
                    item->key ? item->key->text : NULL,
                    index,
                    item->key,
                    .harmless = collection->harmless };
}

Field field_at(Field field, const YamlNode *node)
{
    field.value = node;
    return field;
}

/* To Go, and so to existing configs, an empty string is the same as no value. */
static bool is_unset(const FieldReader *reader, const YamlNode *node)
{
    return node->type == YAML_NULL ||
           (node->text && !node->text[reader->secret ? strspn(node->text, " \t\r\n") : 0]);
}

Field field_get(const Field *map, const char *name)
{
    FieldReader *reader = map->reader;
    Field field = { reader, NULL, map, name, .harmless = map->harmless };

    for (size_t i = 0; map->value && map->value->type == YAML_MAP && i < map->value->count; i++) {
        YamlItem *item = &map->value->items[i];

        if (g_ascii_strcasecmp(item->key->text, name) != 0 || (field.key && item->merged))
            continue;
        if (field.key && reader->secret) {
            field_error(field, "is given again on line %u", item->key->line);
        } else if (field.key) {
            field_error(field_at(field, item->key), "given twice, as \"%s\" and \"%s\"", field.key->text,
                        item->key->text);
        } else {
            field.key = item->key;
            field.value = is_unset(reader, item->value) ? NULL : item->value;
            if (reader->visited)
                g_hash_table_add(reader->visited, item);
        }
    }
    return field;
}

bool field_is(Field field, YamlType type)
{
    const YamlNode *node = field.value;
    const char *wanted = type == YAML_MAP    ? "a mapping (key: value)"
                         : type == YAML_LIST ? "a list"
                                             : "one value";

    if (!node || (node->text ? YAML_TEXT : node->type) == type)
        return node != NULL;
    if (field.reader->secret)
        field_error(field, "must be %s",
                    type == YAML_MAP    ? "a mapping"
                    : type == YAML_LIST ? "a list"
                                        : "a single value");
    else if (!node->text)
        field_error(field, "expected %s, not a %s%s", wanted, node->type == YAML_MAP ? "mapping" : "list",
                    type == YAML_TEXT ? "; text that begins with [ or { needs quotes" : "");
    else if (strchr(node->text, '\n'))
        field_error(field, "expected %s, not a block of text; remove the | before it", wanted);
    else
        field_error(field, "expected %s, not \"%s\"", wanted, node->text);
    return false;
}

Field field_map(const Field *map, const char *name)
{
    Field field = field_get(map, name);

    return field_is(field, YAML_MAP) ? field : field_at(field, NULL);
}

char *field_word(Field field)
{
    return field.value && field_is(field, YAML_TEXT) ? g_strstrip(g_strdup(field.value->text)) : NULL;
}

char *field_required(Field field)
{
    if (!field.value)
        field_error(field, "is missing");
    return field_word(field);
}

static void refuse_word(Field field, const char *word, const char *wanted)
{
    if (field.reader->secret)
        field_error(field, "must be %s", wanted);
    else
        field_error(field, "\"%s\" is not %s", word, wanted);
}

bool field_flag(Field field, bool fallback)
{
    g_autofree char *word = field_word(field);
    g_autofree char *lower = word ? g_ascii_strdown(word, -1) : NULL;

    if (!lower || yaml_scalar_flag(lower, &fallback))
        return fallback;
    if (field.reader->secret)
        field_error(field, "must be true or false");
    else
        field_error(field, "\"%s\" is neither true nor false", word);
    return fallback;
}

int64_t field_integer(Field field, int64_t least, int64_t most, int64_t fallback)
{
    g_autofree char *word = field_word(field);
    gint64 value;

    if (!word)
        return fallback;
    /* Decimal even after a leading zero: nobody means eight passes by 010. */
    if ((!field.reader->secret || g_ascii_isdigit(*word)) &&
        g_ascii_string_to_signed(word, 10, least, most, &value, NULL))
        return value;
    g_autofree char *wanted = g_strdup_printf("a whole number from %" PRId64 " to %" PRId64, least, most);

    refuse_word(field, word, wanted);
    return fallback;
}

int field_choice(Field field, const char *const *names, int fallback)
{
    g_autofree char *word = field_word(field);

    if (!word)
        return fallback;
    g_autofree char *joined = g_strdelimit(g_strdup(word), " -", '_');

    for (int i = 0; names[i]; i++)
        if (g_ascii_strcasecmp(word, names[i]) == 0 || g_ascii_strcasecmp(joined, names[i]) == 0)
            return i;
    g_autofree char *all = g_strjoinv(", ", (char **)names);
    g_autofree char *wanted = g_strconcat(field.reader->secret ? "one of " : "one of: ", all, NULL);

    refuse_word(field, word, wanted);
    return fallback;
}

uint64_t field_duration(Field field, uint64_t least, uint64_t most, const char *range, uint64_t fallback)
{
    g_autofree char *word = field_word(field);
    g_autoptr(GError) error = NULL;
    uint64_t usec;

    if (word && parse_duration(word, &usec, &error) == 0 && usec >= least && usec <= most)
        return usec;
    if (error && !field.reader->secret)
        field_error(field, "%s", error->message);
    else if (word)
        refuse_word(field, word, range);
    return fallback;
}

bool field_bytes(Field field, const char *suffix, uint64_t *ret_bytes)
{
    g_autofree char *word = field_word(field);
    g_autoptr(GError) error = NULL;
    uint64_t bytes;

    if (!word)
        return false;
    if (g_str_has_suffix(word, suffix))
        word[strlen(word) - strlen(suffix)] = '\0';
    if (parse_quantity(word, &bytes, &error) < 0) {
        field_error(field, "%s", error->message);
        return false;
    }
    if (bytes > 0 && bytes < FEWEST_BYTES) {
        field_error(field, "\"%s\" is less than 4Ki; is a unit such as Mi or Gi missing?", word);
        return false;
    }
    *ret_bytes = bytes;
    return true;
}

char **field_texts(Field field, void (*check)(Field text))
{
    g_autoptr(GStrvBuilder) texts = g_strv_builder_new();
    bool lone = field.value && field.value->text && !strchr(field.value->text, '\n');
    unsigned errors = field_error_count(field);

    if (!field.value || (!lone && !field_is(field, YAML_LIST)))
        return NULL;
    for (size_t i = 0; i < (lone ? 1 : field.value->count); i++) {
        Field item = lone ? field : field_item(&field, i);

        if (!field_is(item, YAML_TEXT))
            continue;
        if (check)
            check(item);
        g_strv_builder_add(texts, item.value->text);
    }
    return field_error_count(field) == errors ? g_strv_builder_end(texts) : NULL;
}

/* The name is not repeated in errors: it may be the secret itself, put under the wrong key. */
static char *read_named_file(Field field, const char *name)
{
    g_autofree char *directory = g_path_get_dirname(field.reader->file);
    g_autofree char *path =
        g_path_is_absolute(name) ? g_strdup(name) : g_build_filename(directory, name, NULL);
    g_autoptr(GError) error = NULL;
    g_autoptr(GBytes) content = config_source_file(field.reader->source, path, "it", &error);

    if (!content) {
        field_error(field, "names a file, but %s", error->code == EFBIG ? "it is too large" : error->message);
        return NULL;
    }
    gsize length;
    const char *bytes = g_bytes_get_data(content, &length);
    g_autofree char *text = g_strndup(length ? bytes : "", length);

    if (!g_utf8_validate_len(text, length, NULL)) {
        field_error(field, "names a file that is not UTF-8 text");
        return NULL;
    }
    return g_strdup(g_str_has_prefix(text, "\xef\xbb\xbf") ? text + 3 : text);
}

char *field_secret(Field field)
{
    FieldReader *reader = field.reader;
    g_autofree char *file_key = g_strconcat(field.name, reader->file_suffix, NULL);
    g_autofree char *variable_key = g_strconcat(field.name, reader->variable_suffix, NULL);
    g_autofree char *value = field_word(field);
    Field by_file = field_get(field.parent, file_key), by_variable = field_get(field.parent, variable_key);
    g_autofree char *file = field_word(by_file), *variable = field_word(by_variable);

    if (!!value + !!file + !!variable > 1) {
        field_error(file ? by_file : by_variable, "is one too many: give %s, %s or %s", field.name, file_key,
                    variable_key);
        return NULL;
    }
    if (!file && !variable)
        return g_steal_pointer(&value);
    g_autofree char *found = file ? read_named_file(by_file, file) : g_strdup(g_getenv(variable));

    if (!found || !*g_strstrip(found)) {
        reader->lacks_variable |= !file && !found && reader->errors->len == 0;
        field_error(file ? by_file : by_variable,
                    file ? "names an empty file" : "names a variable that is not set, or empty");
        return NULL;
    }
    g_checksum_update(reader->digest, (const guchar *)found, (gssize)strlen(found) + 1);
    return g_steal_pointer(&found);
}

char *field_certificate(Field field, GBytes **ret_pem)
{
    g_autofree char *pem = field_secret(field);
    char *pin = pem ? pin_from_certificate(pem) : NULL;

    if (pem && !pin)
        field_error(field, "or %s%s holds no certificate in PEM form", field.name, field.reader->file_suffix);
    if (pem && ret_pem)
        *ret_pem = g_bytes_new(pem, strlen(pem));
    return pin;
}
