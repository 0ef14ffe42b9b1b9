/* Mount tables that would take a pod or a file server to produce. */
#include "lib/block/identify.h"
#include "tests/unit/unit.h"

#include <string.h>
#include <unistd.h>

static Mounts *parse(const char *text, GError **error)
{
    g_autofree char *path = NULL;
    dw_autoclose int fd = g_file_open_tmp(NULL, &path, NULL);

    assert_int_equal(write(fd, text, strlen(text)), strlen(text));
    Mounts *mounts = mounts_read(path, error);

    assert_int_equal(unlink(path), 0);
    return mounts;
}

static void test_reach_in_a_pod(void **state G_GNUC_UNUSED)
{
    g_autoptr(Mounts) mounts = parse("1 1 0:50 / / rw - overlay overlay rw\n"
                                     "2 1 8:1 /srv/disks /mnt/disks rw - ext4 /dev/sda1 rw\n"
                                     "3 2 8:1 / /mnt/disks/root rw - ext4 /dev/sda1 rw\n"
                                     "4 2 8:1 /srv /mnt/disks/parent rw - ext4 /dev/sda1 rw\n"
                                     "5 2 8:1 /srv/disks /mnt/disks/same rw - ext4 /dev/sda1 rw\n"
                                     "6 2 8:1 /srv/disk /mnt/disks/prefix rw - ext4 /dev/sda1 rw\n"
                                     "7 2 8:1 /srv/disks/self /mnt/disks/self rw - ext4 /dev/sda1 rw\n"
                                     "8 2 8:17 / /mnt/disks/other\\040disk rw - ext4 /dev/sdb1 rw\n"
                                     "9 2 0:60 / /mnt/disks/state rw - tmpfs tmpfs rw\n",
                                     NULL);

    for (int id = 3; id <= 8; id++) {
        assert_int_equal(mounts_reach(mounts, mounts_get(mounts, id), 2, "/mnt/disks"), id <= 5);
        /* On a filesystem of its own, but mounted in the tree. */
        assert_int_equal(mounts_reach(mounts, mounts_get(mounts, id), 9, "/mnt/disks/state/a"), id <= 5);
    }
    assert_true(mounts_reach(mounts, mounts_get(mounts, 8), 8, "/mnt/disks/other disk/state"));
    assert_null(mounts_get(mounts, 10));
}

static void test_a_bad_line_fails_the_table(void **state G_GNUC_UNUSED)
{
    g_autoptr(GError) error = NULL;

    assert_null(parse("1 1 0:50 / / rw - overlay overlay rw\n2 1 nonsense\n", &error));
    assert_non_null(error);
}

/* Lines are remembered from one table to the next. */
static void test_a_table_is_its_own_text_whatever_came_before(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(12);

    for (int round = 0; round < 200; round++) {
        g_autoptr(GString) text = g_string_new(NULL);
        int kinds[8];

        for (int id = 0; id < 8; id++)
            if ((kinds[id] = g_rand_int_range(random, 0, 3)))
                g_string_append_printf(text, "%d 1 8:1 / /m\\040%d %s - ext4 /dev/sda1 rw\n", id + 2, id,
                                       kinds[id] == 1 ? "ro" : "rw shared:7");
        g_autoptr(Mounts) mounts = parse(text->str, NULL);

        for (int id = 0; id < 8; id++) {
            const Mount *mount = mounts_get(mounts, id + 2);
            g_autofree char *target = g_strdup_printf("/m %d", id);

            assert_int_equal(!mount ? 0 : mount->read_only && !mount->peers ? 1 : 2, kinds[id]);
            assert_string_equal(mount ? mount->target : target, target);
        }
    }
}

static Identity *identify(char *type, char *source, char *root)
{
    Mount mount = { .devno = 60, .root = root, .target = "/mnt/disks/a", .type = type, .source = source };
    BlockDevice *device = NULL;
    Identity *identity = identity_of_mount(-1, &mount, &device, NULL);

    assert_null(device);
    assert_true(identity && identity->weak && !identity->disk);
    return identity;
}

static void test_named_filesystems(void **state G_GNUC_UNUSED)
{
    g_autoptr(Identity) export = identify("nfs4", "server:/tank/", "/");
    g_autoptr(Identity) nested = identify("nfs", "server:/tank/a", "/");
    g_autoptr(Identity) beside = identify("nfs4", "server:/tank/ab", "/");
    g_autoptr(Identity) elsewhere = identify("nfs4", "[fd00::1]:/tank", "/");
    g_autoptr(Identity) dataset = identify("zfs", "tank/a", "/");
    g_autoptr(Identity) inside = identify("zfs", "tank/a", "/b");
    g_autoptr(Identity) child = identify("zfs", "tank/a/b", "/");

    assert_string_equal(export->id, "nfs:server#/tank");
    assert_string_equal(elsewhere->id, "nfs:%5Bfd00::1%5D#/tank");
    assert_string_equal(inside->id, "zfs:tank/a#/b");
    assert_true(identity_overlaps(export, nested) && identity_overlaps(dataset, inside));
    assert_false(identity_overlaps(nested, beside) || identity_overlaps(export, elsewhere));
    assert_false(identity_overlaps(dataset, child) || identity_overlaps(inside, child));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_reach_in_a_pod),
        cmocka_unit_test(test_a_bad_line_fails_the_table),
        cmocka_unit_test(test_a_table_is_its_own_text_whatever_came_before),
        cmocka_unit_test(test_named_filesystems),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
