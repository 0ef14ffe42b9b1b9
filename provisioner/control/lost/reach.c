#include "provisioner/control/lost/reach.h"

#include "lib/base/text.h"
#include "provisioner/local/pv.h"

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
    json_each (requirement, requirements) {
        json_object *values = requirement_values(requirement, key);

        json_each (value, values)
            add_home(homes, json_as_text(value));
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
    json_each (owner, owners)
        if (text_equal(json_text(owner, "kind"), "Node"))
            add_home(homes, json_text(owner, "name"));
    return homes;
}

/* A requirement that cannot be read counts as met, so that no node is called lost for it. */
static bool term_matches(json_object *term, const char *node, json_object *labels)
{
    json_object *expressions = json_at(term, "matchExpressions"), *fields = json_at(term, "matchFields");

    json_each (requirement, expressions)
        if (requirement_is_met(requirement, json_text(labels, json_text(requirement, "key") ?: "")) == 0)
            return false;
    json_each (requirement, fields)
        if (text_equal(json_text(requirement, "key"), NAME_FIELD) &&
            requirement_is_met(requirement, node) == 0)
            return false;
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
    json_each (term, terms)
        if (term_matches(term, node, labels))
            return true;
    return false;
}
