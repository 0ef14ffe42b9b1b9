#include "tests/unit/unit.h"

#include "provisioner/drivers/pool/names.h"

#define UUID "abcdefghijABCDEFGHIJ0123456789!#"
/* From lvm(8). */
#define LVM_NAME_CHARACTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "+_.-"
#define LVM_TAG_CHARACTERS LVM_NAME_CHARACTERS "/=!:#&"

/* Valid UTF-8, much of it from `likely`. */
static char *random_text(GRand *random, const char *likely, int longest)
{
    GString *text = g_string_new(NULL);
    bool any = g_rand_boolean(random);

    for (int left = g_rand_int_range(random, 0, longest + 1); left > 0; left--)
        if (any && g_rand_boolean(random))
            g_string_append_unichar(text,
                                    g_rand_int_range(random, 1, g_rand_boolean(random) ? 0x80 : 0xd800));
        else
            g_string_append_c(text, likely[g_rand_int_range(random, 0, (int)strlen(likely))]);
    return g_string_free(text, FALSE);
}

static void expect_text(char *made, const char *expected)
{
    assert_string_equal(made ?: "(null)", expected ?: "(null)");
    g_free(made);
}

/* These are on users' disks, so they must never change. */
static void test_known_names(void **state G_GNUC_UNUSED)
{
    expect_text(volume_name_for(KIND_VOLUME, "pvc-1a2b"), "vol-pvc-1a2b");
    expect_text(volume_name_for(KIND_VOLUME_SNAPSHOT, ""), "snap.e3b0c44298fc1c149afbf4c8996fb924");
    expect_text(volume_name_as(KIND_GROWTH, "vol-pvc-1a2b"), "grow-pvc-1a2b");
    expect_text(group_name_prefix("fast"), "diskwarden-fast.");
    expect_text(mapper_name_for("my-vg", "vol-a"), "my--vg-vol--a");
    expect_text(mapper_name_group("my--vg"), NULL);
    expect_text(tag_format("claim=db/data 0,#é"), "diskwarden.claim=db/data#200#2C#23#C3#A9");
}

static void test_any_name_gives_a_volume_and_a_handle_of_its_own(void **state G_GNUC_UNUSED)
{
    static const char *const kinds[] = { KIND_VOLUME, KIND_VOLUME_SNAPSHOT, KIND_GROWTH };
    g_autoptr(GRand) random = unit_random();
    g_autoptr(GHashTable) names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);

    for (int i = 0; i < 5000; i++) {
        g_autofree char *name =
            random_text(random, i % 2 ? "abcdef0123456789-" : "aA-._", i % 4 < 2 ? 4 : 70);
        const char *kind = kinds[i % 3];
        g_autofree char *volume = volume_name_for(kind, name);
        g_autofree char *text = g_strconcat(UUID "/", volume, NULL);
        VolumeHandle handle;

        assert_int_equal(strspn(volume, LVM_NAME_CHARACTERS), strlen(volume));
        /* LVM reserves names with _tmeta, _rimage and the like. */
        assert_null(strchr(volume, '_'));
        assert_true(handle_parse(text, &handle));
        assert_string_equal(handle.group, UUID);
        assert_string_equal(handle.volume, volume);
        for (size_t k = 0; k < G_N_ELEMENTS(kinds); k++) {
            g_autofree char *other = volume_name_for(kinds[k], name);

            assert_int_equal(handle_is_of_kind(&handle, kinds[k]), kinds[k] == kind);
            expect_text(volume_name_as(kinds[k], volume), other);
        }
        assert_string_equal(g_hash_table_lookup(names, volume) ?: name, name);
        g_hash_table_insert(names, g_steal_pointer(&volume), g_steal_pointer(&name));
    }
}

static void test_what_is_no_handle(void **state G_GNUC_UNUSED)
{
    static const char *const texts[] = {
        NULL,
        "",
        UUID,
        UUID "/",
        "short/vol-a",
        UUID "x/vol-a",
        UUID "/-f",
        UUID "/..",
        UUID "/vol-a/b",
        UUID "/vol-a\n",
        UUID "/vol-a || lv_name=root",
        UUID "/vol-012345678901234567890123456789012345678901234567890123456789",
    };
    VolumeHandle handle;

    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        if (handle_parse(texts[i], &handle))
            fail_msg("%s", texts[i]);
    assert_true(handle_parse(UUID "/volume-a", &handle));
    assert_false(handle_is_of_kind(&handle, KIND_VOLUME));
}

static void test_a_mapper_name_gives_back_its_group(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    for (int i = 0; i < 5000; i++) {
        g_autofree char *rest = random_text(random, "a--.", 6);
        g_autofree char *group = g_strconcat("g", rest, NULL);
        g_autofree char *name = random_text(random, "a-", 4);
        g_autofree char *volume = volume_name_for(KIND_VOLUME, name);
        g_autofree char *mapper = mapper_name_for(group, volume);

        expect_text(mapper_name_group(mapper), group);
    }
}

static void test_a_tag_keeps_any_text(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    for (int i = 0; i < 3000; i++) {
        g_autofree char *value = random_text(random, "a=,#%20 \"\\", 40);
        g_auto(GStrv) given = tags_set(NULL, "claim", value);
        g_autofree char *stored = tag_format(given[0]);
        g_autofree char *list = g_strconcat("claim=theirs,", stored, ",diskwarden.version=1", NULL);
        g_auto(GStrv) read = tags_parse(list);

        assert_int_equal(strspn(stored, LVM_TAG_CHARACTERS), strlen(stored));
        assert_int_equal(g_strv_length(read), 2);
        assert_string_equal(g_environ_getenv(read, "claim"), value);
        read = tags_set(read, "claim", NULL);
        expect_text(g_strjoinv(",", read), "version=1");
    }
}

static void test_a_tag_is_refused_and_never_cut(void **state G_GNUC_UNUSED)
{
    g_autofree char *text = g_strnfill(1024 - strlen("diskwarden."), 'a');
    g_autofree char *longest = tag_format(text);

    assert_int_equal(strlen(longest), 1024);
    text[0] = ' ';
    assert_null(tag_format(text));
}

static void test_tags_that_we_did_not_write_are_left_out(void **state G_GNUC_UNUSED)
{
    g_auto(GStrv) none = tags_parse(NULL);
    g_auto(GStrv) tags = tags_parse(",a=b,diskwarden,diskwarden.a,xdiskwarden.a=b,diskwarden.a=#,"
                                    "diskwarden.a=#zz,diskwarden.a=#00,diskwarden.a=#FF,diskwarden.kind=vol");

    assert_null(none[0]);
    expect_text(g_strjoinv(",", tags), "kind=vol");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_known_names),
        cmocka_unit_test(test_any_name_gives_a_volume_and_a_handle_of_its_own),
        cmocka_unit_test(test_what_is_no_handle),
        cmocka_unit_test(test_a_mapper_name_gives_back_its_group),
        cmocka_unit_test(test_a_tag_keeps_any_text),
        cmocka_unit_test(test_a_tag_is_refused_and_never_cut),
        cmocka_unit_test(test_tags_that_we_did_not_write_are_left_out),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
