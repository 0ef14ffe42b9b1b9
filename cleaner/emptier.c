#include "cleaner/emptier.h"

#include "cleaner/protocol.h"
#include "lib/base/text.h"
#include "lib/block/mounts.h"
#include "lib/block/root.h"
#include "lib/block/sysfs.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/fs.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* Each level holds a descriptor and a buffer. What lies deeper is moved up to the root and taken from
 * there, so that neither grows with the tree. */
#define MAX_DEPTH 16
#define MAX_ROUNDS 16
#define MAX_NESTED_WALKS 8
#define LOCK_FLAGS (FS_IMMUTABLE_FL | FS_APPEND_FL)
#define PROGRESS_USEC (250 * G_TIME_SPAN_MILLISECOND)

G_DEFINE_AUTOPTR_CLEANUP_FUNC(DIR, closedir)

static volatile sig_atomic_t cancelled;

typedef struct {
    EmptierMessage message;
    gint64 told;
} Tally;

typedef struct {
    int root;
    Tally *tally;
    unsigned nesting;
    char *prefix;    /* of the names of moved directories, */
    uint64_t moved;  /* which are numbered */
    uint64_t taken;  /* and taken in order */
    int move_errnum; /* why the last move was put off, or 0 */
} TreeWalk;

static void tell(Tally *tally)
{
    G_STATIC_ASSERT(sizeof(tally->message) <= PIPE_BUF);

    tally->told = g_get_monotonic_time();
    if (write(CHILD_PIPE_FD, &tally->message, sizeof(tally->message)) < 0)
        cancelled = true;
}

static int fail_at(const char *action, const char *name, GError **error)
{
    int errnum = errno;
    g_autofree char *printable = text_printable(name);

    if (errnum == EBUSY || errnum == EXDEV)
        return dw_fail(error, EBUSY, "something is mounted on \"%s\" inside it", printable);
    return dw_fail_errno(error, errnum, "cannot %s \"%s\"", action, printable);
}

/* Clears the flags that stop even root, and returns the flags as they were if it did. A failure shows when
 * the entry cannot be removed. */
static int unlock(int fd)
{
    int flags = 0;

    if (ioctl(fd, FS_IOC_GETFLAGS, &flags) < 0 || !(flags & LOCK_FLAGS))
        return 0;
    int cleared = flags & ~LOCK_FLAGS;

    return ioctl(fd, FS_IOC_SETFLAGS, &cleared) < 0 ? 0 : flags;
}

static int remove_locked_file(int dir, const char *name, GError **error)
{
    dw_autoclose int handle = open_beneath(dir, name, O_PATH);
    struct stat st;

    if (handle < 0 || fstat(handle, &st) < 0)
        return fail_at("inspect", name, error);
    /* Through the handle, so that what is opened is the regular file that was inspected. */
    g_autofree char *path = descriptor_link(handle);
    dw_autoclose int fd = S_ISREG(st.st_mode) ? open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
    int flags = fd >= 0 ? unlock(fd) : 0;
    int result = unlinkat(dir, name, 0) < 0 ? fail_at("remove", name, error) : 0;

    /* The file may have another name outside the volume, and must stay as it was there. */
    if (flags && st.st_nlink > 1 && ioctl(fd, FS_IOC_SETFLAGS, &flags) < 0 && result == 0)
        return fail_at("restore the flags of", name, error);
    return result;
}

static char *moved_name(const TreeWalk *walk, uint64_t number)
{
    return g_strdup_printf("%s-%" PRIu64, walk->prefix, number);
}

static int empty(TreeWalk walk, GError **error);

/* Returns 0 if the open directory `fd` is left for later, and 1 if it had to be emptied where it is. */
static int move_up(TreeWalk *walk, int dir, const char *name, int fd, GError **error)
{
    g_autofree char *new_name = moved_name(walk, walk->moved);

    if (renameat(dir, name, walk->root, new_name) == 0) {
        walk->moved++;
        return 0;
    }
    if (errno == ENOSPC || errno == EDQUOT || errno == EMLINK) {
        walk->move_errnum = errno; /* the rest of this round may make room */
        return 0;
    }
    if (errno != EXDEV)
        return fail_at("move", name, error);
    /* Nothing can be moved out of a btrfs subvolume or a project quota, so it gets a root of its own. */
    if (walk->nesting == MAX_NESTED_WALKS)
        return dw_fail(error, EXDEV, "subvolumes or project quotas are nested too deeply in it");
    return empty((TreeWalk){ fd, walk->tally, walk->nesting + 1 }, error) < 0 ? -1 : 1;
}

static int remove_entries(TreeWalk *walk, int fd, unsigned depth, bool *ret_any, GError **error);

/* Returns 1 if the directory is gone, and 0 if it is left for later. */
static int remove_directory(TreeWalk *walk, int dir, const char *name, unsigned depth, GError **error)
{
    dw_autoclose int fd = open_beneath(dir, name, O_RDONLY | O_DIRECTORY);
    bool any;

    if (fd < 0)
        return errno == ENOENT ? 0 : fail_at("open", name, error);
    (void)unlock(fd);
    if (depth == MAX_DEPTH) {
        int emptied = move_up(walk, dir, name, fd, error);

        if (emptied <= 0)
            return emptied;
    } else if (remove_entries(walk, g_steal_fd(&fd), depth + 1, &any, error) < 0) {
        return -1;
    }
    if (unlinkat(dir, name, AT_REMOVEDIR) == 0)
        return 1;
    return errno == ENOTEMPTY || errno == ENOENT ? 0 : fail_at("remove", name, error);
}

