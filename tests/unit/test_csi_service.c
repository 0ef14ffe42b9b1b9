/* What stands between the socket and a back end: messages, checks, locks, orders and pages. */
#include "tests/unit/harness.h"

#include "provisioner/csi/controller_calls.h"
#include "provisioner/csi/message.h"
#include "provisioner/csi/paging.h"

static Csi__V1__VolumeCapability *capability(CsiCall *call, const char *fs_type, int mode)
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

static GBytes *random_request(CsiCall *call, GRand *random, json_object *map)
{
    Csi__V1__NodeStageVolumeRequest request = CSI__V1__NODE_STAGE_VOLUME_REQUEST__INIT;

    for (int left = g_rand_int_range(random, 0, 4); left > 0; left--) {
        g_autofree char *key = g_strdup_printf("key %d", left), *value = random_text(random, 10);

        json_set_text(map, key, value);
    }
    request.volume_id = csi_keep(call, random_text(random, 10), g_free);
    request.volume_capability = capability(call, "xfs", 1);
    csi_set_map(call, &request, secrets, map);
    return csi_pack(call, &request.base);
}

static Csi__V1__NodeStageVolumeRequest *unpack(CsiCall *call, const void *bytes, size_t length)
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

        assert_int_equal(csi_check_capability(capability(call, NULL, mode), NULL) == 0, single);
        assert_int_equal(csi_spans_nodes(capability(call, "ext4", mode)), mode >= 3 && mode <= 5);
    }
    assert_int_equal(csi_check_capability(NULL, NULL), -1);
    odd->block = csi_new(call, &csi__v1__empty__descriptor);
    assert_int_equal(csi_check_capability(odd, NULL), -1);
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

static RemoteVolume *describe_order(void *self G_GNUC_UNUSED, Call *call G_GNUC_UNUSED,
                                    const CreateRequest *order, GError **error G_GNUC_UNUSED)
{
    RemoteVolume *volume = g_new0(RemoteVolume, 1);

    volume->handle =
        g_strdup_printf("%d %s %s", order->block, order->fs_type ?: "-", json_format(order->topologies));
    return volume;
}

static Csi__V1__Topology *place(CsiCall *call, const char *text)
{
    g_autoptr(json_object) map = json_parse(text, strlen(text), NULL);

    return csi_topology(call, map);
}

static void test_an_order_has_each_place_once_and_the_preferred_first(void **state G_GNUC_UNUSED)
{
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
    CsiController controller = { &(Driver){ .volumes = &(Backend){ .create = describe_order } } };

    assert_int_equal(csi_create_volume(&controller, call, &request, &reply, NULL), 0);
    assert_string_equal(reply.volume->volume_id,
                        "0 xfs [{\"r\":\"a\",\"z\":\"2\"},{\"r\":\"a\",\"z\":\"1\"}]");
}

static const char *itself(const void *item)
{
    return item;
}

/* Between pages, items come and go, the one that the token came from among them. */
static void test_pages_show_once_whatever_stays(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    for (int round = 0; round < 200; round++) {
        g_autoptr(GPtrArray) list = g_ptr_array_new_with_free_func(g_free);
        g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
        g_autofree char *token = g_strdup("");
        int most = g_rand_int_range(random, 0, 6), added = 0;

        for (int left = g_rand_int_range(random, 0, 30); left > 0; left--)
            g_ptr_array_add(list, g_strdup_printf("old %d %d", round, left));
        while (token) {
            g_auto(Page) page = paging_cut(list, itself, most, token);

            assert_int_equal(paging_check(most, token, NULL), 0);
            assert_true(page.next_token ? page.items->len == (guint)most
                                        : !most || page.items->len <= (guint)most);
            for (guint i = 0; i < page.items->len; i++)
                assert_true(g_hash_table_add(seen, g_strdup(page.items->pdata[i])));
            g_free(token);
            token = g_strdup(page.next_token);
            if (token && g_rand_boolean(random))
                g_ptr_array_remove_fast(list, page.items->pdata[most - 1]);
            g_ptr_array_insert(list, 0, g_strdup_printf("new %d", added++));
        }
        for (guint i = 0; i < list->len; i++)
            assert_true(g_str_has_prefix(list->pdata[i], "new") ||
                        g_hash_table_contains(seen, list->pdata[i]));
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
        cmocka_unit_test(test_an_order_has_each_place_once_and_the_preferred_first),
        cmocka_unit_test(test_pages_show_once_whatever_stays),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
