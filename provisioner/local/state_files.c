#include "provisioner/local/state_files.h"

#include "lib/base/knock.h"
#include "lib/base/record_dir.h"
#include "lib/base/text.h"
#include "provisioner/local/state_dirs.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_RECORD_BYTES (1 << 20)
/* A claim, a wipe's token and its checkpoint together take far less. */
#define ROOM_TO_GROW 2048
#define MAX_PADDING (16 << 10)
#define OPEN_FLAGS (O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)

struct DirLock {
    int fd;
    dev_t dev;
    ino_t ino;
    unsigned refs;
};

static GMutex locks_mutex; /* never held over a call that may block */
static GSList *locks;

/* Takes over *fd if the directory has no lock yet. */
static DirLock *share_lock(int *fd, const struct stat *st)
{
    g_autoptr(GMutexLocker) held = g_mutex_locker_new(&locks_mutex);

    for (GSList *link = locks; link; link = link->next) {
        DirLock *lock = link->data;

        if (lock->dev == st->st_dev && lock->ino == st->st_ino) {
            lock->refs++;
            return lock;
        }
    }
    DirLock *lock = g_new(DirLock, 1);

    *lock = (DirLock){ g_steal_fd(fd), st->st_dev, st->st_ino, 1 };
    locks = g_slist_prepend(locks, lock);
    return lock;
}

/* On a frozen filesystem, mkdir() waits even if the directory exists. */
static int make_state_dir(const char *path)
{
    g_autofree char *parent = g_path_get_dirname(path);

    if (access(path, F_OK) == 0)
        return 0;
    (void)knock(parent, KNOCK_WRITE, KNOCK_FOREVER);
    return mkdir(path, 0700) < 0 && errno != EEXIST ? -1 : 0;
}

DirLock *dir_lock_take(const char *path, GError **error)
{
    struct stat st;

    if (make_state_dir(path) < 0) {
        dw_fail_errno(error, errno, "cannot make the state directory %s", path);
        return NULL;
    }
    /* The directory itself is locked: there is no file to lose, and its inode cannot be used again. */
    dw_autoclose int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (fd < 0 || fstat(fd, &st) < 0 || access(path, W_OK) < 0) {
        dw_fail_errno(error, errno, "cannot use the state directory %s", path);
        return NULL;
    }
    g_autoptr(DirLock) lock = share_lock(&fd, &st);

    if (flock(lock->fd, LOCK_EX | LOCK_NB) == 0)
        return g_steal_pointer(&lock);
    if (errno == EWOULDBLOCK)
        dw_fail(error, EBUSY, "another agent is running: it has locked %s", path);
    else
        dw_fail_errno(error, errno, "cannot lock %s", path);
    return NULL;
}

DirLock *dir_lock_ref(DirLock *lock)
{
    g_autoptr(GMutexLocker) held = g_mutex_locker_new(&locks_mutex);

    if (lock)
        lock->refs++;
    return lock;
}

void dir_lock_unref(DirLock *lock)
{
    g_mutex_lock(&locks_mutex);
    bool last = lock && --lock->refs == 0;

    if (last)
        locks = g_slist_remove(locks, lock);
    g_mutex_unlock(&locks_mutex);
    if (last) {
        dw_close(&lock->fd);
        g_free(lock);
    }
}

bool dir_lock_covers(const DirLock *lock, const char *path)
{
    struct stat st;

    return stat(path, &st) == 0 && st.st_dev == lock->dev && st.st_ino == lock->ino;
}

static bool is_held(const DirLock *lock)
{
    g_autoptr(GMutexLocker) held = g_mutex_locker_new(&locks_mutex);

    return lock->fd >= 0;
}

void dir_locks_release(void)
{
    g_autoptr(GMutexLocker) held = g_mutex_locker_new(&locks_mutex);

    /* Unlike flock(), closing a directory waits for no server. */
    for (GSList *link = locks; link; link = link->next)
        dw_close(&((DirLock *)link->data)->fd);
}

static const char *const suffixes[] = { RECORD_SUFFIX, FORGOTTEN_SUFFIX };

static char *record_path(const char *state_dir, const char *key, bool forgotten)
{
    return g_strconcat(state_dir, "/" RECORDS_DIR "/", key, suffixes[forgotten], NULL);
}

static char *spare_path(const char *state_dir, const char *key)
{
    return g_strconcat(state_dir, "/" SPARES_DIR "/", key, NULL);
}

/* A file that we have open can become the spare and be overwritten, so its text counts once it is read twice.
 */
static json_object *read_steady(const char *path, GError **error)
{
    for (;;) {
        g_autoptr(GString) first = record_dir_read_text(path, MAX_RECORD_BYTES, error);
        g_autoptr(GString) second = first ? record_dir_read_text(path, MAX_RECORD_BYTES, error) : NULL;

        if (!second)
            return NULL;
        if (g_string_equal(first, second))
            return json_parse(first->str, first->len, error);
    }
}

