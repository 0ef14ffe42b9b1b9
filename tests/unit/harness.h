/* For tests that run the main loop, need a scratch directory or read what was printed. */
#pragma once

#include "tests/unit/unit.h"

#include "lib/base/error.h"

#include <fcntl.h>
#include <ftw.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <unistd.h>

#define PATIENCE_USEC (60 * G_TIME_SPAN_SECOND)

/* Turns the main loop until the condition holds. */
#define run_until(condition)                                                                                 \
    for (gint64 give_up = g_get_monotonic_time() + PATIENCE_USEC; !(condition);) {                           \
        if (g_get_monotonic_time() > give_up)                                                                \
            fail_msg("gave up waiting for %s", #condition);                                                  \
        if (!g_main_context_iteration(NULL, FALSE))                                                          \
            g_usleep(500);                                                                                   \
    }

static inline void assert_contains(const char *text, const char *part)
{
    if (!text || !strstr(text, part))
        fail_msg("\"%s\" is not in \"%s\"", part, text ? text : "(null)");
}

/* Checks the code and a part of the message, and clears the error. */
static inline void assert_error(GError **error, int code, const char *part)
{
    assert_contains(*error ? (*error)->message : NULL, part);
    assert_true(g_error_matches(*error, DW_ERROR, code));
    g_clear_error(error);
}

/* Checks and frees a string. */
static inline void assert_text(char *text, const char *expected)
{
    assert_string_equal(text, expected);
    g_free(text);
}

/* How long the main loop would sleep if nothing happened: -1 is for ever. */
static inline int loop_timeout_ms(void)
{
    GMainContext *context = g_main_context_default();
    GPollFD fds[256];
    int priority, timeout_ms;

    assert_true(g_main_context_acquire(context));
    (void)g_main_context_prepare(context, &priority);
    int count = g_main_context_query(context, priority, &timeout_ms, fds, G_N_ELEMENTS(fds));

    (void)g_main_context_check(context, priority, fds, count);
    g_main_context_dispatch(context);
    g_main_context_release(context);
    return timeout_ms;
}

/* Bytes other than NUL, rich in those that formats escape. */
static inline char *random_text(GRand *random, int longest)
{
    static const char *const pieces[] = { "\"", "\\", "\n", "\r", "\t", "\033", " ",
                                          ",",  "{",  "}",  "=",  "é",  "盘" };
    GString *text = g_string_new(NULL);

    for (int left = g_rand_int_range(random, 0, longest + 1); left > 0; left--) {
        if (g_rand_boolean(random))
            g_string_append(text, pieces[g_rand_int_range(random, 0, G_N_ELEMENTS(pieces))]);
        else
            g_string_append_c(text, (char)g_rand_int_range(random, 1, 256));
    }
    return g_string_free(text, FALSE);
}

typedef struct {
    int fd;
    int saved;
} Capture;

static inline Capture capture_start(int fd)
{
    Capture capture = { fd, dup(fd) };
    dw_autoclose int memory = memfd_create("capture", 0);

    (void)fflush(NULL);
    assert_int_equal(dup2(memory, fd), fd);
    return capture;
}

static inline char *capture_end(Capture capture)
{
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", capture.fd);
    char *text = NULL;

    (void)fflush(NULL);
    (void)g_file_get_contents(path, &text, NULL, NULL);
    assert_int_equal(dup2(capture.saved, capture.fd), capture.fd);
    dw_close(&capture.saved);
    return text;
}

/* A cmocka set-up and tear-down: the test runs in a new directory, whose path is its state. */
static inline int scratch_enter(void **state)
{
    *state = g_dir_make_tmp("diskwarden-test-XXXXXX", NULL);
    return *state ? chdir(*state) : -1;
}

static inline int scratch_remove_one(const char *path, const struct stat *st G_GNUC_UNUSED,
                                     int type G_GNUC_UNUSED, struct FTW *where G_GNUC_UNUSED)
{
    return remove(path);
}

static inline int scratch_leave(void **state)
{
    g_autofree char *path = *state;

    return chdir("/") < 0 ? -1 : nftw(path, scratch_remove_one, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

#define scratch_test(test) cmocka_unit_test_setup_teardown(test, scratch_enter, scratch_leave)

/* The descriptors above stderr that a program started now would inherit. */
static inline int count_inheritable_fds(void)
{
    int count = 0;

    for (int fd = STDERR_FILENO + 1; fd < 1024; fd++)
        count += fcntl(fd, F_GETFD) == 0;
    return count;
}

/* Appends what a socket has received. Returns whether the other end has closed it. */
static inline bool receive_some(int fd, GString *text)
{
    char buffer[65536];
    ssize_t count;

    while ((count = recv(fd, buffer, sizeof(buffer), MSG_DONTWAIT)) > 0)
        g_string_append_len(text, buffer, count);
    return count == 0 || errno != EAGAIN;
}

/* Turns the main loop until the other end closes the socket, and returns all that it sent. */
static inline char *receive_all(int fd)
{
    GString *text = g_string_new(NULL);

    run_until(receive_some(fd, text));
    return g_string_free(text, FALSE);
}

static inline void send_text(int fd, const char *text)
{
    assert_int_equal(send(fd, text, strlen(text), MSG_NOSIGNAL), strlen(text));
}

/* A cmocka group set-up, for root: mounts are the test's own, and /run is empty. */
static inline int enter_private_mounts(void **state G_GNUC_UNUSED)
{
    assert_return_code(unshare(CLONE_NEWNS), errno);
    assert_return_code(mount("none", "/", NULL, MS_REC | MS_PRIVATE, NULL), errno);
    return mount("tmpfs", "/run", "tmpfs", 0, "mode=755");
}
