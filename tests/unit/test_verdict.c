#include "tests/unit/unit.h"

#include "lib/base/text.h"
#include "provisioner/local/sources/selectors/verdict.h"
#include "tests/unit/selector_fixtures.h"

#include <string.h>

#define NAME "wwn-0x5002538f41a2b3c4"

/* One disk, which class "fast" selects, and a class "slow" with no selector. */
typedef struct {
    HostDisk *disk;
    Identity identity;
    VolumeClass fast;
    VolumeClass slow;
    Settings settings;
    Entries *entries;
    GPtrArray *known;
} World;

static void world_init(World *world)
{
    *world = (World){
        .disk = fixture_disk(),
        .identity = { .id = "ours", .disk = "ours" },
        .fast = { "fast", "/host/fast", "/mnt/fast", .name_pattern = "*",
                  .device_selectors = fixture_selectors() },
        .slow = { "slow", "/host/slow", "/mnt/slow", .name_pattern = "*",
                  .device_selectors = fixture_selectors() },
        .settings = { g_ptr_array_new(), .pools = g_ptr_array_new() },
        .entries = entries_new(),
        .known = g_ptr_array_new(),
    };
    world->disk->identity = &world->identity;
    g_ptr_array_add(world->settings.classes, &world->fast);
    g_ptr_array_add(world->settings.classes, &world->slow);
    fixture_select(world->fast.device_selectors, (DeviceSelector){ 0 });
}

