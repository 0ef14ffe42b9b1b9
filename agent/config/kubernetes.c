/* Values that end up in Kubernetes objects: labels, node selector terms and tolerations. What the API server
 * would refuse on every PV or Job is refused here, once, with its line. */
#include "agent/config/keys.h"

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

void check_label_key(Field field)
{
    const char *slash = strchr(field.value->text, '/');
    g_autofree char *prefix = slash ? g_strndup(field.value->text, slash - field.value->text) : NULL;

    if ((prefix && !is_subdomain(prefix)) || !is_label_word(slash ? slash + 1 : field.value->text))
        field_error(field,
                    "\"%s\" is not a label key: an optional lower-case domain and '/', then " LABEL_RULE,
                    field.value->text);
}

static void check_label_value(Field field)
{
    if (*field.value->text && !is_label_word(field.value->text))
        field_error(field, "\"%s\" is not a label value: " LABEL_RULE, field.value->text);
}

void check_object_name(Field field)
{
    if (!is_subdomain(field.value->text))
        field_error(
            field,
            "\"%s\" is not a Kubernetes name: up to 253 lower-case letters, digits, '-' and '.', with a "
            "letter or digit at each end",
            field.value->text);
}

static void read_label_key(Field field, void *out)
{
    read_text(field, out);
    if (field.value->text)
        check_label_key(field);
}

void read_labels(Field field, void *out)
{
    if (!field_is(field, YAML_MAP))
        return;
    for (size_t i = 0; i < field.value->count; i++) {
        Field label = field_item(&field, i);
        bool is_null = label.value->type == YAML_NULL;

        check_label_key(field_at(label, label.key));
        if (!is_null && field_is(label, YAML_TEXT))
            check_label_value(label);
        json_set_text(*(json_object **)out, label.name, is_null ? "" : label.value->text);
    }
}

static json_object *append_object(json_object **array)
{
    *array = *array ?: json_object_new_array();
    return json_append(*array);
}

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

static void read_requirement_key(Field field, void *target)
{
    Requirement *requirement = target;

    (requirement->of_field ? read_text : read_label_key)(field, &requirement->key);
    if (requirement->of_field && field.value->text && !text_equal(field.value->text, "metadata.name"))
        field_error(field, "the only field that can be matched is metadata.name");
}

static void read_operator(Field field, void *target)
{
    Requirement *requirement = target;

    requirement->relation =
        field_choice(field, requirement->of_field ? WORDS("In", "NotIn") : operator_names, -1);
}

static void read_requirement_values(Field field, void *target)
{
    Requirement *requirement = target;

    requirement->values = field_texts(field, requirement->of_field ? check_object_name : check_label_value);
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

static void read_requirement(Field field, void *term)
{
    const char *list = field.parent->name;
    Requirement requirement = { .of_field = text_equal(list, "matchFields") };

    if (field_read_keys(field, &requirement_keys, &requirement)) {
        const char *lack = requirement_lacks(&requirement);
        json_object *json = json_append(json_list(term, list));

        if (lack)
            field_error(field, "the operator %s takes %s", operator_names[requirement.relation], lack);
        json_set_text(json, "key", requirement.key);
        json_set_text(json, "operator", operator_names[requirement.relation]);
        for (char **value = requirement.values; value && *value; value++)
            json_append_text(json_list(json, "values"), *value);
    }
    g_free(requirement.key);
    g_strfreev(requirement.values);
}

static const KeyTable term_keys = { (const ConfigKey[]){
    { "matchExpressions", read_requirement, .is_list = true },
    { "matchFields", read_requirement, .is_list = true },
    { NULL },
} };

void read_selector_term(Field field, void *out)
{
    (void)field_read_keys(field, &term_keys, append_object(out));
}

static void read_taint_key(Field field, void *toleration)
{
    g_autofree char *key = NULL;

    read_label_key(field, &key);
    json_set_text(toleration, "key", key);
}

static void read_taint_choice(Field field, void *toleration)
{
    int index = field_choice(field, field.row->names, -1);

    json_set_text(toleration, field.name, index < 0 ? NULL : field.row->names[index]);
}

static void read_taint_value(Field field, void *toleration)
{
    if (field_is(field, YAML_TEXT))
        check_label_value(field);
    json_set_text(toleration, "value", field.value->text);
}

static void read_taint_seconds(Field field, void *toleration)
{
    json_set(toleration, field.name, json_object_new_int64(field_integer(field, G_MININT64, G_MAXINT64, 0)));
}

static const KeyTable toleration_keys = { (const ConfigKey[]){
    { "key", read_taint_key },
    { "operator", read_taint_choice, .names = WORDS("Equal", "Exists") },
    { "value", read_taint_value },
    { "effect", read_taint_choice, .names = WORDS("NoSchedule", "PreferNoSchedule", "NoExecute") },
    { "tolerationSeconds", read_taint_seconds },
    { NULL },
} };

void read_toleration(Field field, void *out)
{
    json_object *toleration = append_object(out);

    if (!field_read_keys(field, &toleration_keys, toleration))
        return;
    bool exists = text_equal(json_text(toleration, "operator"), "Exists");

    if (!exists && !json_at(toleration, "key"))
        field_error(field, "a toleration without a key needs the operator Exists");
    if (exists && json_at(toleration, "value"))
        field_error(field, "the operator Exists takes no value");
    if (json_at(toleration, "tolerationSeconds") && !text_equal(json_text(toleration, "effect"), "NoExecute"))
        field_error(field, "tolerationSeconds needs the effect NoExecute");
}
