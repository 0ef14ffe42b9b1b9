#include "tests/unit/harness.h"

#include "lib/kube/split.h"

#define ROUNDS 1000

/* Keys are drawn from a few, so that "items" also turns up where it must not count. */
static json_object *random_value(GRand *random, int depth, bool object)
{
    static const char *const keys[] = { "items", "a", "\"items\"", "}", "\\", "[{" };
    int kind = object ? 0 : g_rand_int_range(random, depth > 0 ? 0 : 2, 4);

    if (kind == 3)
        return json_object_new_int((int)g_rand_int(random));
    if (kind == 2) {
        g_autofree char *text = random_text(random, 12);

        return json_object_new_string(text);
    }
    json_object *value = kind == 0 ? json_object_new_object() : json_object_new_array();

    for (int left = g_rand_int_range(random, 0, 4); left > 0; left--) {
        json_object *child = random_value(random, depth - 1, false);

        if (kind == 0)
            json_set(value, keys[g_rand_int_range(random, 0, G_N_ELEMENTS(keys))], child);
        else
            json_object_array_add(value, child);
    }
    return value;
}

static json_object *random_objects(GRand *random)
{
    json_object *objects = json_object_new_array();

    for (int left = g_rand_int_range(random, 0, 6); left > 0; left--)
        json_object_array_add(objects, random_value(random, 3, true));
    return objects;
}

static const char *format_somehow(GRand *random, json_object *value)
{
    return g_rand_boolean(random) ? json_format(value) : json_format_pretty(value);
}

static json_object *random_list(GRand *random)
{
    json_object *list = json_object_new_object();

    json_set_text(list, "kind", "items");
    json_set(list, "before", random_value(random, 3, false));
    json_set(list, "items", random_objects(random));
    json_set(list, "metadata", random_value(random, 3, true));
    return list;
}

/* The objects of a whole stream, or NULL. Each piece is a block of its own, so ASan sees a read past it. */
static json_object *split_text(GRand *random, KubeSplitMode mode, const char *text, size_t length,
                               json_object **ret_rest, GError **error)
{
    g_autoptr(KubeSplit) split = kube_split_new(mode);
    g_autoptr(json_object) objects = json_object_new_array();
    int longest = length > 100000 ? 65536 : 1 << g_rand_int_range(random, 0, 10);

    for (size_t at = 0; at < length;) {
        size_t wanted = (size_t)g_rand_int_range(random, 1, longest + 1);
        size_t left = MIN(wanted, length - at);
        g_autofree char *piece = g_memdup2(text + at, left);
        const char *next = piece;

        for (at += left; left > 0;) {
            json_object *object = NULL;
            int found = kube_split_next(split, &next, &left, &object, error);

            assert_int_equal(found == 1, object != NULL);
            if (found < 0)
                return NULL;
            if (found)
                json_object_array_add(objects, object);
        }
    }
    return kube_split_end(split, ret_rest, error) < 0 ? NULL : g_steal_pointer(&objects);
}

static void test_events_survive_any_cutting(void **state G_GNUC_UNUSED)
{
    static const char *const gaps[] = { "", "\n", "\r\n", " \n\n" };
    g_autoptr(GRand) random = unit_random();

    for (int round = 0; round < ROUNDS; round++) {
        g_autoptr(json_object) sent = random_objects(random);
        g_autoptr(GString) text = g_string_new(NULL);

        for (size_t i = 0; i < json_length(sent); i++) {
            g_string_append(text, format_somehow(random, json_object_array_get_idx(sent, i)));
            g_string_append(text, gaps[g_rand_int_range(random, 0, G_N_ELEMENTS(gaps))]);
        }
        g_autoptr(json_object) found =
            split_text(random, KUBE_SPLIT_EVENTS, text->str, text->len, NULL, NULL);

        if (!json_object_equal(found, sent))
            fail_msg("%s\ngave %s", text->str, json_format(found));
    }
}

/* Whatever the splitter accepts, a parser of the whole text reads in the same way. */
static bool splits_like_the_parser(GRand *random, const char *text, size_t length)
{
    g_autoptr(json_object) rest = NULL;
    g_autoptr(GError) error = NULL;
    g_autoptr(json_object) items = split_text(random, KUBE_SPLIT_ITEMS, text, length, &rest, &error);
    g_autoptr(json_object) whole = json_parse(text, length, NULL);

    assert_true((items == NULL) == (error != NULL));
    if (!items)
        return false;
    json_set(rest, "items", g_steal_pointer(&items));
    if (!json_object_equal(rest, whole))
        fail_msg("%.*s\ngave %s", (int)length, text, json_format(rest));
    return true;
}

