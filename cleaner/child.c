#include "cleaner/child.h"

#include "cleaner/attempt.h"
#include "cleaner/emptier.h"
#include "cleaner/eraser.h"
#include "cleaner/sandbox.h"
#include "cleaner/supervisor.h"
#include "cleaner/survivors.h"
#include "lib/base/text.h"

#include <linux/ioprio.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool send_message(const EraserMessage *message, void *data G_GNUC_UNUSED)
{
    return TEMP_FAILURE_RETRY(write(CHILD_PIPE_FD, message, sizeof(*message))) == sizeof(*message);
}

/* Waits until the device has passed its checks, and puts it at CHILD_DEVICE_FD. */
static bool receive_order(EraseRequest *request)
{
    int device;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(device))];
    struct iovec body = { request, sizeof(*request) };
    struct msghdr order = {
        .msg_iov = &body, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof(control)
    };

    if (TEMP_FAILURE_RETRY(recvmsg(STDIN_FILENO, &order, 0)) != sizeof(*request))
        return false;
    const struct cmsghdr *rights = CMSG_FIRSTHDR(&order);

    if (!rights || rights->cmsg_type != SCM_RIGHTS || rights->cmsg_len != CMSG_LEN(sizeof(device)))
        return false;
    memcpy(&device, CMSG_DATA(rights), sizeof(device));
    return device == CHILD_DEVICE_FD || (dup2(device, CHILD_DEVICE_FD) >= 0 && close(device) == 0);
}

static G_NORETURN void erase(const EraseRequest *request)
{
    GError *error = NULL;
    Patterns *patterns = patterns_new(request->seed, eraser_random_passes(request), &error);
    EraserSetup setup = { request, CHILD_DEVICE_FD, direct_io_new(CHILD_DEVICE_FD, patterns), direct_io_erase,
                          send_message };
    EraserMessage last = { .kind = MESSAGE_FAILED };

    if (request->method == WIPE_QUICK)
        setup.probe = signatures_prepare(CHILD_DEVICE_FD);
    if (patterns && sandbox_enter(request->parent, request->method == WIPE_QUICK, &error) == 0) {
        last = eraser_run(&setup);
    } else {
        last.errnum = error->code;
        (void)g_strlcpy(last.text, error->message, sizeof(last.text));
    }
    (void)close(CHILD_DEVICE_FD);
    (void)send_message(&last, NULL);
    /* Ending an AIO context takes the kernel tens of milliseconds, which the agent need not wait for. */
    (void)close(CHILD_PIPE_FD);
    /* Exit handlers would need more than the sandbox allows. */
    _exit(last.kind == MESSAGE_FAILED ? EXIT_FAILURE : EXIT_SUCCESS);
}

/* The arguments are those of cleaner_spawn(): the role, the parent, the volume's tag and any command. */
int cleaner_child_main(int argc, char **argv)
{
    EraseRequest request;

    if (argc < 4)
        return -1;
    int parent = (int)g_ascii_strtoll(argv[2], NULL, 10);
    uint64_t tag = g_ascii_strtoull(argv[3], NULL, 10);
    bool supervises = argc > 4 && text_equal(argv[1], "supervise");

    if (parent != getppid())
        return -1;
    closefrom(supervises ? STDERR_FILENO + 1 : CHILD_PIPE_FD + 1);
    /* Otherwise ps would call it "exe". */
    (void)prctl(PR_SET_NAME, "diskwarden-wipe", 0, 0, 0);
    (void)syscall(SYS_ioprio_set, IOPRIO_WHO_PROCESS, 0, IOPRIO_CLASS_IDLE << IOPRIO_CLASS_SHIFT);
    /* The eraser needs no tag: it has the device's claim for as long as it can write. */
    if (!text_equal(argv[1], "erase"))
        survivors_take_tag(tag);
    if (supervises)
        return supervise(parent, tag, argv + 4);
    /* Ctrl-C, a hang-up and a service's stop reach the whole group, and are for the parent to act on. */
    (void)signal(SIGTERM, SIG_IGN);
    (void)signal(SIGINT, SIG_IGN);
    (void)signal(SIGHUP, SIG_IGN);
    if (text_equal(argv[1], "empty"))
        return emptier_main(parent);
    if (!text_equal(argv[1], "erase"))
        return -1;
    if (receive_order(&request) && request.parent == parent)
        erase(&request);
    return EXIT_FAILURE;
}
