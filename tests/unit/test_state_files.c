#include "tests/unit/harness.h"

#include "lib/base/work.h"
#include "provisioner/local/state_dirs.h"
#include "provisioner/local/store.h"

#include <signal.h>
#include <sys/stat.h>

/* Returns 0, or the code of the error. */
static int save(const DirLock *lock, const Record *record)
{
    g_autoptr(json_object) object = record_to_json(record);
    g_autofree char *text = g_strdup(json_format_pretty(object));
    g_autoptr(GPtrArray) writes = g_ptr_array_new();
    RecordWrite write = { .key = record->key, .text = text };

    g_ptr_array_add(writes, &write);
    state_files_write("state", lock, writes);
    g_autoptr(GError) error = write.error;

    return error ? error->code : 0;
}

static void *load(void *unused G_GNUC_UNUSED)
{
    return state_files_load("state", true, NULL);
}

static void assert_only_record(StateFiles *loaded, RecordState state)
{
    g_autoptr(StateFiles) files = loaded;

    assert_int_equal(files->records->len, 1);
    assert_int_equal(((const Record *)files->records->pdata[0])->state, state);
}

/* A lease stops the reader once it has found its file, which then becomes the spare and is half overwritten.
 */
static void test_a_slow_reader_sees_no_half_written_record(void **state G_GNUC_UNUSED)
{
    g_autoptr(DirLock) lock = dir_lock_take("state", NULL);
    g_autoptr(Record) record = record_new(NULL, "/mnt/disks/a");
    g_autofree char *path = g_strconcat("state/" RECORDS_DIR "/", record->key, RECORD_SUFFIX, NULL);

    record_set_state(record, RECORD_CLAIMED);
    assert_int_equal(save(lock, record), 0);
    dw_autoclose int fd = open(path, O_WRONLY | O_CLOEXEC);

    (void)signal(SIGIO, SIG_IGN);
    assert_return_code(fcntl(fd, F_SETLEASE, F_WRLCK), errno);
    GThread *reader = g_thread_new("reader", load, NULL);

    run_until(fcntl(fd, F_GETLEASE) != F_WRLCK);
    record_set_state(record, RECORD_RELEASED);
    assert_int_equal(save(lock, record), 0);
    assert_int_equal(write(fd, "half", 4), 4);
    assert_return_code(fcntl(fd, F_SETLEASE, F_UNLCK), errno);
    assert_only_record(g_thread_join(reader), RECORD_RELEASED);
}

static void test_nothing_is_written_without_the_lock(void **state G_GNUC_UNUSED)
{
    g_autoptr(DirLock) lock = dir_lock_take("state", NULL);
    g_autoptr(Record) record = record_new(NULL, "/mnt/disks/a");

    record_set_state(record, RECORD_CLAIMED);
    assert_int_equal(save(lock, record), 0);
    record_set_state(record, RECORD_RELEASED);

    assert_true(rename("state", "aside") == 0 && mkdir("state", 0700) == 0);
    assert_int_equal(save(lock, record), ESTALE);
    assert_return_code(rename("aside", "state"), errno);

    dir_locks_release();
    assert_int_equal(save(lock, record), ESTALE);
    assert_only_record(load(NULL), RECORD_CLAIMED);
}

static void test_one_flush_saves_more_records_than_a_batch_holds(void **state G_GNUC_UNUSED)
{
    Store *store = store_new(false, NULL, NULL);
    g_autoptr(StateFiles) files = state_files_load("state", false, NULL);

    store_attach(store, "state", files);
    for (int i = 0; i < 200; i++) {
        g_autofree char *path = g_strdup_printf("/mnt/disks/%d", i);
        Record *record = store_add(store, record_new(NULL, path));

        record_set_state(record, RECORD_CLAIMED);
        record_set_text(record, &record->dir, "state");
    }
    store_flush(store);
    run_until(work_pending() == 0);
    g_autoptr(StateFiles) saved = load(NULL);

    assert_int_equal(saved->records->len, 200);
    store_free(store);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(test_a_slow_reader_sees_no_half_written_record),
        scratch_test(test_one_flush_saves_more_records_than_a_batch_holds),
        scratch_test(test_nothing_is_written_without_the_lock),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
