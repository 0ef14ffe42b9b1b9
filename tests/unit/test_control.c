/* Needs root: it has a /run of its own, and asks as another user. */
#include "tests/unit/harness.h"

#include "agent/control_socket.h"
#include "provisioner/local/state_dirs.h"

#include <sys/stat.h>
#include <sys/syscall.h>

#define NOBODY 65534

static GQueue held = G_QUEUE_INIT;
static int handled;

/* Holds, fails or echoes a request, as that asks. */
static void handle(ControlCall *call, json_object *request, void *data G_GNUC_UNUSED)
{
    g_autoptr(GError) error = NULL;

    handled++;
    if (json_number(request, "fail"))
        dw_fail(&error, (int)json_number(request, "fail"), "disk1 is mounted");
    if (json_flag(request, "hold"))
        g_queue_push_tail(&held, call);
    else
        control_answer(call, error ? NULL : request, error);
}

static ControlServer *serve(const char *dir)
{
    assert_return_code(g_mkdir_with_parents(dir, 0700), errno);
    ControlServer *server = control_server_new(dir, handle, NULL, NULL);

    assert_non_null(server);
    g_queue_clear(&held);
    handled = 0;
    return server;
}

typedef struct {
    const char *dir;
    const char *request;
    uid_t uid;
    GThread *thread;
    gint done;
    json_object *answer;
    GError *error;
} Ask;

static void *ask_thread(void *data)
{
    Ask *ask = data;
    g_autoptr(json_object) request = json_parse(ask->request, strlen(ask->request), NULL);

    /* Unlike seteuid(), the bare system call changes this thread alone. */
    if (syscall(SYS_setresuid, -1, ask->uid, -1) == 0)
        ask->answer = control_ask((const char *const[]){ "absent", ask->dir, NULL }, request, &ask->error);
    g_atomic_int_set(&ask->done, 1);
    return NULL;
}

static void ask_finish(Ask *ask)
{
    if (!ask->thread)
        ask->thread = g_thread_new(NULL, ask_thread, ask);
    run_until(g_atomic_int_get(&ask->done));
    (void)g_thread_join(ask->thread);
}

static void expect_echo(const char *dir)
{
    Ask ask = { dir, "{\"error\":\"only a word\"}" };

    ask_finish(&ask);
    assert_string_equal(json_format(ask.answer), ask.request);
    json_release(ask.answer);
}

static void expect_error(Ask ask, int code, const char *part)
{
    ask_finish(&ask);
    assert_null(ask.answer);
    assert_error(&ask.error, code, part);
}

/* A client that does no more than send the text. */
static int begin(const char *text, bool complete)
{
    dw_autoclose int dir_fd = open("state", O_PATH | O_CLOEXEC);
    struct sockaddr_un address = control_address(dir_fd);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

    assert_return_code(connect(fd, (struct sockaddr *)&address, sizeof(address)), errno);
    send_text(fd, text);
    if (complete)
        assert_return_code(shutdown(fd, SHUT_WR), errno);
    return fd;
}

static void test_answers_and_errors_cross_a_long_path(void **state G_GNUC_UNUSED)
{
    g_autofree char *dir = g_strnfill(250, 'd');
    ControlServer *server = serve(dir);

    expect_echo(dir);
    expect_error((Ask){ dir, "{\"fail\":" G_STRINGIFY(EBUSY) "}" }, EBUSY, "disk1 is mounted");
    expect_error((Ask){ dir, "{\"fail\":" G_STRINGIFY(ENOTCONN) "}" }, EIO, "disk1 is mounted");
    assert_int_equal(loop_timeout_ms(), -1);
    control_server_free(server);
    assert_return_code(rmdir(dir), errno);
}

static void test_finding_the_agent(void **state G_GNUC_UNUSED)
{
    GError *error = NULL;

    assert_null(control_server_new("state", handle, NULL, &error));
    assert_error(&error, ENOENT, "state/control.sock");
    /* What an agent leaves when it is killed. */
    assert_return_code(mkdir("state", 0700), errno);
    assert_return_code(mknod("state/control.sock", S_IFSOCK | 0600, 0), errno);
    expect_error((Ask){ "state", "{}" }, ENOTCONN, "none listens in absent, state, " RUNTIME_DIR);
    for (int i = 0; i < 2; i++) {
        ControlServer *server = serve(i ? "state" : RUNTIME_DIR);

        expect_echo("state");
        control_server_free(server);
    }
}

