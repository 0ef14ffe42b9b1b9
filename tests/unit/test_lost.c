/* Which PVs count as lost, and the order in which they and their claims go. */
#include "lib/base/text.h"
#include "provisioner/control/lost/removal.h"
#include "provisioner/local/pv.h"
#include "tests/unit/unit.h"

#define PICK(random, array) (array)[g_rand_int_range((random), 0, G_N_ELEMENTS(array))]

static json_object *add_term(json_object *pv)
{
    json_object *spec = json_child(pv, "spec");

    (void)json_child(spec, "local");
    return json_append(
        json_list(json_child(json_child(spec, "nodeAffinity"), "required"), "nodeSelectorTerms"));
}

static void require(json_object *term, const char *key, const char *verb, const char *value)
{
    json_object *requirement =
        json_append(json_list(term, text_equal(key, "metadata.name") ? "matchFields" : "matchExpressions"));

    json_set_text(requirement, "key", key);
    json_set_text(requirement, "operator", verb);
    if (value)
        json_append_text(json_list(requirement, "values"), value);
}

static json_object *labels_of(const char *hostname, const char *rack)
{
    json_object *labels = json_object_new_object();

    json_set_text(labels, HOSTNAME_LABEL, hostname);
    json_set_text(labels, "rack", rack);
    return labels;
}

/* Requirements, and whether a node in rack 5 and one with no rack meet them. */
static const struct {
    const char *key, *verb, *value;
    bool met[2];
} requirements[] = {
    { "rack", "In", "5", { true, false } },
    { "rack", "In", "6", { false, false } },
    { "rack", "NotIn", "5", { false, true } },
    { "rack", "NotIn", "6", { true, true } },
    { "rack", "Exists", NULL, { true, false } },
    { "rack", "DoesNotExist", NULL, { false, true } },
    { "rack", "Gt", "4", { true, false } },
    { "rack", "Gt", "5", { false, false } },
    { "rack", "Lt", "10", { true, false } },
    { "rack", "Lt", "5", { false, false } },
    { "rack", "Lt", "many", { true, true } },
    { "rack", "NotInventedYet", "1", { true, true } },
    { "metadata.name", "NotIn", "other", { false, false } },
    { "metadata.name", "NotIn", "gone", { true, true } },
    { HOSTNAME_LABEL, "In", "third", { false, false } },
};

static void test_another_node_reaches_a_pv_if_it_meets_all_of_one_term(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    for (int round = 0; round < 3000; round++) {
        g_autoptr(json_object) pv = json_object_new_object();
        bool rackless = g_rand_boolean(random), expected = false, open = false;
        g_autoptr(json_object) labels = labels_of("other", rackless ? NULL : "5");

        require(add_term(pv), HOSTNAME_LABEL, "In", "gone");
        for (int terms = g_rand_int_range(random, 0, 3); terms > 0; terms--) {
            json_object *term = add_term(pv);
            int count = g_rand_int_range(random, 0, 3);
            bool met = count > 0;

            while (count-- > 0) {
                __auto_type row = &PICK(random, requirements);

                require(term, row->key, row->verb, row->value);
                met &= row->met[rackless];
            }
            expected |= met;
        }
        g_autoptr(GPtrArray) homes = reach_homes(pv, &open);

        /* Unless a term is open, only the homes are asked for before a deletion. */
        if (reach_from(pv, "other", labels) != expected || (expected && !open))
            fail_msg("%s from %s", json_format(pv), json_format(labels));
        assert_string_equal(homes->pdata[0], "gone");
    }
}

