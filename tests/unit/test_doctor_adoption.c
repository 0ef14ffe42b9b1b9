/* What `doctor --backend` makes of a driver's objects. */
#include "agent/doctor/adoption.h"
#include "lib/base/text.h"
#include "tests/unit/doctor_fixtures.h"

#define PV(csi, rest) "{'spec':{'csi':{" csi "}" rest "}}"
#define PINNED(key)                                                                                          \
    PV("", ",'nodeAffinity':{'required':{'nodeSelectorTerms':[{'matchExpressions':[{'key':'" key "'}]}]}}")
#define CLASS(parameters) "{'parameters':{" parameters "}}"
#define NODE(labels) "{'metadata':{'labels':{" labels "}}}"
#define POD(container) "{'spec':{'containers':[{'name':'first'},{" container "}]}}"

static const struct {
    const char *backend;
    bool (*judge)(const Adoption *adoption, json_object *object);
    const char *object, *status, *words;
} cases[] = {
    { "truenas", adoption_judge_driver, "{'spec':{'attachRequired':true}}" },
    { "truenas", adoption_judge_driver, "{'spec':{'attachRequired':false}}", "fail", "attachRequired" },
    { "truenas", adoption_judge_driver,
      "{'spec':{'attachRequired':true,'volumeLifecycleModes':['Ephemeral']}}", "warn", "inline" },
    { "proxmox", adoption_judge_driver, "{'spec':{'attachRequired':true,'storageCapacity':true}}" },
    { "hetzner", adoption_judge_driver, "{'spec':{'attachRequired':true,'storageCapacity':true}}", "warn",
      "Pending" },
    { "truenas", adoption_judge_class, CLASS("'fsType':'EXT4'") },
    { "truenas", adoption_judge_class, CLASS("'fsType':'vfat'"), "fail", "vfat" },
    { "truenas", adoption_judge_class, CLASS("'fsType':'btrfs'") },
    { "hetzner", adoption_judge_class, CLASS("'csi.storage.k8s.io/fstype':'ntfs'"), "fail", "ntfs" },
    { "proxmox", adoption_judge_class, CLASS("'storage':'a','replicate':'False'") },
    { "proxmox", adoption_judge_class, CLASS("'storage':'a','replicate':'true'"), "fail", "replicate" },
    { "proxmox", adoption_judge_class, CLASS("'storage':'a','cache':'fast'"), "fail", "cache must be" },
    { "proxmox", adoption_judge_class, CLASS(""), "fail", "parameter storage" },
    { "hetzner", adoption_judge_class, "{'allowedTopologies':[{'matchLabelExpressions':[{'key':'rack'}]}]}",
      "warn", "rack" },
    { "truenas", adoption_judge_volume,
      PV("'fsType':'xfs','volumeAttributes':{'node_attach_driver':'iscsi'}", "") },
    { "truenas", adoption_judge_volume, PV("'volumeAttributes':{'node_attach_driver':'nfs'}", ""), "fail",
      "nfs" },
    { "truenas", adoption_judge_volume, PV("'fsType':'vfat'", ""), "warn", "vfat" },
    { "truenas", adoption_judge_volume, PV("'fsType':'vfat'", ",'volumeMode':'Block'") },
    { "truenas", adoption_judge_volume, PV("", ",'accessModes':['ReadWriteMany']"), "fail", "many nodes" },
    { "proxmox", adoption_judge_volume, PV("'volumeAttributes':{'replicate':'0'}", "") },
    { "proxmox", adoption_judge_volume, PV("'volumeAttributes':{'replicate':'1'}", ""), "fail", "replicate" },
    { "proxmox", adoption_judge_volume, PV("", ",'volumeAttributesClassName':'fast'"), "warn",
      "VolumeAttributesClass" },
    { "hetzner", adoption_judge_volume, PINNED("csi.hetzner.cloud/location") },
    { "proxmox", adoption_judge_volume, PINNED("csi.hetzner.cloud/location"), "warn", "location" },
    { "hetzner", adoption_judge_node, NODE("'topology.kubernetes.io/region':'fsn1'") },
    { "proxmox", adoption_judge_node, NODE("'topology.kubernetes.io/region':'a'"), "warn", "zone" },
    { "proxmox", adoption_judge_node,
      NODE("'topology.kubernetes.io/region':'a','topology.proxmox.sinextra.dev/node':'b'") },
};

/* Returns the findings. */
static json_object *judge(size_t index, json_object *object)
{
    g_autoptr(json_object) report = json_object_new_object();
    Checks checks = { report, true };
    bool sound = cases[index].judge(&(Adoption){ &checks, driver_find(cases[index].backend), "d" }, object);

    assert_int_equal(sound, json_length(json_at(report, "checks")) == 0);
    return json_object_get(json_list(report, "checks"));
}

