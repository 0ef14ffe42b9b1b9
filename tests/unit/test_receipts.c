/* Needs root: it fills a small filesystem, mounted in a namespace of its own. */
#include "tests/unit/harness.h"

#include "agent/commands/commands.h"
#include "lib/base/text.h"
#include "provisioner/local/receipts.h"

#include <sys/stat.h>

#define CURRENT "receipts/current.jsonl"
#define read_all(...) receipts_read((const char *const[]){ __VA_ARGS__, NULL }, NULL)

/* Receipt `number` was finished that many seconds after the epoch. */
static int append(const char *dir, unsigned number, size_t padding, GError **error)
{
    g_autoptr(json_object) receipt = json_object_new_object();
    g_autofree char *finished = text_time((int64_t)number * G_USEC_PER_SEC);
    g_autofree char *filler = g_strnfill(padding, '.');

    json_set_number(receipt, "number", number);
    json_set_text(receipt, "finished", finished);
    json_set_text(receipt, "filler", filler);
    return receipts_append(dir, receipt, error);
}

static unsigned number_at(json_object *receipts, size_t index)
{
    return json_number(json_object_array_get_idx(receipts, index), "number");
}

/* Takes over the receipts. */
static void assert_numbers(json_object *receipts, const char *expected)
{
    GString *numbers = g_string_new(NULL);

    assert_non_null(receipts);
    for (size_t i = 0; i < json_length(receipts); i++)
        g_string_append_printf(numbers, "%s%u", i ? " " : "", number_at(receipts, i));
    json_release(receipts);
    assert_text(g_string_free(numbers, FALSE), expected);
}

static struct stat status_of(const char *path)
{
    struct stat st = { 0 };

    assert_return_code(stat(path, &st), errno);
    return st;
}

/* Flushing thousands of receipts to a real disk would only make the tests slow. */
static int enter_memory(void **state G_GNUC_UNUSED)
{
    return mount("tmpfs", "/run", "tmpfs", 0, "size=4m") < 0 ? -1 : chdir("/run");
}

static void test_histories_are_private_and_merge_by_time(void **state G_GNUC_UNUSED)
{
    static const unsigned in_a[] = { 1, 5, 4 }; /* the clock was set back */
    mode_t mask = umask(0);

    assert_true(mkdir("a", 0755) == 0 && mkdir("b", 0755) == 0 && symlink("a", "alias") == 0);
    assert_numbers(read_all("a", "absent"), "");
    for (size_t i = 0; i < G_N_ELEMENTS(in_a); i++)
        assert_int_equal(append("a", in_a[i], 0, NULL), 0);
    assert_true(append("b", 2, 0, NULL) == 0 && append("b", 6, 0, NULL) == 0);
    (void)umask(mask);
    assert_numbers(read_all("b", "absent", "a", "alias"), "1 2 5 4 6");
    assert_int_equal(status_of("a/receipts").st_mode, S_IFDIR | 0700);
    assert_int_equal(status_of("a/" CURRENT).st_mode, S_IFREG | 0600);
}

static void test_the_stored_format(void **state G_GNUC_UNUSED)
{
    const char *typed = "{\"version\":1,\"number\":1}\r\n\r\n{\"version\":2,\"number\":2,\"new\":[]}";
    char *stored = NULL;

    assert_int_equal(append(".", 7, 0, NULL), 0);
    assert_true(g_file_get_contents(CURRENT, &stored, NULL, NULL));
    assert_text(stored,
                "\n{\"number\":7,\"finished\":\"1970-01-01T00:00:07.000Z\",\"filler\":\"\",\"version\":1}\n");
    assert_true(g_file_set_contents("receipts/previous.jsonl", typed, -1, NULL));
    assert_numbers(read_all("."), "1 2 7");
}

static void test_the_newest_are_kept_in_bounded_space(void **state G_GNUC_UNUSED)
{
    for (unsigned number = 1; number <= 6000; number++) {
        assert_int_equal(append(".", number, 900, NULL), 0);
        if (number % 350 != 0)
            continue;
        g_autoptr(json_object) receipts = read_all(".");
        size_t count = json_length(receipts);

        assert_in_range(count, MIN(number, 1000), 2200);
        for (size_t i = 0; i < count; i++)
            assert_int_equal(number_at(receipts, i), number - count + 1 + i);
    }
}

static void *append_many(void *first)
{
    for (unsigned i = 0; i < 400; i++)
        (void)append(".", GPOINTER_TO_UINT(first) + i, 900, NULL);
    return NULL;
}

static void test_threads_lose_nothing_across_a_change_of_file(void **state G_GNUC_UNUSED)
{
    GThread *threads[4];
    size_t count = 0;

    for (unsigned i = 0; i < G_N_ELEMENTS(threads); i++)
        threads[i] = g_thread_new(NULL, append_many, GUINT_TO_POINTER(i * 400));
    for (unsigned i = 0; i < G_N_ELEMENTS(threads); i++) {
        (void)g_thread_join(threads[i]);
        g_autoptr(json_object) receipts = read_all(".");

        assert_true(json_length(receipts) >= MAX(count, (i + 1) * 400));
        count = json_length(receipts);
    }
    assert_int_equal(count, 1600);
}