static void test_only_root_is_heard(void **state G_GNUC_UNUSED)
{
    mode_t mask = umask(0);
    ControlServer *server = serve("state");
    struct stat st;

    (void)umask(mask);
    assert_return_code(stat("state/control.sock", &st), errno);
    assert_int_equal(st.st_mode, S_IFSOCK | 0600);
    assert_true(chmod(".", 0755) == 0 && chmod("state", 0755) == 0);
    expect_error((Ask){ "state", "{}", NOBODY }, EACCES,
                 "only root may talk to the agent: no access to state");
    assert_return_code(chmod("state/control.sock", 0666), errno);
    expect_error((Ask){ "state", "{}", NOBODY }, EACCES, "only root may talk to the agent");
    assert_int_equal(handled, 0);
    control_server_free(server);
}

static void test_bad_requests_reach_no_handler(void **state G_GNUC_UNUSED)
{
    ControlServer *server = serve("state");
    g_autofree char *huge = g_strdup_printf("{\"a\":\"%*s\"}", 20 * CONTROL_MAX_REQUEST_BYTES, "");
    dw_autoclose int cut = begin("{\"a\":", true);
    g_autofree char *reply = receive_all(cut);

    assert_contains(reply, "not a JSON object");
    expect_error((Ask){ "state", "[]" }, EBADMSG, "not a JSON object");
    expect_error((Ask){ "state", huge }, EMSGSIZE, "too large");
    assert_int_equal(handled, 0);
    control_server_free(server);
}

static void test_stalled_and_vanished_clients_delay_no_one(void **state G_GNUC_UNUSED)
{
    int inheritable = count_inheritable_fds();
    ControlServer *server = serve("state");
    g_autoptr(json_object) large = json_object_new_object();
    g_autofree char *filler = g_strnfill(4 << 20, 'x');
    dw_autoclose int unfinished = begin("{", false);
    dw_autoclose int slow = begin("{\"hold\":true}", true);
    dw_autoclose int gone = begin("{\"hold\":true}", true);

    run_until(held.length == 2);
    assert_int_equal(count_inheritable_fds(), inheritable);
    dw_close(&gone);
    json_set_text(large, "filler", filler);
    while (held.length > 0)
        control_answer(g_queue_pop_head(&held), large, NULL);
    expect_echo("state");
    g_autofree char *reply = receive_all(slow);

    assert_contains(reply, filler);
    control_server_free(server);
}

static void test_calls_are_limited_and_ended_by_a_stop(void **state G_GNUC_UNUSED)
{
    ControlServer *server = serve("state");
    Ask waiting = { "state", "{\"hold\":true}" };
    int others[CONTROL_MAX_CALLS - 1];

    waiting.thread = g_thread_new(NULL, ask_thread, &waiting);
    for (size_t i = 0; i < G_N_ELEMENTS(others); i++)
        others[i] = begin(waiting.request, true);
    run_until(held.length == CONTROL_MAX_CALLS);
    expect_error((Ask){ "state", "{}" }, EBUSY, "too many commands");
    control_server_free(server);
    ask_finish(&waiting);
    assert_error(&waiting.error, ECANCELED, "the agent stopped");
    for (size_t i = 0; i < G_N_ELEMENTS(others); i++)
        dw_close(&others[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(test_answers_and_errors_cross_a_long_path),
        scratch_test(test_finding_the_agent),
        scratch_test(test_only_root_is_heard),
        scratch_test(test_bad_requests_reach_no_handler),
        scratch_test(test_stalled_and_vanished_clients_delay_no_one),
        scratch_test(test_calls_are_limited_and_ended_by_a_stop),
    };

    return cmocka_run_group_tests(tests, enter_private_mounts, NULL);
}
