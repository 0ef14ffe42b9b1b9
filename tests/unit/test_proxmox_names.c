#include "tests/unit/harness.h"

#include "lib/block/sysfs.h"
#include "provisioner/drivers/driver.h"
#include "provisioner/drivers/proxmox/class.h"
#include "provisioner/drivers/proxmox/names.h"

#define PICK(random, ...) pick((random), (const char *const[]){ __VA_ARGS__, NULL })

static const char *pick(GRand *random, const char *const *choices)
{
    return choices[g_rand_int_range(random, 0, (int)g_strv_length((char **)choices))];
}

static char *random_name(GRand *random)
{
    GString *text = g_string_new(NULL);

    for (int left = g_rand_int_range(random, 1, 5); left > 0; left--)
        g_string_append(text, PICK(random, "pvc-", "a", "B", "7", "-", "disk-", "dw1-", "dwh-", "grow-",
                                   ".raw", "/", ",", ":", " ", "é", "0123456789012345678901234567890"));
    return g_string_free(text, FALSE);
}

static void test_handles(void **state G_GNUC_UNUSED)
{
    static const char *const none[] = {
        "",
        "fake",
        "r/z/s",
        "r/z/s/",
        "/z/s/vm-9999-a",
        "r/z//vm-9999-a",
        "r/../s/vm-9999-a",
        "r/z/s/a",
        "r/z/s/vm-",
        "r/z/s/vm-9999",
        "r/z/s/vm-9999-",
        "r/z/s/vm--a",
        "r/z/s/vm-99-a",
        "r/z/s/vm-09999-a",
        "r/z/s/vm-9999-a,ro=1",
        "r/z/s/9999/../100/a.raw",
        "r/z/s/9999/",
        "r/z/s//a",
        "r/z/s/iso/a.iso",
        "r/z/s/base-100-disk-0",
        "r/z/s/base-100-disk-0/vm-101-disk-0",
        "r/z/s/other:vm-9999-a",
        "r/z/s/vm-9999-dw1-0-grow-1",
    };
    g_autoptr(ProxmoxHandle) file = proxmox_handle_parse("homelab//nfs/9999/vm-9999-pvc-1.raw");

    assert_null(file->zone);
    assert_string_equal(file->volid, "nfs:9999/vm-9999-pvc-1.raw");
    assert_int_equal(file->owner, 9999);
    for (size_t i = 0; i < G_N_ELEMENTS(none); i++)
        if (proxmox_handle_parse(none[i]))
            fail_msg("%s was taken for a handle", none[i]);
}

static void test_a_handle_that_parses_is_harmless_and_comes_back_the_same(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();
    int parsed = 0;

    for (int i = 0; i < 10000; i++) {
        g_autofree char *tail = i % 4 ? random_name(random) : random_text(random, 6);
        g_autofree char *text =
            g_strconcat(PICK(random, "r/z/s/", "r//s/", "r/z/", "r/z/s:t/"),
                        PICK(random, "vm-100-", "100/", "100/vm-7-", "vm-", ""), tail, NULL);
        g_autoptr(ProxmoxHandle) handle = proxmox_handle_parse(text);

        if (!handle)
            continue;
        parsed++;
        assert_text(proxmox_handle_format(handle), text);
        assert_true(g_regex_match_simple("^\\w+:(\\d+/|vm-\\d+-)[\\w.-]+\\z", handle->volid, G_REGEX_RAW, 0));
    }
    assert_in_range(parsed, 300, 9000);
}

static void test_every_name_gets_a_disk_of_its_own(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();
    g_autoptr(GHashTable) names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);

    assert_text(proxmox_disk_name(9999, "pvc-1", NULL), "vm-9999-pvc-1");
    assert_text(proxmox_disk_name(9999, "pvc-1", "qcow2"), "9999/vm-9999-pvc-1.qcow2");
    for (int i = 0; i < 5000; i++) {
        char *name = random_name(random), *disk = proxmox_disk_name(9999, name, i % 2 ? "raw" : NULL);
        g_autofree char *text = g_strconcat("r/z/s/", disk, NULL);
        g_autoptr(ProxmoxHandle) handle = proxmox_handle_parse(text);

        assert_non_null(handle);
        assert_false(proxmox_is_native_disk(disk));
        assert_in_range(strlen(disk), 1, 80);
        assert_string_equal(g_hash_table_lookup(names, disk) ?: name, name);
        g_hash_table_replace(names, disk, name);
    }
}

