#include "tests/unit/unit.h"

#include "lib/base/text.h"
#include "lib/base/units.h"
#include "provisioner/local/pv.h"

#include <string.h>

/* The annotation in format version 1. Every later release must read this text. */
#define ANNOTATION_1                                                                                         \
    "{\"version\":1,\"identity\":{\"id\":\"serial:S1\",\"disk\":\"serial:S1\"},\"size\":512,\"nonce\":"      \
    "\"n\"}"

/* The names and capacities are those that the old provisioner gives. */
static void test_names(void **state G_GNUC_UNUSED)
{
    static const char *const cases[][3] = {
        { "disk1", "node-1", "local-pv-9b246a1e" },
        { "disk2", "node-1", "local-pv-33e9858f" },
        { "a", "dup", "local-pv-24113ee" },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *name = pv_name(cases[i][0], cases[i][1], "local-disk");

        assert_string_equal(name, cases[i][2]);
    }
}

static void test_capacities(void **state G_GNUC_UNUSED)
{
    static const struct {
        uint64_t size;
        const char *text;
    } cases[] = {
        { 5243392, "5243392" },     { 20975616, "20Mi" },    { 1073741824, "1Gi" },
        { 10737417728, "10239Mi" }, { 11681136640, "10Gi" }, { 1000204886016, "931Gi" },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *text = format_quantity(pv_capacity(cases[i].size));

        assert_string_equal(text, cases[i].text);
    }
}

static void test_a_lun_has_one_name_by_any_path(void **state G_GNUC_UNUSED)
{
    char *wwid = "wwid:naa.6589cfc0000001234567890abcdef012";
    g_autofree char *direct = pv_lun_name(&(Identity){ .id = wwid, .disk = wwid });
    g_autofree char *mapped = pv_lun_name(&(Identity){ .id = "dm:mpath-3", .disk = wwid });
    g_autofree char *partition = pv_lun_name(&(Identity){ .id = "p", .disk = wwid, .start = 4096 });
    g_autofree char *odd = pv_lun_name(&(Identity){ .id = "wwid:t10.IET_00010001" });

    assert_string_equal(direct, "local-pv-naa-6589cfc0000001234567890abcdef012");
    assert_string_equal(mapped, direct);
    assert_string_not_equal(partition, direct);
    assert_true(g_regex_match_simple("^local-pv-lun-[0-9a-f]{32}$", odd, 0, 0));
}

static json_object *build(const char *node_name, const char *policy, const Claim *claim)
{
    g_autoptr(Settings) settings = settings_new();
    VolumeClass *class = settings_add_class(settings, "local-disk");
    const Node node = { (char *)node_name, "node-uid", "host", NULL };

    text_set(&class->access_mode, "ReadWriteOnce");

    json_object *pv = pv_build(&(PvOffer){ "pv", "/mnt/disks/a", 512, &(Identity){ .id = "serial:S1" }, "n",
                                           policy, claim, &node, settings, class, &(StorageClass){ 0 } });

    json_set_text(json_at(pv, "metadata"), "uid", "pv-uid");
    return pv;
}

static void test_states(void **state G_GNUC_UNUSED)
{
    static const struct {
        const char *phase, *policy;
        Claim claim;
        PvState state;
    } cases[] = {
        { "Pending", "Delete", { 0 }, PV_AVAILABLE },
        { "Released", "Delete", { 0 }, PV_AVAILABLE },
        { "Available", "Delete", { "db", "data", NULL }, PV_RESERVED },
        { "Available", "Delete", { "db", "data", "uid" }, PV_BOUND },
        { "Bound", "Delete", { 0 }, PV_BOUND },
        { "Released", "Delete", { "db", "data", "uid" }, PV_RELEASED },
        { "Released", "Retain", { "db", "data", "uid" }, PV_RETAINED },
        { "Released", "Recycle", { "db", "data", "uid" }, PV_RETAINED },
        { "Failed", "Delete", { "db", "data", "uid" }, PV_RETAINED },
        { "Pending", "Delete", { "db", "data", "n" }, PV_RELEASED }, /* a LUN's lock */
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(json_object) object =
            build("node", cases[i].policy, cases[i].claim.name ? &cases[i].claim : NULL);

        json_set_text(json_child(object, "status"), "phase", cases[i].phase);

        g_autoptr(Pv) pv = pv_parse(object, &(Node){ "node", .hostname = "host" });

        if (pv->state != cases[i].state)
            fail_msg("case %zu: state %d", i, pv->state);
    }
}

