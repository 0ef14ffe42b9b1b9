/* The controller's decisions. Those that destroy are walked through every combination of their facts. */
#include "lib/base/text.h"
#include "provisioner/control/plan.h"
#include "tests/unit/control_fixtures.h"

/* Takes the next digit of a number that counts through all combinations. */
#define NEXT(rest, ...)                                                                                      \
    choose((rest), (const char *[]){ __VA_ARGS__ }, G_N_ELEMENTS(((const char *[]){ __VA_ARGS__ })))

static const char *choose(unsigned *rest, const char *const *choices, unsigned count)
{
    const char *choice = choices[*rest % count];

    *rest /= count;
    return choice;
}

static void test_an_attempt_is_settled_only_if_no_pv_has_had_its_volume(void **state G_GNUC_UNUSED)
{
    unsigned seen[CLAIM_RELEASE + 1] = { 0 };

    for (unsigned number = 0;; number++) {
        unsigned rest = number;
        g_autoptr(json_object) claim = parse("{metadata: {uid: u, name: c}, spec: {}}");
        g_autoptr(json_object) class =
            parse(NEXT(&rest, NULL, "{provisioner: d, metadata: {uid: k}}",
                       "{provisioner: d, metadata: {uid: k}, volumeBindingMode: WaitForFirstConsumer}"));
        g_autoptr(json_object) pv =
            parse(NEXT(&rest, NULL, "{spec: {csi: {driver: d}}}", "{spec: {csi: {driver: other}}}"));
        const char *owner = NEXT(&rest, NULL, "d", "other"), *bound = NEXT(&rest, NULL, "pvc-u", "static");
        const char *node = NEXT(&rest, NULL, "n"), *deleted = NEXT(&rest, NULL, "now");
        const char *asked = NEXT(&rest, NULL, "d k Delete", "d k Delete n", "d old Delete", "d old Retain",
                                 "d k Delete *", "d *k *Retain n", "dd k");
        const char *phase = NEXT(&rest, "Pending", "Bound", "Lost");
        bool held = NEXT(&rest, NULL, "yes");

        if (rest)
            break;
        object_annotate(claim, STORAGE_PROVISIONER, owner);
        object_annotate(claim, SELECTED_NODE, node);
        object_annotate(claim, PROVISIONING, asked);
        object_set_finalizer(claim, PROVISIONING, held);
        json_set_text(json_at(claim, "metadata"), "deletionTimestamp", deleted);
        json_set_text(json_at(claim, "spec"), "volumeName", bound);
        json_set_text(json_child(claim, "status"), "phase", phase);
        ClaimStep step = claim_decide("d", claim, class, node, pv);
        bool published = pv ? pv_is_of(pv, "d") : text_equal(bound, "pvc-u") && !text_equal(phase, "Pending");
        bool ours = asked ? !text_equal(asked, "dd k") : held && text_equal(owner, "d");
        ClaimStep elsewhere = claim_decide_elsewhere("d", claim, step);

        seen[step]++;
        seen[elsewhere] += elsewhere == CLAIM_HAND_ON;
        assert_int_equal(step == CLAIM_RELEASE, ours && published);
        /* A node that is not the selected one makes nothing, and does not sit on its mark. */
        assert_true(elsewhere != CLAIM_CREATE && elsewhere != CLAIM_MOVE && step != CLAIM_HAND_ON);
        assert_int_equal(elsewhere != CLAIM_WAIT, ours);
        if (step == CLAIM_SETTLE || step == CLAIM_MOVE) {
            bool given_up =
                !pv && text_equal(owner, "d") && (!bound || (deleted && text_equal(bound, "pvc-u")));

            assert_true(ours && !published);
            assert_string_equal(claim_found_policy("d", claim, class, pv),
                                asked && strstr(asked, "Delete") && given_up ? "Delete" : "Retain");
            json_set_text(class ?: (class = json_object_new_object()), "reclaimPolicy", "Retain");
            assert_string_equal(claim_found_policy("d", claim, class, pv), "Retain");
        }
        /* Our finalizer never keeps a claim that has no more use for it. */
        if (ours && (deleted || bound || pv))
            assert_true(step == CLAIM_SETTLE || step == CLAIM_RELEASE);
        if (step != CLAIM_CREATE && step != CLAIM_MOVE)
            continue;
        assert_true(text_equal(owner, "d") && !deleted && !bound && !pv);
        assert_true(node || !json_at(class, "volumeBindingMode"));
        if (ours && class)
            assert_int_equal(step == CLAIM_CREATE, text_equal(asked, node ? "d k Delete n" : "d k Delete"));
    }
    for (size_t i = 0; i < G_N_ELEMENTS(seen); i++)
        assert_true(seen[i] > 0);
}

