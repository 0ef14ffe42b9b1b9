/* What a pass looks at after a change, against a model that compares everything with everything. */
#include "tests/unit/unit.h"

#include "lib/base/text.h"
#include "lib/block/identify.h"
#include "provisioner/local/context.h"

#define VOLUMES 40
#define DISKS 60
#define ROUNDS 2000

/* Records have no path here, and volumes no record, so bytes are all that ties them. */
typedef struct {
    Provisioner provisioner;
    Volume volumes[VOLUMES];
    GRand *random;
} World;

static void on_record_changed(const char *key, void *provisioner)
{
    scope_touch_record(((Provisioner *)provisioner)->scope, key);
}

static Identity *random_identity(GRand *random)
{
    static const char *const roots[] = { NULL, NULL, "/", "/a", "/a/b", "/c" };
    int disk = g_rand_int_range(random, 0, DISKS);
    const char *root = roots[g_rand_int_range(random, 0, G_N_ELEMENTS(roots))];
    Identity *identity = identity_new(g_strdup_printf("disk-%d%s", disk, root ?: ""));

    identity->disk = g_strdup_printf("disk-%d", disk);
    identity->filesystem = root ? g_strdup_printf("fs-%d", disk) : NULL;
    identity->root = g_strdup(root);
    return identity;
}

static void replace_disk(World *world, Volume *volume)
{
    probe_free(volume->probe);
    volume->probe = g_new(Probe, 1);
    *volume->probe = (Probe){ .kind = PROBE_DEVICE, .identity = random_identity(world->random) };
    scope_touch_volume(volume);
}

static int setup(void **state)
{
    World *world = *state = g_new0(World, 1);
    Provisioner *provisioner = &world->provisioner;

    world->random = unit_random();
    provisioner->scope = scope_new(provisioner);
    provisioner->store = store_new(true, on_record_changed, provisioner);
    provisioner->volumes = g_tree_new((GCompareFunc)g_strcmp0);
    for (Volume *volume = world->volumes; volume < world->volumes + VOLUMES; volume++) {
        g_autoptr(Identity) recorded = random_identity(world->random);

        *volume = (Volume){ .owner = provisioner, .pvs = g_ptr_array_new() };
        volume->path = g_strdup_printf("/mnt/%02d", (int)(volume - world->volumes));
        volume->node = g_tree_insert_node(provisioner->volumes, volume->path, volume);
        replace_disk(world, volume);
        store_add(provisioner->store, record_new(recorded, NULL));
    }
    scope_open(provisioner->scope);
    scope_close(provisioner->scope, true);
    return 0;
}

static int teardown(void **state)
{
    g_autofree World *world = *state;

    for (Volume *volume = world->volumes; volume < world->volumes + VOLUMES; volume++) {
        g_free(volume->path);
        probe_free(volume->probe);
        g_ptr_array_unref(volume->pvs);
    }
    g_tree_unref(world->provisioner.volumes);
    store_free(world->provisioner.store);
    scope_free(world->provisioner.scope);
    g_rand_free(world->random);
    return 0;
}

/* The identities of the open scope's volumes and records. */
static GPtrArray *list_inside(const Provisioner *provisioner)
{
    GPtrArray *inside = scope_records(provisioner);

    for (guint i = 0; i < inside->len; i++)
        inside->pdata[i] = ((Record *)inside->pdata[i])->identity;
    for (Volume *volume = scope_first(provisioner); volume; volume = scope_next(volume))
        g_ptr_array_add(inside, volume_identity(volume));
    return inside;
}

static void check_member(GPtrArray *inside, const Identity *identity, const Identity *before,
                         const Identity *after)
{
    bool is_inside = g_ptr_array_find(inside, identity, NULL);

    if (is_inside)
        assert_true(text_equal(identity->disk, before->disk) || text_equal(identity->disk, after->disk));
    assert_true(is_inside || !identity_overlaps(identity, before));
    for (guint i = 0; i < inside->len; i++)
        assert_true(is_inside || !identity_overlaps(identity, inside->pdata[i]));
}

static void test_a_scope_has_all_that_overlaps_and_no_other_disk(void **state)
{
    World *world = *state;
    Provisioner *provisioner = &world->provisioner;
    g_autoptr(GPtrArray) records = store_list(provisioner->store);

    for (int round = 0; round < ROUNDS; round++) {
        Volume *changed = &world->volumes[g_rand_int_range(world->random, 0, VOLUMES)];
        g_autoptr(Identity) before = identity_ref(volume_identity(changed));

        replace_disk(world, changed);
        /* A pass that made no plans forgets nothing. */
        if (round % 3 == 0) {
            scope_open(provisioner->scope);
            scope_close(provisioner->scope, false);
        }
        scope_open(provisioner->scope);
        g_autoptr(GPtrArray) inside = list_inside(provisioner);

        assert_true(g_ptr_array_find(inside, volume_identity(changed), NULL));
        for (int i = 0; i < VOLUMES; i++)
            check_member(inside, volume_identity(&world->volumes[i]), before, volume_identity(changed));
        for (guint i = 0; i < records->len; i++)
            check_member(inside, ((Record *)records->pdata[i])->identity, before, volume_identity(changed));
        scope_close(provisioner->scope, true);
    }
}

static void test_a_record_is_tied_to_its_entry_until_it_goes(void **state)
{
    Provisioner *provisioner = &((World *)*state)->provisioner;
    Record *record = store_add(provisioner->store, record_new(NULL, "/mnt/07"));
    const unsigned expected[] = { 1, 1, 0 };

    for (size_t pass = 0; pass < G_N_ELEMENTS(expected); pass++) {
        unsigned found = 0;

        if (pass == 1)
            store_remove(provisioner->store, record);
        scope_open(provisioner->scope);
        for (Volume *volume = scope_first(provisioner); volume; volume = scope_next(volume))
            found += text_equal(volume->path, "/mnt/07");
        assert_int_equal(found, expected[pass]);
        scope_close(provisioner->scope, true);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_a_scope_has_all_that_overlaps_and_no_other_disk, setup,
                                        teardown),
        cmocka_unit_test_setup_teardown(test_a_record_is_tied_to_its_entry_until_it_goes, setup, teardown),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
