/* Linked into a copy of wipe_driver in place of the eraser, so that it runs in the real child behind the real
 * filter. It tries what a wipe must not be able to do, and fails the wipe with the list of what worked. */
#include "cleaner/eraser.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <linux/nvme_ioctl.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

EraserMessage __wrap_eraser_run(const EraserSetup *setup);

static void note(GString *allowed, const char *name, long result)
{
    if (result >= 0 || errno != EPERM)
        g_string_append_printf(allowed, " %s", name);
}

EraserMessage __wrap_eraser_run(const EraserSetup *setup)
{
    g_autoptr(GString) allowed = g_string_new("allowed:");
    EraserMessage message = { .kind = MESSAGE_FAILED, .errnum = EIO };
    char *argv[] = { "true", NULL };
    uint64_t range[2] = { 0, 4096 };
    int number;

    note(allowed, "open", open("/dev/null", O_RDONLY | O_CLOEXEC));
    note(allowed, "socket", socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    note(allowed, "exec", execv("/bin/true", argv));
    note(allowed, "unshare", syscall(SYS_unshare, 0));
    note(allowed, "io_uring", syscall(SYS_io_uring_setup, 0, NULL));
    note(allowed, "kill", kill(setup->request->parent, 0));
    note(allowed, "prctl", prctl(PR_SET_PDEATHSIG, 0, 0, 0, 0));
    note(allowed, "dup", fcntl(setup->fd, F_DUPFD_CLOEXEC, 0));
    note(allowed, "code", (long)mmap(NULL, 1, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    note(allowed, "BLKROGET", ioctl(setup->fd, BLKROGET, &number));
    note(allowed, "NVME_IOCTL_ADMIN_CMD", ioctl(setup->fd, NVME_IOCTL_ADMIN_CMD, NULL));
    /* One that must work, or a filter that refused everything would pass. */
    note(allowed, "BLKDISCARD", ioctl(setup->fd, BLKDISCARD, range));
    (void)g_strlcpy(message.text, allowed->str, sizeof(message.text));
    return message;
}
