/* The causes that `doctor` and `smoke` read from the status of objects. */
#include "agent/doctor/rollout.h"
#include "agent/smoke/objects.h"
#include "lib/base/text.h"
#include "tests/unit/doctor_fixtures.h"

#define POD(phase, state)                                                                                    \
    "{'spec':{'nodeName':'n'},'status':{'phase':'" phase "','containerStatuses':[{'state':" state "}]}}"
#define WAITING(reason) POD("Pending", "{'waiting':{'reason':'" reason "'}}")
#define WARNING(kind, reason)                                                                                \
    "{'events':[{'type':'Warning','kind':'" kind "','reason':'" reason "','message':'said'}]}"
#define PV(mode, size) "{'spec':{'volumeMode':'" mode "','capacity':{'storage':'" size "'}}}"
#define TAKEN "{'spec':{'volumeMode':'Filesystem','claimRef':{'name':'other'}},'status':{'phase':'Released'}}"
#define STATIC "{'provisioner':'kubernetes.io/no-provisioner','volumeBindingMode':'WaitForFirstConsumer'}"
#define DYNAMIC "{'provisioner':'csi.example.com'}"
#define BOUND "{'status':{'phase':'Bound'}}"
#define ATTACHED "{'status':{'attached':true}}"
#define UNSCHEDULED "{'status':{'conditions':[{'type':'PodScheduled','message':'a taint'}]}}"
#define NO_STORAGE                                                                                           \
    "{'status':{'conditions':[{'type':'PodScheduled','message':'did not have enough free storage'}]}}"
#define POOL(mode)                                                                                           \
    "{'provisioner':'pool.diskwarden.io','parameters':{'pool':'fast'},'volumeBindingMode':'" mode "'}"
#define LATE POOL("WaitForFirstConsumer")
#define ROOM(class, size) "{'storageClassName':'" class "','capacity':'" size "'}"
#define AMPLE "[" ROOM("class", "1Gi") "]"
#define CHOSEN(labels)                                                                                       \
    "{'metadata':{'annotations':{'volume.kubernetes.io/selected-node':'n'},'labels':{" labels "}}}"
#define ROUTED CHOSEN("'pool.diskwarden.io/node':'n'")

enum {
    CLASS,
    VOLUMES,
    CLAIM,
    POD,
    REPORT,
    ATTACHMENT,
    CAPACITIES,
    PARTS
};

