#include "tests/unit/unit.h"

#include "lib/base/record_dir.h"

#include <sys/stat.h>
#include <unistd.h>

#define PATH "state/records/a.b.json"

static int enter(void **state)
{
    *state = g_dir_make_tmp("record-dir-XXXXXX", NULL);
    return *state ? chdir(*state) : -1;
}

/* Fails if a test has left a draft. */
static int leave(void **state)
{
    g_autofree char *top = *state;

    return rmdir("state/records") | rmdir("state") | chdir("/") | rmdir(top);
}

static unsigned mode_of(const char *path)
{
    struct stat st;

    assert_int_equal(stat(path, &st), 0);
    return st.st_mode & 07777;
}

static void test_a_record_is_written_listed_read_and_removed(void **state G_GNUC_UNUSED)
{
    g_auto(GStrv) none = record_dir_list("state/records", ".json", NULL);
    g_autoptr(GError) error = NULL;

    assert_int_equal(g_strv_length(none), 0);
    assert_int_equal(record_dir_write(PATH, "{}", RECORD_DIR_DURABLE, NULL), -1);
    assert_int_equal(record_dir_write(PATH, "{}", RECORD_DIR_PARENTS, NULL), 0);
    assert_int_equal(record_dir_write(PATH, "{\"n\":1}", RECORD_DIR_DURABLE, NULL), 0);
    assert_int_equal(mode_of("state/records"), 0700);
    assert_int_equal(mode_of(PATH), 0600);

    /* A write that got no further than its draft changes nothing. */
    assert_true(g_file_set_contents("state/records/a.b.new", "{\"n\":2}", -1, NULL));
    g_auto(GStrv) names = record_dir_list("state/records", ".json", NULL);
    g_autoptr(json_object) record = record_dir_read(PATH, 7, NULL);

    assert_int_equal(g_strv_length(names), 1);
    assert_string_equal(names[0], "a.b");
    assert_int_equal(json_number(record, "n"), 1);

    assert_int_equal(record_dir_remove(PATH, RECORD_DIR_DURABLE, NULL), 0);
    assert_int_equal(record_dir_remove(PATH, 0, NULL), 0);
    assert_null(record_dir_read(PATH, 7, &error));
    assert_true(g_error_matches(error, G_FILE_ERROR, G_FILE_ERROR_NOENT));
}

static void assert_damaged(size_t max_bytes)
{
    g_autoptr(GError) error = NULL;

    assert_null(record_dir_read(PATH, max_bytes, &error));
    assert_true(error && !g_error_matches(error, G_FILE_ERROR, G_FILE_ERROR_NOENT));
}

static void test_damage_is_not_mistaken_for_absence(void **state G_GNUC_UNUSED)
{
    assert_int_equal(record_dir_write(PATH, "{\"n\":1}", RECORD_DIR_PARENTS, NULL), 0);
    assert_damaged(6);
    assert_null(record_dir_list(PATH, ".json", NULL));
    assert_int_equal(record_dir_write(PATH, "{\"n\":", 0, NULL), 0);
    assert_damaged(100);
    assert_int_equal(unlink(PATH) | mkfifo(PATH, 0600), 0);
    assert_damaged(100);
    assert_int_equal(record_dir_remove(PATH, 0, NULL), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_a_record_is_written_listed_read_and_removed, enter, leave),
        cmocka_unit_test_setup_teardown(test_damage_is_not_mistaken_for_absence, enter, leave),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
