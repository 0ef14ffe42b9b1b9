/* Overlap and the stored form of identities. */
#include "lib/base/text.h"
#include "lib/block/identify.h"
#include "lib/block/overlaps.h"
#include "lib/block/sysfs.h"
#include "tests/unit/unit.h"

#include <string.h>

#define ROUNDS 5000
/* Random volumes lie on disks of this many bytes, so that a model can list the bytes one by one. */
#define DISK_BYTES 12

static Identity *parse(const char *text, GError **error)
{
    g_autoptr(json_object) object = json_parse(text, strlen(text), NULL);

    return identity_from_json(object, error);
}

static Identity *random_volume(GRand *random)
{
    static const char *const roots[] = { "/", "/a", "/ab", "/a/b", "/a/b/c", "/b" };
    int disk = g_rand_int_range(random, 0, 3);
    Identity *volume = identity_new(g_strdup_printf("volume-%u", g_rand_int(random)));

    volume->weak = g_rand_boolean(random);
    if (disk) {
        volume->disk = g_strdup_printf("disk-%d", disk);
        if (g_rand_int_range(random, 0, 3) == 0)
            volume->alias = g_strdup_printf("disk-%d", g_rand_int_range(random, 2, 4));
        volume->start = (uint64_t)g_rand_int_range(random, 0, DISK_BYTES);
        volume->length = (uint64_t)g_rand_int_range(random, 0, DISK_BYTES - (int)volume->start + 1);
    }
    if (g_rand_boolean(random)) {
        volume->filesystem = g_strdup_printf("fs:%d", g_rand_int_range(random, 0, 2));
        volume->root = g_strdup(roots[g_rand_int_range(random, 0, G_N_ELEMENTS(roots))]);
    }
    return volume;
}

static bool covers(const Identity *volume, uint64_t byte)
{
    return byte >= volume->start && (volume->length == 0 || byte < volume->start + volume->length);
}

static bool is_ancestor(const char *tree, const char *path)
{
    g_autofree char *parent = g_path_get_dirname(path);

    return text_equal(tree, path) || (!text_equal(path, "/") && is_ancestor(tree, parent));
}

static bool model_overlaps(const Identity *a, const Identity *b)
{
    if (a->filesystem && b->filesystem)
        return text_equal(a->filesystem, b->filesystem) &&
               (is_ancestor(a->root, b->root) || is_ancestor(b->root, a->root));
    bool one_disk =
        a->disk && b->disk &&
        (text_equal(a->disk, b->disk) || text_equal(a->alias, b->disk) || text_equal(a->disk, b->alias));

    for (uint64_t byte = 0; one_disk && byte < DISK_BYTES; byte++)
        if (covers(a, byte) && covers(b, byte))
            return true;
    return false;
}

static void test_overlap_agrees_with_a_model(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();
    unsigned overlapping = 0;

    for (int round = 0; round < ROUNDS; round++) {
        g_autoptr(Identity) a = random_volume(random);
        g_autoptr(Identity) b = random_volume(random);

        assert_int_equal(identity_overlaps(a, b), model_overlaps(a, b));
        assert_int_equal(identity_overlaps(b, a), model_overlaps(a, b));
        assert_true(identity_overlaps(a, a));
        assert_false(identity_overlaps(a, NULL) || identity_overlaps(NULL, a) || identity_equal(NULL, a));
        overlapping += identity_overlaps(a, b);
    }
    assert_in_range(overlapping, ROUNDS / 20, ROUNDS / 2);
    assert_false(identity_equal(NULL, NULL));
}

static void test_a_search_finds_what_comparing_all_finds(void **state G_GNUC_UNUSED)
{
    static const char *const untidy[] = { "//", "/a/", "//a", "/a//b" };
    g_autoptr(GRand) random = unit_random();
    g_autoptr(GPtrArray) volumes = g_ptr_array_new_with_free_func((GDestroyNotify)identity_unref);
    g_autoptr(Overlaps) overlaps = overlaps_new();

    for (guint count = 0; count < 600; count++) {
        Identity *volume = random_volume(random);
        guint next = 0;

        /* A record may hold any root, and a disk's id can outlast its place. */
        if (volume->root && count % 5 == 0)
            text_set(&volume->root, untidy[g_rand_int_range(random, 0, G_N_ELEMENTS(untidy))]);
        if (count % 7 == 0)
            text_set(&volume->id, "moved");
        const GArray *found = overlaps_find(overlaps, volume);

        for (guint i = 0; i < count; i++) {
            if (!identity_overlaps(volume, volumes->pdata[i]))
                continue;
            assert_true(next < found->len);
            assert_int_equal(g_array_index(found, guint, next++), i);
        }
        assert_int_equal(next, found->len);
        overlaps_add(overlaps, volume);
        g_ptr_array_add(volumes, volume);
    }
}