static Record *read_record(const char *state_dir, const char *key, bool forgotten)
{
    g_autofree char *path = record_path(state_dir, key, forgotten);
    g_autoptr(GError) error = NULL;
    g_autoptr(json_object) object = read_steady(path, &error);
    g_autoptr(Record) record = object ? record_from_json(object, &error) : NULL;

    if (record && text_equal(record->key, key))
        return g_steal_pointer(&record);
    Record *damaged = g_new(Record, 1);

    *damaged = (Record){ .key = g_strdup(key), .state = RECORD_DAMAGED };
    damaged->problem = g_strdup_printf(
        "%s: %s", path, error ? error->message : "it describes another disk than its name says");
    return damaged;
}

StateFiles *state_files_load(const char *path, bool read_only, GError **error)
{
    g_autoptr(StateFiles) files = g_new0(StateFiles, 1);
    g_autofree char *dir = g_build_filename(path, RECORDS_DIR, NULL);
    g_autoptr(GError) failure = NULL;

    files->records = g_ptr_array_new_with_free_func((GDestroyNotify)record_free);
    files->lock = read_only ? NULL : dir_lock_take(path, &failure);
    if (failure && failure->code != EROFS) {
        g_propagate_error(error, g_steal_pointer(&failure));
        return NULL;
    }
    files->flaw = read_only ? NULL : state_dir_flaw(path);
    for (size_t kind = 0; kind < G_N_ELEMENTS(suffixes); kind++) {
        g_auto(GStrv) keys = record_dir_list(dir, suffixes[kind], error);

        if (!keys)
            return NULL;
        for (char **key = keys; *key; key++)
            g_ptr_array_add(files->records, read_record(path, *key, kind));
    }
    return g_steal_pointer(&files);
}

bool means_full(const GError *error)
{
    return g_error_matches(error, DW_ERROR, ENOSPC) || g_error_matches(error, DW_ERROR, EDQUOT) ||
           g_error_matches(error, G_FILE_ERROR, G_FILE_ERROR_NOSPC);
}

void state_files_free(StateFiles *files)
{
    if (!files)
        return;
    dir_lock_unref(files->lock);
    g_ptr_array_unref(files->records);
    g_free(files);
}

/* The static functions from here on that return an int fail with -1 and errno. */

static int make_room(int fd, const struct stat *st, size_t length)
{
    off_t room = (off_t)length + ROOM_TO_GROW;

    return st->st_blocks * 512 >= room ? 0 : fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, (room + 4095) & ~4095);
}

/* What once had the record's name may be anything, or be a backup's file too. It is then replaced. */
static int open_spare(const char *path, size_t length, struct stat *st)
{
    dw_autoclose int fd = open(path, OPEN_FLAGS | O_CREAT, 0600);

    if (fd >= 0 && fstat(fd, st) == 0 && S_ISREG(st->st_mode) && st->st_nlink == 1 &&
        (size_t)st->st_size <= MIN(length + MAX_PADDING, MAX_RECORD_BYTES))
        return g_steal_fd(&fd);
    if (fd < 0 && errno == ENOENT) {
        g_autofree char *dir = g_path_get_dirname(path);

        if (mkdir(dir, 0700) < 0 && errno != EEXIST)
            return -1;
    } else if ((fd < 0 && errno != ELOOP && errno != EISDIR && errno != ENXIO) || remove(path) < 0) {
        return -1;
    }
    dw_close(&fd);
    fd = open(path, OPEN_FLAGS | O_CREAT, 0600);
    return fd < 0 || fstat(fd, st) < 0 ? -1 : g_steal_fd(&fd);
}

static int reserve_spare(const char *path, size_t length)
{
    struct stat st;
    dw_autoclose int fd = open_spare(path, length, &st);

    return fd < 0 ? -1 : make_room(fd, &st, length);
}

static int reserve_record(const char *state_dir, const char *key, bool forgotten)
{
    g_autofree char *path = record_path(state_dir, key, forgotten);
    g_autofree char *spare = spare_path(state_dir, key);
    dw_autoclose int fd = open(path, OPEN_FLAGS);
    struct stat st;

    if (fd < 0 || fstat(fd, &st) < 0 || !S_ISREG(st.st_mode) || st.st_size > MAX_RECORD_BYTES)
        return 0;
    /* A write may be using the spare, so this only adds to it. */
    dw_autoclose int spare_fd = open(spare, OPEN_FLAGS | O_CREAT, 0600);
    size_t length = (size_t)st.st_size;

    if (spare_fd < 0 || make_room(fd, &st, length) < 0 || fstat(spare_fd, &st) < 0)
        return -1;
    return make_room(spare_fd, &st, length);
}

