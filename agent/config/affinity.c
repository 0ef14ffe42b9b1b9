/* A class's `selector`: node selector terms, as a PV has them. */
#include "agent/config/kubernetes.h"

#include "agent/config/values.h"
#include "lib/base/text.h"

typedef enum {
    OPERATOR_IN,
    OPERATOR_NOT_IN,
    OPERATOR_EXISTS,
    OPERATOR_DOES_NOT_EXIST,
    OPERATOR_GT,
    OPERATOR_LT,
} Operator;

static const char *const operator_names[] = { "In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", NULL };

typedef struct {
    bool of_field;
    char *key;
    int relation; /* an Operator */
    char **values;
} Requirement;

static void read_requirement_key(Reader *reader, const YamlNode *node, void *target)
{
    Requirement *requirement = target;

    (requirement->of_field ? read_text : read_label_key)(reader, node, &requirement->key);
    if (requirement->of_field && node->text && !text_equal(node->text, "metadata.name"))
        reader_error(reader, node, "the only field that can be matched is metadata.name");
}

static void read_operator(Reader *reader, const YamlNode *node, void *target)
{
    static const char *const for_fields[] = { "In", "NotIn", NULL };
    Requirement *requirement = target;

    requirement->relation = value_choice(reader, node, requirement->of_field ? for_fields : operator_names);
}

static void read_requirement_values(Reader *reader, const YamlNode *node, void *target)
{
    Requirement *requirement = target;

    requirement->values =
        value_texts(reader, node, requirement->of_field ? check_object_name : check_label_value);
}

static const KeyTable requirement_keys = { (const ConfigKey[]){
    { "key", read_requirement_key, .kind = KEY_REQUIRED },
    { "operator", read_operator, .kind = KEY_REQUIRED },
    { "values", read_requirement_values },
    { NULL },
} };

/* What the operator needs and does not have, or NULL. */
static const char *requirement_lacks(const Requirement *requirement)
{
    unsigned count = requirement->values ? g_strv_length(requirement->values) : 0;

    if (requirement->of_field)
        return count == 1 ? NULL : "exactly one value";
    switch (requirement->relation) {
    case OPERATOR_IN:
    case OPERATOR_NOT_IN:
        return count > 0 ? NULL : "at least one value";
    case OPERATOR_GT:
    case OPERATOR_LT:
        if (count == 1 && g_ascii_string_to_signed(requirement->values[0], 10, 0, G_MAXINT64, NULL, NULL))
            return NULL;
        return "exactly one value, a whole number";
    default:
        return count == 0 ? NULL : "no values";
    }
}

static void add_requirement(Reader *reader, const YamlNode *node, bool of_field, json_object *array)
{
    Requirement requirement = { .of_field = of_field };

    if (read_mapping(reader, node, &requirement_keys, &requirement)) {
        const char *lack = requirement_lacks(&requirement);
        json_object *json = json_append(array);

        if (lack)
            reader_error(reader, node, "the operator %s takes %s", operator_names[requirement.relation],
                         lack);
        json_set_text(json, "key", requirement.key);
        json_set_text(json, "operator", operator_names[requirement.relation]);
        for (char **value = requirement.values; value && *value; value++)
            json_append_text(json_list(json, "values"), *value);
    }
    g_free(requirement.key);
    g_strfreev(requirement.values);
}

static void read_expression(Reader *reader, const YamlNode *node, void *term)
{
    add_requirement(reader, node, false, json_list(term, "matchExpressions"));
}

static void read_expressions(Reader *reader, const YamlNode *node, void *term)
{
    (void)read_list(reader, node, read_expression, term);
}

static void read_field(Reader *reader, const YamlNode *node, void *term)
{
    add_requirement(reader, node, true, json_list(term, "matchFields"));
}

static void read_fields(Reader *reader, const YamlNode *node, void *term)
{
    (void)read_list(reader, node, read_field, term);
}

static const KeyTable term_keys = { (const ConfigKey[]){
    { "matchExpressions", read_expressions },
    { "matchFields", read_fields },
    { NULL },
} };

static void read_term(Reader *reader, const YamlNode *node, void *array)
{
    (void)read_mapping(reader, node, &term_keys, json_append(array));
}

void read_selector_terms(Reader *reader, const YamlNode *node, void *field)
{
    read_array(reader, node, read_term, field);
}
