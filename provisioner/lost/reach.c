#include "provisioner/lost/reach.h"

#include "lib/base/text.h"
#include "provisioner/local/pv.h"

#define NAME_FIELD "metadata.name"

static json_object *terms_of(json_object *pv)
{
    return json_at(pv, "spec", "nodeAffinity", "required", "nodeSelectorTerms");
}

static void add_home(GPtrArray *homes, const char *name)
{
    if (name && *name)
        g_ptr_array_add(homes, (char *)name);
}

static void add_pinned(GPtrArray *homes, json_object *requirements, const char *key)
{
    for (size_t i = 0; i < json_length(requirements); i++) {
        json_object *values = requirement_values(json_object_array_get_idx(requirements, i), key);

        for (size_t j = 0; j < json_length(values); j++)
            add_home(homes, json_as_text(json_object_array_get_idx(values, j)));
    }
}

GPtrArray *reach_homes(json_object *pv, bool *ret_open)
{
    json_object *terms = terms_of(pv), *owners = json_at(pv, "metadata", "ownerReferences");
    GPtrArray *homes = g_ptr_array_new();
    bool open = false;

    for (size_t i = 0; json_at(pv, "spec", "local") && i < json_length(terms); i++) {
        json_object *term = json_object_array_get_idx(terms, i);
        guint before = homes->len;

        add_pinned(homes, json_at(term, "matchExpressions"), HOSTNAME_LABEL);
        add_pinned(homes, json_at(term, "matchFields"), NAME_FIELD);
        open |= homes->len == before;
    }
    if (ret_open)
        *ret_open = open;
    if (homes->len == 0)
        return homes;
    /* A node whose hostname label was changed is not lost. */
    add_home(homes, json_text(pv, "metadata", "labels", PV_NODE_LABEL));
    for (size_t i = 0; i < json_length(owners); i++)
        if (text_equal(json_text(json_object_array_get_idx(owners, i), "kind"), "Node"))
            add_home(homes, json_text(json_object_array_get_idx(owners, i), "name"));
    return homes;
}

static bool is_listed(json_object *values, const char *value)
{
    for (size_t i = 0; value && i < json_length(values); i++)
        if (text_equal(json_as_text(json_object_array_get_idx(values, i)), value))
            return true;
    return false;
}

static bool compares(json_object *values, const char *value, bool greater)
{
    const char *bound = json_length(values) == 1 ? json_as_text(json_object_array_get_idx(values, 0)) : NULL;
    gint64 have = 0, limit = 0;

    if (!bound || !g_ascii_string_to_signed(bound, 10, G_MININT64, G_MAXINT64, &limit, NULL))
        return true;
    return value && g_ascii_string_to_signed(value, 10, G_MININT64, G_MAXINT64, &have, NULL) &&
           (greater ? have > limit : have < limit);
}

/* `value` is NULL if the node lacks the label. */
static bool satisfies(json_object *requirement, const char *value)
{
    const char *verb = json_text(requirement, "operator");
    json_object *values = json_at(requirement, "values");

    if (text_equal(verb, "In") || text_equal(verb, "NotIn"))
        return is_listed(values, value) == text_equal(verb, "In");
    if (text_equal(verb, "Exists") || text_equal(verb, "DoesNotExist"))
        return (value != NULL) == text_equal(verb, "Exists");
    if (text_equal(verb, "Gt") || text_equal(verb, "Lt"))
        return compares(values, value, text_equal(verb, "Gt"));
    return true;
}

static bool term_matches(json_object *term, const char *node, json_object *labels)
{
    json_object *expressions = json_at(term, "matchExpressions"), *fields = json_at(term, "matchFields");

    for (size_t i = 0; i < json_length(expressions); i++) {
        json_object *requirement = json_object_array_get_idx(expressions, i);

        if (!satisfies(requirement, json_text(labels, json_text(requirement, "key") ?: "")))
            return false;
    }
    for (size_t i = 0; i < json_length(fields); i++) {
        json_object *requirement = json_object_array_get_idx(fields, i);

        if (text_equal(json_text(requirement, "key"), NAME_FIELD) && !satisfies(requirement, node))
            return false;
    }
    /* As in the scheduler, an empty term matches nothing. */
    return json_length(expressions) + json_length(fields) > 0;
}

bool reach_from(json_object *pv, const char *node, json_object *labels)
{
    g_autoptr(GPtrArray) homes = reach_homes(pv, NULL);
    json_object *terms = terms_of(pv);

    for (guint i = 0; i < homes->len; i++)
        if (text_equal(homes->pdata[i], node) ||
            text_equal(homes->pdata[i], json_text(labels, HOSTNAME_LABEL)))
            return true;
    for (size_t i = 0; i < json_length(terms); i++)
        if (term_matches(json_object_array_get_idx(terms, i), node, labels))
            return true;
    return false;
}
