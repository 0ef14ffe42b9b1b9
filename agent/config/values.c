#include "agent/config/values.h"

#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/yaml/yaml.h"

#include <inttypes.h>
#include <string.h>

#define FEWEST_BYTES 4096

char *value_word(Reader *reader, const YamlNode *node)
{
    return reader_expect(reader, node, YAML_TEXT) ? g_strstrip(g_strdup(node->text)) : NULL;
}

int value_choice(Reader *reader, const YamlNode *node, const char *const *names)
{
    g_autofree char *word = value_word(reader, node);
    g_autoptr(GError) error = NULL;
    int index = word ? text_lookup(names, g_strv_length((char **)names), word, &error) : -1;

    if (error)
        reader_error(reader, node, "%s", error->message);
    return index;
}

bool value_integer(Reader *reader, const YamlNode *node, int64_t least, int64_t most, int64_t *ret_value)
{
    g_autofree char *word = value_word(reader, node);
    gint64 value;

    if (!word)
        return false;
    /* Decimal even after a leading zero: nobody means eight passes by 010. */
    if (!g_ascii_string_to_signed(word, 10, least, most, &value, NULL)) {
        reader_error(reader, node, "\"%s\" is not a whole number from %" PRId64 " to %" PRId64, word, least,
                     most);
        return false;
    }
    *ret_value = value;
    return true;
}

bool value_bytes(Reader *reader, const YamlNode *node, const char *suffix, uint64_t *ret_bytes)
{
    g_autofree char *word = value_word(reader, node);
    g_autoptr(GError) error = NULL;
    uint64_t bytes;

    if (!word)
        return false;
    if (g_str_has_suffix(word, suffix))
        word[strlen(word) - strlen(suffix)] = '\0';
    if (parse_quantity(word, &bytes, &error) < 0) {
        reader_error(reader, node, "%s", error->message);
        return false;
    }
    if (bytes > 0 && bytes < FEWEST_BYTES) {
        reader_error(reader, node, "\"%s\" is less than 4Ki; is a unit such as Mi or Gi missing?", word);
        return false;
    }
    *ret_bytes = bytes;
    return true;
}

typedef struct {
    GStrvBuilder *texts;
    void (*check)(Reader *reader, const YamlNode *node);
} TextList;

static void read_list_text(Reader *reader, const YamlNode *node, void *target)
{
    TextList *list = target;

    if (!reader_expect(reader, node, YAML_TEXT))
        return;
    if (list->check)
        list->check(reader, node);
    g_strv_builder_add(list->texts, node->text);
}

char **value_texts(Reader *reader, const YamlNode *node, void (*check)(Reader *reader, const YamlNode *node))
{
    g_autoptr(GStrvBuilder) texts = g_strv_builder_new();
    TextList list = { texts, check };
    unsigned errors = reader->errors;

    if (node->text && !strchr(node->text, '\n'))
        read_list_text(reader, node, &list);
    else
        (void)read_list(reader, node, read_list_text, &list);
    return reader->errors == errors ? g_strv_builder_end(texts) : NULL;
}

void read_flag(Reader *reader, const YamlNode *node, void *field)
{
    g_autofree char *word = value_word(reader, node);
    g_autofree char *lower = word ? g_ascii_strdown(word, -1) : NULL;

    if (lower && !yaml_scalar_flag(lower, field))
        reader_error(reader, node, "\"%s\" is neither true nor false", word);
}

void read_text(Reader *reader, const YamlNode *node, void *field)
{
    if (!reader_expect(reader, node, YAML_TEXT))
        return;
    const char *pasted = pasted_character(node->text);

    if (pasted)
        reader_warning(reader, node, "\"%s\" contains %s", node->text, pasted);
    (void)text_set(field, node->text);
}
