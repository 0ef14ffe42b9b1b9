/* Confinement of the child that wipes a device. */
#pragma once

#include "lib/base/error.h"

#include <seccomp.h>

/* The allow-list for one of libseccomp's architectures; the caller releases it. `probing` adds what libblkid
 * needs. Any other call fails with EPERM. */
scmp_filter_ctx sandbox_filter(uint32_t architecture, bool probing, GError **error);

/* Closes every descriptor but the device and the pipe, gives up all privileges, ties the process's life to
 * `parent` and loads the filter. The process must have one thread. */
int sandbox_enter(int parent, bool probing, GError **error);
