#include "tests/unit/unit.h"

#include "lib/base/text.h"
#include "provisioner/local/sources/selectors/verdict.h"
#include "tests/unit/selector_fixtures.h"

#include <string.h>

static void expect(const GPtrArray *selectors, const HostDisk *disk, Match wanted, const char *phrase)
{
    g_autofree char *why = NULL;
    Match match = match_selectors(selectors, disk, &why);

    if (match != wanted || (phrase ? !why || !strstr(why, phrase) : why != NULL))
        fail_msg("wanted %d and \"%s\", got %d and \"%s\"", wanted, phrase ? phrase : "", match,
                 why ? why : "");
}

static void test_each_condition(void **state G_GNUC_UNUSED)
{
    const struct {
        DeviceSelector conditions;
        const char *why_not;
    } cases[] = {
        { { 0 }, NULL },
        { { .paths = GLOBS("/dev/sd[a-c]") }, NULL },
        { { .paths = GLOBS("/dev/nvme*", "/dev/disk/by-path/*-ata-?") }, NULL },
        { { .paths = GLOBS("/dev/sdbb", "/dev/disk/by-id/nvme-*") }, "none of its paths" },
        { { .models = GLOBS("samsung ssd*") }, NULL },
        { { .models = GLOBS("Samsung") }, "its model is \"Samsung SSD 870 EVO 1TB\"" },
        { { .vendors = GLOBS("ata") }, NULL },
        { { .vendors = GLOBS("SEAGATE") }, "its vendor is" },
        { { .serials = GLOBS("X", "S6PTNX0R1") }, NULL },
        { { .serials = GLOBS("S6PTNX0R") }, "its serial is" },
        { { .transports = GLOBS("SATA") }, NULL },
        { { .transports = GLOBS("nvme"), .vendors = GLOBS("ATA") }, "its transport is" },
        { { .has_rotational = true }, NULL },
        { { .has_rotational = true, .rotational = true }, "not rotational" },
        { { .min_size = 1000, .max_size = 1000 }, NULL },
        { { .min_size = 1001 }, "minSize" },
        { { .max_size = 999 }, "maxSize" },
    };
    g_autoptr(HostDisk) disk = fixture_disk();

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GPtrArray) plain = fixture_selectors();
        g_autoptr(GPtrArray) excluding = fixture_selectors();
        const char *why_not = cases[i].why_not;

        fixture_select(plain, cases[i].conditions);
        expect(plain, disk, why_not ? MATCH_NO : MATCH_YES, why_not);
        fixture_select(fixture_select(excluding, (DeviceSelector){ 0 })->exclusions, cases[i].conditions);
        expect(excluding, disk, why_not ? MATCH_YES : MATCH_NO, why_not ? NULL : "excluded");
    }
}

static void test_missing_text_matches_no_glob(void **state G_GNUC_UNUSED)
{
    g_autoptr(GPtrArray) selectors = fixture_selectors();
    g_autoptr(HostDisk) disk = fixture_disk();

    expect(selectors, disk, MATCH_NO, NULL);
    disk->transport = NULL;
    fixture_select(selectors, (DeviceSelector){ .transports = GLOBS("*") });
    expect(selectors, disk, MATCH_NO, "it has no transport");
}

static void test_properties_need_udev(void **state G_GNUC_UNUSED)
{
    g_autoptr(GPtrArray) plain = fixture_selectors();
    g_autoptr(GPtrArray) excluding = fixture_selectors();
    g_autoptr(HostDisk) disk = fixture_disk();
    DeviceSelector *all = fixture_select(excluding, (DeviceSelector){ 0 });

    g_hash_table_insert(fixture_select(plain, (DeviceSelector){ 0 })->properties, "ID_BUS", GLOBS("at?"));
    g_hash_table_insert(fixture_select(all->exclusions, (DeviceSelector){ 0 })->properties, "KEEP",
                        GLOBS("*"));
    expect(plain, disk, MATCH_YES, NULL);
    expect(excluding, disk, MATCH_YES, NULL);
    disk->udev = UDEV_PENDING;
    expect(plain, disk, MATCH_UNKNOWN, "ID_BUS cannot be read until udev has finished");
    expect(excluding, disk, MATCH_UNKNOWN, "counts as excluded because KEEP");
    disk->udev = UDEV_ABSENT;
    expect(plain, disk, MATCH_UNKNOWN, "/run/udev");
    expect(excluding, disk, MATCH_UNKNOWN, "/run/udev");

    /* An exclusion that fails on another condition needs no udev. */
    ((DeviceSelector *)all->exclusions->pdata[0])->min_size = 2000;
    expect(excluding, disk, MATCH_YES, NULL);
}

static void add_random_selectors(GRand *random, GPtrArray *selectors, int depth)
{
    static char *paths[][2] = {
        { "/dev/sdb" }, { "/dev/sdc" }, { "/dev/disk/by-path/*" }, { "*wwn*" }, { "/dev/*/by-id/ata*" }
    };
    static char *models[][2] = { { "Samsung*" }, { "*EVO*" }, { "Samsung SSD 870 QVO*" }, { "Intel*" } };
    static char *buses[][2] = { { "ata" }, { "usb" } };

    for (int count = g_rand_int_range(random, 0, 3); count > 0; count--) {
        DeviceSelector *selector = fixture_select(selectors, (DeviceSelector){ 0 });

        if (g_rand_boolean(random))
            selector->paths = paths[g_rand_int_range(random, 0, G_N_ELEMENTS(paths))];
        if (g_rand_boolean(random))
            selector->models = models[g_rand_int_range(random, 0, G_N_ELEMENTS(models))];
        if (g_rand_boolean(random))
            g_hash_table_insert(selector->properties, "ID_BUS", buses[g_rand_boolean(random)]);
        if (depth > 0)
            add_random_selectors(random, selector->exclusions, depth - 1);
    }
}

/* With facts withheld, the result is the one that all the facts give, or else "unknown". */
static void test_ignorance_never_changes_an_answer(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();
    g_autoptr(HostDisk) whole = fixture_disk();
    unsigned seen[MATCH_YES + 1] = { 0 };

    for (int round = 0; round < 20000; round++) {
        g_autoptr(GPtrArray) selectors = fixture_selectors();
        g_autoptr(HostDisk) partial = fixture_disk();
        g_autofree char *why_whole = NULL;
        g_autofree char *why_partial = NULL;

        add_random_selectors(random, selectors, 2);
        partial->udev = (UdevState)g_rand_int_range(random, UDEV_ABSENT, UDEV_DONE + 1);
        if (partial->udev != UDEV_DONE && g_rand_boolean(random))
            g_ptr_array_set_size(partial->links, partial->udev == UDEV_PENDING ? 1 : 0);
        partial->model_cut = g_rand_boolean(random);
        if (partial->model_cut)
            text_set(&partial->model, "Samsung SSD 870");

        Match truth = match_selectors(selectors, whole, &why_whole);
        Match match = match_selectors(selectors, partial, &why_partial);

        assert_int_not_equal(truth, MATCH_UNKNOWN);
        if (match == MATCH_UNKNOWN)
            assert_non_null(why_partial);
        else
            assert_int_equal(match, truth);
        seen[match]++;
    }
    assert_true(seen[MATCH_NO] > 0 && seen[MATCH_UNKNOWN] > 0 && seen[MATCH_YES] > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_condition),
        cmocka_unit_test(test_missing_text_matches_no_glob),
        cmocka_unit_test(test_properties_need_udev),
        cmocka_unit_test(test_ignorance_never_changes_an_answer),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
