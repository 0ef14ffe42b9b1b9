#include "lib/iscsi/on_host.h"

#include "lib/base/child.h"
#include "lib/iscsi/db_lock.h"

#include <sched.h>

#define RUN_DEADLINE_MS 120000
#define GRACE_MS 2000

static int call_there(int namespaces, HostCall call, void *data, GError **error)
{
    g_autoptr(GError) failure = NULL;
    int result = host_call("iscsiadm", namespaces, call, data, &failure);

    if (g_error_matches(failure, DW_ERROR, ENOEXEC))
        return lun_fail(error, LUN_ERROR_NO_INITIATOR,
                        "%s: install open-iscsi on the host; a pod must also be privileged and have hostPID",
                        failure->message);
    if (failure)
        g_propagate_error(error, g_steal_pointer(&failure));
    return result;
}

int on_host(HostCall call, void *data, GError **error)
{
    return call_there(CLONE_NEWNET | CLONE_NEWNS, call, data, error);
}

int on_host_network(HostCall call, void *data, GError **error)
{
    return call_there(CLONE_NEWNET, call, data, error);
}

int host_run(const char *const *argv, LunError missing, char **ret_output, GError **error)
{
    static const char *const environment[] = { "PATH=" HOST_SEARCH_PATH, "LC_ALL=C", NULL };
    ChildOptions options = { argv,
                             environment,
                             .deadline_ms = RUN_DEADLINE_MS,
                             .outlives_us = true,
                             .check_cancelled = lun_check_cancelled,
                             .grace_ms = GRACE_MS,
                             .may_kill = g_str_equal(argv[0], "iscsiadm") ? db_lock_is_free : NULL };
    g_autoptr(GError) failure = NULL;

    if (lun_check_cancelled(error) < 0)
        return -1;
    if (!host_has_program(argv[0]))
        return lun_fail(error, missing, "the host has no %s in %s", argv[0], HOST_SEARCH_PATH);
    int status = child_run(&options, ret_output, &failure);

    if (g_error_matches(failure, DW_ERROR, ETIMEDOUT))
        return lun_fail(error, LUN_ERROR_TIMEOUT, "%s", failure->message);
    if (failure)
        g_propagate_error(error, g_steal_pointer(&failure));
    return status;
}
