#include "provisioner/drivers/fields.h"

#include "lib/base/units.h"
#include "lib/yaml/yaml.h"

#include <string.h>

int field_reader_open(FieldReader *reader, ConfigSource *source, const char *path, Section *ret_top,
                      GError **error)
{
    *reader = (FieldReader){
        .source = source,
        .file = path,
        .tree = yaml_tree_new(true),
        .warnings = g_ptr_array_new_with_free_func(g_free),
        .remarks = g_ptr_array_new_with_free_func(g_free),
        .digest = g_checksum_new(G_CHECKSUM_SHA256),
        .visited = g_hash_table_new(NULL, NULL),
    };
    g_autoptr(GBytes) content = config_source_file(source, path, path, error);
    const YamlNode *documents = content ? yaml_tree_parse(reader->tree, path, content, error) : NULL;
    const YamlNode *document;

    if (!documents || yaml_only_document(documents, &document, error) < 0)
        return -1;
    g_checksum_update(reader->digest, g_bytes_get_data(content, NULL), (gssize)g_bytes_get_size(content));
    *ret_top = (Section){ reader, document && document->type == YAML_MAP ? document : NULL, "" };
    return 0;
}

int field_reader_finish(FieldReader *reader, GError **error)
{
    if (!reader->error)
        return 0;
    g_propagate_error(error, g_steal_pointer(&reader->error));
    return -1;
}

void field_reader_clear(FieldReader *reader)
{
    g_clear_pointer(&reader->tree, yaml_tree_free);
    g_clear_error(&reader->error);
    g_clear_pointer(&reader->warnings, g_ptr_array_unref);
    g_clear_pointer(&reader->remarks, g_ptr_array_unref);
    g_clear_pointer(&reader->digest, g_checksum_free);
    g_clear_pointer(&reader->visited, g_hash_table_unref);
}

static const YamlItem *find_item(const Section *section, const char *key, size_t from)
{
    for (size_t i = from; section->node && i < section->node->count; i++)
        if (g_ascii_strcasecmp(section->node->items[i].key->text, key) == 0)
            return &section->node->items[i];
    return NULL;
}

static char *place_of(const Section *section, const char *key)
{
    const YamlItem *item = find_item(section, key, 0);

    if (!item)
        return g_strdup_printf("%s: %s%s", section->reader->file, section->path, key);
    return g_strdup_printf("%s:%u: %s%s", section->reader->file, item->key->line, section->path, key);
}

void field_error(const Section *section, const char *key, const char *format, ...)
{
    g_autofree char *place = place_of(section, key);
    va_list args;

    va_start(args, format);
    g_autofree char *message = g_strdup_vprintf(format, args);
    va_end(args);
    if (!section->reader->error)
        dw_fail(&section->reader->error, EINVAL, "%s %s", place, message);
}

void field_warning(const Section *section, const char *key, const char *text)
{
    g_autofree char *place = place_of(section, key);

    g_ptr_array_add(section->reader->warnings, g_strconcat(place, " ", text, NULL));
}

const YamlNode *field_find(const Section *section, const char *key)
{
    const YamlItem *item = find_item(section, key, 0);

    if (!item)
        return NULL;
    const YamlItem *twin = find_item(section, key, (size_t)(item - section->node->items) + 1);
    const char *text = item->value->text;

    g_hash_table_add(section->reader->visited, (void *)item);
    if (twin && !twin->merged)
        field_error(section, key, "is given again on line %u", twin->key->line);
    return item->value->type == YAML_NULL || (text && !text[strspn(text, " \t\r\n")]) ? NULL : item->value;
}

const YamlNode *field_typed(const Section *section, const char *key, YamlType type)
{
    const YamlNode *node = field_find(section, key);

    if (!node || (node->text ? YAML_TEXT : node->type) == type)
        return node;
    field_error(section, key, "must be %s",
                type == YAML_TEXT  ? "a single value"
                : type == YAML_MAP ? "a mapping"
                                   : "a list");
    return NULL;
}

