/* Whether a PV's affinity admits this node. */
#include "tests/unit/unit.h"

#include "provisioner/local/node.h"

#include <string.h>

static json_object *parse(const char *text)
{
    g_autofree char *quoted = g_strdelimit(g_strdup(text), "'", '"');

    return json_parse(quoted, strlen(quoted), NULL);
}

static void test_terms(void **state G_GNUC_UNUSED)
{
    static const struct {
        const char *term;
        bool admits;
    } cases[] = {
        { "{}", false },
        { "{'matchExpressions':[{'key':'zone','operator':'In','values':['b','a']}]}", true },
        { "{'matchExpressions':[{'key':'rack','operator':'NotIn','values':['a']}]}", true },
        { "{'matchExpressions':[{'key':'cores','operator':'Gt','values':['9']}]}", true },
        { "{'matchExpressions':[{'key':'cores','operator':'Lt','values':['9']}]}", false },
        { "{'matchExpressions':[{'key':'zone','operator':'Gt','values':['9']}]}", false },
        { "{'matchExpressions':[{'key':'zone','operator':'Resembles'}]}", true },
        { "{'matchExpressions':[{'key':'" HOSTNAME_LABEL "','operator':'In','values':['host']}]}", true },
        { "{'matchFields':[{'key':'metadata.name','operator':'NotIn','values':['node']}],"
          "'matchExpressions':[{'key':'zone','operator':'Exists'}]}",
          false },
    };
    g_autoptr(json_object) labels = parse("{'zone':'a','cores':'16'}");
    const Node node = { "node", "uid", "host", labels };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(json_object) term = parse(cases[i].term);

        if (!term || term_admits_node(term, &node) != cases[i].admits)
            fail_msg("%s", cases[i].term);
    }
}

static void add_requirement(json_object *term, const char *key, const char *operation, const char *value)
{
    json_object *requirement = json_append(json_list(term, "matchExpressions"));

    json_set_text(requirement, "key", key);
    json_set_text(requirement, "operator", operation);
    json_append_text(json_list(requirement, "values"), value);
}

static void test_a_term_needs_all_its_requirements_and_opposites_never_agree(void **state G_GNUC_UNUSED)
{
    static const char *const words[] = { "a", "b", "c" };
    static const char *const opposites[][2] = { { "In", "NotIn" }, { "Exists", "DoesNotExist" } };
    g_autoptr(GRand) random = unit_random();

    for (int round = 0; round < 2000; round++) {
        g_autoptr(json_object) labels = json_object_new_object();
        g_autoptr(json_object) whole = json_object_new_object();
        const Node node = { "node", "uid", "host", labels };
        bool all = true;

        for (int i = 0; i < 2; i++)
            json_set_text(labels, words[g_rand_int_range(random, 0, 3)],
                          words[g_rand_int_range(random, 0, 3)]);
        for (int left = g_rand_int_range(random, 1, 4); left > 0; left--) {
            g_autoptr(json_object) one = json_object_new_object();
            g_autoptr(json_object) other = json_object_new_object();
            const char *key = words[g_rand_int_range(random, 0, 3)];
            const char *value = words[g_rand_int_range(random, 0, 3)];
            const char *const *pair = opposites[g_rand_boolean(random)];
            bool side = g_rand_boolean(random);

            add_requirement(one, key, pair[side], value);
            add_requirement(whole, key, pair[side], value);
            add_requirement(other, key, pair[!side], value);
            assert_int_not_equal(term_admits_node(one, &node), term_admits_node(other, &node));
            all &= term_admits_node(one, &node);
        }
        assert_int_equal(term_admits_node(whole, &node), all);
    }
}

static gint64 ready_since(const char *condition)
{
    g_autofree char *text = g_strdup_printf("{'status':{'conditions':[{'type':'Other'},{%s}]}}", condition);
    g_autoptr(json_object) node = parse(text);

    return node_ready_since(node);
}

static void test_readiness(void **state G_GNUC_UNUSED)
{
    assert_int_equal(ready_since(""), 0);
    assert_int_equal(ready_since("'type':'Ready','status':'Unknown','reason':'NodeStatusNeverUpdated'"), 0);
    assert_int_equal(ready_since("'type':'Ready','status':'Unknown'"), G_MAXINT64);
    assert_int_equal(
        ready_since("'type':'Ready','status':'True','lastTransitionTime':'1970-01-01T00:01:00Z'"),
        G_TIME_SPAN_MINUTE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_terms),
        cmocka_unit_test(test_a_term_needs_all_its_requirements_and_opposites_never_agree),
        cmocka_unit_test(test_readiness),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
