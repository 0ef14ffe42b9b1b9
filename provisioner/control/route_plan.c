#include "provisioner/control/route.h"

#include "lib/base/text.h"
#include "lib/base/units.h"
#include "provisioner/control/topology.h"

const char *route_of_volume(const char *key, json_object *pv)
{
    const char *value = NULL;

    json_each (term, json_at(pv, "spec", "nodeAffinity", "required", "nodeSelectorTerms")) {
        json_object *expression = json_find(json_at(term, "matchExpressions"), key, "key"),
                    *values = json_at(expression, "values");
        const char *own = json_length(values) == 1 && text_equal(json_text(expression, "operator"), "In")
                              ? json_as_text(json_object_array_get_idx(values, 0))
                              : NULL;

        if (!own || (value && !g_str_equal(value, own)))
            return NULL;
        value = own;
    }
    return value;
}

bool route_handles_are_akin(const char *handle, const char *other)
{
    return handle && other && strchr(handle, '/') && strncmp(handle, other, strcspn(handle, "/") + 1) == 0;
}

static bool is_open(json_object *node)
{
    json_object *taints = json_at(node, "spec", "taints");

    return !json_flag(node, "spec", "unschedulable") &&
           !json_find(taints, "node.kubernetes.io/unreachable", "key") &&
           !json_find(taints, "node.kubernetes.io/not-ready", "key");
}

const char *route_choose_node(const char *key, json_object *claim, json_object *class,
                              json_object *capacities, json_object *nodes, double dice, uint64_t *ret_most)
{
    g_autoptr(GHashTable) by_value = g_hash_table_new(g_str_hash, g_str_equal);
    uint64_t size = storage_bytes(json_at(claim, "spec", "resources", "requests"));
    const char *chosen = NULL;
    double total = 0;

    *ret_most = 0;
    json_each (node, nodes)
        if (object_label(node, key) && is_open(node) && topology_allows(class, node))
            g_hash_table_insert(by_value, (char *)object_label(node, key), node);
    for (unsigned pass = 0; pass < 2; pass++) {
        double left = dice * total;

        json_each (capacity, capacities) {
            json_object *node =
                g_hash_table_lookup(by_value, json_text(capacity, "nodeTopology", "matchLabels", key) ?: "");
            uint64_t room = 0;

            if (!node || !text_equal(json_text(capacity, "storageClassName"), kube_name(class)) ||
                parse_quantity(json_text(capacity, "capacity") ?: "", &room, NULL) < 0)
                continue;
            *ret_most = MAX(*ret_most, room);
            if (room < MAX(size, 1))
                continue;
            if (pass == 0)
                total += (double)room;
            else if (left >= 0)
                chosen = kube_name(node);
            left -= (double)room;
        }
    }
    return chosen;
}
