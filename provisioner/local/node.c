#include "provisioner/local/node.h"

#include "lib/base/text.h"

json_object *requirement_values(json_object *requirement, const char *key)
{
    if (!text_equal(json_text(requirement, "key"), key) ||
        !text_equal(json_text(requirement, "operator"), "In"))
        return NULL;
    return json_at(requirement, "values");
}

static bool requires_value(json_object *requirements, const char *key, const char *value)
{
    json_each (requirement, requirements)
        if (json_has_text(requirement_values(requirement, key), value))
            return true;
    return false;
}

bool term_names_node(json_object *term, const Node *node)
{
    return requires_value(json_at(term, "matchExpressions"), HOSTNAME_LABEL, node->hostname) ||
           requires_value(json_at(term, "matchFields"), NAME_FIELD, node->name);
}

int requirement_is_met(json_object *requirement, const char *value)
{
    const char *operation = json_text(requirement, "operator");
    json_object *values = json_at(requirement, "values");

    if (text_equal(operation, "In") || text_equal(operation, "NotIn"))
        return json_has_text(values, value) == text_equal(operation, "In");
    if (text_equal(operation, "Exists") || text_equal(operation, "DoesNotExist"))
        return (value != NULL) == text_equal(operation, "Exists");
    if (!text_equal(operation, "Gt") && !text_equal(operation, "Lt"))
        return true;
    const char *bound = json_length(values) == 1 ? json_as_text(json_object_array_get_idx(values, 0)) : NULL;
    gint64 have, limit;

    if (!bound || !g_ascii_string_to_signed(bound, 10, G_MININT64, G_MAXINT64, &limit, NULL))
        return -1;
    return value && g_ascii_string_to_signed(value, 10, G_MININT64, G_MAXINT64, &have, NULL) &&
           (text_equal(operation, "Gt") ? have > limit : have < limit);
}

bool term_admits_node(json_object *term, const Node *node)
{
    json_object *expressions = json_at(term, "matchExpressions"), *fields = json_at(term, "matchFields");

    json_each (requirement, expressions) {
        const char *key = json_text(requirement, "key") ?: "";
        const char *value = text_equal(key, HOSTNAME_LABEL) ? node->hostname : json_text(node->labels, key);

        if (requirement_is_met(requirement, value) <= 0)
            return false;
    }
    json_each (field, fields)
        if (requirement_is_met(field, node->name) <= 0)
            return false;
    return json_length(expressions) + json_length(fields) > 0;
}

gint64 node_ready_since(json_object *object)
{
    json_each (condition, json_at(object, "status", "conditions")) {
        if (!text_equal(json_text(condition, "type"), "Ready") ||
            text_equal(json_text(condition, "reason"), "NodeStatusNeverUpdated"))
            continue;
        g_autoptr(GDateTime) since =
            g_date_time_new_from_iso8601(json_text(condition, "lastTransitionTime") ?: "", NULL);

        if (!text_equal(json_text(condition, "status"), "True"))
            return G_MAXINT64;
        return MAX(since ? g_date_time_to_unix(since) * G_USEC_PER_SEC : 0, 1);
    }
    return 0;
}

const char *node_machine(json_object *object)
{
    const char *uuid = json_text(object, "status", "nodeInfo", "systemUUID");

    return uuid && *uuid ? uuid : NULL;
}
