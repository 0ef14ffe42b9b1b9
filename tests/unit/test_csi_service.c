/* What stands between the socket and a back end: messages, checks, locks, requests and pages. */
#include "tests/unit/harness.h"

#include "provisioner/csi/grpc/controller.h"
#include "provisioner/csi/grpc/message.h"

static Csi__V1__VolumeCapability *capability(Call *call, const char *fs_type, int mode)
{
    Csi__V1__VolumeCapability *result = csi_new(call, &csi__v1__volume_capability__descriptor);

    result->access_mode = csi_new(call, &csi__v1__access_mode__descriptor);
    result->access_mode->mode = mode;
    if (fs_type) {
        result->mount = csi_new(call, &csi__v1__mount_volume__descriptor);
        result->mount->fs_type = csi_text(call, fs_type);
    } else {
        result->block = csi_new(call, &csi__v1__empty__descriptor);
    }
    return result;
}

static GBytes *random_request(Call *call, GRand *random, json_object *map)
{
    Csi__V1__NodeStageVolumeRequest request = CSI__V1__NODE_STAGE_VOLUME_REQUEST__INIT;

    for (int left = g_rand_int_range(random, 0, 4); left > 0; left--) {
        g_autofree char *key = g_strdup_printf("key %d", left), *value = random_text(random, 10);

        json_set_text(map, key, value);
    }
    request.volume_id = call_keep(call, random_text(random, 10), g_free);
    request.volume_capability = capability(call, "xfs", 1);
    csi_set_map(call, &request, secrets, map);
    return csi_pack(call, &request.base);
}

static Csi__V1__NodeStageVolumeRequest *unpack(Call *call, const void *bytes, size_t length)
{
    return (void *)csi_unpack(call, &csi__v1__node_stage_volume_request__descriptor, bytes, length, NULL);
}

static void test_any_text_is_sent_as_utf8(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    for (int round = 0; round < 2000; round++) {
        g_autoptr(Call) call = call_new(0);
        g_autoptr(json_object) sent = json_object_new_object();
        g_autoptr(GBytes) bytes = random_request(call, random, sent);
        Csi__V1__NodeStageVolumeRequest *got =
            unpack(call, g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes));

        assert_non_null(got);
        assert_int_equal(got->n_secrets, json_object_object_length(sent));
        json_object_object_foreach (sent, key, value)
            assert_text(g_utf8_make_valid(json_as_text(value), -1),
                        json_text(csi_map(call, got, secrets), key));
    }
}

static void test_a_damaged_request_is_refused_or_sound(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();
    int accepted = 0;

    for (int round = 0; round < 20000; round++) {
        g_autoptr(Call) call = call_new(0);
        g_autoptr(json_object) map = json_object_new_object();
        size_t length;
        g_autofree uint8_t *bytes = g_bytes_unref_to_data(random_request(call, random, map), &length);

        bytes[g_rand_int_range(random, 0, (gint32)length)] = g_rand_int(random);
        Csi__V1__NodeStageVolumeRequest *got = unpack(call, bytes, length);

        accepted += got != NULL;
        assert_true(!got || g_utf8_validate(got->volume_id, -1, NULL));
        for (size_t i = 0; got && i < got->n_secrets; i++)
            assert_true(g_utf8_validate(got->secrets[i]->value, -1, NULL));
    }
    assert_in_range(accepted, 1000, 19000);
}

static void test_a_nul_is_found_at_any_depth(void **state G_GNUC_UNUSED)
{
    g_autoptr(Call) call = call_new(0);

    assert_non_null(unpack(call, "\042\006\022\004\012\002ab", 8));
    assert_null(unpack(call, "\042\006\022\004\012\002a\0", 8));
    /* After an unknown field of each wire type. */
    assert_non_null(unpack(call, "\170\200\001\171abcdefgh\175abcd\172\001\0\012\001a", 23));
    assert_null(unpack(call, "\170\200\001\171abcdefgh\175abcd\172\001\0\012\001\0", 23));
}

static void test_capabilities(void **state G_GNUC_UNUSED)
{
    g_autoptr(Call) call = call_new(0);
    Csi__V1__VolumeCapability *odd = capability(call, "", 1);

    for (int mode = -1; mode < 10; mode++) {
        bool single = mode == 1 || mode == 2 || mode == 6 || mode == 7;

        assert_int_equal(capability_check(csi_capability(call, capability(call, NULL, mode)), NULL) == 0,
                         single);
        assert_int_equal(access_spans_nodes(csi_capability(call, capability(call, "ext4", mode))->mode),
                         mode >= 3 && mode <= 5);
    }
    assert_int_equal(capability_check(NULL, NULL), -1);
    odd->block = csi_new(call, &csi__v1__empty__descriptor);
    assert_int_equal(capability_check(csi_capability(call, odd), NULL), -1);
}

