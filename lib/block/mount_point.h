/* The directory that a mounted volume hides. While the mount is missing, a pod is given that directory in its
 * place, and so would be the next tenant's. Both calls may block. */
#pragma once

#include "lib/block/host.h"

/* 1 if there are files under the mount at `path`, 0 if not, or -1. */
int mount_point_has_files(Host *host, const char *path, GError **error);

/* Moves them to a new directory in the lost+found beside `path`, which only root can read. *ret_place is its
 * path relative to the parent of `path`, or NULL if there were none. */
int mount_point_clear(Host *host, const char *path, char **ret_place, GError **error);
