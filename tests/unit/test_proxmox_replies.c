#include "tests/unit/harness.h"

#include "provisioner/drivers/proxmox/guest.h"

static json_object *random_value(GRand *random, int depth)
{
    static const char *const keys[] = { "data",  "message", "errors", "status", "exitstatus", "key",
                                        "value", "pending", "delete", "type",   "node",       "vmid" };
    static const char *const words[] = { "stopped",          "OK",      "scsi1", "qemu",
                                         "s:vm-9999-a",      "smbios1", "7",     "serial=aT0xMDE=,base64=1",
                                         "serial==,base64=1" };
    int kind = g_rand_int_range(random, 0, depth > 0 ? 9 : 5);
    g_autofree char *text = random_text(random, 8);

    if (kind < 2)
        return kind ? json_object_new_int64((int32_t)g_rand_int(random)) : NULL;
    if (kind < 5)
        return json_object_new_string(kind == 2 ? text
                                                : words[g_rand_int_range(random, 0, G_N_ELEMENTS(words))]);
    json_object *value = kind == 5 ? json_object_new_array() : json_object_new_object();

    for (int left = g_rand_int_range(random, 0, 8); left > 0; left--) {
        if (kind == 5)
            json_object_array_add(value, random_value(random, depth - 1));
        else
            json_object_object_add(value, keys[g_rand_int_range(random, 0, G_N_ELEMENTS(keys))],
                                   random_value(random, depth - 1));
    }
    return value;
}

static void test_any_reply_is_a_success_or_one_clean_line(void **state G_GNUC_UNUSED)
{
    static const int statuses[] = { 200, 200, 302, 400, 401, 403, 404, 429, 500, 501, 502, 595 };
    g_autoptr(GRand) random = unit_random();

    for (int i = 0; i < 5000; i++) {
        g_autoptr(json_object) body = random_value(random, 2);
        g_autofree char *reason = random_text(random, 400);
        ApiReply reply = { statuses[i % G_N_ELEMENTS(statuses)], reason, body };
        g_autoptr(GError) error = NULL;

        if (proxmox_reply_check(&reply, &error) == 0) {
            assert_true(reply.status == 200 && proxmox_reply_is_final(&reply));
            continue;
        }
        assert_true(g_utf8_validate(error->message, -1, NULL) && !strpbrk(error->message, "\n\r\033"));
        /* No failure may pass for "it is gone", nor an open outcome for a final one. */
        assert_int_not_equal(error->code, GRPC_NOT_FOUND);
        assert_true(proxmox_reply_is_final(&reply) || error->code == GRPC_UNAVAILABLE);
    }
}

static void test_any_config_can_be_searched(void **state G_GNUC_UNUSED)
{
    g_autoptr(GHashTable) failures = g_hash_table_new(NULL, NULL);
    ProxmoxCluster cluster = { .slot_failures = failures };
    g_autoptr(GRand) random = unit_random();

    for (int i = 0; i < 3000; i++) {
        g_autoptr(json_object) settings = json_object_new_array();

        for (int left = 20; left > 0; left--)
            json_object_array_add(settings, random_value(random, 1));
        ProxmoxGuest guest = { .id = 101, .settings = settings };
        ProxmoxDrive drive = proxmox_guest_drive(&guest, "s:vm-9999-a");
        g_autofree char *id = proxmox_guess_node_id(&guest);

        assert_true(g_str_has_prefix(id, "vm"));
        assert_false(drive.by_csi);
        if (drive.key)
            assert_int_equal(proxmox_guest_free_slot(&cluster, &guest), 2);
        assert_null(proxmox_guest_drive(&guest, "s:vm-9999-").key);
    }
}

