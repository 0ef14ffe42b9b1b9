/* Receipts are lines of JSON, appended to one file. When that is full it replaces the one before it, so an
 * append costs the same however long the history is, and never rewrites a receipt. */
#include "provisioner/local/receipts.h"

#include "lib/base/knock.h"
#include "lib/base/log.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define DIR_NAME "receipts"
#define CURRENT "current.jsonl"
#define PREVIOUS "previous.jsonl"
#define ROOM_AHEAD (16 << 10)                   /* for about twenty receipts */
#define LARGEST_FILE (16 * RECEIPTS_KEPT_BYTES) /* far more than we ever write */

/* The static functions that return an int fail with -1 and errno. */

/* The lock keeps threads and processes apart, and ends when the descriptor is closed. */
static int lock_history(int state_fd, int operation)
{
    dw_autoclose int fd = openat(state_fd, DIR_NAME, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

    if (fd < 0 || TEMP_FAILURE_RETRY(flock(fd, operation)) < 0)
        return -1;
    return g_steal_fd(&fd);
}

/* With no line, it only makes the file and its room. */
static int append_line(const char *state_dir, const char *line)
{
    /* There may have been no space for it before this wipe. */
    if (line && mkdir(state_dir, 0700) < 0 && errno == ENOSPC)
        return -1;
    dw_autoclose int state_fd = open(state_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct stat st;

    if (state_fd < 0 || (mkdirat(state_fd, DIR_NAME, 0700) < 0 && errno != EEXIST))
        return -1;
    dw_autoclose int dir_fd = lock_history(state_fd, LOCK_EX);

    if (dir_fd < 0)
        return -1;
    if (fstatat(dir_fd, CURRENT, &st, AT_SYMLINK_NOFOLLOW) == 0 && st.st_size >= RECEIPTS_KEPT_BYTES &&
        renameat(dir_fd, CURRENT, dir_fd, PREVIOUS) < 0)
        return -1;
    dw_autoclose int fd =
        openat(dir_fd, CURRENT, O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);

    if (fd < 0 || fstat(fd, &st) < 0)
        return -1;
    (void)fallocate(fd, FALLOC_FL_KEEP_SIZE, st.st_size, ROOM_AHEAD);
    if (!line)
        return 0;
    /* A new file's name must be on disk before anything counts on its content. */
    if (st.st_size == 0 && (fsync(dir_fd) < 0 || fsync(state_fd) < 0))
        return -1;
    return dprintf(fd, "%s", line) < 0 ? -1 : fdatasync(fd);
}

void receipts_reserve(const char *state_dir)
{
    (void)append_line(state_dir, NULL);
}

int receipts_append(const char *state_dir, json_object *receipt, GError **error)
{
    g_autoptr(json_object) copy = json_copy(receipt);

    if (!json_at(copy, "version"))
        json_set_number(copy, "version", RECEIPT_VERSION);
    /* With a line end on both sides, a torn write or a damaged line end cannot join two receipts. */
    g_autofree char *line = g_strconcat("\n", json_format(copy), "\n", NULL);

    if (strlen(line) > RECEIPT_MAX_BYTES)
        return dw_fail(error, EMSGSIZE,
                       "cannot keep a receipt of %zu bytes in %s/" DIR_NAME ": the limit is %d", strlen(line),
                       state_dir, RECEIPT_MAX_BYTES);
    (void)knock(state_dir, KNOCK_WRITE, KNOCK_FOREVER);
    if (append_line(state_dir, line) < 0)
        return dw_fail_errno(error, errno, "cannot keep a receipt in %s/" DIR_NAME, state_dir);
    return 0;
}

/* A file that is not there is empty. */
static int read_file(int dir_fd, const char *name, GString *text)
{
    dw_autoclose int fd = openat(dir_fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);

    if (fd < 0)
        return errno == ENOENT ? 0 : -1;
    while (text->len <= LARGEST_FILE) {
        char buffer[16384];
        ssize_t count = TEMP_FAILURE_RETRY(read(fd, buffer, sizeof(buffer)));

        if (count <= 0)
            return (int)count;
        g_string_append_len(text, buffer, count);
    }
    errno = EFBIG;
    return -1;
}

static void parse_lines(const GString *text, const char *state_dir, const char *name, GQueue *history)
{
    const char *end = text->str + text->len;
    unsigned number = 1, damaged = 0, first_damaged = 0;

    for (const char *line = text->str, *stop; line < end; line = stop + 1, number++) {
        stop = memchr(line, '\n', (size_t)(end - line)) ?: end;
        if (line + strspn(line, " \t\r") >= stop)
            continue;
        g_autoptr(json_object) receipt = json_parse(line, (size_t)(stop - line), NULL);

        if (json_number(receipt, "version") > 0)
            g_queue_push_tail(history, g_steal_pointer(&receipt));
        else if (damaged++ == 0)
            first_damaged = number;
    }
    if (damaged > 0)
        log_warning("%s/" DIR_NAME "/%s:%u: damaged receipt left out (%u in this file)", state_dir, name,
                    first_damaged, damaged);
}

/* `seen` holds the histories already read: two classes can reach one directory by different paths. */
static int read_history(const char *state_dir, GHashTable *seen, GQueue *history)
{
    g_autoptr(GString) previous = g_string_new(NULL);
    g_autoptr(GString) current = g_string_new(NULL);
    dw_autoclose int state_fd = open(state_dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
    dw_autoclose int dir_fd = state_fd < 0 ? -1 : lock_history(state_fd, LOCK_SH);
    struct stat st;

    if (dir_fd < 0)
        return errno == ENOENT ? 0 : -1;
    if (fstat(dir_fd, &st) < 0)
        return -1;
    if (!g_hash_table_add(seen, g_strdup_printf("%ju:%ju", (uintmax_t)st.st_dev, (uintmax_t)st.st_ino)))
        return 0;
    if (read_file(dir_fd, PREVIOUS, previous) < 0 || read_file(dir_fd, CURRENT, current) < 0)
        return -1;
    dw_close(&dir_fd); /* the agent may be waiting to append */
    parse_lines(previous, state_dir, PREVIOUS, history);
    parse_lines(current, state_dir, CURRENT, history);
    return 0;
}

/* Merging keeps each history's own order, which is right even where the clock was set back. */
static json_object *take_oldest(GQueue *histories, guint count)
{
    GQueue *oldest = NULL;

    for (GQueue *history = histories; history < histories + count; history++)
        if (history->head && (!oldest || g_strcmp0(json_text(history->head->data, "finished"),
                                                   json_text(oldest->head->data, "finished")) < 0))
            oldest = history;
    return oldest ? g_queue_pop_head(oldest) : NULL;
}

json_object *receipts_read(const char *const *state_dirs, GError **error)
{
    guint count = g_strv_length((char **)state_dirs);
    g_autofree GQueue *histories = g_new0(GQueue, count);
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(json_object) receipts = json_object_new_array();
    int result = 0;

    for (guint i = 0; i < count && result == 0; i++)
        if (!knock(state_dirs[i], KNOCK_READ, KNOCK_BRIEF_MS))
            result = dw_fail(error, ETIMEDOUT, "cannot read the receipts: %s does not answer", state_dirs[i]);
        else if (read_history(state_dirs[i], seen, &histories[i]) < 0)
            result = dw_fail_errno(error, errno, "cannot read the receipts in %s/" DIR_NAME, state_dirs[i]);
    for (json_object *receipt; (receipt = take_oldest(histories, count));)
        (void)json_object_array_add(receipts, receipt);
    return result < 0 ? NULL : g_steal_pointer(&receipts);
}
