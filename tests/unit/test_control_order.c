/* From a claim to its request and its PV: parameters, sources and places. */
#include "lib/base/text.h"
#include "provisioner/control/order.h"
#include "provisioner/control/topology.h"
#include "tests/unit/control_fixtures.h"

#define CLAIM                                                                                                \
    "claim: {metadata: {name: data, namespace: db, uid: u, annotations: {key: mine, odd: 'A B'}}, spec: "    \
    "{storageClassName: fast, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}, "       \
    "class: {metadata: {name: fast}, provisioner: d}"
#define SOURCE_CLAIM                                                                                         \
    "source: {metadata: {name: old, uid: s}, spec: {resources: {requests: {storage: 1Gi}}}, status: "        \
    "{phase: Bound}}, backing: {spec: {claimRef: {uid: s}, csi: {driver: d, volumeHandle: h}}}"
#define SOURCE_SNAPSHOT                                                                                      \
    "source: {metadata: {name: old, uid: s}, status: {readyToUse: true}}, backing: {spec: {driver: d, "      \
    "volumeSnapshotRef: {uid: s}, sourceVolumeMode: Filesystem}, status: {snapshotHandle: h, restoreSize: "  \
    "9}}"
#define CLONE "{claim: {spec: {dataSource: {kind: PersistentVolumeClaim, name: old}}}, " SOURCE_CLAIM "}"
#define RESTORE                                                                                              \
    "{claim: {spec: {dataSource: {apiGroup: " SNAPSHOT_GROUP                                                 \
    ", kind: VolumeSnapshot, name: old}}}, " SOURCE_SNAPSHOT "}"
#define SELECTED                                                                                             \
    "{topology: true, claim: {metadata: {annotations: {" SELECTED_NODE ": w}}}, node: {metadata: {labels: "  \
    "{zone: a, rack: r}}}, csiNode: {spec: {drivers: [{name: d, topologyKeys: [zone]}]}}}"
#define PREFIX "csi.storage.k8s.io/"

static void overlay(json_object *object, json_object *changes)
{
    json_object_object_foreach (changes, key, value) {
        if (json_object_is_type(value, json_type_object))
            overlay(json_child(object, key), value);
        else
            (void)json_object_object_add(object, key, json_object_get(value));
    }
}

/* The usual claim and class, with two layers of changes. */
static json_object *scene(const char *first, const char *second)
{
    json_object *objects = parse("{" CLAIM "}");
    g_autoptr(json_object) a = parse(first ?: "{}"), b = parse(second ?: "{}");

    overlay(objects, a);
    overlay(objects, b);
    return objects;
}

static int make(json_object *objects, VolumeOrder *order, GError **error)
{
    return volume_order_make(&(ClaimFacts){ "d", json_flag(objects, "topology"), !json_flag(objects, "plain"),
                                            json_at(objects, "claim"), json_at(objects, "class"),
                                            json_at(objects, "node"), json_at(objects, "csiNode"),
                                            json_at(objects, "segments"), json_at(objects, "source"),
                                            json_at(objects, "backing") },
                             order, error);
}

static void assert_json(json_object *value, const char *expected)
{
    g_autoptr(json_object) wanted = parse(expected);

    if (!json_object_equal(value, wanted))
        fail_msg("%s is not %s", json_format(value), expected);
}

static void test_the_driver_gets_its_parameters_and_the_pv_the_rest(void **state G_GNUC_UNUSED)
{
    g_autoptr(json_object) objects = scene(
        "{class: {reclaimPolicy: Retain, parameters: {pool: p, FSTYPE: xfs, csiNodeStageSecretName: "
        "'${pvc.annotations[''key'']}-${pv.name}', csiNodeStageSecretNamespace: '${pvc.namespace}', " PREFIX
        "secret-name: all, " PREFIX "secret-namespace: keys}}}",
        SELECTED);
    g_autoptr(json_object) context = parse("{a: b}");
    g_auto(VolumeOrder) order = { 0 };

    assert_int_equal(make(objects, &order, NULL), 0);
    assert_json(order.request.parameters, "{pool: p, FSTYPE: xfs, " PREFIX "pvc/name: data, " PREFIX
                                          "pvc/namespace: db, " PREFIX "pv/name: pvc-u}");
    assert_json(order.request.topologies, "[{zone: a}]");
    assert_string_equal(order.capability.fs_type, "xfs");
    assert_int_equal(volume_order_fulfil(&order, &(RemoteVolume){ "h", 1 << 20 }, NULL), -1);
    assert_int_equal(
        volume_order_fulfil(&order, &(RemoteVolume){ "h", 0, context, order.request.topologies }, NULL), 0);
    assert_json(json_at(order.pv, "spec", "capacity"), "{storage: 1Gi}");
    assert_json(json_at(order.pv, "spec", "csi", "nodeStageSecretRef"), "{name: mine-pvc-u, namespace: db}");
    assert_json(json_at(order.pv, "spec", "csi", "nodeExpandSecretRef"), "{name: all, namespace: keys}");
    assert_json(json_at(order.pv, "spec", "nodeAffinity", "required", "nodeSelectorTerms"),
                "[{matchExpressions: [{key: zone, operator: In, values: [a]}]}]");
    assert_false(object_has_finalizer(order.pv, PV_FINALIZER));
}

