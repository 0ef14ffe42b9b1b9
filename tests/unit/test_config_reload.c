#include "tests/unit/harness.h"

#include "agent/config/config.h"
#include "lib/base/work.h"
#include "lib/config/reloader.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define CLASSES "{c: {hostDir: /h, mountDir: /m}}"
#define WIPES(count) "storageClassMap: " CLASSES "\nmaxConcurrentWipes: " #count "\n"
#define OFTEN 1                /* the shortest period there is */
#define NEVER G_TIME_SPAN_HOUR /* so only inotify can tell */

/* Each test runs in an empty directory of its own. */
typedef struct {
    char *directory;
    Reloader *reloader;
    ConfigSource *running;
    Settings *settings;
    unsigned taken, refused;
} Fixture;

static int set_up(void **state)
{
    Fixture *f = *state = g_new0(Fixture, 1);

    f->directory = g_dir_make_tmp("reload-XXXXXX", NULL);
    return chdir(f->directory);
}

static int remove_entry(const char *path, const struct stat *st G_GNUC_UNUSED, int type G_GNUC_UNUSED,
                        struct FTW *walk G_GNUC_UNUSED)
{
    return remove(path);
}

static int remove_tree(const char *path)
{
    return nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static int tear_down(void **state)
{
    g_autofree Fixture *f = *state;
    g_autofree char *directory = f->directory;

    reloader_free(f->reloader);
    while (work_pending() > 0)
        g_main_context_iteration(NULL, TRUE);
    settings_unref(f->settings);
    config_source_unref(f->running);
    return chdir("/") || remove_tree(directory);
}

static void on_reload(ConfigSource *source, const GError *error G_GNUC_UNUSED, void *data)
{
    Fixture *f = data;
    g_autoptr(Settings) settings = source ? config_take(source, &f->running, f->settings, NULL) : NULL;

    f->taken += settings != NULL;
    f->refused += settings == NULL;
    if (settings) {
        settings_unref(f->settings);
        f->settings = settings_ref(settings);
    }
}

static void start(Fixture *f, const char *path, uint64_t period_usec)
{
    g_autoptr(ConfigSource) source = config_source_read(path, NULL);

    f->settings = config_take(source, &f->running, NULL, NULL);
    assert_non_null(f->settings);
    f->reloader =
        reloader_new(&(ReloaderOptions){ config_source_read, path, on_reload, f, period_usec }, source);
}

static void turn_loop(void)
{
    if (!g_main_context_iteration(NULL, FALSE))
        g_usleep(5000);
}

static void expect(Fixture *f, unsigned taken, unsigned refused, unsigned wipes)
{
    int64_t deadline = g_get_monotonic_time() + G_TIME_SPAN_MINUTE;

    while (f->taken + f->refused < taken + refused && g_get_monotonic_time() < deadline)
        turn_loop();
    assert_int_equal(f->taken, taken);
    assert_int_equal(f->refused, refused);
    assert_int_equal(f->settings->max_concurrent_wipes, wipes);
}

/* Long enough for several reads, so that the next expect() sees a reload that should not have been. */
static void linger(void)
{
    int64_t end = g_get_monotonic_time() + 1200 * G_TIME_SPAN_MILLISECOND;

    while (g_get_monotonic_time() < end)
        turn_loop();
}

static void write_in_place(const char *path, const char *text)
{
    dw_autoclose int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

    assert_int_equal(write(fd, text, strlen(text)), strlen(text));
}

/* As the kubelet updates a ConfigMap. The version shows in two keys; the links beside ..data are the
 * caller's. */
static void project(unsigned version)
{
    g_autofree char *name = g_strdup_printf("..%u", version), *old = g_strdup_printf("..%u", version - 1);
    g_autofree char *wipes = g_strdup_printf("%s/maxConcurrentWipes", name);
    g_autofree char *classes = g_strdup_printf("%s/storageClassMap", name);
    g_autofree char *class = g_strdup_printf("%u: {hostDir: /h, mountDir: /m}", version);

    assert_int_equal(mkdir(name, 0700), 0);
    write_in_place(wipes, name + 2);
    write_in_place(classes, class);
    assert_int_equal(symlink(name, "..data_tmp"), 0);
    assert_int_equal(rename("..data_tmp", "..data"), 0);
    (void)remove_tree(old);
}

static void test_a_file_is_followed_however_it_is_saved(void **state)
{
    write_in_place("config", WIPES(1));
    start(*state, "config", NEVER);
    write_in_place("config", WIPES(2));
    expect(*state, 1, 0, 2);
    assert_true(g_file_set_contents("config", WIPES(3), -1, NULL));
    expect(*state, 2, 0, 3);
    assert_int_equal(unlink("config"), 0);
    expect(*state, 2, 1, 3);
    write_in_place("config", WIPES(4));
    expect(*state, 3, 1, 4);
}

static void test_a_configmap_is_followed(void **state)
{
    project(1);
    assert_int_equal(symlink("..data/storageClassMap", "storageClassMap"), 0);
    assert_int_equal(symlink("..data/labelsForPV", "labelsForPV"), 0); /* of a key that was just removed */
    write_in_place("setPVOwnerRef", "true");                           /* mounted beside the ConfigMap */
    start(*state, ".", NEVER);
    project(2);
    expect(*state, 1, 0, 2);
    assert_true(((Fixture *)*state)->settings->set_owner_ref);
}

static void *keep_projecting(void *done)
{
    for (unsigned version = 2; version <= 1000; version++)
        project(version);
    g_atomic_int_set((int *)done, 1);
    return NULL;
}

static void test_no_read_mixes_two_versions_of_a_configmap(void **state G_GNUC_UNUSED)
{
    int done = 0;
    bool sound = true;

    project(1);
    assert_int_equal(symlink("..data/storageClassMap", "storageClassMap"), 0);
    assert_int_equal(symlink("..data/maxConcurrentWipes", "maxConcurrentWipes"), 0);
    GThread *kubelet = g_thread_new("kubelet", keep_projecting, &done);

    while (sound && !g_atomic_int_get(&done)) {
        g_autoptr(GError) error = NULL;
        g_autoptr(Settings) settings = config_load(".", &error);
        g_autofree char *version = settings ? g_strdup_printf("%u", settings->max_concurrent_wipes) : NULL;

        sound = settings ? settings_class(settings, version) != NULL : error->code == EAGAIN;
    }
    g_thread_join(kubelet);
    assert_true(sound);
}

static void test_the_period_finds_what_inotify_cannot(void **state)
{
    assert_int_equal(mkdir("config", 0700), 0);
    write_in_place("elsewhere", "1");
    assert_int_equal(symlink("../elsewhere", "config/maxConcurrentWipes"), 0);
    start(*state, "config", OFTEN);
    write_in_place("elsewhere", "2");
    expect(*state, 1, 0, 2);
}

static void test_each_content_is_reported_once(void **state)
{
    write_in_place("config", WIPES(1));
    start(*state, "config", OFTEN);
    write_in_place("config", WIPES(1));
    linger();
    expect(*state, 0, 0, 1);
    write_in_place("config", WIPES(many));
    expect(*state, 0, 1, 1);
    linger();
    expect(*state, 0, 1, 1);
    write_in_place("config", WIPES(1));
    expect(*state, 1, 1, 1);
}

static void test_half_a_file_waits_for_its_writer(void **state)
{
    static const char whole[] = WIPES(2);
    const size_t half = strcspn(whole, "\n");

    write_in_place("config", WIPES(1));
    start(*state, "config", OFTEN);
    dw_autoclose int fd = open("config", O_WRONLY | O_TRUNC | O_CLOEXEC);

    assert_int_equal(write(fd, whole, half), half);
    linger();
    expect(*state, 0, 0, 1);
    assert_int_equal(write(fd, whole + half, strlen(whole) - half), strlen(whole) - half);
    dw_close(&fd);
    expect(*state, 1, 0, 2);
}

static void test_emptied_files_change_nothing(void **state)
{
    write_in_place("storageClassMap", CLASSES);
    write_in_place("maxConcurrentWipes", "1");
    start(*state, ".", NEVER);
    write_in_place("maxConcurrentWipes", "");
    expect(*state, 0, 1, 1);
    assert_int_equal(unlink("maxConcurrentWipes"), 0);
    expect(*state, 1, 1, 4);
    write_in_place("storageClassMap", "# only the first line\n");
    expect(*state, 1, 2, 4);
    write_in_place("storageClassMap", "{}");
    expect(*state, 2, 2, 4);
    assert_int_equal(((Fixture *)*state)->settings->classes->len, 0);
}

static void test_force_reloads_what_has_not_changed(void **state)
{
    Fixture *f = *state;

    write_in_place("config", WIPES(1));
    start(f, "config", NEVER);
    reloader_force(f->reloader);
    reloader_force(f->reloader); /* during the first one's read */
    expect(f, 2, 0, 1);
    reloader_force(f->reloader);
    g_clear_pointer(&f->reloader, reloader_free);
    while (work_pending() > 0)
        turn_loop();
    expect(f, 2, 0, 1);
}

static void test_a_bad_first_config_fails(void **state)
{
    Fixture *f = *state;
    g_autoptr(GError) error = NULL;

    write_in_place("config", WIPES(many) "orphanPolicy: drop\n");
    g_autoptr(ConfigSource) source = config_source_read("config", NULL);

    assert_null(config_take(source, &f->running, NULL, &error));
    assert_true(g_pattern_match_simple("config:2: maxConcurrentWipes: * (and 1 more; *", error->message));
}

/* The owner of a config that holds the name of another file, and nothing else. */
typedef struct {
    char seen[32]; /* the content of that file */
    unsigned loads;
} Owner;

static char *read_text(ConfigSource *source, const char *path)
{
    g_autoptr(GBytes) content = config_source_file(source, path, path, NULL);

    return content ? g_strndup(g_bytes_get_data(content, NULL), g_bytes_get_size(content)) : NULL;
}

static void load_named(ConfigSource *source, const GError *error G_GNUC_UNUSED, void *data)
{
    Owner *owner = data;
    g_autofree char *name = read_text(source, "config"), *text = read_text(source, name);

    g_strlcpy(owner->seen, text ?: "unreadable", sizeof(owner->seen));
    owner->loads++;
}

static ConfigSource *read_named(const char *path G_GNUC_UNUSED, GError **error G_GNUC_UNUSED)
{
    ConfigSource *source = config_source_new();

    load_named(source, NULL, &(Owner){ 0 });
    return source;
}

static void expect_named(const Owner *owner, unsigned loads, const char *text)
{
    int64_t deadline = g_get_monotonic_time() + G_TIME_SPAN_MINUTE;

    while (owner->loads < loads && g_get_monotonic_time() < deadline)
        turn_loop();
    assert_int_equal(owner->loads, loads);
    assert_string_equal(owner->seen, text);
}

static void follow_named_files(bool on_worker)
{
    Owner owner = { 0 };
    ReloaderOptions options = { on_worker ? read_named : NULL, on_worker ? "config" : NULL, load_named,
                                &owner, NEVER };
    g_autoptr(ConfigSource) first = on_worker ? NULL : config_source_new();

    assert_int_equal(mkdir("secret", 0700), 0);
    write_in_place("config", "secret/key");
    write_in_place("secret/key", "1");
    if (first)
        load_named(first, NULL, &owner);
    Reloader *reloader = reloader_new(&options, first);

    expect_named(&owner, 1, "1");
    dw_autoclose int log = open("secret/log", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

    assert_int_equal(write(log, "a writer beside it", 1), 1);
    write_in_place("secret/key", "2");
    expect_named(&owner, 2, "2");
    write_in_place("config", "later");
    expect_named(&owner, 3, "unreadable");
    assert_true(g_file_set_contents("later", "3", -1, NULL));
    expect_named(&owner, 4, "3");

    dw_autoclose int former = open("secret/key", O_WRONLY | O_CLOEXEC);

    assert_int_equal(write(former, "a writer of a file that is not named any more", 1), 1);
    write_in_place("later", "4");
    expect_named(&owner, 5, "4");
    reloader_free(reloader);
}

static void test_named_files_are_followed_by_a_worker(void **state G_GNUC_UNUSED)
{
    follow_named_files(true);
}

static void test_named_files_are_followed_on_the_main_loop(void **state G_GNUC_UNUSED)
{
    follow_named_files(false);
}

static void test_the_main_loop_takes_a_swap_in_its_next_turn(void **state G_GNUC_UNUSED)
{
    Owner owner = { 0 };

    project(1);
    assert_int_equal(symlink("..data/maxConcurrentWipes", "key"), 0);
    write_in_place("config", "key");
    g_autoptr(ConfigSource) first = read_named(NULL, NULL);
    Reloader *reloader = reloader_new(&(ReloaderOptions){ .load = load_named, &owner, NEVER }, first);

    project(2);
    assert_true(g_main_context_iteration(NULL, FALSE));
    assert_string_equal(owner.seen, "2");
    reloader_free(reloader);
}

static void test_a_pipe_is_not_read_twice(void **state G_GNUC_UNUSED)
{
    g_autoptr(ConfigSource) source = config_source_new();
    int ends[2];

    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    assert_int_equal(write(ends[1], "1", 1), 1);
    dw_close(&ends[1]);
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", ends[0]);

    assert_text(read_text(source, path), "1");
    g_autoptr(ConfigSource) again = config_source_reread(source);

    assert_text(read_text(again, path), "1");
    dw_close(&ends[0]);
}

static void test_a_file_that_a_pipe_names_is_followed(void **state G_GNUC_UNUSED)
{
    Owner owner = { 0 };
    int ends[2];

    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    assert_int_equal(write(ends[1], "key", 3), 3);
    dw_close(&ends[1]);
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", ends[0]);

    assert_int_equal(symlink(path, "config"), 0);
    write_in_place("key", "1");
    g_autoptr(ConfigSource) first = read_named(NULL, NULL);
    Reloader *reloader = reloader_new(&(ReloaderOptions){ .load = load_named, &owner, NEVER }, first);

    write_in_place("key", "2");
    expect_named(&owner, 1, "2");
    write_in_place("key", "3");
    expect_named(&owner, 2, "3");
    reloader_free(reloader);
    dw_close(&ends[0]);
}

#define in_directory(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        in_directory(test_a_file_is_followed_however_it_is_saved),
        in_directory(test_a_configmap_is_followed),
        in_directory(test_no_read_mixes_two_versions_of_a_configmap),
        in_directory(test_the_period_finds_what_inotify_cannot),
        in_directory(test_each_content_is_reported_once),
        in_directory(test_half_a_file_waits_for_its_writer),
        in_directory(test_emptied_files_change_nothing),
        in_directory(test_force_reloads_what_has_not_changed),
        in_directory(test_a_bad_first_config_fails),
        in_directory(test_named_files_are_followed_by_a_worker),
        in_directory(test_named_files_are_followed_on_the_main_loop),
        in_directory(test_the_main_loop_takes_a_swap_in_its_next_turn),
        in_directory(test_a_pipe_is_not_read_twice),
        in_directory(test_a_file_that_a_pipe_names_is_followed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
