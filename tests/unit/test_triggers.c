/* Needs root: it mounts in a namespace of its own, with no /run/udev, and attaches a loop device. */
#include "tests/unit/harness.h"

#include "agent/triggers.h"
#include "lib/base/work.h"

#include <linux/loop.h>
#include <linux/netlink.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

static Triggers *triggers;
static GHashTable *seen; /* "directory/name", "directory/ALL", "major:minor" and "mounts" */
static bool watch_in_handler;

#define watch(...) watch_all((const char *const[]){ __VA_ARGS__, NULL })

/* Returns once the watches are in place, and forgets the reports with which they begin. */
static void watch_all(const char *const *directories)
{
    triggers_watch(triggers, directories);
    run_until(work_pending() == 0 && loop_timeout_ms() == -1);
    g_hash_table_remove_all(seen);
}

static void on_entry(const char *directory, const char *name, void *data G_GNUC_UNUSED)
{
    if (watch_in_handler)
        triggers_watch(triggers, (const char *const[]){ "b", NULL });
    (void)g_hash_table_add(seen, g_strdup_printf("%s/%s", directory, name ? name : "ALL"));
}

static char *device_name(dev_t devno)
{
    return g_strdup_printf("%u:%u", major(devno), minor(devno));
}

static void on_device(dev_t devno, void *data G_GNUC_UNUSED)
{
    (void)g_hash_table_add(seen, device_name(devno));
}

static void on_mounts(void *data G_GNUC_UNUSED)
{
    (void)g_hash_table_add(seen, g_strdup("mounts"));
}

static const TriggerHandlers handlers = { on_entry, on_device, on_mounts };

static int start(void **state)
{
    if (scratch_enter(state) < 0 || mkdir("a", 0700) < 0 || mkdir("b", 0700) < 0)
        return -1;
    seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    watch_in_handler = false;
    triggers = triggers_new(&handlers, NULL);
    return 0;
}

static int stop(void **state)
{
    triggers_free(triggers);
    g_hash_table_unref(seen);
    return scratch_leave(state);
}

static void expect(const char *event)
{
    run_until(g_hash_table_remove(seen, event));
}

static void make_link(const char *path)
{
    assert_return_code(symlink("nowhere", path), errno);
}

/* Handles all that has happened so far, and forgets it. */
static void settle(void)
{
    run_until(!g_main_context_pending(NULL));
    g_hash_table_remove_all(seen);
}

static void test_a_link_is_reported_in_the_next_turn_of_the_loop(void **state G_GNUC_UNUSED)
{
    watch("a", "b");
    assert_int_equal(loop_timeout_ms(), -1);
    make_link("a/disk 1");
    assert_true(g_main_context_iteration(NULL, FALSE));
    assert_true(g_hash_table_remove(seen, "a/disk 1"));
    assert_return_code(rename("a/disk 1", "b/disk2"), errno);
    expect("a/disk 1");
    expect("b/disk2");
    assert_return_code(unlink("b/disk2"), errno);
    expect("b/disk2");
    assert_int_equal(loop_timeout_ms(), -1);
}

static void test_two_paths_to_one_directory(void **state G_GNUC_UNUSED)
{
    assert_return_code(symlink("a", "alias"), errno);
    watch("a", "alias", "b");
    make_link("a/1");
    expect("a/1");
    expect("alias/1");
    watch("alias");
    make_link("b/2");
    make_link("a/2");
    expect("alias/2");
    assert_false(g_hash_table_contains(seen, "a/2") || g_hash_table_contains(seen, "b/2"));
}

static void test_a_missing_or_replaced_directory_is_picked_up(void **state G_GNUC_UNUSED)
{
    watch("c");
    assert_return_code(mkdir("c", 0700), errno);
    watch("c");
    assert_return_code(rename("c", "old"), errno);
    expect("c/ALL");
    assert_return_code(mkdir("c", 0700), errno);
    watch("c");
    make_link("old/1");
    make_link("c/2");
    expect("c/2");
    assert_false(g_hash_table_contains(seen, "c/1"));
    assert_true(unlink("c/2") == 0 && rmdir("c") == 0);
    expect("c/ALL");
}

static void test_a_handler_may_change_the_watches(void **state G_GNUC_UNUSED)
{
    watch("a", "./a");
    watch_in_handler = true;
    make_link("a/1");
    expect("./a/1");
    expect("b/ALL");
    watch_in_handler = false;
    run_until(work_pending() == 0);
    make_link("b/2");
    expect("b/2");
}

static void test_a_path_that_cannot_be_watched_is_logged_once(void **state G_GNUC_UNUSED)
{
    assert_true(g_file_set_contents("file", "", 0, NULL));
    Capture err = capture_start(STDERR_FILENO);

    watch("file", "missing", "a");
    watch("file", "missing", "a");
    g_autofree char *log = capture_end(err);

    assert_contains(log, "cannot watch file");
    assert_string_equal(strchr(log, '\n'), "\n");
    make_link("a/1");
    expect("a/1");
}

