/* `jobTolerations`, as a Pod has them. */
#include "agent/config/kubernetes.h"

#include "agent/config/values.h"
#include "lib/base/text.h"

static void read_taint_key(Reader *reader, const YamlNode *node, void *toleration)
{
    g_autofree char *key = NULL;

    read_label_key(reader, node, &key);
    json_set_text(toleration, "key", key);
}

static void read_taint_operator(Reader *reader, const YamlNode *node, void *toleration)
{
    static const char *const names[] = { "Equal", "Exists", NULL };
    int index = value_choice(reader, node, names);

    json_set_text(toleration, "operator", index < 0 ? NULL : names[index]);
}

static void read_taint_value(Reader *reader, const YamlNode *node, void *toleration)
{
    if (reader_expect(reader, node, YAML_TEXT))
        check_label_value(reader, node);
    json_set_text(toleration, "value", node->text);
}

static void read_taint_effect(Reader *reader, const YamlNode *node, void *toleration)
{
    static const char *const names[] = { "NoSchedule", "PreferNoSchedule", "NoExecute", NULL };
    int index = value_choice(reader, node, names);

    json_set_text(toleration, "effect", index < 0 ? NULL : names[index]);
}

static void read_taint_seconds(Reader *reader, const YamlNode *node, void *toleration)
{
    int64_t seconds;

    if (value_integer(reader, node, G_MININT64, G_MAXINT64, &seconds))
        json_set(toleration, "tolerationSeconds", json_object_new_int64(seconds));
}

static const KeyTable toleration_keys = { (const ConfigKey[]){
    { "key", read_taint_key },
    { "operator", read_taint_operator },
    { "value", read_taint_value },
    { "effect", read_taint_effect },
    { "tolerationSeconds", read_taint_seconds },
    { NULL },
} };

static void read_toleration(Reader *reader, const YamlNode *node, void *array)
{
    json_object *toleration = json_append(array);

    if (!read_mapping(reader, node, &toleration_keys, toleration))
        return;
    bool exists = text_equal(json_text(toleration, "operator"), "Exists");

    if (!exists && !json_at(toleration, "key"))
        reader_error(reader, node, "a toleration without a key needs the operator Exists");
    if (exists && json_at(toleration, "value"))
        reader_error(reader, node, "the operator Exists takes no value");
    if (json_at(toleration, "tolerationSeconds") && !text_equal(json_text(toleration, "effect"), "NoExecute"))
        reader_error(reader, node, "tolerationSeconds needs the effect NoExecute");
}

void read_tolerations(Reader *reader, const YamlNode *node, void *field)
{
    read_array(reader, node, read_toleration, field);
}
