/* Records that name a zvol by its number, or the disk below a filesystem by its alias. */
#include "tests/unit/unit.h"

#include "lib/block/identify.h"
#include "provisioner/local/aliases.h"
#include "provisioner/local/context.h"

#include <string.h>

static void entry_free(void *data)
{
    probe_free(((Volume *)data)->probe);
    g_ptr_array_unref(((Volume *)data)->pvs);
    g_free(data);
}

static int compare_paths(const void *a, const void *b, void *data G_GNUC_UNUSED)
{
    return strcmp(a, b);
}

static void on_record_changed(const char *key, void *provisioner)
{
    scope_touch_record(((Provisioner *)provisioner)->scope, key);
}

static void pin_records(Provisioner *provisioner)
{
    scope_open(provisioner->scope);
    aliases_pin_records(provisioner);
    scope_close(provisioner->scope, false);
}

static int setup(void **state)
{
    Provisioner *provisioner = g_new0(Provisioner, 1);

    sysfs_set_root("/nonexistent");
    provisioner->options.read_only = true;
    provisioner->store = store_new(true, on_record_changed, provisioner);
    provisioner->scope = scope_new(provisioner);
    provisioner->volumes = g_tree_new_full(compare_paths, NULL, NULL, entry_free);
    *state = provisioner;
    return 0;
}

static int teardown(void **state)
{
    g_autofree Provisioner *provisioner = *state;

    store_free(provisioner->store);
    scope_free(provisioner->scope);
    g_tree_unref(provisioner->volumes);
    return 0;
}

static char *by_number(unsigned number)
{
    return g_strdup_printf("path:virtual/block/zd%u,size=1024", number);
}

static Volume *add_entry(Provisioner *provisioner, const char *path, const char *id, unsigned number)
{
    Volume *volume = g_new(Volume, 1);
    Identity *identity = identity_new(g_strdup(id));

    identity->disk = g_strconcat("zvol:tank", path, NULL);
    identity->alias = by_number(number);
    *volume = (Volume){
        .owner = provisioner, .path = (char *)path, .probe = g_new(Probe, 1), .pvs = g_ptr_array_new()
    };
    *volume->probe = (Probe){ .kind = PROBE_DEVICE, .identity = identity };
    volume->node = g_tree_insert_node(provisioner->volumes, volume->path, volume);
    scope_touch_volume(volume);
    return volume;
}

/* With no id, that of the zvol itself. */
static Record *add_record(Provisioner *provisioner, const char *path, const char *id, unsigned number)
{
    g_autoptr(Identity) identity = identity_new(g_strdup(id) ?: by_number(number));
    Record *record = NULL;

    identity->disk = by_number(number);
    record = store_add(provisioner->store, record_new(identity, path));
    record_set_state(record, RECORD_RELEASED);
    return record;
}

static void test_a_zvol_under_its_number_is_pinned_with_its_checkpoint(void **state)
{
    const Volume *volume = add_entry(*state, "/a", "zvol:tank/a", 16);
    Record *record = add_record(*state, "/a", NULL, 16);

    record->checkpoint = json_object_new_object();
    json_set_text(json_child(record->checkpoint, "wipe"), "volume", record->identity->id);
    pin_records(*state);
    assert_ptr_equal(store_find(volume->owner->store, volume_identity(volume), NULL), record);
    assert_string_equal(json_text(record->checkpoint, "wipe", "volume"), "zvol:tank/a");
}

static void test_zvols_that_changed_places_are_neither_pinned_nor_entangled(void **state)
{
    const Volume *a = add_entry(*state, "/a", "zvol:tank/a", 32),
                 *b = add_entry(*state, "/b", "zvol:tank/b", 16);
    const Volume *stranger = add_entry(*state, "/d", "zvol:tank/d", 48);
    const Record *records[] = { add_record(*state, "/a", NULL, 16), add_record(*state, "/b", NULL, 32),
                                add_record(*state, "/c", NULL, 48) };

    pin_records(*state);
    for (size_t i = 0; i < G_N_ELEMENTS(records); i++) {
        assert_true(g_str_has_prefix(records[i]->identity->id, "path:"));
        assert_false(identity_overlaps(records[i]->identity, volume_identity(a)) ||
                     identity_overlaps(records[i]->identity, volume_identity(b)));
    }
    assert_true(identity_overlaps(records[2]->identity, volume_identity(stranger)));
}

static void test_a_filesystem_keeps_its_id_and_learns_its_disks(void **state)
{
    const Record *record = add_record(*state, "/a", "fs:1#/", 16);
    uint64_t sequence = record->sequence;

    (void)add_entry(*state, "/a", "fs:1#/", 32);
    pin_records(*state);
    pin_records(*state);
    assert_string_equal(record->identity->disk, "zvol:tank/a");
    assert_int_equal(record->sequence, sequence + 1);
}

#define ALIAS_TEST(test) cmocka_unit_test_setup_teardown(test, setup, teardown)

int main(void)
{
    const struct CMUnitTest tests[] = {
        ALIAS_TEST(test_a_zvol_under_its_number_is_pinned_with_its_checkpoint),
        ALIAS_TEST(test_zvols_that_changed_places_are_neither_pinned_nor_entangled),
        ALIAS_TEST(test_a_filesystem_keeps_its_id_and_learns_its_disks),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
