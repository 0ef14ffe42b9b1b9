#include "cleaner/sandbox.h"

#include "cleaner/protocol.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <linux/fs.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

typedef struct {
    const char *call;
    struct scmp_arg_cmp condition; /* none if its op is 0 */
} SyscallRule;

#define NOT_EXECUTABLE SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0)

static const SyscallRule wiping_rules[] = {
    { "io_submit" },
    { "io_getevents" },
    { "io_pgetevents" }, /* what io_getevents() calls in the libaio of Debian 13 */
    { "pread64", SCMP_A0(SCMP_CMP_EQ, CHILD_DEVICE_FD) },
    { "pwrite64", SCMP_A0(SCMP_CMP_EQ, CHILD_DEVICE_FD) },
    { "fdatasync", SCMP_A0(SCMP_CMP_EQ, CHILD_DEVICE_FD) },
    { "fallocate", SCMP_A0(SCMP_CMP_EQ, CHILD_DEVICE_FD) },
    { "ioctl", SCMP_A1(SCMP_CMP_EQ, BLKDISCARD) },
    { "ioctl", SCMP_A1(SCMP_CMP_EQ, BLKSECDISCARD) },
    { "write", SCMP_A0(SCMP_CMP_EQ, CHILD_PIPE_FD) },
    { "close" },
    { "exit_group" },
    { "clock_gettime" },
    { "clock_nanosleep" },
    { "restart_syscall" },
    { "futex" },
    { "brk" },
    { "mmap", NOT_EXECUTABLE },
    { "mremap" },
    { "munmap" },
#ifdef __SANITIZE_ADDRESS__
    { "write", SCMP_A0(SCMP_CMP_EQ, STDERR_FILENO) },
    { "mprotect", NOT_EXECUTABLE },
    { "madvise" },
    { "sigaltstack" },
    { "getpid" },
    { "gettid" },
#endif
};

static const SyscallRule probing_rules[] = {
    { "read", SCMP_A0(SCMP_CMP_EQ, CHILD_DEVICE_FD) },
    { "lseek", SCMP_A0(SCMP_CMP_EQ, CHILD_DEVICE_FD) },
    { "fadvise64", SCMP_A0(SCMP_CMP_EQ, CHILD_DEVICE_FD) },
    { "fstat", SCMP_A0(SCMP_CMP_EQ, CHILD_DEVICE_FD) },
    { "newfstatat", SCMP_A0(SCMP_CMP_EQ, CHILD_DEVICE_FD) }, /* glibc's fstat() */
    { "fcntl", SCMP_A1(SCMP_CMP_EQ, F_SETFL) },
    { "ioctl", SCMP_A1(SCMP_CMP_EQ, BLKGETSIZE64) },
    { "ioctl", SCMP_A1(SCMP_CMP_EQ, BLKSSZGET) },
};

static int allow(scmp_filter_ctx filter, uint32_t architecture, const SyscallRule *rules, size_t count,
                 GError **error)
{
    for (const SyscallRule *rule = rules; rule < rules + count; rule++) {
        /* libseccomp would silently leave out a call that the architecture lacks. */
        if (seccomp_syscall_resolve_name_arch(architecture, rule->call) < 0)
            return dw_fail(error, ENOSYS, "the sandbox needs %s, which this architecture lacks", rule->call);
        int result = seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, seccomp_syscall_resolve_name(rule->call),
                                            rule->condition.op != 0, &rule->condition);

        if (result < 0)
            return dw_fail_errno(error, -result, "cannot allow %s in the sandbox", rule->call);
    }
    return 0;
}

scmp_filter_ctx sandbox_filter(uint32_t architecture, bool probing, GError **error)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));

    if (!filter ||
        (architecture != seccomp_arch_native() &&
         (seccomp_arch_add(filter, architecture) < 0 || seccomp_arch_remove(filter, SCMP_ARCH_NATIVE) < 0)))
        dw_fail(error, ENOTSUP, "libseccomp cannot make a filter for this architecture");
    else if (allow(filter, architecture, wiping_rules, G_N_ELEMENTS(wiping_rules), error) == 0 &&
             allow(filter, architecture, probing_rules, probing ? G_N_ELEMENTS(probing_rules) : 0, error) ==
                 0)
        return filter;
    seccomp_release(filter);
    return NULL;
}

static int drop_privileges(GError **error)
{
    struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };

    /* This ends at the last capability, or at once without CAP_SETPCAP. The bounding set matters only to
     * exec, which no-new-privileges and the filter both cover. */
    for (unsigned long capability = 0; prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) == 0; capability++)
        continue;
    if (syscall(SYS_capset, &header, none) < 0)
        return dw_fail_errno(error, errno, "cannot drop capabilities");
    /* A core dump could hold blocks of the tenant's data. */
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 || prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0)
        return dw_fail_errno(error, errno, "cannot give up privileges");
    return 0;
}

int sandbox_enter(int parent, bool probing, GError **error)
{
    (void)close(STDIN_FILENO);
    (void)close(STDOUT_FILENO);
#ifndef __SANITIZE_ADDRESS__
    (void)close(STDERR_FILENO);
#endif
    closefrom(CHILD_PIPE_FD + 1);
    if (drop_privileges(error) < 0)
        return -1;
    /* After the change of credentials, which may reset it. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0) < 0 || getppid() != parent)
        return dw_fail(error, ECANCELED, "the agent has gone");

    scmp_filter_ctx filter = sandbox_filter(seccomp_arch_native(), probing, error);

    if (!filter)
        return -1;
    int result = seccomp_load(filter);

    seccomp_release(filter);
    return result < 0 ? dw_fail_errno(error, -result, "cannot load the seccomp filter") : 0;
}
