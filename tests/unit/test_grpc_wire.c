#include "tests/unit/harness.h"

#include "lib/net/grpc.h"
#include "lib/net/grpc_wire.h"

static int check(const uint8_t *body, size_t length, bool whole)
{
    /* An exact copy, so that ASan sees a read past the end. */
    g_autofree uint8_t *copy = g_memdup2(body, length);
    g_autoptr(GError) error = NULL;
    int result = grpc_check_body(copy, length, whole, &error);

    assert_int_equal(result < 0, error != NULL);
    return error ? error->code : GRPC_OK;
}

static void test_only_the_exact_frame_is_whole(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    for (int round = 0; round < 100; round++) {
        g_autofree char *message = random_text(random, 200);
        g_autoptr(GByteArray) body = grpc_frame((uint8_t *)message, strlen(message));
        size_t length = body->len;

        assert_memory_equal(body->data + GRPC_PREFIX, message, strlen(message));
        g_byte_array_append(body, (const uint8_t *)"", 1);
        for (size_t cut = 0; cut <= length + 1; cut++) {
            assert_int_equal(check(body->data, cut, false), cut <= length ? GRPC_OK : GRPC_INTERNAL);
            assert_int_equal(check(body->data, cut, true), cut == length ? GRPC_OK : GRPC_INTERNAL);
        }
    }
}

static void test_the_prefix_decides_at_once(void **state G_GNUC_UNUSED)
{
    static const struct {
        uint8_t prefix[GRPC_PREFIX];
        GrpcStatus status;
    } cases[] = {
        { { 0, 0, 0x10, 0, 0 }, GRPC_OK },
        { { 0, 0, 0x10, 0, 1 }, GRPC_RESOURCE_EXHAUSTED },
        { { 0, 0xff, 0xff, 0xff, 0xff }, GRPC_RESOURCE_EXHAUSTED },
        { { 1, 0, 0, 0, 1 }, GRPC_UNIMPLEMENTED },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        assert_int_equal(check(cases[i].prefix, GRPC_PREFIX, false), cases[i].status);
}

static void test_any_text_becomes_a_header_that_decodes(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    for (int round = 0; round < 2000; round++) {
        g_autofree char *text = random_text(random, round % 10 ? 20 : 2000);
        g_autofree char *valid = g_utf8_make_valid(text, -1), *encoded = grpc_encode_text(text);
        g_autofree char *decoded = g_uri_unescape_string(encoded, NULL);

        assert_true(strlen(encoded) <= GRPC_MAX_STATUS_TEXT);
        assert_false(g_str_has_prefix(encoded, " ") || g_str_has_suffix(encoded, " "));
        for (const char *at = encoded; *at; at++)
            assert_true(g_ascii_isprint(*at));
        assert_true(g_utf8_validate(decoded, -1, NULL) && g_str_has_prefix(valid, decoded));
        assert_true(g_str_equal(valid, decoded) || strlen(encoded) > GRPC_MAX_STATUS_TEXT - 20);
    }
}

static void test_status_names(void **state G_GNUC_UNUSED)
{
    for (GrpcStatus status = GRPC_OK; status <= GRPC_UNAUTHENTICATED; status++)
        assert_non_null(grpc_status_name(status));
    assert_string_equal(grpc_status_name(5), "NotFound");
    assert_string_equal(grpc_status_name(17), "Unknown");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_only_the_exact_frame_is_whole),
        cmocka_unit_test(test_the_prefix_decides_at_once),
        cmocka_unit_test(test_any_text_becomes_a_header_that_decodes),
        cmocka_unit_test(test_status_names),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
