/* iscsiadm speaks a private protocol to iscsid, so it must be the host's own. All of these block. */
#pragma once

#include "lib/base/host_side.h"
#include "lib/iscsi/cause.h"

/* host_call() among the host's mounts and in its network. */
int on_host(HostCall call, void *data, GError **error);
/* The same with our own mounts. */
int on_host_network(HostCall call, void *data, GError **error);

/* Inside on_host(): runs one of the host's system programs with an empty environment. Returns its exit
 * status and what it printed, on one line. Fails with `missing` if there is no such program. */
int host_run(const char *const *argv, LunError missing, char **ret_output, GError **error);
