/* Which filesystems and which options of their programs are accepted. */
#include "tests/unit/harness.h"

#include "provisioner/csi/request.h"
#include "provisioner/drivers/fs_kinds.h"

#include <getopt.h>

#define MIB (UINT64_C(1) << 20)

/* Both have their words between bars. The result is the error's text if there is one. */
static char *parse(const char *type, FsProgram program, const char *line)
{
    g_auto(GStrv) words = g_strsplit(line, "|", -1);
    g_autoptr(GPtrArray) argv = g_ptr_array_new_null_terminated(1, g_free, TRUE);
    g_autoptr(GError) error = NULL;

    if (fs_options_parse(fs_kind_find(type), program, (const char *const *)words, argv, &error) < 0)
        return g_strdup(error->message);
    return g_strjoinv("|", (char **)argv->pdata);
}

static void test_options_are_put_one_to_a_word(void **state G_GNUC_UNUSED)
{
    assert_text(parse("ext4", FS_MAKE, "-Fm0|-E nodiscard|-L|/a b|-O|^has_journal"),
                "-F|-m|0|-E|nodiscard|-L|/a b|-O|^has_journal");
    assert_text(parse("xfs", FS_MAKE, "-K|-c|options=/usr/share/xfsprogs/mkfs/lts_4.19.conf|-dsu=64k,sw=2"),
                "-K|-c|options=/usr/share/xfsprogs/mkfs/lts_4.19.conf|-d|su=64k,sw=2");
    assert_text(parse("btrfs", FS_MAKE, "--nodiscard|--features=no-holes|--csum|xxhash"),
                "-K|-O|no-holes|--csum|xxhash");
    assert_text(parse("ext3", FS_CHECK, "-yv|-Ediscard"), "-y|-v|-E|discard");
    assert_text(parse("btrfs", FS_CHECK, "--check-data-csum|--mode=lowmem"),
                "--check-data-csum|--mode|lowmem");
}

static void test_options_that_lead_elsewhere_are_refused(void **state G_GNUC_UNUSED)
{
    static const struct {
        const char *type;
        FsProgram program;
        const char *line, *why;
    } cases[] = {
        { "ext4", FS_MAKE, "-E|nodiscard|m|0", "word 3 of the options of mke2fs is no option" },
        { "ext4", FS_MAKE, "-F|hush", "taken for a device" },
        { "ext4", FS_MAKE, "--|hush", "not allowed" },
        { "ext4", FS_MAKE, "-L", "has no value" },
        { "ext4", FS_MAKE, "-Fn", "-n of mke2fs is not allowed" },
        { "ext4", FS_MAKE, "-d|hush", "not allowed" },
        { "ext4", FS_MAKE, "-J|size=4,device=LABEL=hush", "must not name" },
        { "ext4", FS_MAKE, "-O|extent +JOURNAL_DEV", "must not name" },
        { "ext4", FS_MAKE, "-Eoffset=4096", "must not name" },
        { "xfs", FS_MAKE, "-d|file,name=hush", "must not name" },
        { "xfs", FS_MAKE, "-r|rtdev=hush", "must not name" },
        { "xfs", FS_MAKE, "-c|options=/usr/share/xfsprogs/mkfs/../hush", "must not name" },
        { "xfs", FS_MAKE, "-p|hush", "not allowed" },
        { "btrfs", FS_MAKE, "--root=hush", "not allowed" },
        { "btrfs", FS_MAKE, "--force=hush", "has text after it" },
        { "ext4", FS_CHECK, "-j|hush", "not allowed" },
        { "ext4", FS_CHECK, "-A", "not allowed" },
        { "xfs", FS_CHECK, "-l|hush", "not allowed" },
        { "xfs", FS_CHECK, "-d", "not allowed" },
        { "btrfs", FS_CHECK, "--repair", "not allowed" },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *message = parse(cases[i].type, cases[i].program, cases[i].line);

        assert_contains(message, cases[i].why);
        assert_null(strstr(message, "hush"));
    }
}

/* The program reads them with getopt(), so that is the judge. */
static void test_the_device_stays_the_only_operand(void **state G_GNUC_UNUSED)
{
    static const char *const pieces[] = { "-", "-", "-", "F", "q", "L",  "m",
                                          "E", "0", " ", ",", "=", "/x", ":" };
    g_autoptr(GRand) random = unit_random();
    unsigned accepted = 0;

    for (int round = 0; round < 20000; round++) {
        g_autoptr(GPtrArray) argv = g_ptr_array_new_null_terminated(1, g_free, TRUE);
        char texts[3][16] = { "", "", "" };
        const char *words[4] = { 0 };

        for (int i = 0, count = g_rand_int_range(random, 1, 4); i < count; i++) {
            for (int left = g_rand_int_range(random, 0, 5); left > 0; left--)
                (void)g_strlcat(texts[i], pieces[g_rand_int_range(random, 0, G_N_ELEMENTS(pieces))],
                                sizeof(texts[i]));
            words[i] = texts[i];
        }
        g_ptr_array_add(argv, g_strdup("mke2fs"));
        if (fs_options_parse(fs_kind_find("ext4"), FS_MAKE, words, argv, NULL) < 0)
            continue;
        accepted++;
        g_ptr_array_add(argv, g_strdup("device"));
        optind = 0;
        for (int letter; (letter = getopt((int)argv->len, (char **)argv->pdata, "+FqL:m:E:")) != -1;)
            assert_true(letter == 'F' || letter == 'q' || letter == 'L' ||
                        (letter != '?' && !strchr(optarg, '/')));
        assert_int_equal(optind, argv->len - 1);
    }
    assert_true(accepted > 50);
}

static void test_a_new_volume_must_be_able_to_hold_its_filesystem(void **state G_GNUC_UNUSED)
{
    static const struct {
        CreateRequest request;
        GrpcStatus status;
        uint64_t size;
    } cases[] = {
        { { .size = { MIB } }, GRPC_OK, MIB },
        { { .size = { MIB }, .fs_type = " EXT3" }, GRPC_OK, MIB },
        { { .size = { MIB }, .fs_type = "xfs" }, GRPC_OK, 300 * MIB },
        { { .size = { 200 * MIB }, .fs_type = "btrfs" }, GRPC_OK, 200 * MIB },
        { { .fs_type = "btrfs" }, GRPC_OK, 0 },
        { { .size = { MIB, 100 * MIB }, .fs_type = "btrfs" }, GRPC_OUT_OF_RANGE, MIB },
        { { .size = { MIB }, .fs_type = "ntfs" }, GRPC_INVALID_ARGUMENT, MIB },
        { { .size = { MIB }, .fs_type = "vfat", .source_snapshot = "a" }, GRPC_OK, MIB },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        CreateRequest request = cases[i].request;
        g_autoptr(GError) error = NULL;
        int result = create_request_fit_filesystem(&request, &error);

        assert_int_equal(result < 0 ? error->code : GRPC_OK, cases[i].status);
        assert_int_equal(request.size.required, cases[i].size);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_options_are_put_one_to_a_word),
        cmocka_unit_test(test_options_that_lead_elsewhere_are_refused),
        cmocka_unit_test(test_the_device_stays_the_only_operand),
        cmocka_unit_test(test_a_new_volume_must_be_able_to_hold_its_filesystem),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