static void test_a_note_is_read_back_by_its_volume_alone(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();
    g_autoptr(ProxmoxHandle) block = proxmox_handle_parse("r/z/grow-1/vm-9999-a");
    g_autoptr(ProxmoxHandle) file = proxmox_handle_parse("r/z/grow-1/9999/vm-9999-a.qcow2");
    g_autoptr(ProxmoxHandle) known = proxmox_handle_parse("r/z/local-lvm/vm-9999-pvc-a");

    /* Stored forms: these must never change. */
    assert_text(proxmox_note_disk(known, (ProxmoxNote){ PROXMOX_NOTE_GROW, 2048 }),
                "vm-9999-dw1-0063c0d6762fa37ece-grow-2048");
    assert_text(proxmox_note_disk(known, (ProxmoxNote){ PROXMOX_NOTE_NODE, 7, 5, 101 }),
                "vm-9999-dw1-0063c0d6762fa37ece-node-7-vm101-5");
    assert_text(proxmox_serial(known->volid), "dw0063c0d6762fa37ece");
    assert_int_equal(proxmox_attach_note("a").number, proxmox_attach_note("a/101").number);
    for (int i = 0; i < 1000; i++) {
        ProxmoxNote note = { (ProxmoxNoteKind)(i / 2 % 4), g_rand_int(random), i % 5 ? g_rand_int(random) : 0,
                             100 + i },
                    read;
        g_autofree char *disk = proxmox_note_disk(i % 2 ? block : file, note);
        g_autofree char *volid = g_strconcat("grow-1:", disk, NULL);

        assert_true(proxmox_note_parse(i % 2 ? block : file, volid, &read));
        assert_true(read.kind == note.kind && read.number == note.number && read.salt == note.salt);
        assert_int_equal(read.vmid, note.kind == PROXMOX_NOTE_NODE ? note.vmid : 0);
        assert_false(proxmox_note_parse(i % 2 ? file : block, volid, &read));
        assert_null(proxmox_handle_of_volid("r", "z", volid));
    }
}

static void test_no_parameter_adds_a_drive_option(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();
    g_autoptr(GRegex) form = g_regex_new(
        "^s:vm-9999-a,wwn=0x5056432d49443[0-3]3\\d,serial=dw[0-9a-f]{18},replicate=0,backup=[01],iothread=["
        "01]"
        "(,aio=[a-z_]+)?(,cache=[a-z]+)?(,iops_rd=\\d+,iops_wr=\\d+)?(,mbps_rd=\\d+,mbps_wr=\\d+)?"
        "(,ssd=1,discard=on)?\\z",
        G_REGEX_RAW, 0, NULL);
    int taken = 0;

    for (int i = 0; i < 5000; i++) {
        g_autoptr(json_object) parameters = json_object_new_object();
        g_autofree char *value =
            g_strconcat(PICK(random, "none", "Native", "1", "TRUE", " 500", "", "-1"),
                        PICK(random, "", "", "\n", ",ro=1", ",file=s:vm-100-disk-0", "&force=1"), NULL);

        json_set_text(parameters,
                      PICK(random, "cache", "aio", "SSD", "backup", "iothread", "diskIOPS", "diskMBps"),
                      value);
        g_autoptr(json_object) class = proxmox_class_read(parameters, i % 2, NULL);

        if (!class)
            continue;
        g_autofree char *drive = proxmox_class_drive(class, "s:vm-9999-a", 1 + i % PROXMOX_LAST_SLOT, false);
        g_autoptr(json_object) again = proxmox_class_read(class, true, NULL);

        taken++;
        if (!g_regex_match(form, drive, 0, NULL))
            fail_msg("%s became %s", value, drive);
        assert_text(proxmox_drive_volid(drive), "s:vm-9999-a");
        assert_true(json_object_equal(class, again));
    }
    assert_in_range(taken, 500, 4500);
}

static json_object *parse(const char *text)
{
    g_autofree char *quoted = g_strdelimit(g_strdup(text), "'", '"');

    return json_parse(quoted, strlen(quoted), NULL);
}