bool state_files_reserve(const char *path)
{
    g_autofree char *dir = g_build_filename(path, RECORDS_DIR, NULL);
    g_autofree char *spares = g_build_filename(path, SPARES_DIR, NULL);

    for (size_t kind = 0; kind < G_N_ELEMENTS(suffixes); kind++) {
        g_auto(GStrv) keys = record_dir_list(dir, suffixes[kind], NULL);

        if (keys && *keys && mkdir(spares, 0700) < 0 && (errno == ENOSPC || errno == EDQUOT))
            return false;
        for (char **key = keys; key && *key; key++)
            if (reserve_record(path, *key, kind) < 0 && (errno == ENOSPC || errno == EDQUOT))
                return false;
    }
    return true;
}

/* Returns the spare, with the text in it. It is padded, since cutting it short would give its room away. */
static int write_spare(const char *path, const char *text)
{
    size_t length = strlen(text);
    struct stat st;
    dw_autoclose int fd = open_spare(path, length, &st);

    if (fd < 0)
        return -1;
    (void)make_room(fd, &st, length);
    size_t size = MAX(length + 1, (size_t)st.st_size);
    g_autofree char *padded = g_strdup_printf("%-*s\n", (int)size - 1, text);

    for (size_t done = 0; done < size;) {
        ssize_t count = TEMP_FAILURE_RETRY(write(fd, padded + done, size - done));

        if (count < 0)
            return -1;
        done += (size_t)count;
    }
    return g_steal_fd(&fd);
}

/* For a new record, and on a filesystem that cannot exchange names. */
static int move_in(const char *state_dir, const char *spare, const char *path, GError **error)
{
    if (rename(spare, path) == 0)
        return 0;
    if (errno == ENOENT) {
        g_autofree char *dir = g_path_get_dirname(path);

        if (record_dir_make(dir, RECORD_DIR_DURABLE, error) < 0)
            return -1;
        if (rename(spare, path) == 0)
            return 0;
    }
    return dw_fail_errno(error, errno, "cannot put a record in %s/" RECORDS_DIR, state_dir);
}

static int commit(const char *state_dir, RecordWrite *write, int fd)
{
    g_autofree char *spare = spare_path(state_dir, write->key);
    g_autofree char *path = record_path(state_dir, write->key, write->forgotten);
    g_autofree char *other = record_path(state_dir, write->key, !write->forgotten);

    if (fdatasync(fd) < 0)
        return dw_fail_errno(&write->error, errno, "cannot write to %s", state_dir);
    if (renameat2(AT_FDCWD, spare, AT_FDCWD, path, RENAME_EXCHANGE) < 0) {
        if (move_in(state_dir, spare, path, &write->error) < 0)
            return -1;
        (void)reserve_spare(spare, strlen(write->text));
    }
    /* Should both files survive a crash, the higher sequence counts. */
    (void)unlink(other);
    return 0;
}

static void remove_record(const char *state_dir, RecordWrite *write)
{
    g_autofree char *spare = spare_path(state_dir, write->key);

    (void)unlink(spare);
    for (size_t kind = 0; kind < G_N_ELEMENTS(suffixes) && !write->error; kind++) {
        g_autofree char *path = record_path(state_dir, write->key, kind);

        (void)record_dir_remove(path, RECORD_DIR_DURABLE, &write->error);
    }
}

/* Each stage runs over the whole batch, so that the filesystem can commit the files together. */
void state_files_write(const char *path, const DirLock *lock, GPtrArray *writes)
{
    RecordWrite **all = (RecordWrite **)writes->pdata;
    g_autofree char *dir = g_build_filename(path, RECORDS_DIR, NULL);
    g_autofree int *fds = g_new(int, writes->len);
    g_autoptr(GError) unsynced = NULL;
    bool committed = false, failed = false;

    (void)knock(path, KNOCK_WRITE, KNOCK_FOREVER);
    /* guard: writes-need-the-lock */
    if (!dir_lock_covers(lock, path) || !is_held(lock)) {
        for (guint i = 0; i < writes->len; i++)
            dw_fail(&all[i]->error, ESTALE, "cannot write to %s: it was removed or replaced", path);
        return;
    }
    for (guint i = 0; i < writes->len; i++) {
        g_autofree char *spare = spare_path(path, all[i]->key);

        fds[i] = all[i]->text ? write_spare(spare, all[i]->text) : -1;
        if (all[i]->text && fds[i] < 0)
            dw_fail_errno(&all[i]->error, errno, "cannot write to %s", path);
    }
    for (guint i = 0; i < writes->len; i++) {
        committed |= fds[i] >= 0 && commit(path, all[i], fds[i]) == 0;
        dw_close(&fds[i]);
    }
    if (committed)
        (void)record_dir_sync(dir, &unsynced);
    for (guint i = 0; i < writes->len; i++) {
        if (unsynced && all[i]->text && !all[i]->error)
            all[i]->error = g_error_copy(unsynced);
        failed |= all[i]->error != NULL;
    }
    for (guint i = 0; i < writes->len; i++) {
        if (!all[i]->text && failed)
            dw_fail(&all[i]->error, EAGAIN, "a record in %s waits for another to be written", dir);
        else if (!all[i]->text)
            remove_record(path, all[i]);
    }
}
