/* The host's side of things. iscsiadm speaks a private protocol to iscsid, so it must be the host's own.
 * Where this process sees one, it is on the host; otherwise the host is where process 1 is. All block. */
#pragma once

#include "lib/iscsi/cause.h"

typedef int (*HostCall)(void *data, GError **error);

/* Calls the function among the host's mounts and in its network. It must load no library and so look up no
 * name: they would be the host's libraries. */
int on_host(HostCall call, void *data, GError **error);
/* The same with our own mounts. */
int on_host_network(HostCall call, void *data, GError **error);

/* Inside on_host(): runs one of the host's system programs with an empty environment. Returns its exit
 * status and what it printed, on one line. Fails with `missing` if there is no such program. */
int host_run(const char *const *argv, LunError missing, char **ret_output, GError **error);
