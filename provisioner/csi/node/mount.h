/* What the kernel has mounted at a path, and making and removing mounts. Mount options may be secrets, so no
 * error quotes them. All of these block. */
#pragma once

#include "lib/block/mounts.h"
#include "provisioner/drivers/mount_options.h"

typedef struct {
    char *path;
    Mounts *mounts;     /* the whole table; NULL unless something is mounted here */
    const Mount *mount; /* likewise */
    bool block;         /* a device's node is bound here */
    bool foreign;       /* what is mounted comes from no block device */
    dev_t top;          /* the device that is mounted or bound; 0 if it is gone */
    dev_t disk;         /* the same, or what lies under it if it is a LUKS mapping; 0 if that is gone */
    char *mapper;       /* the name of that mapping */
} MountInfo;

/* Reads nothing from the device. A path that does not exist has nothing mounted. */
int mount_info_read(const char *path, MountInfo *ret_info, GError **error);
void mount_info_clear(MountInfo *info);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(MountInfo, mount_info_clear)

/* Why the filesystem that is mounted there no longer works, or NULL. May block on the device. */
const char *mount_info_problem(const MountInfo *info);

/* Sets only `mounts` and `mount`: to a mount of the device's filesystem or node, if possible a writable one.
 */
int mount_info_find(dev_t device, MountInfo *ret_info, GError **error);

/* Fails with EXDEV if mounts that we make under the directory would stay in our own mount namespace. */
int mount_check_propagation(const char *dir, GError **error);

/* These make `path` if it is not there. */
int mount_device(const char *node, const char *path, const char *type, const MountOptions *options,
                 GError **error);
int mount_bind(const char *source, const char *path, GError **error);
int mount_bind_node(const char *node, const char *path, GError **error);

/* Whether the mount at `path` lacks any of the flags that belong to a single mount, such as MS_RDONLY. */
bool mount_lacks(const char *path, unsigned long flags);
/* Adds those flags. Other mount namespaces do not see this, but binds that are made from it afterwards carry
 * the flags there. */
int mount_restrict(const char *path, unsigned long flags, GError **error);

/* Takes every mount off the path, which need not exist. */
int mount_remove(const char *path, GError **error);
/* Removes an empty directory or file, which need not exist. Anything else is FAILED_PRECONDITION. */
int mount_point_remove(const char *path, GError **error);
