#include "cleaner/nvme.h"
#include "tests/unit/unit.h"

static void put(uint8_t *bytes, uint32_t dword)
{
    dword = GUINT32_TO_LE(dword);
    memcpy(bytes, &dword, sizeof(dword));
}

static void test_controllers(void **state G_GNUC_UNUSED)
{
    static const struct {
        uint8_t oacs, fna;
        uint32_t most_namespaces;
        int result;
    } cases[] = {
        { 0x02, 0, 1, 0 },   { 0x02, 3, 1, 0 },      /* there can be no other */
        { 0x02, 0, 2, 2 },   { 0x02, 4, 257, 2 },    /* the attached ones are all there are */
        { 0x0a, 0, 32, 16 }, { 0x0a, 0, 0, 16 },     /* others may be detached */
        { 0x0a, 1, 2, -1 },  { 0x02, 2, 65537, -1 }, /* it would reach them all */
        { 0xfd, 0, 1, -1 },                          /* no Format */
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        uint8_t controller[NVME_IDENTIFY_BYTES] = { [256] = cases[i].oacs, [524] = cases[i].fna };
        g_autoptr(GError) error = NULL;

        put(controller + 516, cases[i].most_namespaces);
        int result = nvme_judge_controller(controller, &error);

        if (result != cases[i].result || (result < 0) != g_error_matches(error, DW_ERROR, EOPNOTSUPP))
            fail_msg("case %zu: got %d", i, result);
    }
}

static void test_a_list_passes_only_with_our_namespace_alone(void **state G_GNUC_UNUSED)
{
    uint8_t list[NVME_IDENTIFY_BYTES] = { 0 };

    assert_int_equal(nvme_judge_namespaces(list, 7, NULL), -1);
    put(list, 7);
    assert_int_equal(nvme_judge_namespaces(list, 7, NULL), 0);
    assert_int_equal(nvme_judge_namespaces(list, 7 + 256, NULL), -1);
    for (size_t at = 0; at < sizeof(list); at++) {
        g_autoptr(GError) error = NULL;

        list[at] ^= 0x10;
        assert_int_equal(nvme_judge_namespaces(list, 7, &error), -1);
        assert_int_equal(error->code, EOPNOTSUPP);
        list[at] ^= 0x10;
    }
}

static void test_a_format_keeps_the_layout_and_erases_user_data(void **state G_GNUC_UNUSED)
{
    uint8_t namespace[NVME_IDENTIFY_BYTES] = { 0 };

    for (unsigned flbas = 0; flbas < 256; flbas++) {
        for (unsigned dps = 0; dps < 256; dps++) {
            namespace[26] = flbas;
            namespace[29] = dps;
            uint32_t dword = nvme_format_dword(namespace);

            assert_int_equal(dword & 15, flbas & 15);         /* LBAFL */
            assert_int_equal(dword >> 4 & 1, flbas >> 4 & 1); /* MSET */
            assert_int_equal(dword >> 5 & 7, dps & 7);        /* PI */
            assert_int_equal(dword >> 8 & 1, dps >> 3 & 1);   /* PIL */
            assert_int_equal(dword >> 9 & 7, 1);              /* SES */
            assert_int_equal(dword >> 12, flbas >> 5 & 3);    /* LBAFU, and nothing reserved */
        }
    }
}

static void test_only_a_drive_that_says_so_is_taken_to_deallocate_to_zeroes(void **state G_GNUC_UNUSED)
{
    for (unsigned features = 0; features < 32; features++) {
        uint8_t namespace[NVME_IDENTIFY_BYTES] = { [33] = features };
        DiskTraits new_linux = { .offload_unmaps = true }, old_linux = { 0 };

        nvme_judge_deallocation(namespace, &new_linux);
        nvme_judge_deallocation(namespace, &old_linux);
        assert_int_equal(old_linux.unmapped_zero, features % 8 == 1);
        assert_int_equal(new_linux.offload_unmaps, features % 16 == 9);
        assert_false(old_linux.offload_unmaps);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_only_a_drive_that_says_so_is_taken_to_deallocate_to_zeroes),
        cmocka_unit_test(test_controllers),
        cmocka_unit_test(test_a_list_passes_only_with_our_namespace_alone),
        cmocka_unit_test(test_a_format_keeps_the_layout_and_erases_user_data),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