char *field_text(const Section *section, const char *key)
{
    const YamlNode *node = field_typed(section, key, YAML_TEXT);

    return node ? g_strstrip(g_strdup(node->text)) : NULL;
}

char *field_required(const Section *section, const char *key)
{
    char *text = field_text(section, key);

    if (!text)
        field_error(section, key, "is missing");
    return text;
}

bool field_flag(const Section *section, const char *key, bool fallback)
{
    g_autofree char *text = field_text(section, key);
    g_autofree char *lower = text ? g_ascii_strdown(text, -1) : NULL;

    if (lower && !yaml_scalar_flag(lower, &fallback))
        field_error(section, key, "must be true or false");
    return fallback;
}

unsigned field_number(const Section *section, const char *key, unsigned least, unsigned most,
                      unsigned fallback)
{
    g_autofree char *text = field_text(section, key);
    guint64 number = fallback;

    if (text && !parse_number(text, least, most, &number))
        field_error(section, key, "must be a whole number from %u to %u", least, most);
    return (unsigned)number;
}

int field_choice(const Section *section, const char *key, const char *const *names, int fallback)
{
    g_autofree char *text = field_text(section, key);

    if (!text)
        return fallback;
    g_autofree char *joined = g_strdelimit(g_strdup(text), " -", '_');
    g_autofree char *all = g_strjoinv(", ", (char **)names);

    for (int i = 0; names[i]; i++)
        if (g_ascii_strcasecmp(text, names[i]) == 0 || g_ascii_strcasecmp(joined, names[i]) == 0)
            return i;
    field_error(section, key, "must be one of %s", all);
    return fallback;
}

/* The name is not repeated in errors: it may be the secret itself, put under the wrong key. */
static char *read_named_file(const Section *section, const char *key, const char *name)
{
    g_autofree char *directory = g_path_get_dirname(section->reader->file);
    g_autofree char *path =
        g_path_is_absolute(name) ? g_strdup(name) : g_build_filename(directory, name, NULL);
    g_autoptr(GError) error = NULL;
    g_autoptr(GBytes) content = config_source_file(section->reader->source, path, "it", &error);

    if (!content) {
        field_error(section, key, "names a file, but %s",
                    error->code == EFBIG ? "it is too large" : error->message);
        return NULL;
    }
    gsize length;
    const char *bytes = g_bytes_get_data(content, &length);
    g_autofree char *text = g_strndup(length ? bytes : "", length);

    if (!g_utf8_validate_len(text, length, NULL)) {
        field_error(section, key, "names a file that is not UTF-8 text");
        return NULL;
    }
    return g_strdup(g_str_has_prefix(text, "\xef\xbb\xbf") ? text + 3 : text);
}

char *field_secret(const Section *section, const char *key)
{
    return field_secret_as(section, key, "File", "Env");
}

char *field_secret_as(const Section *section, const char *key, const char *file_suffix,
                      const char *variable_suffix)
{
    g_autofree char *file_key = g_strconcat(key, file_suffix, NULL);
    g_autofree char *variable_key = g_strconcat(key, variable_suffix, NULL);
    g_autofree char *value = field_text(section, key);
    g_autofree char *file = field_text(section, file_key), *variable = field_text(section, variable_key);

    if (!!value + !!file + !!variable > 1) {
        field_error(section, file ? file_key : variable_key, "is one too many: give %s, %s or %s", key,
                    file_key, variable_key);
        return NULL;
    }
    if (!file && !variable)
        return g_steal_pointer(&value);
    g_autofree char *found = file ? read_named_file(section, file_key, file) : g_strdup(g_getenv(variable));

    if (!found || !*g_strstrip(found)) {
        bool unset = !file && !found && !section->reader->error;

        field_error(section, file ? file_key : variable_key,
                    file ? "names an empty file" : "names a variable that is not set, or empty");
        if (unset && section->reader->error)
            section->reader->error->code = ENOKEY;
        return NULL;
    }
    g_checksum_update(section->reader->digest, (const guchar *)found, (gssize)strlen(found) + 1);
    return g_steal_pointer(&found);
}
