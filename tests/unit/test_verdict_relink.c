#include "tests/unit/unit.h"

#include "provisioner/local/sources/selectors/verdict.h"
#include "tests/unit/selector_fixtures.h"

enum {
    ABSENT = 1 << 0,
    TWIN = 1 << 1,
    WEAK = 1 << 2,
    UNREAD = 1 << 3,
    NO_LINK = 1 << 4,
    NOT_SELECTED = 1 << 5,
    ALL_FLAWS = (1 << 6) - 1,
};

static void test_only_the_recorded_disk_with_no_flaw_is_chosen(void **state G_GNUC_UNUSED)
{
    for (unsigned flaws = 0; flaws <= ALL_FLAWS; flaws++) {
        Identity ours = { .id = "ours", .disk = "ours", .weak = flaws & WEAK };
        Identity theirs = { .id = "theirs", .disk = "theirs" };
        g_autoptr(GPtrArray) selectors = fixture_selectors();
        g_autoptr(GPtrArray) disks = g_ptr_array_new();
        g_autoptr(HostDisk) disk = fixture_disk();
        g_autoptr(HostDisk) other = fixture_disk();

        fixture_select(selectors, (DeviceSelector){ .min_size = disk->size + !!(flaws & NOT_SELECTED) });
        disk->identity = &ours;
        disk->problem = flaws & UNREAD ? g_error_new_literal(DW_ERROR, EIO, "sysfs") : NULL;
        other->identity = flaws & TWIN && !(flaws & ABSENT) ? &ours : &theirs;
        if (flaws & NO_LINK)
            g_ptr_array_remove_index(disk->links, 0);
        g_ptr_array_add(disks, other);
        if (!(flaws & ABSENT))
            g_ptr_array_add(disks, disk);

        assert_ptr_equal(relink_choose(disks, &(VolumeClass){ .device_selectors = selectors }, &ours),
                         flaws ? NULL : disk);
        disk->identity = other->identity = NULL;
    }
}

static void test_an_alias_counts_unless_another_disk_has_it_too(void **state G_GNUC_UNUSED)
{
    Identity stored = { .id = "wwid:eui.1", .disk = "wwid:eui.1" };
    Identity ours = { .id = "serial:a", .disk = "serial:a", .alias = "wwid:eui.1" };
    Identity theirs = { .id = "serial:b", .disk = "serial:b", .alias = "wwid:eui.1" };
    g_autoptr(GPtrArray) selectors = fixture_selectors();
    g_autoptr(GPtrArray) disks = g_ptr_array_new();
    g_autoptr(HostDisk) disk = fixture_disk();
    g_autoptr(HostDisk) other = fixture_disk();
    VolumeClass class = { .device_selectors = selectors };

    fixture_select(selectors, (DeviceSelector){ 0 });
    disk->identity = &ours;
    other->identity = &theirs;
    g_ptr_array_add(disks, disk);
    assert_ptr_equal(relink_choose(disks, &class, &stored), disk);
    g_ptr_array_add(disks, other);
    assert_null(relink_choose(disks, &class, &stored));
    assert_ptr_equal(relink_choose(disks, &class, &ours), disk);
    disk->identity = other->identity = NULL;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_only_the_recorded_disk_with_no_flaw_is_chosen),
        cmocka_unit_test(test_an_alias_counts_unless_another_disk_has_it_too),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