static const struct {
    const char *reason, *words, *parts[PARTS];
} causes[] = {
    { "no-volume", "has no PersistentVolume", { STATIC, "[]", NULL, UNSCHEDULED } },
    { "no-volume", "0 claimed, 1 released", { STATIC, "[" TAKEN "]" } },
    { "no-volume", "volume mode Block", { STATIC, "[" PV("Filesystem", "1Ti") "]" } },
    { "no-volume", "holds 1Gi", { STATIC, "[" PV("Block", "20Mi") "," PV("Filesystem", "1Ti") "]" } },
    { "unschedulable", "a taint", { STATIC, "[" PV("Block", "1Gi") "]", NULL, UNSCHEDULED } },
    { "unschedulable", "a taint", { STATIC, NULL, NULL, UNSCHEDULED } },
    { "unbound", "not bound", { NULL, "[" PV("Block", "1Gi") "]", NULL, UNSCHEDULED } },
    { "provisioning", "csi.example.com", { DYNAMIC, "[]", NULL, UNSCHEDULED } },
    { "provisioning",
      "said",
      { DYNAMIC, "[]", NULL, NULL, WARNING("PersistentVolumeClaim", "ProvisioningFailed") } },
    { "pod-refused", "said", { STATIC, "[]", NULL, NULL, WARNING("Job", "FailedCreate") } },
    { "no-pod", "no pod", { STATIC, NULL, BOUND } },
    { "mount", "said", { STATIC, NULL, BOUND, WAITING("ContainerCreating"), WARNING("Pod", "FailedMount") } },
    { "attach",
      "said",
      { DYNAMIC, NULL, BOUND, WAITING("ContainerCreating"), WARNING("Pod", "FailedAttachVolume") } },
    { "attach",
      "not answered",
      { DYNAMIC, NULL, BOUND, WAITING("ContainerCreating"), WARNING("Pod", "FailedMount"), "{}" } },
    { "attach",
      "node n: full",
      { DYNAMIC, NULL, BOUND, WAITING("ContainerCreating"), NULL,
        "{'status':{'attachError':{'message':'full'}}}" } },
    { "mount",
      "said",
      { DYNAMIC, NULL, BOUND, WAITING("ContainerCreating"), WARNING("Pod", "FailedMount"), ATTACHED } },
    { "not-started",
      "node n",
      { DYNAMIC, NULL, BOUND, WAITING("ContainerCreating"), WARNING("Pod", "FailedAttachVolume"),
        ATTACHED } },
    { "not-started", "node n", { STATIC, NULL, BOUND, WAITING("ContainerCreating") } },
    { "image",
      "ErrImagePull",
      { STATIC, NULL, BOUND, WAITING("ErrImagePull"), WARNING("Pod", "FailedMount") } },
    { "job-failed", "status 3", { STATIC, NULL, BOUND, POD("Failed", "{'terminated':{'exitCode':3}}") } },
    { "slow", "not finished", { STATIC, NULL, BOUND, POD("Running", "{'running':{}}") } },
    { "no-pool", "lacks the parameter pool", { "{'provisioner':'pool.diskwarden.io'}" } },
    { "no-pool", "no node has the pool fast", { LATE, [CAPACITIES] = "[" ROOM("other", "1Ti") "]" } },
    { "no-room", "is 20", { LATE, [CAPACITIES] = "[" ROOM("class", "20Mi") "," ROOM("class", "0") "]" } },
    { "no-room", "suits the pod", { LATE, [POD] = NO_STORAGE } },
    { "unschedulable", "a taint", { LATE, [POD] = UNSCHEDULED, [CAPACITIES] = AMPLE } },
    { "no-controller", "passed the claim on", { LATE, [CLAIM] = CHOSEN(""), [CAPACITIES] = AMPLE } },
    { "no-controller", "passed the claim on", { POOL("Immediate") } },
    { "provisioning",
      "agent on node n",
      { LATE, [CLAIM] = ROUTED, [CAPACITIES] = "[" ROOM("class", "0") "]" } },
    { "provisioning",
      "said",
      { LATE, [CLAIM] = ROUTED, [REPORT] = WARNING("PersistentVolumeClaim", "ProvisioningFailed") } },
};

static Trouble cause_of(json_object *const *parts)
{
    static const SmokeSpec spec = { .name = "run", .class = "class", .mode = "Block", .size = "1Gi" };
    SmokeFacts facts = { parts[CLASS], parts[VOLUMES],    parts[CLAIM],     NULL,
                         parts[POD],   parts[ATTACHMENT], parts[CAPACITIES] };

    return smoke_cause(&spec, &facts, parts[REPORT]);
}

static void release(json_object **parts)
{
    for (int i = 0; i < PARTS; i++)
        json_object_put(parts[i]);
}

static void test_each_cause(void **state G_GNUC_UNUSED)
{
    for (size_t i = 0; i < G_N_ELEMENTS(causes); i++) {
        json_object *parts[PARTS];

        for (int j = 0; j < PARTS; j++)
            parts[j] = parse(causes[i].parts[j]);
        g_auto(Trouble) trouble = cause_of(parts);

        if (!text_equal(trouble.reason, causes[i].reason) || !strstr(trouble.message, causes[i].words))
            fail_msg("case %zu: %s: %s", i, trouble.reason, trouble.message);
        release(parts);
    }
}

static void test_any_mix_has_a_cause_and_a_fix(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    for (int round = 0; round < 3000; round++) {
        json_object *parts[PARTS];

        for (int j = 0; j < PARTS; j++) {
            parts[j] = parse(causes[g_rand_int_range(random, 0, G_N_ELEMENTS(causes))].parts[j]);
            damage(random, parts[j]);
        }
        g_auto(Trouble) trouble = cause_of(parts);

        assert_true(trouble.reason && trouble.fix && *trouble.fix && !strstr(trouble.message, "(null)"));
        release(parts);
    }
}

