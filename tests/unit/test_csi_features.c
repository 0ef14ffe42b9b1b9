/* Which features mkfs is told to leave out. */
#include "tests/unit/harness.h"

#include "provisioner/csi/node/features.h"

#define HETZNER "-m bigtime=0,inobtcount=0,reflink=0,rmapbt=0 -i nrext64=0"

static char *complete(const char *type, const char *given, unsigned kernel, unsigned mkfs)
{
    g_autoptr(GPtrArray) argv = g_ptr_array_new_null_terminated(0, g_free, TRUE);
    g_auto(GStrv) words = g_strsplit(given, " ", -1);

    g_ptr_array_add(argv, g_strdup("mkfs"));
    for (char **word = words; *word; word++)
        g_ptr_array_add(argv, g_strdup(*word));
    features_restrict(argv, type, kernel, mkfs);
    return g_strjoinv(" ", (char **)argv->pdata + 1);
}

static void test_the_options_follow_the_kernel_and_mkfs(void **state G_GNUC_UNUSED)
{
    static const struct {
        const char *type, *kernel, *mkfs, *given, *expected;
    } cases[] = {
        { "xfs", "5.4.0-216-generic", "mkfs.xfs version 6.1.0", "-q",
          "-q -m bigtime=0 -m inobtcount=0 -i nrext64=0 -m rmapbt=0" },
        { "xfs", "4.18.0-553.el8_10.x86_64", "mkfs.xfs version 5.0.0", "", "-m rmapbt=0" },
        { "xfs", "6.14.0", "6.13.0", "", "-i nrext64=0 -m rmapbt=0 -i exchange=0 -n parent=0 -m metadir=0" },
        { "xfs", "6.1", "6.1", HETZNER, HETZNER },
        { "xfs", "5.15", "5.13", HETZNER, "-m bigtime=0,inobtcount=0,reflink=0,rmapbt=0" },
        { "xfs", "5.4", "5.3", "-mbigtime=0,crc=1 -inrext64=0 -q", "-mcrc=1 -q -m rmapbt=0" },
        { "xfs", "5.4", "6.1", "-m reflink=1 -L bigtime=1",
          "-m reflink=1 -L bigtime=1 -m bigtime=0 -m inobtcount=0 -i nrext64=0 -m rmapbt=0" },
        { "xfs", "5.4", "6.1", "-i nrext64=1", "-i nrext64=1 -m rmapbt=0" },
        { "xfs", "5.4", "6.1", "-c options=/etc/xfs.conf", "-c options=/etc/xfs.conf" },
        { "xfs", "5.4", "unknown", HETZNER, HETZNER },
        { "ext4", "6.8", "mke2fs 1.47.0 (5-Feb-2023)", "-c", "-c -O ^orphan_file" },
        { "ext4", "3.10.0", "mke2fs 1.46.5 (30-Dec-2021)", "", "-O ^metadata_csum_seed" },
        { "ext4", "5.4", "1.47.2", "-O quota,orphan_file", "-O quota,orphan_file" },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        assert_text(complete(cases[i].type, cases[i].given, features_parse_version(cases[i].kernel),
                             features_parse_version(cases[i].mkfs)),
                    cases[i].expected);
}

/* mkfs.xfs fails if an option comes twice. */
static void test_nothing_is_added_twice_and_no_other_word_is_lost(void **state G_GNUC_UNUSED)
{
    static const char *const pieces[] = { "-m bigtime=0",       "-mreflink=1", "-i size=512,nrext64=0",
                                          "-n parent=1",        "-L -m",       "-m inobtcount=0,rmapbt=0",
                                          "-iexchange=0,sparse" };
    g_autoptr(GRand) random = unit_random();

    for (int round = 0; round < 2000; round++) {
        g_autoptr(GString) given = g_string_new("-q");
        unsigned kernel = VERSION_OF(g_rand_int_range(random, 3, 8), g_rand_int_range(random, 0, 20));
        unsigned mkfs = VERSION_OF(g_rand_int_range(random, 3, 8), g_rand_int_range(random, 0, 20));

        for (size_t i = 0; i < G_N_ELEMENTS(pieces); i++)
            if (g_rand_boolean(random))
                g_string_append_printf(given, " %s", pieces[i]);
        g_autofree char *once = complete("xfs", given->str, kernel, mkfs);
        g_auto(GStrv) around = g_strsplit(once, "bigtime", -1);

        assert_text(complete("xfs", once, kernel, mkfs), once);
        assert_in_range(g_strv_length(around), 1, mkfs < VERSION_OF(5, 10) ? 1 : 2);
        for (const char *const *word = (const char *const[]){ "size=512", "sparse", "=1", "-L", NULL }; *word;
             word++)
            assert_int_equal(!strstr(given->str, *word), !strstr(once, *word));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_options_follow_the_kernel_and_mkfs),
        cmocka_unit_test(test_nothing_is_added_twice_and_no_other_word_is_lost),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