static void test_each_flaw_is_refused_with_its_cause(void **state G_GNUC_UNUSED)
{
#define SECRET(name, namespace)                                                                              \
    "{class: {parameters: {" PREFIX "secret-name: " name ", " PREFIX "secret-namespace: " namespace "}}}"
    static const struct {
        const char *base, *flaw;
        const char *message; /* NULL if it is none */
    } cases[] = {
        { NULL, "{class: {provisioner: other}}", "no such StorageClass" },
        { NULL, "{claim: {spec: {volumeAttributesClassName: a}}}", "VolumeAttributesClass" },
        { NULL, "{claim: {spec: {accessModes: [ReadWriteOnce, ReadOnlyMany]}}}", "ask for ReadWriteOnce" },
        { NULL, "{claim: {spec: {resources: {requests: {storage: 100E}}}}}", "out of range" },
        { NULL, SECRET("a", "'${pvc.name}'"), "${pvc.name} has no value" },
        { NULL, SECRET("a", "'${pvc.annotations[''key'']}'"), "has no value" },
        { NULL, SECRET("'${pvc.annotations[''absent'']}'", "a"), "has no value" },
        { NULL, SECRET("'${pvc.annotations[''odd'']}'", "a"), "cannot be the name of a Secret" },
        { NULL, SECRET("a.b", "a.b"), "cannot be the name of a namespace" },
        { NULL, SECRET("\"a\\n\"", "a"), "cannot be the name" },
        { CLONE, NULL, NULL },
        { CLONE, "{source: null}", "there is no PersistentVolumeClaim old" },
        { CLONE, "{source: {status: {phase: Pending}}}", "not bound" },
        { CLONE, "{backing: {spec: {claimRef: {uid: another}}}}", "not bound" },
        { CLONE, "{backing: {spec: {csi: {driver: other}}}}", "not of the driver" },
        { CLONE, "{backing: {spec: {volumeMode: Block}}}", "volumeMode" },
        { CLONE, "{source: {metadata: {deletionTimestamp: t, finalizers: [" CLONE_FINALIZER "]}}}",
          "being deleted" },
        { CLONE,
          "{source: {metadata: {deletionTimestamp: t, finalizers: [" CLONE_FINALIZER
          "]}}, claim: {metadata: {finalizers: [" PROVISIONING "]}}}",
          NULL },
        { CLONE,
          "{claim: {spec: {dataSourceRef: {kind: PersistentVolumeClaim, name: old, namespace: other}}}}",
          "its own namespace" },
        { RESTORE, NULL, NULL },
        { RESTORE, "{plain: true}", "makes no volumes from a VolumeSnapshot" },
        { RESTORE, "{source: {status: {readyToUse: false}}}", "not ready" },
        { RESTORE, "{backing: null}", "not ready" },
        { RESTORE, "{backing: {spec: {volumeSnapshotRef: {uid: another}}}}", "belongs to another" },
        { RESTORE, "{backing: {spec: {driver: other}}}", "not of the driver" },
        { RESTORE, "{backing: {status: {restoreSize: 2000000000}}}", "at least" },
        { RESTORE, "{claim: {spec: {volumeMode: Block}}}", "allow-volume-mode-change" },
        { RESTORE,
          "{claim: {spec: {volumeMode: Block}}, backing: {metadata: {annotations: "
          "{snapshot.storage.kubernetes.io/allow-volume-mode-change: 'true'}}}}",
          NULL },
        { SELECTED, "{csiNode: null}", "has no CSINode" },
        { SELECTED, "{node: {metadata: {labels: {zone: null}}}}", "lacks its labels" },
        { SELECTED, "{class: {allowedTopologies: [{matchLabelExpressions: [{key: rack, values: [s]}]}]}}",
          "outside" },
        { SELECTED, "{class: {allowedTopologies: [{matchLabelExpressions: [{key: rack, values: [s, r]}]}]}}",
          NULL },
        { "{topology: true}", "{segments: []}", "no node has registered" },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(json_object) objects = scene(cases[i].base, cases[i].flaw);
        g_auto(VolumeOrder) order = { 0 };
        g_autoptr(GError) error = NULL;

        assert_int_equal(make(objects, &order, &error), cases[i].message ? -1 : 0);
        if (error && !strstr(error->message, cases[i].message))
            fail_msg("case %zu: %s", i, error->message);
        /* A claim with a source never becomes a request for an empty volume. */
        if (!error && json_at(objects, "source"))
            assert_string_equal(order.request.source_volume ?: order.request.source_snapshot, "h");
    }
}

