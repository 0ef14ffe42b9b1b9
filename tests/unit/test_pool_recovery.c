/* What `diskwarden recover` makes for a volume. */
#include "agent/pools/recovery.h"
#include "lib/base/text.h"
#include "provisioner/control/route.h"
#include "provisioner/drivers/pool/names.h"
#include "tests/unit/control_fixtures.h"

#define VOLUMES 5
#define policy_of(pv) json_text((pv), "spec", "persistentVolumeReclaimPolicy")
#define reference_of(pv, key) json_text((pv), "spec", "claimRef", (key))

/* As pools_inventory() gives it. Its PV was pvc-uINDEX, with the policy Delete. `claim` may be NULL. */
static json_object *add_item(json_object *items, const char *claim, unsigned made)
{
    size_t index = json_length(items);
    g_autofree char *text = g_strdup_printf(
        "{handle: g/vol-%zu, pv: pvc-u%zu, made: %u, spec: {persistentVolumeReclaimPolicy: Delete, "
        "csi: {driver: " POOL_DRIVER ", volumeHandle: g/vol-%zu}}}",
        index, index, made, index);
    json_object *item = parse(text);

    if (claim) {
        json_set_text(json_child(json_at(item, "spec"), "claimRef"), "namespace", "db");
        json_set_text(json_at(item, "spec", "claimRef"), "name", claim);
    }
    assert_int_equal(json_object_array_add(items, item), 0);
    return item;
}

/* Plans, and does to `pvs` what the command would do to the cluster. */
static RecoveryStep recover(const char *node, json_object *item, json_object *items, json_object *pvs,
                            json_object *claim)
{
    g_auto(Recovery) plan = recovery_plan(&(RecoveryFacts){ node, item, items, pvs, claim });
    size_t index = 0;

    assert_int_equal(plan.pv != NULL, plan.step != RECOVERY_NONE && plan.step != RECOVERY_SKIP);
    assert_int_equal(plan.old != NULL, plan.step == RECOVERY_MOVE);
    assert_true(plan.note || plan.step != RECOVERY_SKIP);
    if (!plan.pv)
        return plan.step;
    assert_string_equal(pv_handle(plan.pv), json_text(item, "handle"));
    assert_string_equal(route_of_volume(POOL_NODE_LABEL, plan.pv), node);
    assert_string_equal(object_label(plan.pv, POOL_NODE_LABEL), node);
    assert_null(object_annotation(plan.pv, UNSHARED));
    /* Without a claimRef, any claim of its class could have the data. */
    assert_true(reference_of(plan.pv, "name") && reference_of(plan.pv, "namespace"));
    assert_ptr_equal(json_find(pvs, kube_name(plan.pv), "metadata", "name"), plan.old);
    while (index < json_length(pvs) && json_object_array_get_idx(pvs, index) != plan.old)
        index++;
    assert_int_equal(json_object_array_put_idx(pvs, index, json_object_get(plan.pv)), 0);
    return plan.step;
}

static bool is_live(json_object *item)
{
    return !json_flag(item, "released") && !json_at(item, "unfit") && reference_of(item, "name");
}

static void test_in_a_new_cluster_each_claim_gets_its_latest_volume(void **state G_GNUC_UNUSED)
{
    static const char *const claims[] = { "a", "b", NULL };
    g_autoptr(GRand) random = unit_random();

    for (int round = 0; round < 300; round++) {
        g_autoptr(json_object) items = json_object_new_array(), pvs = json_object_new_array();
        unsigned first = g_rand_int_range(random, 0, VOLUMES), reserved[2] = { 0 }, live[2] = { 0 };

        for (int i = 0; i < VOLUMES; i++) {
            const char *claim = claims[g_rand_int_range(random, 0, G_N_ELEMENTS(claims))];
            json_object *item = add_item(items, claim, g_rand_int_range(random, 0, 3));

            json_set_flag(item, "released", g_rand_int_range(random, 0, 4) == 0);
            json_set_text(item, "unfit", g_rand_int_range(random, 0, 6) ? NULL : "its erasure has begun");
        }
        for (unsigned i = 0; i < VOLUMES; i++) {
            json_object *item = json_object_array_get_idx(items, (first + 2 * i) % VOLUMES);
            RecoveryStep step = recover("n", item, items, pvs, NULL);
            json_object *pv = json_find(pvs, json_text(item, "pv"), "metadata", "name");

            assert_int_equal(step == RECOVERY_SKIP, json_at(item, "unfit") != NULL);
            if (is_live(item))
                live[*reference_of(item, "name") - 'a']++;
            /* A PV with the UID of no claim is Released at once, and under Delete would be erased. */
            if (step == RECOVERY_RETAIN)
                assert_true(reference_of(pv, "uid") && text_equal(policy_of(pv), "Retain"));
            if (step != RECOVERY_RESERVE)
                continue;
            assert_true(is_live(item) && !reference_of(pv, "uid") && text_equal(policy_of(pv), "Delete"));
            assert_string_equal(reference_of(pv, "name"), reference_of(item, "name"));
            reserved[*reference_of(item, "name") - 'a']++;
            json_each (other, items)
                if (is_live(other) && text_equal(reference_of(other, "name"), reference_of(item, "name")))
                    assert_true(json_number(other, "made") <= json_number(item, "made"));
        }
        assert_true(reserved[0] == MIN(live[0], 1) && reserved[1] == MIN(live[1], 1));
        json_each (item, items)
            assert_int_equal(recover("n", item, items, pvs, NULL),
                             json_at(item, "unfit") ? RECOVERY_SKIP : RECOVERY_NONE);
    }
}