static void test_lists_survive_any_cutting(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    for (int round = 0; round < ROUNDS; round++) {
        g_autoptr(json_object) list = random_list(random);
        const char *text = format_somehow(random, list);

        assert_true(splits_like_the_parser(random, text, strlen(text)));
    }
}

/* A list that passed for complete would make the missing volumes look deleted. */
static void test_a_list_cut_short_is_refused(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    for (int round = 0; round < 50; round++) {
        g_autoptr(json_object) list = random_list(random);
        const char *text = json_format(list);

        for (size_t length = 0; text[length]; length++)
            assert_false(splits_like_the_parser(random, text, length));
    }
}

static void test_a_damaged_list_is_never_misread(void **state G_GNUC_UNUSED)
{
    static const char damage[] = "{}[]\",:\\ x";
    g_autoptr(GRand) random = unit_random();
    int accepted = 0;

    for (int round = 0; round < 5 * ROUNDS; round++) {
        g_autoptr(json_object) list = random_list(random);
        g_autofree char *text = g_strdup(format_somehow(random, list));
        size_t length = strlen(text);

        text[g_rand_int_range(random, 0, (int)length)] = damage[g_rand_int_range(random, 0, sizeof damage)];
        accepted += splits_like_the_parser(random, text, length);
    }
    assert_in_range(accepted, ROUNDS / 2, 4 * ROUNDS);
}

static void expect(KubeSplitMode mode, const char *text, int code, const char *outcome)
{
    g_autoptr(GRand) random = unit_random();
    g_autoptr(json_object) rest = NULL;
    g_autoptr(GError) error = NULL;
    g_autoptr(json_object) found = split_text(random, mode, text, strlen(text), &rest, &error);

    if (code)
        assert_error(&error, code, outcome);
    else
        assert_contains(json_format(found), outcome);
}

static void test_odd_answers(void **state G_GNUC_UNUSED)
{
    expect(KUBE_SPLIT_ITEMS, "{\"items\":null}", 0, "[]");
    expect(KUBE_SPLIT_ITEMS, "{\"kind\":\"Status\"}", EBADMSG, "not a list");
    expect(KUBE_SPLIT_ITEMS, "{\"items\":{}}", EBADMSG, "not a list");
    expect(KUBE_SPLIT_ITEMS, "{\"\\u0069tems\":[{}]}", EBADMSG, "not a list");
    expect(KUBE_SPLIT_ITEMS, "{\"items\":[],\"items\":[]}", EBADMSG, "two sets of items");
    expect(KUBE_SPLIT_ITEMS, "{\"items\":[{},]}", EBADMSG, "expected an object");
    expect(KUBE_SPLIT_ITEMS, "{\"items\":[{}{}]}", EBADMSG, "expected an object");
    expect(KUBE_SPLIT_ITEMS, "<html>Sign in</html>", EBADMSG, "invalid JSON");
    expect(KUBE_SPLIT_EVENTS, "{}{\"type\":", EBADMSG, "cut short");
    expect(KUBE_SPLIT_EVENTS, "{},{}", EBADMSG, "expected an object");
}

static void test_the_size_limit(void **state G_GNUC_UNUSED)
{
    g_autofree char *filling = g_strnfill(KUBE_MAX_OBJECT - strlen("{\"a\":\"\"}"), 'x');
    g_autofree char *largest = g_strconcat("{\"a\":\"", filling, "\"}", NULL);
    g_autofree char *larger = g_strconcat("{\"a\":\"x", filling, "\"}", NULL);

    expect(KUBE_SPLIT_EVENTS, largest, 0, "xxx\"}]");
    expect(KUBE_SPLIT_EVENTS, larger, EMSGSIZE, "larger than");
    expect(KUBE_SPLIT_ITEMS, larger, EMSGSIZE, "larger than");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_events_survive_any_cutting),
        cmocka_unit_test(test_lists_survive_any_cutting),
        cmocka_unit_test(test_a_list_cut_short_is_refused),
        cmocka_unit_test(test_a_damaged_list_is_never_misread),
        cmocka_unit_test(test_odd_answers),
        cmocka_unit_test(test_the_size_limit),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
