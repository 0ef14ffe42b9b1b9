/* Needs root: it mounts a FUSE filesystem whose server never answers, in a namespace of its own. */
#include "tests/unit/harness.h"

#include "lib/base/knock.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define DEAD "/run/dead"

/* Closing the descriptor ends the hang. */
static int mount_dead(void)
{
    int fd = open("/dev/fuse", O_RDWR | O_CLOEXEC);
    g_autofree char *options = g_strdup_printf("fd=%d,rootmode=40000,user_id=0,group_id=0", fd);

    (void)mkdir(DEAD, 0700);
    assert_return_code(mount("dead", DEAD, "fuse", 0, options), errno);
    return fd;
}

/* A zombie counts. */
static bool has_child(void)
{
    siginfo_t info;

    return waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0;
}

static void test_a_knock_that_gives_up_leaves_no_zombie(void **state G_GNUC_UNUSED)
{
    dw_autoclose int fuse = mount_dead();

    assert_true(knock("/run", KNOCK_WRITE, KNOCK_FOREVER) && knock("/run/absent", KNOCK_READ, KNOCK_FOREVER));
    assert_false(knock(DEAD, KNOCK_READ, 20));
    dw_close(&fuse);
    run_until(!has_child());
    assert_return_code(umount2(DEAD, MNT_DETACH), errno);
}

static void *knock_on_an_old_kernel(void *unused G_GNUC_UNUSED)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_close_range, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = { G_N_ELEMENTS(filter), filter };

    return GINT_TO_POINTER(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0 &&
                           knock(DEAD, KNOCK_READ, KNOCK_FOREVER));
}

static bool a_child_has_no_descriptor(void)
{
    g_autoptr(GDir) processes = g_dir_open("/proc", 0, NULL);
    siginfo_t info;

    for (const char *name; (name = g_dir_read_name(processes));) {
        id_t pid = (id_t)g_ascii_strtoull(name, NULL, 10);
        g_autofree char *path = g_strdup_printf("/proc/%s/fd", name);
        g_autoptr(GDir) fds = pid && waitid(P_PID, pid, &info, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0
                                  ? g_dir_open(path, 0, NULL)
                                  : NULL;

        if (fds)
            return !g_dir_read_name(fds);
    }
    return false;
}

static void test_the_child_holds_no_descriptor_without_close_range(void **state G_GNUC_UNUSED)
{
    dw_autoclose int fuse = mount_dead();
    GThread *thread = g_thread_new("old", knock_on_an_old_kernel, NULL);

    run_until(a_child_has_no_descriptor());
    assert_return_code(close(g_steal_fd(&fuse)), errno);
    assert_non_null(g_thread_join(thread));
    assert_return_code(umount2(DEAD, MNT_DETACH), errno);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_knock_that_gives_up_leaves_no_zombie),
        cmocka_unit_test(test_the_child_holds_no_descriptor_without_close_range),
    };

    return cmocka_run_group_tests(tests, enter_private_mounts, NULL);
}