static void test_a_volume_is_destroyed_only_if_its_pv_is_released_under_delete(void **state G_GNUC_UNUSED)
{
    for (unsigned number = 0;; number++) {
        unsigned rest = number;
        g_autoptr(json_object) pv = parse("{metadata: {name: v}}");
        json_object *spec = json_child(pv, "spec");
        const char *driver = NEXT(&rest, NULL, "d", "other"), *maker = NEXT(&rest, NULL, "d", "other");
        const char *policy = NEXT(&rest, NULL, "Delete", "Retain", "Recycle"), *uid = NEXT(&rest, NULL, "u");
        const char *phase = NEXT(&rest, NULL, "Pending", "Available", "Bound", "Released", "Failed");
        const char *deleted = NEXT(&rest, NULL, "now");
        bool held = NEXT(&rest, NULL, "yes");

        if (rest)
            break;
        json_set_text(json_child(spec, "csi"), "driver", driver);
        json_set_text(json_child(spec, "claimRef"), "uid", uid);
        json_set_text(spec, "persistentVolumeReclaimPolicy", policy);
        json_set_text(json_child(pv, "status"), "phase", phase);
        object_annotate(pv, PROVISIONED_BY, maker);
        object_set_finalizer(pv, PV_FINALIZER, held);
        json_set_text(json_at(pv, "metadata"), "deletionTimestamp", deleted);
        ReclaimStep step = reclaim_decide("d", pv);
        bool ours = text_equal(driver, "d") && !text_equal(maker, "other"),
             deletes = text_equal(policy, "Delete");

        assert_int_equal(step == RECLAIM_DESTROY,
                         ours && deletes && uid && text_equal(phase, "Released") && (held || !deleted));
        assert_true(ours || step == RECLAIM_WAIT);
        if (ours && held && !deletes)
            assert_int_equal(step, RECLAIM_UNPROTECT);
        if (step == RECLAIM_PROTECT || step == RECLAIM_UNPROTECT) {
            object_set_finalizer(pv, PV_FINALIZER, step == RECLAIM_PROTECT);
            assert_int_equal(reclaim_decide("d", pv), RECLAIM_WAIT);
        }
    }
}

static void test_two_released_pvs_of_one_volume_do_not_wait_for_each_other(void **state G_GNUC_UNUSED)
{
    g_autoptr(json_object) twins = parse(
        "[{metadata: {name: a}, spec: &s {csi: {driver: d}, claimRef: {uid: u}, "
        "persistentVolumeReclaimPolicy: "
        "Delete}, status: {phase: Released}}, {metadata: {name: b}, spec: *s, status: {phase: Released}}]");
    json_object *first = json_object_array_get_idx(twins, 0), *second = json_object_array_get_idx(twins, 1);
    g_autoptr(json_object) namesake = parse("{metadata: {name: c, uid: newer}}");

    assert_null(reclaim_obstacle("d", first, namesake, NULL, twins));
    json_set_text(json_at(second, "status"), "phase", "Bound");
    g_autofree char *obstacle = reclaim_obstacle("d", first, NULL, NULL, twins);

    assert_non_null(strstr(obstacle, "PV b names the same volume"));
}

static void
test_a_volume_gets_a_second_pv_only_if_the_first_is_released_and_retained(void **state G_GNUC_UNUSED)
{
    for (unsigned number = 0;; number++) {
        unsigned rest = number;
        g_autoptr(json_object) twins = parse("[{metadata: {name: own}}]");
        json_object *twin = json_append(twins);
        const char *policy = NEXT(&rest, "Retain", "Delete");
        const char *phase = NEXT(&rest, "Released", "Pending", "Available", "Bound", "Failed");

        if (rest)
            break;
        json_set_text(json_child(twin, "spec"), "persistentVolumeReclaimPolicy", policy);
        json_set_text(json_child(twin, "status"), "phase", phase);
        json_set_text(json_child(twin, "metadata"), "name", "twin");
        json_set_text(json_child(json_at(twin, "spec"), "csi"), "volumeHandle", "h");
        assert_int_equal(claim_check_rivals("own", twins, NULL), number == 0 ? 0 : -1);
    }
}