static void test_driver_names(void **state G_GNUC_UNUSED)
{
    static const char *const bad[] = { "", ".a", "a-", "a/b", "../a", "a b", "a_b", "é" };
    g_autofree char *longest = g_strnfill(64, 'a');

    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++)
        assert_int_equal(csi_check_driver_name(bad[i], NULL), -1);
    assert_int_equal(csi_check_driver_name(longest, NULL), -1);
    assert_int_equal(csi_check_driver_name(longest + 1, NULL), 0);
    assert_int_equal(csi_check_driver_name("org.democratic-csi.iscsi", NULL), 0);
}

static RemoteVolume *describe_request(void *self G_GNUC_UNUSED, Call *call G_GNUC_UNUSED,
                                      const CreateRequest *request, GError **error G_GNUC_UNUSED)
{
    RemoteVolume *volume = g_new0(RemoteVolume, 1);

    volume->handle = g_strdup_printf("%d %s %s", request->block, request->fs_type ?: "-",
                                     json_format(request->topologies));
    return volume;
}

static int count_change(void *count, Call *call G_GNUC_UNUSED, const char *handle G_GNUC_UNUSED,
                        GError **error G_GNUC_UNUSED)
{
    ++*(int *)count;
    return 0;
}

static void assert_refused(bool done, GError **error, GrpcStatus status, const char *part)
{
    assert_false(done);
    assert_true(g_error_matches(*error, GRPC_ERROR, status));
    assert_contains((*error)->message, part);
    g_clear_error(error);
}

/* The driver lacks the other operations, so a request that got past its check would crash. */
static void test_a_caller_in_this_process_has_its_requests_checked(void **state G_GNUC_UNUSED)
{
    g_autoptr(json_object) encrypted = json_tokener_parse("{\"encrypted\":\"true\"}");
    const VolumeCapability ext4 = { ACCESS_SINGLE_NODE_WRITER, .mount = true, "ext4" },
                           xfs = { ACCESS_SINGLE_NODE_WRITER, .mount = true, "xfs" },
                           shared = { ACCESS_MULTI_NODE_MULTI_WRITER, .block = true };
    const struct {
        const char *complaint;
        CreateRequest request;
        const VolumeCapability *capabilities[3];
    } cases[] = {
        { "name is missing", { NULL }, { &ext4 } },
        { "volume_capabilities is missing", { "a" } },
        { "control character", { "a\001" }, { &ext4 } },
        { "not UTF-8", { "a\360" }, { &ext4 } },
        { "VolumeAttributesClass", { "a", .has_attributes_class = true }, { &ext4 } },
        { "negative", { "a", { UINT64_MAX } }, { &ext4 } },
        { "limit below", { "a", { 2, 1 } }, { &ext4 } },
        { "MULTI_NODE_MULTI_WRITER is not supported", { "a" }, { &ext4, &shared } },
        { "both ext4 and xfs", { "a" }, { &ext4, &xfs } },
        { "one snapshot or one volume", { "a", .source_volume = "" }, { &ext4 } },
        { "from another volume", { "a", .source_volume = "b" }, { &ext4 } },
        { "from a snapshot", { "a", .source_snapshot = "b" }, { &ext4 } },
        { "would encrypt nothing", { "a", .parameters = encrypted }, { &ext4 } },
    };
    CsiController controller = { &(Driver){ "none", .volumes = &(VolumeOps){ 0 } } };
    g_autoptr(Call) call = call_new(0);
    GError *error = NULL;

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        assert_refused(controller_create(&controller, call, cases[i].request, cases[i].capabilities, &error),
                       &error, GRPC_INVALID_ARGUMENT, cases[i].complaint);
    assert_refused(controller_attach(&controller, call, (AttachRequest){ "a" }, &ext4, NULL, &error) == 0,
                   &error, GRPC_INVALID_ARGUMENT, "node_id is missing");
    assert_refused(controller_attach(&controller, call, (AttachRequest){ "a", "n" }, &shared, NULL, &error) ==
                       0,
                   &error, GRPC_INVALID_ARGUMENT, "one node at a time");
    assert_refused(controller_expand(&controller, call, "b", &(SizeRange){ 0 }, NULL, NULL, &error) == 0,
                   &error, GRPC_INVALID_ARGUMENT, "no size");
}

