/* idbm_lock() in open-iscsi links the file "lock" to "lock.write", and idbm_unlock() removes that link. Each
 * of the two sets the ctime, so while that stays the same the lock has one holder: a process that was there
 * when we first saw it. */
#include "lib/iscsi/db_lock.h"

#include "lib/base/log.h"
#include "lib/base/text.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define LOCK_PATH "/run/lock/iscsi/lock.write"
#define INITIAL_PID_NAMESPACE 0xEFFFFFFCU /* the kernel's PROC_PID_INIT_INO */
#define PAUSE_MS 50
/* Far longer than the lock is usually held, and than a tick of the clock that makes its ctime. */
#define SETTLE_MS 300

typedef enum {
    PROCESS_OTHER,
    PROCESS_IDLE_DAEMON,
    PROCESS_BUSY_DAEMON,
    PROCESS_COMMAND,
} ProcessKind;

bool db_lock_is_free(void)
{
    return access(LOCK_PATH, F_OK) < 0;
}

static bool is_unchanged(const struct stat *before)
{
    struct stat st;

    return lstat(LOCK_PATH, &st) == 0 && st.st_ino == before->st_ino &&
           st.st_ctim.tv_sec == before->st_ctim.tv_sec && st.st_ctim.tv_nsec == before->st_ctim.tv_nsec;
}

/* iscsid holds the lock only while it reads a record, and never while it sleeps. */
static ProcessKind kind_of(int pid)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/stat", pid), *line = NULL;
    const char *name = g_file_get_contents(path, &line, NULL, NULL) ? strchr(line, '(') : NULL;
    const char *end = name ? strrchr(name, ')') : NULL;

    if (!end || strlen(end) < strlen(") S") || end[2] == 'Z' || end[2] == 'X')
        return PROCESS_OTHER;
    if (g_str_has_prefix(name, "(iscsid)"))
        return end[2] == 'S' ? PROCESS_IDLE_DAEMON : PROCESS_BUSY_DAEMON;
    return g_str_has_prefix(name, "(iscsiadm)") || g_str_has_prefix(name, "(iscsistart)") ? PROCESS_COMMAND
                                                                                          : PROCESS_OTHER;
}

/* The ids of the processes that may hold the lock. NULL if some may be hidden from us, which they are not in
 * the host's PID namespace, nor in the one where iscsid runs. */
static GArray *find_holders(void)
{
    g_autoptr(GArray) holders = g_array_new(FALSE, FALSE, sizeof(int));
    g_autoptr(GDir) dir = g_dir_open("/proc", 0, NULL);
    struct stat st;
    bool sees_all = dir && stat("/proc/1/ns/pid", &st) == 0 && st.st_ino == INITIAL_PID_NAMESPACE;

    for (const char *name; dir && (name = g_dir_read_name(dir));) {
        int pid = (int)strtol(name, NULL, 10);
        ProcessKind kind = pid > 0 ? kind_of(pid) : PROCESS_OTHER;

        sees_all |= kind == PROCESS_IDLE_DAEMON || kind == PROCESS_BUSY_DAEMON;
        if (kind >= PROCESS_BUSY_DAEMON)
            g_array_append_val(holders, pid);
    }
    return sees_all ? g_steal_pointer(&holders) : NULL;
}

static int remove_lock(const struct stat *seen, GError **error)
{
    /* Or a second thread might remove the lock that someone took after the first. */
    static GMutex mutex;
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&mutex);

    if (!is_unchanged(seen))
        return 0;
    if (unlink(LOCK_PATH) < 0 && errno != ENOENT)
        return dw_fail_errno(error, errno, "cannot remove the stale lock " LOCK_PATH);
    log_warning("removed the stale lock " LOCK_PATH ", which a killed iscsiadm or iscsid left behind");
    return 0;
}

int db_lock_await(unsigned patience_ms, GError **error)
{
    g_autoptr(GArray) holders = NULL;
    struct stat seen;

    if (lstat(LOCK_PATH, &seen) < 0)
        return 0;
    for (unsigned waited = 0; is_unchanged(&seen); waited += PAUSE_MS) {
        g_usleep(PAUSE_MS * G_TIME_SPAN_MILLISECOND);
        if (waited < SETTLE_MS)
            continue;
        if (!holders && !(holders = find_holders()))
            return lun_fail(error, LUN_ERROR_TIMEOUT,
                            "open-iscsi's database is locked, and the host's processes cannot be seen from "
                            "here; if no iscsiadm runs there, run \"rm " LOCK_PATH "\"");
        for (guint i = holders->len; i-- > 0;)
            if (kind_of(g_array_index(holders, int, i)) < PROCESS_BUSY_DAEMON)
                g_array_remove_index(holders, i);
        /* guard: iscsi-lock-has-holder */
        if (holders->len > 0) {
            if (waited < patience_ms && lun_check_cancelled(NULL) == 0)
                continue;
            return lun_fail(
                error, LUN_ERROR_TIMEOUT,
                "open-iscsi's database stays locked, and its process %d may be holding " LOCK_PATH,
                g_array_index(holders, int, 0));
        }
        return remove_lock(&seen, error);
    }
    return 0;
}