static void test_each_finding(void **state G_GNUC_UNUSED)
{
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(json_object) object = parse(cases[i].object);
        g_autoptr(json_object) found = judge(i, object);
        json_object *first = json_object_array_get_idx(found, 0);

        if (json_length(found) != (cases[i].status != NULL) ||
            !text_equal(json_text(first, "status"), cases[i].status) ||
            (first && !strstr(json_text(first, "message"), cases[i].words)))
            fail_msg("case %zu: %s", i, json_format(found));
    }
}

static void test_any_object_is_judged_in_words(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    for (int round = 0; round < 3000; round++) {
        g_autoptr(json_object) object = parse(cases[g_rand_int_range(random, 0, G_N_ELEMENTS(cases))].object);

        damage(random, object);
        g_autoptr(json_object) found = judge(g_rand_int_range(random, 0, G_N_ELEMENTS(cases)), object);

        assert_null(strstr(json_format(found), "(null)"));
    }
}

static void test_a_pod_counts_only_for_the_name_that_it_serves(void **state G_GNUC_UNUSED)
{
    static const struct {
        const char *backend, *driver, *pod;
        PodRole role;
    } pods[] = {
        { "truenas", "old", POD("'args':['--csi-name=old']"), POD_OF_OLD_DRIVER },
        { "truenas", "old", POD("'args':['--csi-name=old-nfs']") },
        { "truenas", "old", POD("'args':['--kubelet-registration-path=/k/plugins/old/csi.sock']"),
          POD_OF_OLD_DRIVER },
        { "truenas", "old", POD("'args':['--kubelet-registration-path=/k/plugins/older/csi.sock']") },
        { "truenas", "old", POD("'args':['controller','--driver-name=old']"), POD_OF_OUR_CONTROLLER },
        { "proxmox", "old", POD("'image':'h/s/proxmox-csi-controller:v0.8.2'"), POD_OF_OLD_DRIVER },
        { "proxmox", "new", POD("'image':'h/s/proxmox-csi-controller:v0.8.2'") },
        { "hetzner", "old", POD("'image':'h/hcloud-csi-driver:v2'"), POD_OF_OLD_DRIVER },
        { "hetzner", "old",
          "{'spec':{'containers':[{'image':'h/hcloud-csi-driver'}]},'status':{'phase':'Failed'}}" },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(pods); i++) {
        g_autoptr(json_object) pod = parse(pods[i].pod);
        Driver driver = *driver_find(pods[i].backend);

        driver.csi_name = "old";
        if (adoption_pod_role(&(Adoption){ NULL, &driver, pods[i].driver }, pod) != pods[i].role)
            fail_msg("case %zu", i);
    }
}

static void test_the_secrets_of_controllers_are_not_those_of_the_kubelet(void **state G_GNUC_UNUSED)
{
    g_autoptr(GHashTable) secrets = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(json_object) pv = parse(PV("'controllerPublishSecretRef':{'namespace':'n','name':'a'},"
                                         "'nodeStageSecretRef':{'namespace':'n','name':'chap'}",
                                         ""));
    g_autoptr(json_object) class = parse(CLASS("'csi.storage.k8s.io/provisioner-secret-name':'b',"
                                               "'csi.storage.k8s.io/provisioner-secret-namespace':'m',"
                                               "'csi.storage.k8s.io/node-stage-secret-name':'chap'"));

    adoption_controller_secrets(pv, secrets);
    adoption_controller_secrets(class, secrets);
    assert_int_equal(g_hash_table_size(secrets), 2);
    assert_true(g_hash_table_contains(secrets, "n/a") && g_hash_table_contains(secrets, "m/b"));
}

static void test_only_a_label_that_is_there_can_contradict(void **state G_GNUC_UNUSED)
{
    g_autoptr(json_object) pv = parse(PV("", ",'nodeAffinity':{'required':{'nodeSelectorTerms':["
                                             "{'matchExpressions':[{'key':'r','operator':'In','values':['a']}"
                                             ",{'key':'z','operator':'In','values':['1']}]},"
                                             "{'matchExpressions':[{'key':'r','operator':'In','values':['b','"
                                             "c']},{'key':'z','operator':'Exists'}]}]}}"));
    static const struct {
        const char *labels;
        bool allowed;
    } places[] = {
        { "{'r':'a','z':'1'}", true }, { "{'r':'a','z':'2'}" }, { "{'r':'c','z':'2'}", true },
        { "{'r':'a'}", true },         { "{'r':'d'}" },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(places); i++) {
        g_autoptr(json_object) labels = parse(places[i].labels);

        assert_int_equal(adoption_allows(pv, labels), places[i].allowed);
        assert_true(adoption_allows(NULL, labels));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_finding),
        cmocka_unit_test(test_any_object_is_judged_in_words),
        cmocka_unit_test(test_only_a_label_that_is_there_can_contradict),
        cmocka_unit_test(test_a_pod_counts_only_for_the_name_that_it_serves),
        cmocka_unit_test(test_the_secrets_of_controllers_are_not_those_of_the_kubelet),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