static void test_any_template_gives_a_valid_name_or_an_error(void **state G_GNUC_UNUSED)
{
    static const char *const pieces[] = { "${", "}",           "pv.name",    "pvc.name", "pvc.annotations['",
                                          "']", "key",         "a",          "-",        ".",
                                          "$",  "${pvc.name}", "${pv.name}", "/",        "\n" };
    g_autoptr(GRand) random = unit_random();
    unsigned accepted = 0;

    for (int round = 0; round < 2000; round++) {
        g_autoptr(json_object) objects = scene(SECRET("a", "a"), NULL);
        g_autoptr(GString) template = g_string_new(NULL);
        g_auto(VolumeOrder) order = { 0 };

        for (int count = g_rand_int_range(random, 0, 5); count > 0; count--)
            g_string_append(template, pieces[g_rand_int_range(random, 0, G_N_ELEMENTS(pieces))]);
        json_set_text(json_at(objects, "class", "parameters"), PREFIX "secret-name", template->str);
        if (make(objects, &order, NULL) < 0)
            continue;
        const char *name = json_text(order.pv, "spec", "csi", "nodeStageSecretRef", "name");

        assert_true(*name && strspn(name, G_CSET_a_2_z ".-") == strlen(name) && !strstr(name, ".."));
        accepted++;
    }
    assert_true(accepted > 50);
}

static json_object *spread(const char *name, json_object *class, json_object *segments)
{
    g_autoptr(json_object) claim = json_object_new_object();

    json_set_text(json_child(claim, "metadata"), "name", name);
    return topology_spread(claim, class, segments, NULL);
}

static void test_a_statefulset_meets_each_place_in_turn(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    for (int round = 0; round < 100; round++) {
        g_autoptr(json_object) segments = json_object_new_array();
        g_autoptr(GHashTable) firsts = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
        int zones = g_rand_int_range(random, 1, 6);

        for (int node = 0; node < 3 * zones; node++) {
            json_object *segment = json_append(segments);
            bool flipped = g_rand_boolean(random);

            json_set_text(segment, flipped ? "region" : "zone", "");
            json_set_text(segment, "region", "r");
            json_set_text(segment, "zone", (char[]){ (char)('a' + node % zones), 0 });
        }
        for (int ordinal = round; ordinal < round + zones; ordinal++) {
            g_autofree char *data = g_strdup_printf("data-db-%d", ordinal),
                            *log = g_strdup_printf("wal-log-db-%d", ordinal);
            g_autoptr(json_object) places = spread(data, NULL, segments), same = spread(log, NULL, segments);

            assert_int_equal(json_length(places), zones);
            assert_true(json_object_equal(places, same));
            g_hash_table_add(firsts, g_strdup(json_text(json_object_array_get_idx(places, 0), "zone")));
        }
        assert_int_equal(g_hash_table_size(firsts), zones);
    }
}

static void test_allowed_topologies_multiply_up_to_a_limit(void **state G_GNUC_UNUSED)
{
    g_autoptr(json_object) class =
        parse("{allowedTopologies: [{matchLabelExpressions: [{key: zone, values: [a, b]}, "
              "{key: rack, values: [r, s]}]}]}");
    g_autoptr(json_object) places = spread("c", class, NULL), sorted = topology_sort(places);
    json_object *expressions =
        json_at(json_object_array_get_idx(json_at(class, "allowedTopologies"), 0), "matchLabelExpressions");

    assert_json(sorted, "[{rack: r, zone: a}, {rack: r, zone: b}, {rack: s, zone: a}, {rack: s, zone: b}]");
    for (int i = 0; i < 80; i++)
        (void)json_object_array_add(expressions, parse("{key: k, values: [a, b]}"));
    assert_null(spread("c", class, NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_driver_gets_its_parameters_and_the_pv_the_rest),
        cmocka_unit_test(test_each_flaw_is_refused_with_its_cause),
        cmocka_unit_test(test_any_template_gives_a_valid_name_or_an_error),
        cmocka_unit_test(test_a_statefulset_meets_each_place_in_turn),
        cmocka_unit_test(test_allowed_topologies_multiply_up_to_a_limit),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
