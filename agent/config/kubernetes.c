#include "agent/config/kubernetes.h"

#include "agent/config/values.h"
#include "lib/base/text.h"

#include <string.h>

#define LOWER_AND_DIGITS G_CSET_a_2_z G_CSET_DIGITS
#define LABEL_RULE "up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"

/* Made of `allowed`, with a letter or digit at each end. */
static bool is_word(const char *text, size_t length, const char *allowed)
{
    return length > 0 && strspn(text, allowed) >= length && g_ascii_isalnum(text[0]) &&
           g_ascii_isalnum(text[length - 1]);
}

static bool is_label_word(const char *text)
{
    return strlen(text) <= 63 && is_word(text, strlen(text), LOWER_AND_DIGITS G_CSET_A_2_Z "-_.");
}

static bool is_subdomain(const char *text)
{
    if (strlen(text) > 253)
        return false;
    for (;; text++) {
        size_t length = strcspn(text, ".");

        if (!is_word(text, length, LOWER_AND_DIGITS "-"))
            return false;
        text += length;
        if (!*text)
            return true;
    }
}

void check_label_key(Reader *reader, const YamlNode *node)
{
    const char *slash = strchr(node->text, '/');
    g_autofree char *prefix = slash ? g_strndup(node->text, slash - node->text) : NULL;

    if ((prefix && !is_subdomain(prefix)) || !is_label_word(slash ? slash + 1 : node->text))
        reader_error(reader, node,
                     "\"%s\" is not a label key: an optional lower-case domain and '/', then " LABEL_RULE,
                     node->text);
}

void check_label_value(Reader *reader, const YamlNode *node)
{
    if (*node->text && !is_label_word(node->text))
        reader_error(reader, node, "\"%s\" is not a label value: " LABEL_RULE, node->text);
}

void check_object_name(Reader *reader, const YamlNode *node)
{
    if (!is_subdomain(node->text))
        reader_error(
            reader, node,
            "\"%s\" is not a Kubernetes name: up to 253 lower-case letters, digits, '-' and '.', with a "
            "letter or digit at each end",
            node->text);
}

void read_label_key(Reader *reader, const YamlNode *node, void *field)
{
    read_text(reader, node, field);
    if (node->text)
        check_label_key(reader, node);
}

void read_access_mode(Reader *reader, const YamlNode *node, void *field)
{
    static const char *const modes[] = { "ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod",
                                         NULL };
    int mode = value_choice(reader, node, modes);

    if (mode >= 0)
        (void)text_set(field, modes[mode]);
}

void read_labels(Reader *reader, const YamlNode *node, void *field)
{
    if (!reader_expect(reader, node, YAML_MAP))
        return;
    for (size_t i = 0; i < node->count; i++) {
        const YamlNode *key = node->items[i].key, *value = node->items[i].value;
        size_t mark = reader_enter(reader, key->text);

        check_label_key(reader, key);
        if (value->type != YAML_NULL && reader_expect(reader, value, YAML_TEXT))
            check_label_value(reader, value);
        json_set_text(*(json_object **)field, key->text, value->type == YAML_NULL ? "" : value->text);
        reader_leave(reader, mark);
    }
}

void read_array(Reader *reader, const YamlNode *node, ValueReader read_item, json_object **field)
{
    g_autoptr(json_object) array = json_object_new_array();

    if (read_list(reader, node, read_item, array) && json_length(array) > 0)
        *field = g_steal_pointer(&array);
}