static int remove_entry(TreeWalk *walk, int dir, const char *name, unsigned depth, GError **error)
{
    struct stat st;
    int gone;

    if (cancelled)
        return dw_fail(error, ECANCELED, "cancelled");
    if (unlinkat(dir, name, 0) == 0)
        gone = 1;
    else if (errno == ENOENT)
        gone = 0;
    else if (errno != EISDIR && errno != EPERM)
        gone = fail_at("remove", name, error);
    else if (errno == EISDIR || (fstatat(dir, name, &st, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(st.st_mode)))
        gone = remove_directory(walk, dir, name, depth, error);
    else
        gone = remove_locked_file(dir, name, error) < 0 ? -1 : 1;
    walk->tally->message.removed += gone > 0;
    if (g_get_monotonic_time() - walk->tally->told >= PROGRESS_USEC)
        tell(walk->tally);
    return gone < 0 ? -1 : 0;
}

/* Reads the directory once, and closes `fd`. */
static int remove_entries(TreeWalk *walk, int fd, unsigned depth, bool *ret_any, GError **error)
{
    g_autoptr(DIR) stream = fd >= 0 ? fdopendir(fd) : NULL;
    const struct dirent *entry;

    *ret_any = false;
    if (!stream) {
        dw_close(&fd);
        return dw_fail_errno(error, errno, "cannot read a directory");
    }
    while (errno = 0, (entry = readdir(stream))) {
        if (text_equal(entry->d_name, ".") || text_equal(entry->d_name, ".."))
            continue;
        *ret_any = true;
        if (remove_entry(walk, fd, entry->d_name, depth, error) < 0)
            return -1;
    }
    return errno == 0 ? 0 : dw_fail_errno(error, errno, "cannot read a directory");
}

/* Blocks until the root is empty. Fails with EBUSY at a mount below it, and with ECANCELED soon after a
 * cancellation. */
static int empty(TreeWalk walk, GError **error)
{
    g_autofree char *prefix = g_uuid_string_random();
    bool any = true;

    walk.prefix = prefix;
    /* Only a reading that finds nothing proves the directory empty. */
    for (int round = 0; any; round++) {
        if (round == MAX_ROUNDS && walk.move_errnum)
            return dw_fail_errno(error, walk.move_errnum, "cannot move a deep directory up");
        if (round == MAX_ROUNDS)
            return dw_fail(error, EBUSY, "something is still creating files in it");
        walk.move_errnum = 0;
        int fd = openat(walk.root, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);

        if (remove_entries(&walk, fd, 0, &any, error) < 0)
            return -1;
        /* By name, because reading a root that once held a million entries stays slow. */
        while (walk.taken < walk.moved) {
            g_autofree char *name = moved_name(&walk, walk.taken++);

            if (remove_entry(&walk, walk.root, name, 0, error) < 0)
                return -1;
        }
    }
    return 0;
}

static int empty_volume(int fd, Tally *tally, GError **error)
{
    g_autoptr(GMappedFile) input = g_mapped_file_new_from_fd(STDIN_FILENO, FALSE, error);
    size_t length = input ? g_mapped_file_get_length(input) : 0;
    g_autoptr(json_object) root =
        length ? json_parse(g_mapped_file_get_contents(input), length, error) : NULL;
    struct statvfs filesystem;

    if (!input || (length && !root))
        return -1;
    if (fstatvfs(fd, &filesystem) == 0)
        tally->message.size = (uint64_t)filesystem.f_blocks * filesystem.f_frsize;
    (void)unlock(fd);
    if (empty((TreeWalk){ fd, tally }, error) < 0)
        return -1;
    if (cancelled)
        return dw_fail(error, ECANCELED, "cancelled");
    if (root_restore(fd, root, error) < 0)
        return -1;
    return syncfs(fd) < 0 ? dw_fail_errno(error, errno, "cannot flush its filesystem") : 0;
}

static void on_stop(int number G_GNUC_UNUSED)
{
    cancelled = true;
}

int emptier_main(int parent)
{
    g_autoptr(GError) error = NULL;
    Tally tally = { .told = g_get_monotonic_time() };

    (void)signal(SIGPIPE, SIG_IGN);
    if (signal(EMPTIER_STOP, on_stop) == SIG_ERR || prctl(PR_SET_PDEATHSIG, EMPTIER_STOP, 0, 0, 0) < 0 ||
        getppid() != parent)
        return EXIT_FAILURE;
    if (empty_volume(CHILD_DEVICE_FD, &tally, &error) < 0) {
        tally.message.errnum = error->code > 0 ? error->code : EIO;
        (void)g_strlcpy(tally.message.text, error->message, sizeof(tally.message.text));
    }
    tally.message.last = true;
    tell(&tally);
    return error ? EXIT_FAILURE : EXIT_SUCCESS;
}