static void test_a_full_queue_reports_every_directory(void **state G_GNUC_UNUSED)
{
    g_autofree char *limit = NULL;

    assert_true(g_file_get_contents("/proc/sys/fs/inotify/max_queued_events", &limit, NULL, NULL));
    assert_return_code(mount("tmpfs", "a", "tmpfs", 0, NULL), errno);
    watch("a", "b");
    for (gint64 left = g_ascii_strtoll(limit, NULL, 10); left >= 0; left -= 2)
        assert_true(symlink("nowhere", "a/1") == 0 && unlink("a/1") == 0);
    expect("a/ALL");
    expect("b/ALL");
    assert_return_code(umount("a"), errno);
}

static void test_mounts(void **state G_GNUC_UNUSED)
{
    watch("a");
    assert_return_code(mount("tmpfs", "a", "tmpfs", 0, NULL), errno);
    expect("mounts");
    watch("a");
    make_link("a/1");
    expect("a/1");
    settle();
    assert_return_code(mount("none", "a", NULL, MS_REMOUNT | MS_RDONLY, NULL), errno);
    expect("mounts");
    settle();
    assert_return_code(umount2("a", MNT_DETACH), errno);
    expect("mounts");
    expect("a/ALL");
}

/* The device is detached when the descriptor is closed. */
static int attach_loop(int file, char **ret_name)
{
    struct loop_config config = { .fd = file, .info.lo_flags = LO_FLAGS_AUTOCLEAR };
    dw_autoclose int control = open("/dev/loop-control", O_RDWR | O_CLOEXEC);

    /* Another program may take the free device first. */
    for (int tries = 0; tries < 100; tries++) {
        g_autofree char *path = g_strdup_printf("/dev/loop%d", ioctl(control, LOOP_CTL_GET_FREE));
        dw_autoclose int fd = open(path, O_RDWR | O_CLOEXEC);
        struct stat st;

        if (fd >= 0 && fstat(fd, &st) == 0 && ioctl(fd, LOOP_CONFIGURE, &config) == 0) {
            *ret_name = device_name(st.st_rdev);
            return g_steal_fd(&fd);
        }
    }
    fail_msg("cannot attach a loop device: %s", g_strerror(errno));
    return -1;
}

static void resize(int file, int loop, off_t mebibytes)
{
    assert_return_code(ftruncate(file, mebibytes << 20), errno);
    assert_return_code(ioctl(loop, LOOP_SET_CAPACITY), errno);
}

static void shrink_uevent_buffers(void)
{
    for (int fd = 0; fd < 1024; fd++) {
        int protocol, least = 0;
        socklen_t size = sizeof(protocol);

        if (getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &size) == 0 &&
            protocol == NETLINK_KOBJECT_UEVENT)
            assert_return_code(setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &least, sizeof(least)), errno);
    }
}

static void test_a_loop_device_from_attach_to_detach(void **state G_GNUC_UNUSED)
{
    dw_autoclose int file = open("disk", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    g_autofree char *name = NULL;

    assert_return_code(ftruncate(file, 1 << 20), errno);
    dw_autoclose int loop = attach_loop(file, &name);

    expect(name);
    settle();
    resize(file, loop, 2);
    expect(name);
    settle();
    dw_close(&loop);
    expect(name);
}

static void test_lost_device_events_are_reported(void **state G_GNUC_UNUSED)
{
    dw_autoclose int file = open("disk", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    g_autofree char *name = NULL;
    dw_autoclose int loop = attach_loop(file, &name);

    shrink_uevent_buffers();
    for (int i = 1; i <= 20; i++)
        resize(file, loop, i);
    expect("0:0");
    settle();
    resize(file, loop, 1);
    expect(name);
}

static void test_no_descriptor_is_inherited(void **state G_GNUC_UNUSED)
{
    int inheritable = count_inheritable_fds();
    Triggers *more = triggers_new(&handlers, NULL);

    assert_int_equal(count_inheritable_fds(), inheritable);
    triggers_free(more);
}

#define watched_test(test) cmocka_unit_test_setup_teardown(test, start, stop)

int main(void)
{
    const struct CMUnitTest tests[] = {
        watched_test(test_a_link_is_reported_in_the_next_turn_of_the_loop),
        watched_test(test_two_paths_to_one_directory),
        watched_test(test_a_missing_or_replaced_directory_is_picked_up),
        watched_test(test_a_handler_may_change_the_watches),
        watched_test(test_a_path_that_cannot_be_watched_is_logged_once),
        watched_test(test_a_full_queue_reports_every_directory),
        watched_test(test_mounts),
        watched_test(test_a_loop_device_from_attach_to_detach),
        watched_test(test_lost_device_events_are_reported),
        watched_test(test_no_descriptor_is_inherited),
    };

    return cmocka_run_group_tests(tests, enter_private_mounts, NULL);
}