static void test_a_home_counts_by_name_and_by_label(void **state G_GNUC_UNUSED)
{
    g_autoptr(json_object) pv = json_object_new_object();
    g_autoptr(json_object) same = labels_of("host", NULL), changed = labels_of("new", NULL);
    json_object *term = add_term(pv), *metadata = json_child(pv, "metadata");
    json_object *owner = json_append(json_list(metadata, "ownerReferences"));

    require(term, HOSTNAME_LABEL, "In", "host");
    require(term, "rack", "In", "5");
    json_set_text(json_child(metadata, "labels"), PV_NODE_LABEL, "labelled");
    json_set_text(owner, "kind", "Node");
    json_set_text(owner, "name", "owner");
    assert_true(reach_from(pv, "any", same));
    assert_true(reach_from(pv, "host", NULL));
    assert_true(reach_from(pv, "labelled", changed));
    assert_true(reach_from(pv, "owner", changed));
    assert_false(reach_from(pv, "host-2", changed));
}

static void test_only_a_local_pv_that_names_a_node_has_a_home(void **state G_GNUC_UNUSED)
{
    g_autoptr(json_object) zonal = json_object_new_object(), csi = json_object_new_object();

    require(add_term(zonal), "rack", "In", "5");
    json_set_text(json_child(json_child(zonal, "metadata"), "labels"), PV_NODE_LABEL, "gone");
    require(add_term(csi), HOSTNAME_LABEL, "In", "gone");
    json_object_object_del(json_at(csi, "spec"), "local");

    g_autoptr(GPtrArray) of_zonal = reach_homes(zonal, NULL), of_csi = reach_homes(csi, NULL);

    assert_int_equal(of_zonal->len + of_csi->len, 0);
}

static void test_no_step_can_lead_to_a_wipe_or_hit_another_claim(void **state G_GNUC_UNUSED)
{
    static const char *const phases[] = { NULL, "Pending", "Available", "Bound", "Released", "Failed" };
    static const char *const policies[] = { NULL, "Delete", "Retain", "Recycle" };
    static const char *const names[] = { NULL, "a", "b" };
    g_autoptr(GRand) random = unit_random();
    unsigned seen[REMOVAL_DELETE_PV + 1] = { 0 };

    for (int round = 0; round < 10000; round++) {
        g_autoptr(json_object) pv = json_object_new_object(), claim = json_object_new_object();
        const char *policy = PICK(random, policies), *phase = PICK(random, phases);
        const char *wanted = PICK(random, names), *uid = PICK(random, names), *volume = PICK(random, names);
        bool marked = g_rand_boolean(random), retain = text_equal(policy, "Retain");
        bool tenant = wanted && text_equal(wanted, uid);

        json_set_text(json_child(pv, "metadata"), "name", "a");
        json_set_text(json_child(pv, "metadata"), "deletionTimestamp", g_rand_boolean(random) ? "now" : NULL);
        json_set_text(json_child(json_child(pv, "metadata"), "annotations"), LOST_POLICY_ANNOTATION,
                      marked ? "Delete" : NULL);
        json_set_text(json_child(pv, "spec"), "persistentVolumeReclaimPolicy", policy);
        json_set_text(json_child(json_child(pv, "spec"), "claimRef"), "uid", wanted);
        json_set_text(json_child(pv, "status"), "phase", phase);
        json_set_text(json_child(claim, "metadata"), "uid", uid);
        json_set_text(json_child(claim, "spec"), "volumeName", volume);

        RemovalStep step = removal_decide(pv, uid ? claim : NULL);

        seen[step]++;
        if (tenant && text_equal(volume, "a"))
            assert_int_equal(step, retain ? REMOVAL_DELETE_CLAIM : REMOVAL_RETAIN);
        else if (tenant || text_equal(phase, "Bound") || (wanted && retain && !marked))
            assert_int_equal(step, REMOVAL_WAIT);
        else
            assert_true(step == REMOVAL_WAIT || step == REMOVAL_DELETE_PV);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(seen); i++)
        assert_true(seen[i] > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_another_node_reaches_a_pv_if_it_meets_all_of_one_term),
        cmocka_unit_test(test_a_home_counts_by_name_and_by_label),
        cmocka_unit_test(test_only_a_local_pv_that_names_a_node_has_a_home),
        cmocka_unit_test(test_no_step_can_lead_to_a_wipe_or_hit_another_claim),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
