/* Where the agent keeps its records, receipts, lock and socket. */
#pragma once

#include "provisioner/local/settings.h"

#define STATE_DIR_NAME ".diskwarden"

/* Holds the lock and socket when no state directory can be written. */
#define RUNTIME_DIR "/run/diskwarden"

/* `chosen` (from --state-dir) if it is not NULL, otherwise the directory under the class's mountDir. */
char *state_dir_of(const VolumeClass *class, const char *chosen);

/* Those of all classes, each once. A node with CSI drivers alone has one under kubeletDir, for the lock and
 * the socket. `settings` may be NULL if `chosen` is not. */
char **state_dirs(const Settings *settings, const char *chosen);
