#include "tests/unit/unit.h"

#include "provisioner/drivers/pool/room.h"
#include "tests/unit/pool_fixtures.h"

/* Does what LVM would, which also keeps a spare as large as the metadata. */
static void resize_thin_pool(Group *group, ThinLayout layout)
{
    uint64_t data = group->thin_pool ? group->thin_pool->size : 0;
    uint64_t taken = layout.data - data + 2 * (layout.metadata - group->thin_metadata);

    assert_true(layout.data >= data && layout.metadata >= group->thin_metadata);
    assert_true(layout.data % group->extent == 0 && layout.metadata % group->extent == 0);
    assert_true(layout.data && layout.metadata);
    assert_true(taken <= group->free);
    if (!group->thin_pool) {
        (void)group_add_volume(group, THIN_POOL_NAME, 0, true, NULL);
        group->thin_pool = g_ptr_array_steal_index(group->volumes, group->volumes->len - 1);
    }
    if (group->thin_metadata)
        group->usage.metadata *= (double)group->thin_metadata / (double)layout.metadata;
    group->thin_pool->size = layout.data;
    group->thin_metadata = layout.metadata;
    group->free -= taken;
}

/* Takes some of the room, or all of it. Returns whether there was any. */
static bool claim(GRand *random, Group *group, const PoolConfig *config, bool thin)
{
    uint64_t room = group_room(group, config, thin), extents = room / group->extent;
    uint64_t part = (uint64_t)(g_rand_double(random) * (double)extents / 3);
    uint64_t size = g_rand_int_range(random, 0, 8) ? MAX(part, 1) * group->extent : room;

    assert_int_equal(room % group->extent, 0);
    assert_true((double)room <= (thin ? config->overcommit * (double)group->size : (double)group->free));
    if (!room)
        return false;
    if (thin)
        resize_thin_pool(group, thin_wanted(group, size));
    else
        group->free -= size;
    (void)group_add_volume(group, "vol-a", size, thin, NULL);
    return true;
}

static void test_no_series_of_claims_gets_more_than_is_there(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();
    unsigned served = 0;

    for (int i = 0; i < 3000; i++) {
        g_autoptr(GPtrArray) groups = one_empty_group();
        Group *group = groups->pdata[0];
        PoolConfig config = { .overcommit = i % 3 ? 1 : g_rand_double_range(random, 1, 100) };

        group->extent = MIB << g_rand_int_range(random, 0, 8);
        group->size = group->extent * g_rand_int_range(random, 1, 2 << g_rand_int_range(random, 0, 24));
        group->free = group->size;
        if (g_rand_boolean(random))
            g_clear_pointer(&group->pool, g_free);
        for (int step = 0; step < 12; step++) {
            served += claim(random, group, &config, g_rand_int_range(random, 0, 5) > 0);
            if (!group->thin_pool)
                continue;
            uint64_t promised = thin_promised(group), data = group->thin_pool->size;

            assert_true((double)promised <= config.overcommit * (double)data);
            group->usage.used = (uint64_t)(g_rand_double(random) * (double)MIN(promised, data));
            group->usage.metadata = g_rand_double_range(random, 0, 0.85);
        }
    }
    assert_true(served > 10000);
}

static void test_a_thin_pool_takes_all_of_its_own_group_and_little_of_another(void **state G_GNUC_UNUSED)
{
    g_autoptr(GPtrArray) groups = one_empty_group();
    Group *group = groups->pdata[0];

    assert_int_equal(thin_wanted(group, 100 * MIB).data, 992 * MIB);
    assert_int_equal(thin_wanted(group, 100 * MIB).metadata, 16 * MIB);
    g_clear_pointer(&group->pool, g_free);
    assert_int_equal(thin_wanted(group, 0).data, 0);
    assert_int_equal(thin_wanted(group, 100 * MIB).data, 104 * MIB);
    group->free = 32 * MIB;
    assert_int_equal(group_room(group, &(PoolConfig){ .overcommit = 100 }, true), 0);
}

static void test_room_counts_promises_and_real_use(void **state G_GNUC_UNUSED)
{
    g_autoptr(GPtrArray) groups = one_empty_group();
    Group *group = groups->pdata[0];
    const PoolConfig plain = { .overcommit = 1 }, doubled = { .overcommit = 2 };

    assert_int_equal(group_room(group, &doubled, false), 1024 * MIB);
    assert_int_equal(group_room(group, &plain, true), 972 * MIB);
    resize_thin_pool(group, thin_largest(group));
    (void)group_add_volume(group, "vol-a", 800 * MIB, true, NULL);
    group->thin_strangers = 100 * MIB;
    assert_int_equal(group_room(group, &plain, true), 72 * MIB);
    assert_int_equal(group_room(group, &doubled, true), 1044 * MIB);
    assert_int_equal(group_offer(group, &(PoolConfig){ .thin = true, .overcommit = 1 }), 72 * MIB);
    group->unselected = true;
    assert_int_equal(group_offer(group, &(PoolConfig){ .thin = true, .overcommit = 1 }), 0);
    /* The volumes that it has may still grow. */
    group->usage.used = 792 * MIB;
    assert_int_equal(group_room(group, &doubled, true), 400 * MIB);
}

static void expect_closed(const Group *group, GroupCondition condition, const char *words)
{
    const PoolConfig config = { .overcommit = 10 };

    assert_int_equal(group_condition(group), condition);
    assert_non_null(strstr(group_condition_text(condition), words));
    assert_int_equal(group_room(group, &config, true), 0);
    assert_int_equal(group_room(group, &config, false), 0);
}

/* Each trouble is added to those before it, and is the more urgent. */
static void test_a_group_in_trouble_has_no_room(void **state G_GNUC_UNUSED)
{
    g_autoptr(GPtrArray) groups = one_empty_group();
    Group *group = groups->pdata[0];
    GroupDisk *disk = group->disks->pdata[0];

    resize_thin_pool(group, (ThinLayout){ 900 * MIB, 16 * MIB });
    group->usage = (ThinUsage){ .used = 800 * MIB, .metadata = 0.79 };
    assert_int_equal(group_condition(group), GROUP_OPEN);
    group->metadata_free = 1024;
    expect_closed(group, GROUP_TOO_MANY_VOLUMES, "as many volumes");
    group->usage.metadata = 0.8;
    expect_closed(group, GROUP_THIN_METADATA_FULL, "metadata is at least 80%");
    group->usage.used = 900 * MIB;
    expect_closed(group, GROUP_THIN_DATA_FULL, "data is at least 90%");
    group->usage.damaged = true;
    expect_closed(group, GROUP_THIN_DAMAGED, "damaged");
    disk->failing = g_strdup("it is offline");
    expect_closed(group, GROUP_FAILING_DISK, "failing");
    disk->missing = true;
    expect_closed(group, GROUP_MISSING_DISK, "lacks a disk");
    group->foreign = true;
    expect_closed(group, GROUP_FOREIGN, "exported");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_no_series_of_claims_gets_more_than_is_there),
        cmocka_unit_test(test_a_thin_pool_takes_all_of_its_own_group_and_little_of_another),
        cmocka_unit_test(test_room_counts_promises_and_real_use),
        cmocka_unit_test(test_a_group_in_trouble_has_no_room),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