static void test_the_claim_is_shaped_after_a_free_volume(void **state G_GNUC_UNUSED)
{
    g_autoptr(json_object) volumes = parse("[" TAKEN "," PV("Block", "1Gi") "," TAKEN "]");

    assert_ptr_equal(smoke_model(volumes, NULL), json_object_array_get_idx(volumes, 1));
    assert_ptr_equal(smoke_model(volumes, "Filesystem"), json_object_array_get_idx(volumes, 0));
}

static void test_a_rollout_is_done_only_when_every_pod_is_new_and_available(void **state G_GNUC_UNUSED)
{
    static const char *const keys[] = { "observedGeneration", "desiredNumberScheduled",
                                        "updatedNumberScheduled", "numberAvailable" };
    g_autoptr(GRand) random = unit_random();

    for (int round = 0; round < 1000; round++) {
        g_autoptr(json_object) set = parse("{'metadata':{'generation':2}}");
        int n[G_N_ELEMENTS(keys)];

        for (size_t i = 0; i < G_N_ELEMENTS(keys); i++)
            json_set_number(json_child(set, "status"), keys[i], n[i] = g_rand_int_range(random, 0, 3));
        g_auto(Trouble) trouble = trouble_of_rollout(set);

        assert_int_equal(!trouble.reason, n[0] == 2 && n[1] > 0 && MIN(n[2], n[3]) >= n[1]);
        assert_int_equal(!trouble.reason, !trouble.fix);
    }
}

static void test_a_deployment_is_done_only_when_no_old_pod_is_left(void **state G_GNUC_UNUSED)
{
    static const char *const keys[] = { "replicas", "updatedReplicas", "availableReplicas" };
    g_autoptr(GRand) random = unit_random();

    for (int round = 0; round < 300; round++) {
        g_autoptr(json_object) set = parse("{'kind':'Deployment','spec':{'replicas':2}}");
        int n[G_N_ELEMENTS(keys)];

        for (size_t i = 0; i < G_N_ELEMENTS(keys); i++)
            json_set_number(json_child(set, "status"), keys[i], n[i] = g_rand_int_range(random, 1, 4));
        g_auto(Trouble) trouble = trouble_of_rollout(set);

        assert_int_equal(!trouble.reason, n[0] <= n[1] && MIN(n[1], n[2]) >= 2);
    }
}

/* Any one of these may be all that tells somebody's volume from the test's own. */
static void test_a_volume_is_the_tests_own_only_with_every_sign(void **state G_GNUC_UNUSED)
{
    g_autoptr(json_object) claim = parse("{'metadata':{'name':'" SMOKE_PREFIX
                                         "1','uid':'u1','labels':{'" SMOKE_LABEL "':'" SMOKE_PREFIX "1'}}}");
    g_autoptr(json_object) own =
        parse("{'metadata':{'name':'pvc-u1','annotations':{'pv.kubernetes.io/provisioned-by':'d'}},"
              "'spec':{'csi':{'driver':'d'},'claimRef':{'uid':'u1'}}}");
    g_autoptr(GRand) random = unit_random();

    for (int round = 0; round < 1000; round++) {
        g_autoptr(json_object) pv = json_copy(own);
        g_autoptr(json_object) other = json_copy(claim);

        damage(random, pv);
        damage(random, other);
        assert_int_equal(smoke_owns_volume(other, pv),
                         json_object_equal(pv, own) && json_object_equal(other, claim));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_cause),
        cmocka_unit_test(test_any_mix_has_a_cause_and_a_fix),
        cmocka_unit_test(test_the_claim_is_shaped_after_a_free_volume),
        cmocka_unit_test(test_a_rollout_is_done_only_when_every_pod_is_new_and_available),
        cmocka_unit_test(test_a_deployment_is_done_only_when_no_old_pod_is_left),
        cmocka_unit_test(test_a_volume_is_the_tests_own_only_with_every_sign),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