static void test_a_snapshot_is_destroyed_only_if_it_is_given_up_under_delete(void **state G_GNUC_UNUSED)
{
    for (unsigned number = 0;; number++) {
        unsigned rest = number;
        g_autoptr(json_object) content = parse("{metadata: {name: c}}");
        json_object *spec = json_child(content, "spec"), *status = json_child(content, "status");
        const char *driver = NEXT(&rest, "d", "other"), *policy = NEXT(&rest, NULL, "Delete", "Retain");
        const char *source = NEXT(&rest, "volumeHandle", "snapshotHandle"), *uid = NEXT(&rest, NULL, "u");
        const char *handle = NEXT(&rest, NULL, "h"), *deleted = NEXT(&rest, NULL, "now");
        const char *told = NEXT(&rest, NULL, "yes"), *creating = NEXT(&rest, NULL, "yes");
        bool held = NEXT(&rest, NULL, "yes"), ready = NEXT(&rest, NULL, "yes");

        if (rest)
            break;
        json_set_text(spec, "driver", driver);
        json_set_text(spec, "deletionPolicy", policy);
        json_set_text(json_child(spec, "source"), source, "s");
        json_set_text(json_child(spec, "volumeSnapshotRef"), "uid", uid);
        json_set_text(status, "snapshotHandle", handle);
        json_set_flag(status, "readyToUse", ready);
        object_annotate(content, SNAPSHOT_BEING_DELETED, told);
        object_annotate(content, SNAPSHOT_BEING_CREATED, creating);
        object_set_finalizer(content, CONTENT_FINALIZER, held);
        json_set_text(json_at(content, "metadata"), "deletionTimestamp", deleted);
        ContentStep step = content_decide("d", content);
        bool imported = text_equal(source, "snapshotHandle");
        bool goes = text_equal(driver, "d") && deleted && held && (told || (imported && !uid));

        assert_int_equal(step >= CONTENT_DESTROY, goes);
        assert_int_equal(step == CONTENT_DESTROY, goes && handle && text_equal(policy, "Delete"));
        assert_int_equal(step == CONTENT_DISCARD,
                         goes && !handle && !imported && uid && text_equal(policy, "Delete"));
        if (step == CONTENT_CREATE)
            assert_true(!imported && !ready && (held || !deleted));
    }
}

static void test_an_attachment_is_served_until_it_is_attached_and_ours(void **state G_GNUC_UNUSED)
{
    static const struct {
        const char *metadata, *status;
        bool lost;
        AttachmentStep step;
    } cases[] = {
        { "", "", false, ATTACHMENT_ATTACH },
        { "", "attached: true", false, ATTACHMENT_ATTACH },
        { "finalizers: [external-attacher/a-b]", "attached: true", false, ATTACHMENT_WAIT },
        { "finalizers: [external-attacher/a-b]", "attached: true", true, ATTACHMENT_ATTACH },
        { "finalizers: [external-attacher/a-b]", "attached: true, attachError: {}", false,
          ATTACHMENT_ATTACH },
        { "finalizers: [external-attacher/a-b], deletionTimestamp: t", "", true, ATTACHMENT_DETACH },
        { "finalizers: [other], deletionTimestamp: t", "attached: true", true, ATTACHMENT_WAIT },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *text = g_strdup_printf("{metadata: {%s}, spec: {attacher: a.b}, status: {%s}}",
                                                cases[i].metadata, cases[i].status);
        g_autoptr(json_object) attachment = parse(text);

        assert_int_equal(attachment_decide("a.b", attachment, cases[i].lost), cases[i].step);
        assert_int_equal(attachment_decide("other", attachment, cases[i].lost), ATTACHMENT_WAIT);
    }
}

static void test_growth_follows_the_request_unless_an_attempt_is_open(void **state G_GNUC_UNUSED)
{
    /* The claim has 10 and was allotted 30. A target of 0 is no expansion. */
    static const struct {
        unsigned request, pv;
        const char *state, *condition;
        uint64_t target;
    } cases[] = {
        { 10, 10, "", "None", 0 },
        { 20, 10, "", "None", 20 },
        { 20, 25, "", "None", 20 },
        { 20, 10, RESIZE_IN_PROGRESS, "Resizing", 30 },
        { 40, 10, RESIZE_IN_PROGRESS, "Resizing", 30 },
        { 30, 30, RESIZE_IN_PROGRESS, "Resizing", 30 },
        { 20, 10, RESIZE_IN_PROGRESS, RESIZE_ERROR, 20 },
        { 20, 10, "ControllerResizeInfeasible", RESIZE_ERROR, 20 },
        { 40, 30, "NodeResizePending", RESIZE_NODE_PENDING, 0 },
        { 40, 30, "NodeResizeInProgress", "None", 0 },
        { 30, 30, "NodeResizeInfeasible", "None", 0 },
        { 40, 30, "NodeResizeInfeasible", "None", 40 },
        { 30, 30, "", RESIZE_NODE_PENDING, 0 },
        { 40, 30, "", RESIZE_NODE_PENDING, 40 },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *text = g_strdup_printf(
            "{claim: {metadata: {uid: u}, spec: {resources: {requests: {storage: '%u'}}}, status: {phase: "
            "Bound, "
            "capacity: {storage: '10'}, allocatedResources: {storage: '30'}, allocatedResourceStatuses: "
            "{storage: '%s'}, conditions: [{type: %s}]}},"
            "pv: {spec: {csi: {driver: d}, claimRef: {uid: u}, capacity: {storage: '%u'}}}}",
            cases[i].request, cases[i].state, cases[i].condition, cases[i].pv);
        g_autoptr(json_object) both = parse(text);
        json_object *claim = json_at(both, "claim"), *pv = json_at(both, "pv");
        uint64_t target = 0;

        assert_int_equal(resize_decide("d", claim, pv, &target),
                         cases[i].target ? RESIZE_EXPAND : RESIZE_WAIT);
        assert_int_equal(target, cases[i].target);
        assert_int_equal(resize_decide("other", claim, pv, &target), RESIZE_WAIT);
        json_set_text(json_at(pv, "spec", "claimRef"), "uid", "earlier");
        assert_int_equal(resize_decide("d", claim, pv, &target), RESIZE_WAIT);
    }
}