static void test_directories_are_known_under_their_disks_alias(void **state G_GNUC_UNUSED)
{
    g_autoptr(Identity) present =
        parse("{\"id\":\"fs-on:serial:A%2523%40512#/a\",\"disk\":\"serial:A%23\",\"alias\":\"wwid:1\","
              "\"filesystem\":\"fs-on:serial:A%2523%40512\",\"root\":\"/a\"}",
              NULL);
    g_autoptr(Identity) stored = parse("{\"id\":\"fs-on:wwid:1%40512#/a\",\"disk\":\"wwid:1\","
                                       "\"filesystem\":\"fs-on:wwid:1%40512\",\"root\":\"/a\"}",
                                       NULL);
    g_autoptr(Overlaps) overlaps = overlaps_new();

    assert_int_equal(identity_match(present, stored), IDENTITY_BY_ALIAS);
    overlaps_add(overlaps, present);
    text_set(&stored->id, "another");
    text_set(&stored->root, "/a/b");
    assert_int_equal(overlaps_find(overlaps, stored)->len, 1);
    text_set(&stored->root, "/b");
    assert_int_equal(overlaps_find(overlaps, stored)->len, 0);
}

static void test_ranges_do_not_wrap(void **state G_GNUC_UNUSED)
{
    assert_true(ranges_overlap(UINT64_MAX - 1, 100, UINT64_MAX, 1));
    assert_false(ranges_overlap(UINT64_MAX - 1, 100, 0, 50));
    assert_true(ranges_overlap(0, 0, UINT64_MAX, 1));
}

static void test_json_round_trip(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    for (int round = 0; round < ROUNDS; round++) {
        g_autoptr(Identity) volume = random_volume(random);

        volume->start <<= g_rand_int_range(random, 0, 61);
        g_autoptr(json_object) object = identity_to_json(volume);
        g_autoptr(Identity) back = parse(json_format(object), NULL);

        assert_true(identity_equal(volume, back));
        assert_true(text_equal(volume->disk, back->disk) && text_equal(volume->root, back->root) &&
                    text_equal(volume->filesystem, back->filesystem) &&
                    text_equal(volume->alias, back->alias));
        assert_true(volume->start == back->start && volume->length == back->length);
        assert_int_equal(volume->weak, back->weak);
    }
}

static void test_stored_form_is_fixed(void **state G_GNUC_UNUSED)
{
    const char *text = "{\"id\":\"fs:1#/a\",\"disk\":\"wwid:naa.1\",\"start\":512,\"length\":1024,"
                       "\"filesystem\":\"fs:1\",\"root\":\"/a\",\"weak\":true}";
    g_autoptr(Identity) volume = parse(text, NULL);
    g_autoptr(json_object) object = identity_to_json(volume);
    g_autoptr(Identity) newer = parse("{\"id\":\"a\",\"addedLater\":[1]}", NULL);

    assert_string_equal(json_format(object), text);
    assert_non_null(newer);
}

static void test_damage_is_refused_by_name(void **state G_GNUC_UNUSED)
{
    static const char *const cases[][2] = {
        { "not JSON", "id" },
        { "[]", "id" },
        { "{}", "id" },
        { "{\"id\":\"\"}", "id" },
        { "{\"id\":7}", "id" },
        { "{\"id\":\"a\\nb\"}", "id" },
        { "{\"id\":\"a\\u0000b\"}", "id" },
        { "{\"id\":\"a\",\"disk\":1}", "disk" },
        { "{\"id\":\"a\",\"disk\":\"a\",\"alias\":1}", "alias" },
        { "{\"id\":\"a\",\"alias\":\"b\"}", "disk" },
        { "{\"id\":\"a\",\"start\":-1}", "start" },
        { "{\"id\":\"a\",\"length\":\"1\"}", "length" },
        { "{\"id\":\"a\",\"length\":1.5}", "length" },
        { "{\"id\":\"a\",\"weak\":0}", "weak" },
        { "{\"id\":\"a\",\"filesystem\":\"f\"}", "root" },
        { "{\"id\":\"a\",\"filesystem\":\"f\",\"root\":\"a\"}", "root" },
        { "{\"id\":\"a\",\"root\":\"/\"}", "filesystem" },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        g_autoptr(Identity) volume = parse(cases[i][0], &error);
        g_autofree char *key = g_strdup_printf("\"%s\"", cases[i][1]);

        if (volume || !strstr(error->message, key))
            fail_msg("%s: %s", cases[i][0], volume ? "accepted" : error->message);
    }
}

static void test_escaping_loses_nothing(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    for (int round = 0; round < ROUNDS; round++) {
        char bytes[9] = { 0 };

        for (size_t i = 0; i + 1 < sizeof(bytes); i++)
            bytes[i] = (char)g_rand_int_range(random, 1, 256);
        g_autofree char *escaped = identity_escape(bytes);
        g_autofree char *printable = text_printable(escaped);
        g_autofree char *back = g_uri_unescape_string(escaped, NULL);

        assert_string_equal(escaped, printable);
        assert_null(strpbrk(escaped, "#@+ \"\\"));
        assert_string_equal(back, bytes);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_overlap_agrees_with_a_model),
        cmocka_unit_test(test_a_search_finds_what_comparing_all_finds),
        cmocka_unit_test(test_directories_are_known_under_their_disks_alias),
        cmocka_unit_test(test_ranges_do_not_wrap),
        cmocka_unit_test(test_json_round_trip),
        cmocka_unit_test(test_stored_form_is_fixed),
        cmocka_unit_test(test_damage_is_refused_by_name),
        cmocka_unit_test(test_escaping_loses_nothing),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