static void test_a_claim_that_still_exists(void **state G_GNUC_UNUSED)
{
    static const struct {
        const char *claim;
        bool released;
        RecoveryStep step;
        const char *uid;
    } cases[] = {
        { "{metadata: {uid: x}, spec: {volumeName: pvc-u0}}", false, RECOVERY_RESERVE, "x" },
        { "{metadata: {uid: x}, spec: {volumeName: pvc-u0}}", true, RECOVERY_RESERVE, "x" },
        { "{metadata: {uid: u0}, spec: {}}", true, RECOVERY_RESERVE },
        { "{metadata: {uid: x}, spec: {}}", false, RECOVERY_RESERVE },
        { "{metadata: {uid: x}, spec: {}}", true, RECOVERY_RETAIN, "pvc-u0" },
        { "{metadata: {uid: x}, spec: {volumeName: pvc-x}}", false, RECOVERY_RESERVE },
        { "{metadata: {uid: x}, spec: {volumeName: pvc-x}}", true, RECOVERY_RETAIN, "pvc-u0" },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(json_object) items = json_object_new_array(), pvs = json_object_new_array();
        g_autoptr(json_object) claim = parse(cases[i].claim);
        json_object *item = add_item(items, "a", 1);

        json_set_flag(item, "released", cases[i].released);
        if (recover("n", item, items, pvs, claim) != cases[i].step ||
            g_strcmp0(reference_of(json_object_array_get_idx(pvs, 0), "uid"), cases[i].uid) != 0)
            fail_msg("case %zu: %s", i, json_format(pvs));
    }
}

static void test_a_move_keeps_the_binding_and_never_leads_to_an_erasure(void **state G_GNUC_UNUSED)
{
    static const char *const cases[][2] = { { "Bound", "Delete" },
                                            { "Released", "Retain" },
                                            { "Failed", "Retain" } };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(json_object) items = json_object_new_array(), pvs = json_object_new_array();
        json_object *item = add_item(items, "a", 1);

        assert_int_equal(recover("old", item, items, pvs, NULL), RECOVERY_RESERVE);
        json_object *pv = json_object_array_get_idx(pvs, 0);

        json_set_text(json_at(pv, "spec", "claimRef"), "uid", "x");
        json_set_text(json_child(pv, "status"), "phase", cases[i][0]);
        object_set_label(pv, "team", "db");
        object_annotate(pv, UNSHARED, "x");
        assert_int_equal(recover("new", item, items, pvs, NULL), RECOVERY_MOVE);
        assert_int_equal(json_length(pvs), 1);
        pv = json_object_array_get_idx(pvs, 0);
        assert_string_equal(reference_of(pv, "uid"), "x");
        assert_string_equal(object_label(pv, "team"), "db");
        assert_string_equal(policy_of(pv), cases[i][1]);
        assert_int_equal(recover("new", item, items, pvs, NULL), RECOVERY_NONE);
    }
}

static void test_the_pv_of_another_volume_is_not_replaced(void **state G_GNUC_UNUSED)
{
    static const char *const lists[] = {
        "[{metadata: {name: pvc-u0}, spec: {csi: {driver: " POOL_DRIVER ", volumeHandle: h/vol-0}}}]",
        "[{metadata: {name: pvc-u0}, spec: {csi: {driver: other, volumeHandle: g/vol-0}}}]",
    };

    for (size_t i = 0; i < G_N_ELEMENTS(lists); i++) {
        g_autoptr(json_object) items = json_object_new_array(), pvs = parse(lists[i]);

        assert_int_equal(recover("n", add_item(items, "a", 1), items, pvs, NULL), RECOVERY_SKIP);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_in_a_new_cluster_each_claim_gets_its_latest_volume),
        cmocka_unit_test(test_a_claim_that_still_exists),
        cmocka_unit_test(test_a_move_keeps_the_binding_and_never_leads_to_an_erasure),
        cmocka_unit_test(test_the_pv_of_another_volume_is_not_replaced),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
