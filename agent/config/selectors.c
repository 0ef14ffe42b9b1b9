/* deviceSelectors. A condition that got lost would widen what a selector takes, so whatever could lose
 * one is an error. */
#include "agent/config/keys.h"
#include "agent/config/values.h"

#include <string.h>

static void check_glob(Reader *reader, const YamlNode *node)
{
    const char *pasted = pasted_character(node->text);

    if (node->type == YAML_NULL || !*node->text)
        reader_error(reader, node, "a pattern is empty");
    else if (pasted)
        reader_error(reader, node, "\"%s\" contains %s, which no disk would match", node->text, pasted);
}

static void read_globs(Reader *reader, const YamlNode *node, void *field)
{
    if (node->type == YAML_LIST && node->count == 0)
        reader_error(reader, node, "the list is empty; give a pattern or remove the key");
    else
        *(char ***)field = value_texts(reader, node, check_glob);
}

static void read_rotational(Reader *reader, const YamlNode *node, void *target)
{
    DeviceSelector *selector = target;

    read_flag(reader, node, &selector->rotational);
    selector->has_rotational = true;
}

static void read_min_size(Reader *reader, const YamlNode *node, void *field)
{
    (void)value_bytes(reader, node, "", field);
}

static void read_max_size(Reader *reader, const YamlNode *node, void *target)
{
    DeviceSelector *selector = target;

    if (!value_bytes(reader, node, "", &selector->max_size))
        return;
    if (selector->max_size == 0)
        reader_error(reader, node, "no disk is this small; for no limit, remove the key");
    else if (selector->max_size < selector->min_size)
        reader_error(reader, node, "is less than minSize");
}

static void read_properties(Reader *reader, const YamlNode *node, void *field)
{
    if (!reader_expect(reader, node, YAML_MAP))
        return;
    if (node->count == 0)
        reader_error(reader, node, "the mapping is empty; give a property or remove the key");
    for (size_t i = 0; i < node->count; i++) {
        const char *name = node->items[i].key->text;
        size_t mark = reader_enter(reader, name);
        char **globs = NULL;

        if (strpbrk(name, G_CSET_a_2_z))
            reader_warning(reader, node->items[i].key,
                           "letter case counts here, and udev's names are in capitals");
        read_globs(reader, node->items[i].value, &globs);
        g_hash_table_insert(*(GHashTable **)field, g_strdup(name), globs);
        reader_leave(reader, mark);
    }
}

static void read_selector(Reader *reader, const YamlNode *node, void *selectors)
{
    DeviceSelector *s = device_selector_add(selectors);

    if (read_mapping(reader, node, &selector_keys, s) && !s->paths && !s->models && !s->vendors &&
        !s->serials && !s->transports && !s->has_rotational && !s->min_size && !s->max_size &&
        !g_hash_table_size(s->properties))
        reader_error(reader, node, "has no condition, and so would match every disk");
}

static void read_exclusion(Reader *reader, const YamlNode *node, void *exclusions)
{
    const YamlNode *nested = mapping_find(node, "exclude");

    if (nested)
        reader_error(reader, nested, "an exclusion cannot have an exclude of its own");
    else
        read_selector(reader, node, exclusions);
}

static void read_exclusions(Reader *reader, const YamlNode *node, void *field)
{
    (void)read_list(reader, node, read_exclusion, *(GPtrArray **)field);
}

#define FIELD(name) offsetof(DeviceSelector, name)

static const ConfigKey keys[] = {
    { "path", read_globs, FIELD(paths), .kind = KEY_GUARDED },
    { "model", read_globs, FIELD(models), .kind = KEY_GUARDED },
    { "vendor", read_globs, FIELD(vendors), .kind = KEY_GUARDED },
    { "serial", read_globs, FIELD(serials), .kind = KEY_GUARDED },
    { "transport", read_globs, FIELD(transports), .kind = KEY_GUARDED },
    { "rotational", read_rotational, .kind = KEY_GUARDED },
    { "minSize", read_min_size, FIELD(min_size), .kind = KEY_GUARDED },
    { "maxSize", read_max_size, .kind = KEY_GUARDED },
    { "udevProperties", read_properties, FIELD(properties), .kind = KEY_GUARDED },
    { "exclude", read_exclusions, FIELD(exclusions), .kind = KEY_GUARDED },
    { NULL },
};

const KeyTable selector_keys = {
    keys,
    .closed = true,
    .neighbours = { &class_keys },
    .place = "in an item of deviceSelectors",
    .holder = "deviceSelectors",
};

void read_device_selectors(Reader *reader, const YamlNode *node, void *field)
{
    (void)read_list(reader, node, read_selector, *(GPtrArray **)field);
}