static void test_a_volume_is_found_in_every_form_of_a_drive(void **state G_GNUC_UNUSED)
{
    static const struct {
        const char *key, *value;
        bool found;
    } cases[] = {
        { "scsi1", "s:vm-9999-a", true },         { "virtio15", "ssd=1,file=s:vm-9999-a", true },
        { "sata0", "size=1G,s:vm-9999-a", true }, { "mp0", "volume=s:vm-9999-a,mp=/data", true },
        { "scsi1", "s:vm-9999-ab", false },       { "scsi1", "t:vm-9999-a", false },
        { "unused0", "s:vm-9999-a", false },      { "description", "s:vm-9999-a", false },
    };

    for (size_t i = 0; i < 2 * G_N_ELEMENTS(cases); i++) {
        g_autoptr(json_object) settings = json_object_new_array();
        json_object *setting = json_append(settings);

        json_set_text(setting, "key", cases[i / 2].key);
        json_set_text(setting, i % 2 ? "pending" : "value", cases[i / 2].value);
        ProxmoxDrive drive = proxmox_guest_drive(&(ProxmoxGuest){ .settings = settings }, "s:vm-9999-a");

        assert_int_equal(drive.key != NULL, cases[i / 2].found);
        assert_int_equal(drive.value != NULL, cases[i / 2].found && i % 2 == 0);
    }
}

static void test_only_ok_and_warnings_end_a_task_well(void **state G_GNUC_UNUSED)
{
    static const struct {
        const char *status, *outcome;
        int result;
    } cases[] = {
        { "running", NULL, 1 }, { "stopped", "OK", 0 },   { "stopped", "WARNINGS: 2", 0 },
        { "stopped", "", -1 },  { "stopped", "OK?", -1 }, { "stopped", "unexpected status", -1 },
        { "stopped", NULL, 1 }, { NULL, "OK", 1 },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(json_object) status = json_object_new_object();

        json_set_text(status, "status", cases[i].status);
        json_set_text(status, "exitstatus", cases[i].outcome);
        assert_int_equal(proxmox_task_check(status, NULL), cases[i].result);
    }
    assert_text(proxmox_task_member("UPID:pve-2:0000A:0000B:0000C:qmconfig:101:a@pve!csi:"), "pve-2");
    assert_null(proxmox_task_member("UPID:..:0:"));
    assert_null(proxmox_task_member("local-lvm:vm-9999-a"));
}

static void test_a_failure_names_its_slot_or_its_image(void **state G_GNUC_UNUSED)
{
    static const struct {
        const char *text, *disk;
        unsigned slot;
    } cases[] = {
        { "400 Parameter verification failed. scsi2: hotplug problem - error on hot-unplugging device "
          "'virtioscsi3'",
          NULL, 2 },
        { "scsi30: hotplug problem - adding drive failed", NULL, 30 },
        { "scsi0: hotplug problem - ", NULL, 0 },
        { "scsi31: hotplug problem - ", NULL, 0 },
        { "virtioscsi1: hotplug problem - ", NULL, 0 },
        { "scsi1: hotplug problem - qmp command 'device_add' failed - got timeout", NULL, 0 },
        { "qemu-img: Could not open '/mnt/1/images/9999/vm-9999-a.qcow2': 'b/2/c'", "9999/vm-9999-a.qcow2",
          0 },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = g_error_new_literal(GRPC_ERROR, GRPC_UNAVAILABLE, cases[i].text);
        g_autofree char *disk = proxmox_damaged_disk(error);

        assert_int_equal(proxmox_refused_slot(error), cases[i].slot);
        assert_string_equal(disk ?: "", cases[i].disk ?: "");
        assert_int_equal(proxmox_image_is_damaged(error), disk != NULL);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_any_reply_is_a_success_or_one_clean_line),
        cmocka_unit_test(test_any_config_can_be_searched),
        cmocka_unit_test(test_a_volume_is_found_in_every_form_of_a_drive),
        cmocka_unit_test(test_only_ok_and_warnings_end_a_task_well),
        cmocka_unit_test(test_a_failure_names_its_slot_or_its_image),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