static void check_tuning(const char *fs_type, const char *expected)
{
    g_autoptr(json_object) context = parse("{'ssd':'1','blockSize':'4096','inodeSize':'512'}");
    g_autoptr(GPtrArray) words = g_ptr_array_new_with_free_func(g_free);

    assert_int_equal(
        driver_find("proxmox")->node->tune(&(NodeVolume){ .context = context }, fs_type, words, words, NULL),
        0);
    g_ptr_array_add(words, NULL);
    assert_text(g_strjoinv(" ", (char **)words->pdata), expected);
}

static void test_tuning(void **state G_GNUC_UNUSED)
{
    check_tuning("ext4", "-b 4096 -I 512 noatime");
    check_tuning("xfs", "-b size=4096 -i size=512 noatime");
}

static void check_node(const char *serial, const char *labels, const char *id, const char *zone,
                       unsigned most)
{
    g_autoptr(json_object) node = json_object_new_object();
    g_autoptr(GError) error = NULL;
    NodeInfo info = { 0 };

    assert_true(g_file_set_contents("class/dmi/id/product_serial", serial, -1, NULL));
    json_set(json_child(node, "metadata"), "labels", parse(labels));
    assert_int_equal(driver_find("proxmox")->node->describe("n", node, &info, &error), id ? 0 : -1);
    if (!id) {
        assert_int_equal(error->code, GRPC_FAILED_PRECONDITION);
        return;
    }
    assert_text(info.id, id);
    assert_string_equal(json_text(info.topology, PROXMOX_ZONE_KEY), zone);
    assert_int_equal(info.max_volumes, most);
    json_object_put(info.topology);
}

#define PLACED "{'" PROXMOX_REGION_KEY "':'r','" PROXMOX_ZONE_KEY "':'z'"
#define LIMIT ",'csi.proxmox.sinextra.dev/max-volume-attachments':"

static void test_a_node_describes_itself_as_under_the_old_driver(void **state)
{
    sysfs_set_root(*state);
    assert_int_equal(g_mkdir_with_parents("class/dmi/id", 0700), 0);
    check_node("\n", PLACED "}", "n", "z", 24);
    check_node("h=other;I=101\n", PLACED LIMIT "'30'}", "n/101", "z", 30);
    check_node("i=x", PLACED LIMIT "'31','topology.proxmox.sinextra.dev/node':'pve2'}", "n", "pve2", 24);
    check_node("i=101", "{'" PROXMOX_REGION_KEY "':'r'}", NULL, NULL, 0);
}

static void test_a_node_of_another_cloud_is_unsuited_whatever_its_labels(void **state)
{
    static const char *const providers[] = { "hcloud://7",          "aws:///a/i-1", "proxmox://r/101",
                                             "proxmox://other/101", "k3s://n",      "" };

    sysfs_set_root(*state);
    assert_int_equal(g_mkdir_with_parents("class/dmi/id", 0700), 0);
    for (size_t round = 0; round < 2 * G_N_ELEMENTS(providers); round++) {
        size_t i = round / 2;
        bool qemu = round % 2;
        g_autoptr(json_object) node = parse("{'metadata':{'labels':" PLACED "}}}");
        g_autoptr(GError) error = NULL;
        NodeInfo info = { 0 };

        assert_true(g_file_set_contents("class/dmi/id/sys_vendor", qemu ? "QEMU\n" : "Hetzner\n", -1, NULL));
        json_set_text(json_child(node, "spec"), "providerID", providers[i]);
        (void)driver_find("proxmox")->node->describe("n", node, &info, &error);
        assert_int_equal(error ? error->code : GRPC_OK, i < 2 && !qemu ? GRPC_FAILED_PRECONDITION : GRPC_OK);
        g_free(info.id);
        json_object_put(info.topology);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_handles),
        cmocka_unit_test(test_a_handle_that_parses_is_harmless_and_comes_back_the_same),
        cmocka_unit_test(test_every_name_gets_a_disk_of_its_own),
        cmocka_unit_test(test_a_note_is_read_back_by_its_volume_alone),
        cmocka_unit_test(test_no_parameter_adds_a_drive_option),
        cmocka_unit_test(test_tuning),
        scratch_test(test_a_node_of_another_cloud_is_unsuited_whatever_its_labels),
        scratch_test(test_a_node_describes_itself_as_under_the_old_driver),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