static void test_the_annotation(void **state G_GNUC_UNUSED)
{
    g_autoptr(json_object) object = build("node", "Delete", NULL);

    json_set_text(json_at(object, "metadata", "annotations"), PV_VOLUME_ANNOTATION, ANNOTATION_1);

    g_autoptr(Pv) known = pv_parse(object, &(Node){ "node", .hostname = "host" });

    assert_true(known->owned);
    assert_string_equal(known->identity->id, "serial:S1");
    assert_string_equal(known->nonce, "n");
    json_set_text(json_at(object, "metadata", "annotations"), PV_VOLUME_ANNOTATION, "{\"version\":2}");

    g_autoptr(Pv) later = pv_parse(object, &(Node){ "node", .hostname = "host" });

    assert_true(!later->owned && later->retain);
}

static Template template_of(const char *labels, const char *selector, const char *mount_options)
{
    g_autoptr(Settings) settings = settings_new();
    g_autoptr(json_object) options = json_parse(mount_options, strlen(mount_options), NULL);
    VolumeClass *class = settings_add_class(settings, "local-disk");

    json_object_put(settings->labels);
    settings->labels = json_parse(labels, strlen(labels), NULL);
    class->selector_terms = json_parse(selector, strlen(selector), NULL);
    return template_make(settings, class, &(Node){ "node", .hostname = "host" },
                         &(StorageClass){ "Delete", options });
}

/* Every later release must make these digests, or it replaces all free PVs. */
static void test_a_template_keeps_its_digests(void **state G_GNUC_UNUSED)
{
    Template template = template_of("{\"b\":\"1\",\"a\":\"2\"}", "[{\"k\":[\"v\"]}]", "[\"ro\"]");
    g_autoptr(json_object) stored = template_to_json(&template);
    Template read = template_from_json(stored);

    assert_string_equal(
        json_format(stored),
        "{\"storageClassName\":1692622922,\"volumeMode\":2955239262,\"fsType\":84696351,"
        "\"accessModes\":84696351,\"labels\":4221751719,\"nodeAffinity\":993816080,"
        "\"ownerReferences\":84696351,\"reclaimPolicy\":1311114462,\"mountOptions\":3123658430}");
    assert_memory_equal(&read, &template, sizeof(read));
    assert_null(template_differences(&template, &(Template){ 0 }));
}

static void test_templates_differ_exactly_if_their_labels_do(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    for (unsigned round = 0; round < 2000; round++) {
        g_autoptr(json_object) both = json_object_new_array();
        Template templates[2];

        for (size_t i = 0; i < G_N_ELEMENTS(templates); i++) {
            json_object *labels = json_append(both);

            for (int left = g_rand_int_range(random, 0, 4); left > 0; left--)
                json_set_text(labels, &"aa"[g_rand_int_range(random, 0, 2)],
                              &"aa"[g_rand_int_range(random, 0, 3)]);
            templates[i] = template_of(json_format(labels), "[]", "[]");
        }
        g_autofree char *differences = template_differences(&templates[0], &templates[1]);
        bool same = json_object_equal(json_object_array_get_idx(both, 0), json_object_array_get_idx(both, 1));

        assert_string_equal(differences ?: "none", same ? "none" : "labels");
    }
}

static char *random_node_name(GRand *random)
{
    GString *name = g_string_new("n");

    for (int left = g_rand_boolean(random) ? g_rand_int_range(random, 0, 4) : 70; left > 0; left--)
        g_string_append_c(name, "n-"[g_rand_boolean(random)]);
    return g_string_free(name, FALSE);
}

static void test_a_pv_belongs_to_its_own_node_alone(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    for (unsigned round = 0; round < 2000; round++) {
        g_autofree char *maker = random_node_name(random);
        g_autofree char *reader = random_node_name(random);
        g_autoptr(json_object) object = build(maker, "Delete", NULL);
        bool same = strcmp(maker, reader) == 0;
        g_autoptr(Pv) pv = pv_parse(object, &(Node){ reader, .hostname = same ? "host" : "other-host" });

        assert_int_equal(pv && pv->owned, same);
        assert_in_range(strlen(json_text(object, "metadata", "labels", PV_NODE_LABEL)), 1, 63);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_names),
        cmocka_unit_test(test_capacities),
        cmocka_unit_test(test_a_lun_has_one_name_by_any_path),
        cmocka_unit_test(test_states),
        cmocka_unit_test(test_the_annotation),
        cmocka_unit_test(test_a_template_keeps_its_digests),
        cmocka_unit_test(test_templates_differ_exactly_if_their_labels_do),
        cmocka_unit_test(test_a_pv_belongs_to_its_own_node_alone),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
