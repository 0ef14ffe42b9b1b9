/* The kernel's paths to one LUN, and the device that stands for them: the multipath map if there is one, and
 * else the disk. All of these block, and none opens a disk whose target is away, which would hang. */
#pragma once

#include "lib/block/host.h"
#include "lib/iscsi/cause.h"
#include "lib/iscsi/sessions.h"

/* The caller sets the first three, which are borrowed, and paths_read() the rest. */
typedef struct {
    const char *target; /* NULL has no paths */
    int number;
    const char *naa; /* if set, the paths are the disks that have it, wherever they are */

    GPtrArray *all_disks, *sessions; /* the host's */
    GPtrArray *disks;                /* the paths among them */
    GPtrArray *target_sessions;
    char *boot;
} LunPaths;

/* May be called again. */
int paths_read(LunPaths *paths, GError **error);
void paths_clear(LunPaths *paths);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(LunPaths, paths_clear)

/* Fails with DUPLICATE if a disk that is not this LUN has its NAA: udev's link could lead to either. */
int paths_check_distinct(const LunPaths *paths, GError **error);
/* Reads the paths again first. */
int paths_read_distinct(LunPaths *paths, GError **error);
/* Fails with REPLACED if a path says that another LUN has taken its place. */
int paths_check_not_replaced(const LunPaths *paths, GError **error);
/* As iscsi_verify(). With an empty `naa`, the paths need only agree. */
int paths_verify(const LunPaths *paths, dev_t device, const char *naa, GError **error);
/* Fails with IN_USE if a path, or the map, is held or open. */
int paths_check_unused(const LunPaths *paths, GError **error);
/* The same for any one disk, whose target must be there. */
int path_check_unused(Host *host, const ScsiDisk *disk, GError **error);
/* Whether the device is the disk or its map. */
bool path_leads_to(const ScsiDisk *disk, dev_t device);
int paths_flush(const LunPaths *paths, GError **error);

/* NULL if there is none. */
BlockDevice *paths_map(const LunPaths *paths);
/* A map can grow only once all of its paths have. Does nothing until then. */
int paths_grow_map(const LunPaths *paths, GError **error);

/* These two read the paths again. The first returns a path, once the kernel has found one with an NAA. */
const ScsiDisk *paths_await_disk(LunPaths *paths, GError **error);
/* Waits for udev's link to the device, which is named after the NAA. With `multipath`, only a map will do. */
char *paths_await_link(LunPaths *paths, const char *naa, bool multipath, GError **error);

/* Whether the path is the name of such a link. */
bool paths_is_link(const char *path, const char *naa);
/* 0 unless it leads to a block device. */
dev_t paths_device_behind(const char *path);