static void test_damage_hides_no_other_receipt(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    for (int round = 0; round < 500; round++) {
        (void)unlink(CURRENT);
        assert_int_equal(append(".", 1, 0, NULL), 0);
        off_t start = status_of(CURRENT).st_size;

        assert_int_equal(append(".", 2, 0, NULL), 0);
        off_t end = status_of(CURRENT).st_size;
        off_t offset = g_rand_int_range(random, (int)start, (int)end);
        dw_autoclose int fd = open(CURRENT, O_WRONLY);
        char junk = "\0\n\"{}\\x\xff"[g_rand_int_range(random, 0, 8)];

        /* A write cut short, one whose blocks never arrived, or a changed byte. */
        if (round % 3 < 2)
            assert_true(ftruncate(fd, offset) == 0 && ftruncate(fd, round % 3 ? end : offset) == 0);
        else
            assert_int_equal(pwrite(fd, &junk, 1, offset), 1);
        assert_int_equal(append(".", 3, 0, NULL), 0);
        Capture err = capture_start(STDERR_FILENO);
        g_autoptr(json_object) receipts = read_all(".");
        g_autofree char *log = capture_end(err);

        assert_in_range(json_length(receipts), 2, 3);
        assert_int_equal(number_at(receipts, 0), 1);
        assert_int_equal(number_at(receipts, json_length(receipts) - 1), 3);
        if (json_length(receipts) == 2 && offset > start + 1)
            assert_contains(log, "current.jsonl:4: damaged receipt");
    }
}

static void test_failures_are_reported_and_lose_nothing(void **state G_GNUC_UNUSED)
{
    dw_autoclose int hog = open("hog", O_WRONLY | O_CREAT, 0600);
    GError *error = NULL;

    assert_int_equal(append("absent/state", 1, 0, &error), -1);
    assert_error(&error, ENOENT, "absent/state/receipts");
    assert_int_equal(append(".", 1, RECEIPT_MAX_BYTES, &error), -1);
    assert_error(&error, EMSGSIZE, "the limit is");
    assert_int_equal(append(".", 1, 0, NULL), 0);
    while (write(hog, (char[4096]){ 0 }, 4096) > 0)
        continue;
    assert_int_equal(append(".", 2, RECEIPT_MAX_BYTES - 1000, &error), -1);
    assert_error(&error, ENOSPC, "cannot keep a receipt");
    assert_return_code(ftruncate(hog, 0), errno);
    assert_int_equal(append(".", 3, 0, NULL), 0);
    assert_numbers(read_all("."), "1 3");

    assert_true(unlink(CURRENT) == 0 && symlink("../hog", CURRENT) == 0);
    assert_int_equal(append(".", 4, 0, NULL), -1);
    assert_int_equal(status_of("hog").st_size, 0);
    assert_null(receipts_read((const char *const[]){ ".", NULL }, &error));
    assert_error(&error, ELOOP, "cannot read the receipts in ./receipts");
}

/* Runs `diskwarden receipts`, and returns what it printed on the descriptor. */
static char *command(int fd, int status, char *flag, char *other_flag)
{
    char *argv[] = { "receipts", flag, other_flag, NULL };
    Capture capture = capture_start(fd);
    int result = command_receipts((int)g_strv_length(argv), argv);
    char *text = capture_end(capture);

    assert_int_equal(result, status);
    return text;
}

static void test_the_command(void **state G_GNUC_UNUSED)
{
    const char *config = "storageClassMap: {fast: {hostDir: /mnt/disks, mountDir: /run}}";
    const char *text = "{\"version\":1,\"finished\":\"2024-02-29T12:34:56.789Z\",\"entry\":\"a\\u001b\","
                       "\"class\":\"fast\",\"device\":\"/dev/sdx\",\"method\":\"zero\",\"bytes\":1610612736,"
                       "\"seconds\":65.25,\"verification\":{\"level\":\"full\"},\"trigger\":\"order\"}";
    g_autoptr(json_object) receipt = json_parse(text, strlen(text), NULL);

    assert_true(g_file_set_contents("config.yaml", config, -1, NULL));
    assert_text(command(STDERR_FILENO, 0, "--config=config.yaml", NULL),
                "diskwarden: no receipts in /run/.diskwarden\n");
    assert_text(command(STDERR_FILENO, EXIT_USAGE, "--state-dir=typo", NULL),
                "diskwarden: --state-dir: \"typo\" does not exist\n");
    g_autofree char *complaint = command(STDERR_FILENO, EXIT_USAGE, "--config=typo.yaml", NULL);

    assert_contains(complaint, "typo.yaml");
    assert_true(mkdir(".diskwarden", 0700) == 0 && receipts_append(".diskwarden", receipt, NULL) == 0);
    assert_text(
        command(STDOUT_FILENO, 0, "--config=config.yaml", NULL),
        "FINISHED                  ENTRY  CLASS  DEVICE    METHOD  SIZE  TOOK   VERIFIED  TRIGGER  PV  "
        "CLAIM\n"
        "2024-02-29T12:34:56.789Z  a\\x1b  fast   /dev/sdx  zero    1.5G  1m05s  full      order    -   -\n");
    g_autofree char *json = command(STDOUT_FILENO, 0, "--state-dir=.diskwarden", "--json");
    g_autoptr(json_object) printed = json_parse(json, strlen(json), NULL);

    assert_int_equal(json_length(printed), 1);
    assert_true(json_object_equal(json_object_array_get_idx(printed, 0), receipt));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(test_histories_are_private_and_merge_by_time),
        scratch_test(test_the_stored_format),
        cmocka_unit_test_setup(test_the_newest_are_kept_in_bounded_space, enter_memory),
        cmocka_unit_test_setup(test_threads_lose_nothing_across_a_change_of_file, enter_memory),
        cmocka_unit_test_setup(test_damage_hides_no_other_receipt, enter_memory),
        cmocka_unit_test_setup(test_failures_are_reported_and_lose_nothing, enter_memory),
        cmocka_unit_test_setup(test_the_command, enter_memory),
    };

    return cmocka_run_group_tests(tests, enter_private_mounts, NULL);
}