static json_object *random_value(GRand *random, int depth)
{
    if (depth < 3 && g_rand_int_range(random, 0, 3) == 0)
        return g_rand_boolean(random) ? json_object_new_array()
                                      : json_object_new_int(g_rand_int_range(random, 0, 2));
    json_object *object = json_object_new_object();

    for (char key[] = "a"; depth > 0 && *key < 'd'; key[0]++)
        if (g_rand_boolean(random))
            json_set(object, key, random_value(random, depth - 1));
    return object;
}

/* RFC 7386. */
static void merge(json_object *object, json_object *patch)
{
    json_object_object_foreach (patch, key, value) {
        if (!value)
            json_unset(object, key);
        else if (json_object_is_type(value, json_type_object))
            merge(json_child(object, key), value);
        else
            json_set(object, key, json_copy(value));
    }
}

static void test_a_difference_patches_one_object_into_the_other(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    for (int round = 0; round < 2000; round++) {
        g_autoptr(json_object) before = random_value(random, 3), after = random_value(random, 3);
        g_autoptr(json_object) patch = json_difference(before, after);

        assert_int_equal(patch == NULL, json_object_equal(before, after));
        if (patch)
            merge(before, patch);
        assert_true(json_object_equal(before, after));
    }
}

static void test_a_mark_remembers_that_attempts_have_differed(void **state G_GNUC_UNUSED)
{
    for (unsigned number = 0; number < 6 * 6 * 6; number++) {
        g_autoptr(json_object) claim = parse("{metadata: {uid: u}}");
        const char *first_class = NULL, *first_place = NULL, *last_class = NULL, *last_place = NULL;
        bool moved = false, changed = false;
        unsigned rest = number;

        object_annotate(claim, STORAGE_PROVISIONER, "d");
        for (int attempt = 0; attempt < 3; attempt++) {
            const char *uid = NEXT(&rest, "k", "l"), *place = NEXT(&rest, NULL, "n", "m");
            g_autoptr(json_object) class = parse("{provisioner: d}");

            json_set_text(json_child(class, "metadata"), "uid", uid);
            first_class = first_class ?: uid;
            first_place = attempt == 0 ? place : first_place;
            changed |= !text_equal(uid, first_class);
            moved |= changed || g_strcmp0(place, first_place) != 0;
            assert_int_equal(claim_decide("d", claim, class, place, NULL), moved ? CLAIM_MOVE : CLAIM_CREATE);
            assert_int_equal(claim_repeats_attempt("d", claim, class, place),
                             text_equal(uid, last_class) && g_strcmp0(place, last_place) == 0);
            last_class = uid;
            last_place = place;
            g_autofree char *fingerprint = claim_fingerprint("d", claim, class, place);

            object_annotate(claim, PROVISIONING, fingerprint);
            object_set_finalizer(claim, PROVISIONING, true);
            assert_int_equal(claim_has_moved(claim), moved);
            assert_int_equal(claim_has_changed_class(claim), changed);
            assert_int_equal(claim_was_tried_with(claim, class), !changed);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_an_attempt_is_settled_only_if_no_pv_has_had_its_volume),
        cmocka_unit_test(test_a_mark_remembers_that_attempts_have_differed),
        cmocka_unit_test(test_a_volume_is_destroyed_only_if_its_pv_is_released_under_delete),
        cmocka_unit_test(test_two_released_pvs_of_one_volume_do_not_wait_for_each_other),
        cmocka_unit_test(test_a_volume_gets_a_second_pv_only_if_the_first_is_released_and_retained),
        cmocka_unit_test(test_a_snapshot_is_destroyed_only_if_it_is_given_up_under_delete),
        cmocka_unit_test(test_an_attachment_is_served_until_it_is_attached_and_ours),
        cmocka_unit_test(test_growth_follows_the_request_unless_an_attempt_is_open),
        cmocka_unit_test(test_a_difference_patches_one_object_into_the_other),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
