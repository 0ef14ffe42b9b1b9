/* Making and removing mounts. Mount options may be secrets, so no error quotes them. All of these block. */
#pragma once

#include "lib/net/grpc_status.h"

#include <sys/mount.h>

typedef struct {
    unsigned long flags; /* MS_ */
    char *data;          /* for the filesystem; may be NULL */
} MountOptions;

/* Each word is one or more options as in fstab, and later ones win. Those that only mount(8) knows are
 * dropped. One that asks for another operation, such as `bind`, is INVALID_ARGUMENT. */
int mount_options_parse(const char *const *words, MountOptions *ret_options, GError **error);
void mount_options_clear(MountOptions *options);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(MountOptions, mount_options_clear)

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
