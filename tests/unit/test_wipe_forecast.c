#include "cleaner/forecast.h"
#include "tests/unit/unit.h"

#define TB UINT64_C(1000000000000)

static const DiskTraits hard_disk = { .rotational = true }, sata_ssd = { .discards = true };
static const DiskTraits nvme = { .nvme = true, .offloads = true, .discards = true, .offload_unmaps = true };
static const DiskTraits nvme_on_old_linux = { .nvme = true, .offloads = true, .discards = true };
static const DiskTraits nvme_partition = { .nvme = true, .partition = true };

static void test_the_disks_of_the_manual(void **state G_GNUC_UNUSED)
{
    static const struct {
        WipeSpec spec;
        uint64_t terabytes;
        const DiskTraits *traits;
        const char *method, *mechanism;
        uint64_t minutes;
    } cases[] = {
        { { WIPE_AUTO }, 20, &hard_disk, "zero", "zero", 1666 },
        { { WIPE_AUTO, 1, WIPE_VERIFY_FULL }, 20, &hard_disk, "zero", "zero", 3333 },
        { { WIPE_SHRED, 3 }, 20, &hard_disk, "shred", "zero", 6666 },
        { { WIPE_AUTO }, 8, &sata_ssd, "discard", "discard", 268 },
        { { WIPE_ZERO, 1 }, 8, &sata_ssd, "zero", "zero", 534 },
        { { WIPE_AUTO }, 8, &nvme, "zero", "zero-offload", 1 },
        { { WIPE_AUTO, .rate_limit = 100000000 }, 6, &nvme, "zero", "zero-offload", 1000 },
        { { WIPE_SECURE_DISCARD }, 8, &nvme, "zero", "zero-offload", 1 },
        { { WIPE_DISCARD }, 8, &nvme, "discard", "discard", 2 },
        { { WIPE_AUTO }, 8, &nvme_on_old_linux, "zero", "zero-offload", 112 },
        { { WIPE_DISCARD }, 8, &nvme_on_old_linux, "discard", "discard", 45 },
        { { WIPE_NVME_FORMAT, .rate_limit = 1 }, 8, &nvme, "nvme-format", "nvme-format", 1 },
        { { WIPE_NVME_FORMAT }, 6, &nvme_partition, "zero", "zero", 50 },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        WipeForecast forecast = wipe_forecast(&cases[i].spec, cases[i].terabytes * TB, cases[i].traits);

        assert_string_equal(forecast.method, cases[i].method);
        assert_string_equal(forecast.mechanism, cases[i].mechanism);
        assert_int_equal(forecast.seconds / 60, cases[i].minutes);
    }
}

static void test_quick_takes_a_moment_and_a_command_who_knows(void **state G_GNUC_UNUSED)
{
    WipeForecast quick = wipe_forecast(&(WipeSpec){ WIPE_QUICK }, 20 * TB, &hard_disk);
    WipeForecast command = wipe_forecast(&(WipeSpec){ WIPE_COMMAND }, 20 * TB, &hard_disk);

    assert_string_equal(quick.method, "quick");
    assert_string_equal(command.method, "command");
    assert_true(quick.seconds == 1 && command.seconds == 0 && !quick.mechanism && !command.mechanism);
}

static void test_more_work_never_takes_less_time(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    for (int round = 0; round < 5000; round++) {
        guint32 bits = g_rand_int(random);
        DiskTraits traits = {
            bits & 1, bits & 2, bits & 4, bits & 8, bits & 16, (bits & 56) == 56, bits & 64
        };
        WipeSpec spec = { g_rand_int_range(random, 0, WIPE_COMMAND), g_rand_int_range(random, 1, 100) };
        WipeSpec longer = spec, limited = spec;
        uint64_t size = (uint64_t)g_rand_int(random) << round % 31;
        uint64_t seconds = wipe_forecast(&spec, size, &traits).seconds;

        longer.passes++;
        limited.rate_limit = 1 + (g_rand_int(random) >> round % 32);
        assert_true(seconds > 0 && seconds <= wipe_forecast(&spec, 2 * size, &traits).seconds);
        assert_true(seconds <= wipe_forecast(&longer, size, &traits).seconds);
        assert_true(seconds <= wipe_forecast(&limited, size, &traits).seconds);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_disks_of_the_manual),
        cmocka_unit_test(test_quick_takes_a_moment_and_a_command_who_knows),
        cmocka_unit_test(test_more_work_never_takes_less_time),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
