#include "cleaner/checkpoint.h"
#include "tests/unit/unit.h"

static const EraseRequest shred = { .method = WIPE_SHRED, .passes = 3, .size = 1 << 30, .sector = 4096 };

/* As version 0.1.0 stores it. */
static const char stored[] =
    "{\"version\":1,\"wipe\":{\"volume\":\"disk\",\"size\":1073741824,\"sector\":4096,\"method\":\"shred\","
    "\"passes\":3,\"verify\":\"sample\"},\"seed\":\"MDEyMzQ1Njc4OWFiY2RlZg==\",\"startedUsec\":1000,"
    "\"pass\":2,\"offset\":8192,\"unsupported\":2,\"leftData\":4}";

static json_object *parse(const char *text)
{
    return json_parse(text, strlen(text), NULL);
}

/* A refusal must leave the order as it was. */
static bool applies(json_object *checkpoint, const char *volume, EraseRequest request)
{
    static const uint8_t no_seed[SEED_BYTES];
    int64_t started = -1;

    if (checkpoint_apply(checkpoint, volume, &request, &started)) {
        assert_true(request.start.offset <= request.size && request.start.offset % request.sector == 0);
        assert_in_range(started, 0, g_get_real_time());
        return true;
    }
    assert_true(request.start.offset == 0 && request.start.pass == 0 && started == -1);
    assert_memory_equal(request.seed, no_seed, SEED_BYTES);
    return false;
}

static void test_the_stored_form(void **state G_GNUC_UNUSED)
{
    g_autoptr(json_object) checkpoint = parse(stored);
    EraseRequest request = shred;
    int64_t started = 0;

    assert_true(checkpoint_apply(checkpoint, "disk", &request, &started));
    assert_memory_equal(request.seed, "0123456789abcdef", SEED_BYTES);
    assert_true(request.start.pass == 2 && request.start.offset == 8192 && started == 1000);
    assert_int_equal(request.start.unsupported, 1U << ZERO_BY_OFFLOAD);
    assert_int_equal(request.start.left_data, 1U << ZERO_BY_DISCARD);
    g_autoptr(json_object) again = checkpoint_to_json(&request, "disk", request.start, started);

    assert_true(json_object_equal(again, checkpoint));
}

static void test_a_mechanism_that_failed_stays_ruled_out(void **state G_GNUC_UNUSED)
{
    ErasePosition position = { 4096, 3, .errors[ZERO_BY_OFFLOAD] = EREMOTEIO };
    g_autoptr(json_object) checkpoint = checkpoint_to_json(&shred, "disk", position, 1000);
    EraseRequest request = shred;
    int64_t started = 0;

    assert_int_equal(json_number(checkpoint, "errors", "zero-offload"), EREMOTEIO);
    assert_true(checkpoint_apply(checkpoint, "disk", &request, &started));
    assert_memory_equal(request.start.errors, position.errors, sizeof(position.errors));
}

static void test_it_is_for_one_volume_and_one_spec(void **state G_GNUC_UNUSED)
{
    g_autoptr(json_object) checkpoint = parse(stored);
    EraseRequest others[] = { shred, shred, shred, shred, shred }, slower = shred;

    others[0].method = WIPE_ZERO;
    others[1].passes++;
    others[2].verify = WIPE_VERIFY_FULL;
    others[3].size *= 2;
    others[4].sector = 512;
    for (size_t i = 0; i < G_N_ELEMENTS(others); i++)
        assert_false(applies(checkpoint, "disk", others[i]));
    assert_false(applies(checkpoint, "disk2", shred));
    assert_false(applies(NULL, "disk", shred));
    slower.rate_limit = 1 << 20;
    assert_true(applies(checkpoint, "disk", slower));

    checkpoint_rename(NULL, "disk", "disk2");
    checkpoint_rename(checkpoint, "another", "disk2");
    assert_false(applies(checkpoint, "disk2", shred));
    checkpoint_rename(checkpoint, "disk", "disk2");
    assert_true(applies(checkpoint, "disk2", shred) && !applies(checkpoint, "disk", shred));
}

static void test_impossible_values_are_refused(void **state G_GNUC_UNUSED)
{
    static const char *const changes[][2] = {
        { "\"version\":1", "\"version\":2" },
        { "8192", "8704" },
        { "8192", "1073745920" },
        { "\"pass\":2", "\"pass\":4294967298" },
        { "\"unsupported\":2", "\"unsupported\":32" },
        { "\"leftData\":4", "\"leftData\":4294967296" },
        { "Zg==", "" },
        { "\"seed\"", "\"weed\"" },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(changes); i++) {
        g_autoptr(GString) text = g_string_new(stored);

        assert_int_equal(g_string_replace(text, changes[i][0], changes[i][1], 0), 1);
        g_autoptr(json_object) checkpoint = parse(text->str);

        if (!checkpoint || applies(checkpoint, "disk", shred))
            fail_msg("%s", text->str);
    }
}

static void test_any_damage_gives_a_sound_position_or_none(void **state G_GNUC_UNUSED)
{
    static const char alphabet[] = "0123456789-.e\"{}[],:=x ";
    g_autoptr(GRand) random = unit_random();
    int applied = 0;

    for (int round = 0; round < 5000; round++) {
        g_autofree char *text = g_strdup(stored);

        for (int i = 0; i <= round % 2; i++)
            text[g_rand_int_range(random, 0, sizeof(stored) - 1)] =
                alphabet[g_rand_int_range(random, 0, sizeof(alphabet) - 1)];
        g_autoptr(json_object) checkpoint = parse(text);

        applied += applies(checkpoint, "disk", shred);
    }
    assert_in_range(applied, 1, 2500);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_stored_form),
        cmocka_unit_test(test_a_mechanism_that_failed_stays_ruled_out),
        cmocka_unit_test(test_it_is_for_one_volume_and_one_spec),
        cmocka_unit_test(test_impossible_values_are_refused),
        cmocka_unit_test(test_any_damage_gives_a_sound_position_or_none),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