static void test_a_caller_in_this_process_meets_the_guards_of_a_delete(void **state G_GNUC_UNUSED)
{
    const VolumeCapability *block[] = { &(VolumeCapability){ ACCESS_SINGLE_NODE_WRITER, true }, NULL };
    const VolumeOps backend = { .clones = true, .create = describe_request, .destroy = count_change };
    int deletes = 0;
    CsiController controller = { &(Driver){ .volumes = &backend }, &deletes };
    g_autoptr(Call) cloning = call_new(0), call = call_new(0), abandoned = call_new(0), late = call_new(1);
    GError *error = NULL;

    assert_non_null(
        controller_create(&controller, cloning, (CreateRequest){ "a", .source_volume = "b" }, block, &error));
    assert_refused(controller_delete(&controller, call, "a", &error) == 0, &error, GRPC_ABORTED, "volume a");
    assert_refused(controller_delete(&controller, call, "b", &error) == 0, &error, GRPC_ABORTED, "volume b");
    g_clear_pointer(&cloning, call_free);
    call_cancel(abandoned);
    assert_refused(controller_delete(&controller, abandoned, "a", &error) == 0, &error, GRPC_CANCELLED, "");
    assert_refused(controller_delete(&controller, late, "a", &error) == 0, &error, GRPC_DEADLINE_EXCEEDED,
                   "");
    controller.outdated = true;
    assert_refused(controller_delete(&controller, call, "a", &error) == 0, &error, GRPC_UNAVAILABLE,
                   "new config");
    controller.outdated = false;
    assert_int_equal(controller_delete(&controller, call, "b", &error), 0);
    assert_int_equal(deletes, 1);
}

static Csi__V1__Topology *place(Call *call, const char *text)
{
    g_autoptr(json_object) map = json_parse(text, strlen(text), NULL);

    return csi_topology(call, map);
}

static void test_a_request_has_each_place_once_and_the_preferred_first(void **state G_GNUC_UNUSED)
{
    const VolumeOps backend = { .create = describe_request, .destroy = count_change };
    CsiController controller = { &(Driver){ .volumes = &backend } };
    g_autoptr(Call) call = call_new(0);
    Csi__V1__VolumeCapability *uses[] = { capability(call, NULL, 1), capability(call, "xfs", 1),
                                          capability(call, "", 1) };
    Csi__V1__Topology *preferred[] = { place(call, "{\"z\":\"2\",\"r\":\"a\"}") };
    Csi__V1__Topology *requisite[] = { place(call, "{\"r\":\"a\",\"z\":\"1\"}"),
                                       place(call, "{\"r\":\"a\",\"z\":\"2\"}") };
    Csi__V1__TopologyRequirement wanted = { .n_requisite = 2, requisite, 1, preferred };
    Csi__V1__CreateVolumeRequest request = {
        .name = "a", .n_volume_capabilities = 3, uses, .accessibility_requirements = &wanted
    };
    Csi__V1__CreateVolumeResponse reply;
    g_autofree CsiMethod *methods = csi_controller_methods(&backend);

    assert_string_equal(methods[1].name, "CreateVolume");
    assert_int_equal(methods[1].run(&controller, call, &request, &reply, NULL), 0);
    assert_string_equal(reply.volume->volume_id,
                        "0 xfs [{\"r\":\"a\",\"z\":\"2\"},{\"r\":\"a\",\"z\":\"1\"}]");
}

static RemoteVolume *named(char *handle)
{
    return g_memdup2(&(RemoteVolume){ handle }, sizeof(RemoteVolume));
}

static const char *handle_at(const GPtrArray *volumes, guint index)
{
    return ((const RemoteVolume *)volumes->pdata[index])->handle;
}

/* Between pages, items come and go, the one that the token came from among them. */
static void test_pages_show_once_whatever_stays(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    for (int round = 0; round < 200; round++) {
        g_autoptr(GPtrArray) list = g_ptr_array_new_with_free_func((GDestroyNotify)remote_volume_free);
        g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
        g_autoptr(Call) call = call_new(0);
        char *token = "";
        int most = g_rand_int_range(random, 0, 6), added = 0;

        for (int left = g_rand_int_range(random, 0, 30); left > 0; left--)
            g_ptr_array_add(list, named(g_strdup_printf("old %d %d", round, left)));
        do {
            assert_int_equal(paging_check(most, token, NULL), 0);
            GPtrArray *page = paging_cut(call, list, offsetof(RemoteVolume, handle), most, token, &token);

            assert_true(*token ? page->len == (guint)most : !most || page->len <= (guint)most);
            for (guint i = 0; i < page->len; i++)
                assert_true(g_hash_table_add(seen, g_strdup(handle_at(page, i))));
            if (*token && g_rand_boolean(random))
                g_ptr_array_remove_fast(list, page->pdata[most - 1]);
            g_ptr_array_insert(list, 0, named(g_strdup_printf("new %d", added++)));
        } while (*token);
        for (guint i = 0; i < list->len; i++)
            assert_true(g_str_has_prefix(handle_at(list, i), "new") ||
                        g_hash_table_contains(seen, handle_at(list, i)));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_any_text_is_sent_as_utf8),
        cmocka_unit_test(test_a_damaged_request_is_refused_or_sound),
        cmocka_unit_test(test_a_nul_is_found_at_any_depth),
        cmocka_unit_test(test_capabilities),
        cmocka_unit_test(test_driver_names),
        cmocka_unit_test(test_a_caller_in_this_process_has_its_requests_checked),
        cmocka_unit_test(test_a_caller_in_this_process_meets_the_guards_of_a_delete),
        cmocka_unit_test(test_a_request_has_each_place_once_and_the_preferred_first),
        cmocka_unit_test(test_pages_show_once_whatever_stays),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
