/* Work on the host's side of a container, for a program that must be the host's own because it shares state
 * with the host: iscsiadm with iscsid, and lvm with its locks and with udev. Where this process sees that
 * program, it is on the host; otherwise the host is where process 1 is. All of these block. */
#pragma once

#include "lib/base/error.h"

#define HOST_SEARCH_PATH "/usr/sbin:/sbin:/usr/local/sbin:/usr/bin:/bin:/run/current-system/sw/bin"

typedef int (*HostCall)(void *data, GError **error);

bool host_has_program(const char *name);

/* Calls the function in those of the host's namespaces that the CLONE_NEW flags name. Among the host's mounts
 * it must load no library and so look up no name: they would be the host's libraries. Fails with ENOEXEC if
 * the host cannot be entered. */
int host_call(const char *program, int namespaces, HostCall call, void *data, GError **error);
