/* Who a node is, with a made-up sysfs for its firmware. */
#include "tests/unit/harness.h"

#include "lib/base/text.h"
#include "lib/block/sysfs.h"
#include "provisioner/drivers/driver.h"
#include "provisioner/drivers/hetzner/names.h"

#define REGION "topology.kubernetes.io/region"
#define IN(location) "{\"" HETZNER_LOCATION_KEY "\":\"" location "\"}"

typedef struct {
    const char *product, *provider_id, *labels, *preset;
    const char *id;     /* NULL if it is refused */
    const char *answer; /* the topology, or a part of the error */
} Case;

static const Case cases[] = {
    { NULL, "hcloud://7", REGION "=fsn1", NULL, "7", IN("fsn1") },
    { "vServer", "hcloud://42", REGION "=fsn1," HETZNER_LOCATION_KEY "=hel1", "ash", "42", IN("hel1") },
    { "vServer", NULL, HETZNER_LOCATION_KEY "=hel1", NULL, "42", IN("hel1") },
    { "vServer", "k3s://node-1", "", "NBG1", "42", IN("nbg1") },
    { "vServer", NULL, NULL, "nbg1", "42", IN("nbg1") },
    { "vServer", NULL, NULL, NULL, NULL, "cannot read the Node node-1" },
    { "vServer", NULL, "", NULL, NULL, "node node-1 " HETZNER_LOCATION_KEY "=LOCATION" },
    { "vServer", NULL, REGION "=europe", NULL, NULL, "hcloud server describe 42" },
    { "vServer", "hcloud://42", REGION "=eu-central", NULL, NULL, "location of server 42 is unknown" },
    { "vServer", "hcloud://7", REGION "=fsn1", NULL, NULL, "this is server 42" },
    { "vServer", NULL, "", "fsn1-dc14", NULL, "HCLOUD_VOLUME_DEFAULT_LOCATION" },
    { "AX41", NULL, REGION "=fsn1", "fsn1", NULL, "providerID to hcloud://SERVER_ID" },
    { NULL, "hrobot://7", REGION "=fsn1", NULL, NULL, "root server" },
    { NULL, "hcloud://bm-7", REGION "=fsn1", NULL, NULL, "root server" },
    { NULL, "hcloud://7", HETZNER_PROVIDED_BY_KEY "=robot", "fsn1", NULL, "root server" },
    { NULL, "hcloud://7", "instance.hetzner.cloud/is-root-server=true", "fsn1", NULL, "root server" },
};

static json_object *set_scene(const Case *scene)
{
    assert_int_equal(g_mkdir_with_parents("class/dmi/id", 0700), 0);
    assert_true(
        g_file_set_contents("class/dmi/id/sys_vendor", scene->product ? "Hetzner\n" : "QEMU\n", -1, NULL));
    assert_true(g_file_set_contents("class/dmi/id/product_name", scene->product ?: "vServer", -1, NULL));
    assert_true(g_file_set_contents("class/dmi/id/product_serial", "42\n", -1, NULL));
    assert_true(g_setenv("HCLOUD_VOLUME_DEFAULT_LOCATION", scene->preset ?: "", TRUE));
    if (!scene->labels)
        return NULL;
    json_object *node = json_object_new_object();

    json_set_text(json_child(node, "spec"), "providerID", scene->provider_id);
    assert_int_equal(
        hetzner_add_labels(json_child(json_child(node, "metadata"), "labels"), scene->labels, NULL), 0);
    return node;
}

static void check(const Case *scene)
{
    g_autoptr(json_object) node = set_scene(scene);
    g_autoptr(GError) error = NULL;
    NodeInfo info = { 0 };

    if (driver_find("hetzner")->node->describe("node-1", node, &info, &error) < 0) {
        assert_contains(error->message, scene->answer);
        assert_null(scene->id);
        /* A cloud server that cannot serve must not pass for a node of another kind. */
        assert_int_equal(error->code,
                         text_equal(scene->product, "vServer") ? GRPC_UNAVAILABLE : GRPC_FAILED_PRECONDITION);
        return;
    }
    assert_string_equal(json_format(info.topology), scene->answer);
    assert_int_equal(info.max_volumes, 16);
    assert_text(info.id, scene->id);
    json_object_put(info.topology);
}

static void test_identity(void **state)
{
    sysfs_set_root(*state);
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        check(&cases[i]);
    assert_true(g_setenv("ENABLE_PROVIDED_BY_TOPOLOGY", "True", TRUE));
    check(&(Case){ NULL, "hcloud://7", REGION "=ash", NULL, "7",
                   "{\"" HETZNER_LOCATION_KEY "\":\"ash\",\"" HETZNER_PROVIDED_BY_KEY "\":\"cloud\"}" });
}

int main(void)
{
    const struct CMUnitTest tests[] = { scratch_test(test_identity) };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
