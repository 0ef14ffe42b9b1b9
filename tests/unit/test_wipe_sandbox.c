/* The filters of both architectures, run here as the kernel would run them. */
#include "cleaner/protocol.h"
#include "cleaner/sandbox.h"
#include "tests/unit/unit.h"

#include <linux/filter.h>
#include <linux/fs.h>
#include <linux/nvme_ioctl.h>
#include <linux/seccomp.h>
#include <scsi/sg.h>
#include <sys/mman.h>
#include <unistd.h>

static const uint32_t architectures[] = { SCMP_ARCH_X86_64, SCMP_ARCH_AARCH64 };
static struct sock_filter program[BPF_MAXINSNS];

static void compile(uint32_t architecture, bool probing)
{
    scmp_filter_ctx filter = sandbox_filter(architecture, probing, NULL);
    dw_autoclose int fd = memfd_create("filter", MFD_CLOEXEC);

    assert_non_null(filter);
    assert_int_equal(seccomp_export_bpf(filter, fd), 0);
    assert_true(pread(fd, program, sizeof(program), 0) > 0);
    seccomp_release(filter);
}

static bool allows(struct seccomp_data call)
{
    uint32_t value = 0;

    for (const struct sock_filter *step = program;; step++) {
        if (step->code == (BPF_RET | BPF_K))
            return step->k == SECCOMP_RET_ALLOW;
        if (step->code == (BPF_LD | BPF_W | BPF_ABS))
            memcpy(&value, (const char *)&call + step->k, sizeof(value));
        else if (step->code == (BPF_ALU | BPF_AND))
            value &= step->k;
        else if (step->code == (BPF_JMP | BPF_JEQ))
            step += value == step->k ? step->jt : step->jf;
        else if (step->code == (BPF_JMP | BPF_JGE))
            step += value >= step->k ? step->jt : step->jf;
        else
            fail_msg("unknown instruction 0x%x", step->code);
    }
}

static bool allows_named(uint32_t architecture, const char *name, uint64_t a, uint64_t b, uint64_t c)
{
    int number = seccomp_syscall_resolve_name_arch(architecture, name);

    assert_true(number >= 0);
    return allows((struct seccomp_data){ number, architecture, .args = { a, b, c } });
}

static void check(uint32_t arch, bool probing)
{
    static const char *const needed[] = { "io_submit", "io_getevents", "pread64",   "pwrite64",
                                          "fdatasync", "fallocate",    "exit_group" };
    static const char *const refused[] = {
        "openat",         "openat2",    "open_by_handle_at",
        "socket",         "socketpair", "execve",
        "execveat",       "clone",      "clone3",
        "io_uring_setup", "ptrace",     "kill",
        "mount",          "unlinkat",   "bpf",
        "prctl",          "dup",        "write",
    };
    static const uint64_t refused_ioctls[] = { NVME_IOCTL_ADMIN_CMD, NVME_IOCTL_IO_CMD, SG_IO, BLKROSET,
                                               BLKRRPART };

    compile(arch, probing);
    for (size_t i = 0; i < G_N_ELEMENTS(needed); i++)
        assert_true(allows_named(arch, needed[i], CHILD_DEVICE_FD, 0, 0));
    for (size_t i = 0; i < G_N_ELEMENTS(refused); i++)
        if (allows_named(arch, refused[i], CHILD_DEVICE_FD, 0, 0))
            fail_msg("%s is allowed", refused[i]);
    for (size_t i = 0; i < G_N_ELEMENTS(refused_ioctls); i++)
        assert_false(allows_named(arch, "ioctl", CHILD_DEVICE_FD, refused_ioctls[i], 0));
    assert_true(allows_named(arch, "ioctl", CHILD_DEVICE_FD, BLKDISCARD, 0));
    assert_true(allows_named(arch, "write", CHILD_PIPE_FD, 0, 0));
    assert_true(allows_named(arch, "mmap", 0, 4096, PROT_READ | PROT_WRITE));
    assert_false(allows_named(arch, "mmap", 0, 4096, PROT_READ | PROT_EXEC));
    assert_int_equal(allows_named(arch, "lseek", CHILD_DEVICE_FD, 0, 0), probing);
}

static void test_what_each_architecture_allows(void **state G_GNUC_UNUSED)
{
    for (size_t i = 0; i < G_N_ELEMENTS(architectures); i++) {
        check(architectures[i], false);
        check(architectures[i], true);
    }
}

static void test_the_32_bit_calls_are_all_refused(void **state G_GNUC_UNUSED)
{
    for (size_t i = 0; i < G_N_ELEMENTS(architectures); i++) {
        compile(architectures[i], true);
        for (int number = 0; number < 600; number++) {
            assert_false(allows((struct seccomp_data){ number, SCMP_ARCH_X86 }));
            assert_false(allows((struct seccomp_data){ number, SCMP_ARCH_ARM }));
            assert_false(allows((struct seccomp_data){ number | 0x40000000, SCMP_ARCH_X86_64 })); /* x32 */
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_what_each_architecture_allows),
        cmocka_unit_test(test_the_32_bit_calls_are_all_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
