/* The quick method on partition tables that no tool would write. The disk is a file in the build directory,
 * since not every tmpfs does direct I/O. */
#include "cleaner/signatures.h"
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#define MIB (1 << 20)
#define SIZE (32 * MIB)
#define SECTORS_PER_MIB (MIB / 512)

static int new_disk(void)
{
    char name[] = "test_wipe_signatures.XXXXXX";
    int fd = g_mkstemp(name);

    assert_true(fd >= 0 && unlink(name) == 0 && ftruncate(fd, SIZE) == 0);
    return fd;
}

static void put(int fd, off_t offset, const void *bytes, size_t length)
{
    assert_int_equal(pwrite(fd, bytes, length, offset), length);
}

static void put_partition(int fd, off_t table, int slot, uint8_t type, uint32_t start, uint32_t sectors)
{
    uint32_t entry[4] = { 0, GUINT32_TO_LE(type), GUINT32_TO_LE(start), GUINT32_TO_LE(sectors) };

    put(fd, table + 446 + 16 * slot, entry, sizeof(entry));
    put(fd, table + 510, "\x55\xaa", 2);
}

static void put_swap(int fd, off_t start)
{
    put(fd, start + 1024, "\1\0\0\0\xff\0\0\0", 8);
    put(fd, start + 4086, "SWAPSPACE2", 10);
}

static bool has_signature(int fd, off_t start)
{
    blkid_probe probe = blkid_new_probe();

    assert_int_equal(blkid_probe_set_device(probe, fd, start, 0), 0);
    assert_int_equal(blkid_probe_enable_partitions(probe, 1), 0);
    int result = blkid_do_fullprobe(probe);

    blkid_free_probe(probe);
    assert_in_range(result, 0, 1);
    return result == 0;
}

static int erase(int fd, GError **error)
{
    EraseRequest request = { .method = WIPE_QUICK, .size = SIZE, .sector = 4096 };
    g_autoptr(Patterns) patterns = patterns_new(request.seed, 0, NULL);
    g_autoptr(DirectIo) disk = direct_io_new(fd, patterns);
    blkid_probe probe = signatures_prepare(fd);
    uint64_t verified = 0;
    struct stat st = { 0 };
    int result = signatures_erase(disk, probe, &request, &verified, error);

    blkid_free_probe(probe);
    assert_true(fcntl(fd, F_SETFL, 0) == 0 && fstat(fd, &st) == 0);
    /* A write past the end would have grown the file. */
    assert_int_equal(st.st_size, SIZE);
    return result;
}

static void test_a_disk_image_inside_a_partition(void **state G_GNUC_UNUSED)
{
    dw_autoclose int fd = new_disk();
    char data[4];

    put_partition(fd, 0, 0, 0x83, 7 * SECTORS_PER_MIB, 20 * SECTORS_PER_MIB);
    put_partition(fd, 7 * MIB, 0, 0x83, 6 * SECTORS_PER_MIB, 8 * SECTORS_PER_MIB);
    put_swap(fd, 13 * MIB);
    put(fd, 24 * MIB, "data", 4);
    assert_true(has_signature(fd, 0) && has_signature(fd, 7 * MIB) && has_signature(fd, 13 * MIB));
    assert_int_equal(erase(fd, NULL), 0);
    assert_false(has_signature(fd, 0) || has_signature(fd, 7 * MIB) || has_signature(fd, 13 * MIB));
    assert_int_equal(pread(fd, data, 4, 24 * MIB), 4);
    assert_memory_equal(data, "data", 4);
}

static void test_tables_that_overlap_loop_or_point_outside(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    for (int round = 0; round < 20; round++) {
        dw_autoclose int fd = new_disk();
        g_autoptr(GError) error = NULL;

        for (int table = 0; table < 3; table++)
            for (int slot = 0; slot < 4; slot++)
                put_partition(fd, table * 8 * MIB, slot, g_rand_boolean(random) ? 0x83 : 0x05,
                              slot ? g_rand_int(random) % 6 * 8 * SECTORS_PER_MIB
                                   : g_rand_int(random) >> round,
                              g_rand_int(random) >> g_rand_int_range(random, 0, 32));
        assert_true(has_signature(fd, 0));
        if (erase(fd, &error) < 0 && error->code != EBADMSG)
            fail_msg("round %d: %s", round, error->message);
        assert_int_equal(has_signature(fd, 0), error != NULL);
    }
}

static void test_too_many_partitions_are_refused(void **state G_GNUC_UNUSED)
{
    dw_autoclose int fd = new_disk();
    g_autoptr(GError) error = NULL;

    for (uint32_t sector = 0; sector < 1100; sector++)
        put_partition(fd, sector * 512, 0, 0x83, 1, SIZE / 512 - sector - 1);
    assert_int_equal(erase(fd, &error), -1);
    assert_int_equal(error->code, E2BIG);
}

static void test_a_table_that_cannot_be_followed_is_refused_and_kept(void **state G_GNUC_UNUSED)
{
    dw_autoclose int fd = new_disk();
    g_autoptr(GError) error = NULL;

    put_partition(fd, 0, 0, 0x83, 7 * SECTORS_PER_MIB, 8 * SECTORS_PER_MIB);
    put_partition(fd, 0, 1, 0x82, 15 * SECTORS_PER_MIB, 100 * SECTORS_PER_MIB);
    assert_int_equal(erase(fd, &error), -1);
    assert_int_equal(error->code, EBADMSG);
    assert_true(has_signature(fd, 0));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_disk_image_inside_a_partition),
        cmocka_unit_test(test_tables_that_overlap_loop_or_point_outside),
        cmocka_unit_test(test_too_many_partitions_are_refused),
        cmocka_unit_test(test_a_table_that_cannot_be_followed_is_refused_and_kept),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