static void world_clear(World *world)
{
    world->disk->identity = NULL;
    host_disk_free(world->disk);
    g_ptr_array_unref(world->fast.device_selectors);
    g_ptr_array_unref(world->slow.device_selectors);
    g_ptr_array_unref(world->settings.classes);
    g_ptr_array_unref(world->settings.pools);
    entries_free(world->entries);
    g_ptr_array_unref(world->known);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(World, world_clear)

static Verdict *decide(const World *world, const BlankCheck *check)
{
    g_autoptr(GHashTable) known = known_ids(world->known, &(GPtrArray){ (void *[]){ world->disk }, 1 });

    return verdict_decide(&(VerdictContext){ &world->settings, world->entries, known }, world->disk, check);
}

typedef enum {
    HAS_ENTRY,
    IS_KNOWN,
    PART_IS_KNOWN,
    FOREIGN,
    FABRIC,
    FACT_UNREADABLE,
    PARTITIONED,
    HELD,
    REMOVABLE,
    READ_ONLY,
    EMPTY,
    WWID_TWIN,
    SERIAL_TWIN,
    WEAK,
    NO_IDENTITY,
    NO_NODE,
    UDEV_BUSY,
    NO_LINK,
    ENTRIES_UNREADABLE,
    UNSELECTED,
    TWO_CLASSES,
    RIVAL_UNKNOWN,
    UNWRITABLE,
    NAME_REFUSED,
    NAME_TAKEN,
    NAME_SHARED,
    FLAW_COUNT,
} Flaw;

/* Gives the world a flaw, and returns part of the reason that it must cause when it is the only one. */
static const char *spoil(World *world, Flaw flaw)
{
    static Identity partition = { .id = "part", .disk = "ours" };
    static char *any[] = { "*", NULL };
    HostDisk *disk = world->disk;

    switch (flaw) {
    case HAS_ENTRY:
        entries_add(world->entries, "/mnt/slow/mine", disk->devno);
        return "/mnt/slow/mine leads to it";
    case IS_KNOWN:
        g_ptr_array_add(world->known, &world->identity);
        return "a record or a PV";
    case PART_IS_KNOWN:
        g_ptr_array_add(world->known, &partition);
        return "a record or a PV";
    case FOREIGN:
        disk->transport = "iscsi";
        return "iSCSI";
    case FABRIC:
        text_set(&disk->fabric, "tcp");
        return "Fabrics";
    case FACT_UNREADABLE:
        dw_fail(&disk->problem, EIO, "cannot read ro");
        return "cannot read ro";
    case PARTITIONED:
        disk->partitioned = true;
        return "partitions";
    case HELD:
        text_set(&disk->holder, "dm-3");
        return "in use by dm-3";
    case REMOVABLE:
        disk->removable = true;
        return "removable";
    case READ_ONLY:
        disk->read_only = true;
        return "read-only";
    case EMPTY:
        disk->size = 0;
        return "size is 0";
    case WWID_TWIN:
        disk->same_wwid = "/dev/sdc";
        return "/dev/sdc, which has the same WWID";
    case SERIAL_TWIN:
        text_set(&disk->wwid, NULL);
        disk->same_label = "/dev/sdc";
        return "/dev/sdc, which has the same serial";
    case WEAK:
        world->identity.weak = true;
        return "no serial or WWID";
    case NO_IDENTITY:
        disk->identity = NULL;
        return "no serial or WWID";
    case NO_NODE:
        disk->has_node = false;
        return "/dev/sdb is missing";
    case UDEV_BUSY:
        disk->udev = UDEV_PENDING;
        return "udev has not finished";
    case NO_LINK:
        g_ptr_array_remove_index(disk->links, 0);
        return "no link in /dev/disk/by-id";
    case ENTRIES_UNREADABLE:
        text_set(&world->entries->problem, "cannot read /mnt/slow");
        return "may already have an entry";
    case UNSELECTED:
        ((DeviceSelector *)world->fast.device_selectors->pdata[0])->min_size = 2000;
        return "no selector matches it (fast: it is smaller than minSize)";
    case TWO_CLASSES:
        fixture_select(world->slow.device_selectors, (DeviceSelector){ 0 });
        return "classes fast and slow both select it";
    case RIVAL_UNKNOWN:
        disk->udev = disk->udev == UDEV_DONE ? UDEV_ABSENT : disk->udev;
        g_hash_table_insert(fixture_select(world->slow.device_selectors, (DeviceSelector){ 0 })->properties,
                            "ID_BUS", any);
        return "cannot tell whether class slow selects it";
    case UNWRITABLE:
        g_hash_table_insert(world->entries->unwritable, g_strdup("/mnt/fast"), g_strdup("Read-only"));
        return "cannot make links in /mnt/fast: Read-only";
    case NAME_REFUSED:
        world->fast.name_pattern = "disk[0-9]";
        return "namePattern \"disk[0-9]\" of class fast";
    case NAME_TAKEN:
        entries_add(world->entries, "/mnt/fast/" NAME, 0);
        return "exists and does not lead to it";
    default:
        world->slow.host_dir = world->fast.host_dir;
        return "also be an entry of class slow";
    }
}

static const BlankCheck blank = { BLANK_CHECK_PASSED };

/* Applies the flaws whose bits are set, and judges the disk with every kind of check. */
static void check_flaws(uint32_t flaws)
{
    static const BlankCheck busy = { BLANK_CHECK_SKIPPED, "mounted" };
    static const BlankCheck full = { BLANK_CHECK_FAILED, "it holds ext4" };
    const BlankCheck *checks[] = { NULL, &blank, &busy, &full };
    const uint32_t moved = 1U << UNSELECTED | 1U << TWO_CLASSES;
    g_auto(World) world;
    const char *phrase = NULL;

    /* These two together only move the disk to the other class. */
    if ((flaws & moved) == moved)
        flaws &= ~(1U << TWO_CLASSES);
    world_init(&world);
    for (Flaw flaw = 0; flaw < FLAW_COUNT; flaw++) {
        if (flaws & 1U << flaw)
            phrase = spoil(&world, flaw);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(checks); i++) {
        g_autoptr(Verdict) verdict = decide(&world, checks[i]);
        bool alone = __builtin_popcount(flaws) == 1 && i < 2;

        if ((verdict->kind == VERDICT_READ) != (flaws == 0 && !checks[i]) ||
            (verdict->kind == VERDICT_LINK) != (flaws == 0 && checks[i] == &blank) ||
            (verdict->link != NULL) != (verdict->kind >= VERDICT_READ) || !verdict->reason ||
            (alone && !strstr(verdict->reason, phrase)))
            fail_msg("flaws %#x, check %zu: verdict %d, \"%s\"", flaws, i, verdict->kind, verdict->reason);
        /* The survey opens what is eligible. */
        if (flaws & ((1U << UNSELECTED) - 1))
            assert_false(verdict->eligible);
    }
}

static void test_every_set_of_up_to_three_flaws(void **state G_GNUC_UNUSED)
{
    check_flaws(0);
    for (int a = 0; a < FLAW_COUNT; a++) {
        for (int b = a; b < FLAW_COUNT; b++) {
            for (int c = b; c < FLAW_COUNT; c++)
                check_flaws(1U << a | 1U << b | 1U << c);
        }
    }
}

static void test_random_sets_of_flaws(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    for (int round = 0; round < 20000; round++) {
        uint32_t flaws = g_rand_int(random);

        check_flaws(flaws & g_rand_int(random) & ((1U << FLAW_COUNT) - 1));
    }
}

static void test_link_names(void **state G_GNUC_UNUSED)
{
    static const struct {
        char *pattern;
        const char *link;
    } cases[] = {
        { "*", "/mnt/fast/" NAME },
        { "wwn-0x?*", "/mnt/fast/" NAME },
        { "ssd-*", "/mnt/fast/ssd-" NAME },
        { "*.fast*", "/mnt/fast/" NAME ".fast" },
        { "ssd-*,hdd-*", "/mnt/fast/ssd-" NAME },
        { "disk1,sd?*,ssd-*", "/mnt/fast/ssd-" NAME },
        { "ssd[0-9]*", NULL },
        { "../*", NULL },
        { "disk1", NULL },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_auto(World) world;

        world_init(&world);
        world.fast.name_pattern = cases[i].pattern;
        g_autoptr(Verdict) verdict = decide(&world, &blank);

        if (!text_equal(verdict->link, cases[i].link))
            fail_msg("%s: %s", cases[i].pattern, verdict->link ? verdict->link : verdict->reason);
        if (cases[i].link)
            assert_string_equal(verdict->target, "/dev/disk/by-id/" NAME);
    }
}

static void test_without_selectors(void **state G_GNUC_UNUSED)
{
    g_auto(World) world;

    world_init(&world);
    g_ptr_array_set_size(world.fast.device_selectors, 0);
    g_autoptr(Verdict) verdict = decide(&world, &blank);

    assert_int_equal(verdict->kind, VERDICT_SKIP);
    assert_true(verdict->eligible);
    assert_false(verdict->wanted);
    assert_string_equal(verdict->reason, "it is blank and could be taken, but no selector matches it");
}

static void test_a_pool_takes_a_disk_on_the_terms_of_a_class(void **state G_GNUC_UNUSED)
{
    for (Flaw flaw = 0; flaw <= UNSELECTED; flaw++) {
        g_auto(World) world;

        world_init(&world);
        PoolConfig pool = { "cut", .device_selectors = world.fast.device_selectors };

        g_ptr_array_add(world.settings.pools, &pool);
        g_autoptr(Verdict) both = decide(&world, &blank);

        assert_int_equal(both->kind, VERDICT_SKIP);
        assert_string_equal(both->reason, "class fast and pool cut both select it; exclude it from one");
        g_ptr_array_remove(world.settings.classes, &world.fast);
        g_autoptr(Verdict) alone = decide(&world, &blank);

        assert_true(alone->kind == VERDICT_LINK && alone->pool == &pool && !alone->class && !alone->link);
        const char *phrase = spoil(&world, flaw);
        g_autoptr(Verdict) spoilt = decide(&world, &blank);

        if (spoilt->kind >= VERDICT_READ)
            fail_msg("%s: %s", phrase, spoilt->reason);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_set_of_up_to_three_flaws),
        cmocka_unit_test(test_random_sets_of_flaws),
        cmocka_unit_test(test_link_names),
        cmocka_unit_test(test_without_selectors),
        cmocka_unit_test(test_a_pool_takes_a_disk_on_the_terms_of_a_class),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
