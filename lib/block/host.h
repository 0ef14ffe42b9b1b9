/* A snapshot of the host's mounts, swaps and loop devices, shared by a batch of probes. Each part is read
 * when first needed. Thread-safe. */
#pragma once

#include <glib.h>

typedef struct Host Host;

Host *host_new(void);
Host *host_ref(Host *host);
void host_unref(Host *host);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Host, host_unref)

/* The CPU time, in microseconds, spent so far on reading its mounts and loop devices. Never blocks. */
gint64 host_reading_time(const Host *host);

/* Names a directory of the agent's own, such as a state directory: a mount whose tree contains it is no
 * volume. The system's directories and an entry's own discovery directory need no call. Does no I/O; call it
 * before the snapshot is shared. */
void host_protect(Host *host, const char *path);
