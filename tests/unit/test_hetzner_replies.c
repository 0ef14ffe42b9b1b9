#include "tests/unit/harness.h"

#include "provisioner/drivers/hetzner/reply.h"

#define VOLUME                                                                                               \
    "{'id':4294967297,'size':10.0,'server':7,'status':'available','location':{'name':'fsn1'},"               \
    "'protection':{'delete':true}}"
#define REFUSAL                                                                                              \
    "{'id':1,'status':'error','command':'attach_volume','error':{'code':'invalid_input','message':'bad',"    \
    "'details':{'fields':[{'name':'size','messages':['too small']}]}}}"

/* With ' for ". */
static json_object *parse(const char *text)
{
    g_autofree char *real = g_strdelimit(g_strdup(text), "'", '"');

    return json_tokener_parse(real);
}

/* Removes one member at any depth, or gives it another value. */
static void damage(GRand *random, json_object *object)
{
    static const char *const values[] = { "null",
                                          "0",
                                          "-1",
                                          "1e99",
                                          "7",
                                          "7.5",
                                          "'7'",
                                          "''",
                                          "[]",
                                          "[[]]",
                                          "{}",
                                          "true",
                                          "18446744073709551615",
                                          "'a\\n\\u001b%s'" };
    int skip = g_rand_int_range(random, 0, MAX(json_object_object_length(object), 1));

    json_object_object_foreach (object, key, value) {
        if (skip-- > 0)
            continue;
        if (json_object_is_type(value, json_type_object) && g_rand_int_range(random, 0, 4))
            damage(random, value);
        else if (g_rand_int_range(random, 0, 5))
            json_object_object_add(object, key,
                                   parse(values[g_rand_int_range(random, 0, G_N_ELEMENTS(values))]));
        else
            json_object_object_del(object, key);
        return;
    }
}

static void test_a_volume(void **state G_GNUC_UNUSED)
{
    g_autoptr(json_object) json = parse(VOLUME);
    HetznerVolume volume;

    assert_int_equal(hetzner_parse_volume(json, &volume, NULL), 0);
    assert_int_equal(volume.id, 4294967297);
    assert_int_equal(volume.size, 10737418240);
    assert_int_equal(volume.server, 7);
    assert_string_equal(volume.location, "fsn1");
    assert_true(volume.delete_protected && !volume.creating);
    assert_int_equal(hetzner_parse_volume(NULL, &volume, NULL), -1);
}

static void test_a_damaged_volume_never_looks_detached(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();
    int accepted = 0;

    for (int i = 0; i < 5000; i++) {
        g_autoptr(json_object) json = parse(VOLUME);
        g_autoptr(GError) error = NULL;
        HetznerVolume volume;

        for (int left = 1 + i % 3; left > 0; left--)
            damage(random, json);
        if (hetzner_parse_volume(json, &volume, &error) < 0) {
            assert_true(g_error_matches(error, GRPC_ERROR, GRPC_UNAVAILABLE));
            continue;
        }
        accepted++;
        assert_int_equal(volume.server, strstr(json_format(json), "\"server\":null") ? 0 : 7);
        assert_in_range(volume.id, 1, HETZNER_MAX_ID);
        assert_true(volume.size >= HETZNER_GB && *volume.location);
    }
    assert_in_range(accepted, 200, 4000);
}

static void test_causes(void **state G_GNUC_UNUSED)
{
    static const struct {
        const char *body, *part;
        int status;
        GrpcStatus code;
    } cases[] = {
        { REFUSAL, "422: bad (invalid_input), size: too small", 422, GRPC_INVALID_ARGUMENT },
        { REFUSAL, "action attach_volume failed: bad", 0, GRPC_INVALID_ARGUMENT },
        { "{'error':{'code':'not_found'}}", "not_found", 404, GRPC_NOT_FOUND },
        { "{'error':{'code':'not_found'}}", "not_found", 0, GRPC_UNAVAILABLE },
        { "{'error':{'code':'not_found'}}", "not_found", 503, GRPC_UNAVAILABLE },
        { "null", "404", 404, GRPC_UNAVAILABLE },
        { "null", "3600 requests", 429, HETZNER_TRY_AGAIN },
        { "{'error':{'code':'locked'}}", "another action", 423, HETZNER_TRY_AGAIN },
        { "{'error':{'code':'timeout'}}", "timeout", 504, GRPC_UNAVAILABLE },
        { "{'error':{'code':'new_one','message':'why'}}", "why (new_one)", 400, GRPC_UNAVAILABLE },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(json_object) body = parse(cases[i].body);
        g_autoptr(GError) error = NULL;

        assert_int_equal(hetzner_explain(cases[i].status, body, &error), -1);
        assert_int_equal(error->code, cases[i].code);
        assert_contains(error->message, cases[i].part);
    }
}

static void test_a_damaged_failure_stays_a_failure_on_one_line(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    for (int i = 0; i < 5000; i++) {
        g_autoptr(json_object) json = parse(REFUSAL);
        g_autoptr(GError) error = NULL;

        for (int left = 1 + i % 3; left > 0; left--)
            damage(random, json);
        int action = hetzner_action_state(json, NULL);

        assert_true(action == -1 || action == HETZNER_ACTION_FAILED);
        assert_int_equal(hetzner_explain(i % 2 ? 404 : 0, json, &error), -1);
        assert_true(error->code == GRPC_INVALID_ARGUMENT || error->code == GRPC_UNAVAILABLE);
        assert_null(strpbrk(error->message, "\n\033"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_volume),
        cmocka_unit_test(test_a_damaged_volume_never_looks_detached),
        cmocka_unit_test(test_causes),
        cmocka_unit_test(test_a_damaged_failure_stays_a_failure_on_one_line),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
