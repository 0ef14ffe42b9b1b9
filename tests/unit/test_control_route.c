/* Which node serves a claim or a PV. */
#include "lib/base/text.h"
#include "provisioner/control/route.h"
#include "provisioner/control/task.h"
#include "provisioner/csi/volumes.h"
#include "tests/unit/control_fixtures.h"

#define IN(values) "{key: k, operator: In, values: [" values "]}"
#define TERM(expressions) "{matchExpressions: [" expressions "]}"
#define PV(terms) "{spec: {nodeAffinity: {required: {nodeSelectorTerms: [" terms "]}}}}"
#define NODES 6
#define THROWS 200

static void test_a_pv_is_routed_only_if_it_names_one_node(void **state G_GNUC_UNUSED)
{
    static const struct {
        const char *pv, *value;
    } cases[] = {
        { PV(TERM(IN("a"))), "a" },
        { PV(TERM("{key: zone, operator: Exists}, " IN("a")) ", " TERM(IN("a"))), "a" },
        { PV(TERM(IN("a, b"))) },
        { PV(TERM(IN(""))) },
        { PV(TERM(IN("a")) ", " TERM(IN("b"))) },
        { PV(TERM(IN("a")) ", " TERM("{key: zone, operator: In, values: [a]}")) },
        { PV(TERM("{key: k, operator: NotIn, values: [a]}")) },
        { PV("") },
        { "{spec: {}}" },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(json_object) pv = parse(cases[i].pv);

        if (g_strcmp0(route_of_volume("k", pv), cases[i].value) != 0)
            fail_msg("%s", cases[i].pv);
    }
}

static void test_handles_are_akin_within_one_group(void **state G_GNUC_UNUSED)
{
    assert_true(route_handles_are_akin("g/vol-a", "g/snap-b"));
    assert_false(route_handles_are_akin("g/a", "gg/a") || route_handles_are_akin("gg/a", "g/a"));
    assert_false(route_handles_are_akin("g", "g") || route_handles_are_akin("g/a", "g"));
    assert_false(route_handles_are_akin(NULL, "g/a") || route_handles_are_akin("g/a", NULL));
}

static void test_an_agent_owns_only_what_has_its_label(void **state G_GNUC_UNUSED)
{
    CsiController csi = { .driver = &(Driver){ .node_label = "k" } };
    Control control = { .options = { .csi = &csi, .node_name = "n", .node_value = "v" } };
    const Task task = { &(ControlLoop){ .control = &control } };
    g_autoptr(json_object) ours = parse("{metadata: {labels: {k: v}}}");
    g_autoptr(json_object) theirs = parse("{metadata: {labels: {k: n}}}");
    g_autoptr(json_object) unrouted = parse("{metadata: {}}");

    assert_true(task_owns(&task, ours));
    assert_false(task_owns(&task, theirs) || task_owns(&task, unrouted));
    control.options.node_name = NULL;
    assert_true(task_owns(&task, theirs) && task_owns(&task, unrouted));
}

static void append(json_object *array, char *text)
{
    assert_int_equal(json_object_array_add(array, parse(text)), 0);
    g_free(text);
}

/* Returns the room that the node has for the class c, or 0 if it may not be chosen. */
static unsigned add_node(GRand *random, json_object *nodes, json_object *capacities, unsigned index)
{
    static const char *const closed[] = {
        "unschedulable: true",
        "taints: [{key: node.kubernetes.io/not-ready}]",
        "taints: [{key: a}, {key: node.kubernetes.io/unreachable}]",
    };
    enum {
        NO_AGENT = G_N_ELEMENTS(closed),
        OTHER_ZONE,
        OTHER_CLASS,
        NO_FIGURE,
        FIT
    };
    unsigned flaw = g_rand_int_range(random, 0, 2 * FIT), room = g_rand_int_range(random, 0, 10);

    if (flaw != NO_AGENT)
        append(nodes, g_strdup_printf("{metadata: {name: n%u, labels: {k: v%u, zone: %s}}, spec: {%s}}",
                                      index, index, flaw == OTHER_ZONE ? "far" : "near",
                                      flaw < NO_AGENT ? closed[flaw] : "taints: [{key: dedicated}]"));
    append(capacities,
           g_strdup_printf("{storageClassName: %s, nodeTopology: {matchLabels: {k: v%u}}, %s: %uKi}",
                           flaw == OTHER_CLASS ? "d" : "c", index, flaw == NO_FIGURE ? "other" : "capacity",
                           room));
    return flaw < FIT ? 0 : room;
}

static void test_a_node_with_room_is_chosen_in_proportion_to_it(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();
    g_autoptr(json_object) class = parse(
        "{metadata: {name: c}, allowedTopologies: [{matchLabelExpressions: [{key: zone, values: [near]}]}]}");
    unsigned placed = 0;

    for (int round = 0; round < 100; round++) {
        g_autoptr(json_object) nodes = json_object_new_array(), capacities = json_object_new_array();
        unsigned size = g_rand_int_range(random, 0, 11), rooms[NODES], won[NODES] = { 0 }, total = 0,
                 most = 0;
        g_autofree char *text = g_strdup_printf("{spec: {resources: {requests: {storage: %uKi}}}}", size);
        g_autoptr(json_object) claim = parse(text);

        for (unsigned i = 0; i < NODES; i++) {
            unsigned room = add_node(random, nodes, capacities, i);

            most = MAX(most, room);
            rooms[i] = room >= size ? room : 0;
            total += rooms[i];
        }
        for (int i = 0; i <= THROWS; i++) {
            uint64_t said;
            const char *node =
                route_choose_node("k", claim, class, capacities, nodes, (double)i / THROWS, &said);

            assert_int_equal(said, most * 1024);
            assert_int_equal(node != NULL, total > 0);
            if (node)
                won[node[1] - '0']++;
        }
        for (unsigned i = 0; total && i < NODES; i++)
            assert_true(rooms[i] ? ABS((int)won[i] - (int)(THROWS * rooms[i] / total)) <= 2 : !won[i]);
        placed += total > 0;
    }
    assert_in_range(placed, 30, 95);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_pv_is_routed_only_if_it_names_one_node),
        cmocka_unit_test(test_handles_are_akin_within_one_group),
        cmocka_unit_test(test_an_agent_owns_only_what_has_its_label),
        cmocka_unit_test(test_a_node_with_room_is_chosen_in_proportion_to_it),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
