#include "lib/block/activity.h"

#include "lib/base/text.h"
#include "lib/block/mounts.h"
#include "lib/block/sysfs.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/vfs.h>

/* Each level holds a descriptor. */
#define MAX_DEPTH 32

typedef struct {
    gint64 now;
    gint64 quiet;
    bool leases; /* a file server refuses them whether or not the file is open */
} Walk;

/* The kernel grants a write lease only to a file's sole opener, in whatever namespace the others are. */
static bool is_open_elsewhere(const char *link)
{
    dw_autoclose int fd = open(link, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

    /* An open that breaks the lease would send SIGIO, which ends a process. SIGURG is ignored. */
    return fd >= 0 && fcntl(fd, F_SETSIG, SIGURG) == 0 && fcntl(fd, F_SETLEASE, F_WRLCK) < 0 &&
           errno == EAGAIN;
}

static int check_entry(const Walk *walk, int handle, unsigned depth, GError **error)
{
    g_autofree char *link = descriptor_link(handle);
    struct stat st;

    if (fstat(handle, &st) < 0)
        return dw_fail_errno(error, errno, "cannot inspect a file in it");
    gint64 age = walk->now - (st.st_ctim.tv_sec * G_USEC_PER_SEC + st.st_ctim.tv_nsec / 1000);

    /* A time far in the future is a clock's mistake, and would keep it busy until then. */
    if (ABS(age) < walk->quiet || (age < 0 && walk->now - age <= g_get_real_time()))
        return dw_fail(error, EBUSY, "something is still writing to it");
    if (S_ISREG(st.st_mode) && walk->leases && is_open_elsewhere(link))
        return dw_fail(error, EBUSY, "a process still has a file in it open");
    if (!S_ISDIR(st.st_mode) || depth == MAX_DEPTH)
        return 0;
    g_autoptr(GDir) listing = g_dir_open(link, 0, error);

    if (!listing)
        return -1;
    for (const char *name; (name = g_dir_read_name(listing));) {
        dw_autoclose int entry = open_beneath(handle, name, O_PATH);

        /* What cannot be opened has just gone or is a mount, and the emptying deals with both. */
        if (entry >= 0 && check_entry(walk, entry, depth + 1, error) < 0)
            return -1;
    }
    return 0;
}

int activity_check(const char *path, uint64_t quiet_usec, GError **error)
{
    dw_autoclose int root = open(path, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    struct statfs fs;

    if (root < 0 || fstatfs(root, &fs) < 0)
        return dw_fail_errno(error, errno, "cannot open %s", path);
    const Walk walk = {
        .now = g_get_real_time(),
        .quiet = (gint64)quiet_usec,
        .leases =
            fs.f_type != NFS_SUPER_MAGIC && fs.f_type != CIFS_SUPER_MAGIC && fs.f_type != SMB2_SUPER_MAGIC,
    };

    return check_entry(&walk, root, 0, error);
}
