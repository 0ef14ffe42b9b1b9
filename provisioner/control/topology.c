#include "provisioner/control/topology.h"

#include "lib/base/units.h"

#define MAX_ALLOWED 10000

json_object *topology_of_node(const char *driver, json_object *node, json_object *csi_node)
{
    json_object *keys = json_at(csi_node_entry(csi_node, driver), "topologyKeys");
    g_autoptr(json_object) segment = json_length(keys) ? json_object_new_object() : NULL;

    json_each (item, keys) {
        const char *key = json_as_text(item) ?: "", *value = json_text(node, "metadata", "labels", key);

        if (!value)
            return NULL;
        json_set_text(segment, key, value);
    }
    return g_steal_pointer(&segment);
}

static int compare_texts(const void *a, const void *b, void *unused G_GNUC_UNUSED)
{
    return strcmp(a, b);
}

/* The same for two segments that differ only in the order of their keys. */
static char *identify(json_object *segment)
{
    g_autoptr(GTree) labels = g_tree_new_with_data(compare_texts, NULL);
    GString *text = g_string_new(NULL);

    json_object_object_foreach (segment, key, value)
        g_tree_insert(labels, key, (char *)json_as_text(value));
    for (GTreeNode *label = g_tree_node_first(labels); label; label = g_tree_node_next(label))
        g_string_append_printf(text, "%s=%s,", (char *)g_tree_node_key(label),
                               (char *)g_tree_node_value(label));
    return g_string_free(text, FALSE);
}

json_object *topology_sort(json_object *segments)
{
    g_autoptr(GTree) distinct = g_tree_new_full(compare_texts, NULL, g_free, NULL);
    json_object *sorted = json_object_new_array();

    json_each (segment, segments)
        g_tree_insert(distinct, identify(segment), segment);
    for (GTreeNode *each = g_tree_node_first(distinct); each; each = g_tree_node_next(each))
        (void)json_object_array_add(sorted, json_object_get(g_tree_node_value(each)));
    return sorted;
}

/* Appends a segment for each way to choose one value of each expression. False if there are too many. */
static bool add_choices(json_object *segments, json_object *expressions)
{
    size_t count = json_length(expressions) > 0;

    json_each (expression, expressions)
        count = MIN(count * json_length(json_at(expression, "values")), MAX_ALLOWED + 1);
    if (json_length(segments) + count > MAX_ALLOWED)
        return false;
    for (size_t choice = 0; choice < count; choice++) {
        json_object *segment = json_append(segments);
        size_t rest = choice;

        json_each (expression, expressions) {
            json_object *values = json_at(expression, "values");
            size_t length = MAX(json_length(values), 1);

            json_set_text(segment, json_text(expression, "key") ?: "",
                          json_as_text(json_object_array_get_idx(values, rest % length)));
            rest /= length;
        }
    }
    return true;
}

/* A StatefulSet's claim is TEMPLATE-SET-ORDINAL. The last word before the ordinal stands for the set. */
static uint64_t first_place(const char *name)
{
    g_auto(GStrv) words = g_strsplit(name, "-", -1);
    guint count = g_strv_length(words);
    uint64_t ordinal = 0;

    if (count < 2 || !parse_number(words[count - 1], 0, G_MAXUINT32, &ordinal))
        return g_str_hash(name);
    return g_str_hash(words[count - 2]) + ordinal;
}

json_object *topology_spread(json_object *claim, json_object *class, json_object *of_nodes, GError **error)
{
    g_autoptr(json_object) allowed = json_object_new_array();

    json_each (term, json_at(class, "allowedTopologies")) {
        if (add_choices(allowed, json_at(term, "matchLabelExpressions")))
            continue;
        (void)grpc_fail(error, GRPC_INVALID_ARGUMENT, "allowedTopologies names more than %d places",
                        MAX_ALLOWED);
        return NULL;
    }
    g_autoptr(json_object) sorted = topology_sort(json_length(allowed) ? allowed : of_nodes);
    size_t count = json_length(sorted);
    uint64_t first = first_place(kube_name(claim));

    if (count == 0) {
        (void)grpc_fail(error, GRPC_FAILED_PRECONDITION,
                        "no node has registered the driver yet, so there is no place for the volume");
        return NULL;
    }
    json_object *rotated = json_object_new_array();

    for (size_t i = 0; i < count; i++)
        (void)json_object_array_add(rotated,
                                    json_object_get(json_object_array_get_idx(sorted, (first + i) % count)));
    return rotated;
}

bool topology_allows(json_object *class, json_object *node)
{
    json_object *terms = json_at(class, "allowedTopologies");

    json_each (term, terms) {
        bool met = true;

        json_each (expression, json_at(term, "matchLabelExpressions")) {
            const char *value = json_text(node, "metadata", "labels", json_text(expression, "key") ?: "");

            met &= value && json_has_text(json_at(expression, "values"), value);
        }
        if (met)
            return true;
    }
    return json_length(terms) == 0;
}

json_object *topology_affinity(json_object *segments)
{
    json_object *affinity = json_length(segments) ? json_object_new_object() : NULL;

    json_each (segment, segments) {
        json_object *term = json_append(json_list(json_child(affinity, "required"), "nodeSelectorTerms"));

        json_object_object_foreach (segment, key, value) {
            json_object *expression = json_append(json_list(term, "matchExpressions"));

            json_set_text(expression, "key", key);
            json_set_text(expression, "operator", "In");
            json_append_text(json_list(expression, "values"), json_as_text(value));
        }
    }
    return affinity;
}
