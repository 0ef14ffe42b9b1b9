/* The kernel's paths to one LUN, an array of ScsiDisk, and the device that stands for them: the multipath map
 * if there is one, and else the disk. All of these block. */
#pragma once

#include "lib/block/host.h"
#include "lib/iscsi/cause.h"
#include "lib/iscsi/sessions.h"

/* NULL if there is none. */
BlockDevice *paths_map(const GPtrArray *disks);
/* A map can grow only once all of its paths have. Does nothing until then. */
int paths_grow_map(const GPtrArray *disks, GError **error);

/* Returns the paths as they are now, borrowed until the next call. */
typedef const GPtrArray *(*PathsLook)(void *data, GError **error);
/* Waits for udev's link to the device, which is named after the NAA. With `multipath`, only a map will do. */
char *paths_await_link(const char *naa, bool multipath, PathsLook look, void *data, GError **error);
/* Whether the path is the name of such a link. */
bool paths_is_link(const char *path, const char *naa);
/* 0 unless it leads to a block device. */
dev_t paths_device_behind(const char *path);

/* Fails with IN_USE if the disk, or its map, is held or open. It hangs on a disk whose target is away. */
int paths_check_unused(Host *host, const ScsiDisk *disk, GError **error);
