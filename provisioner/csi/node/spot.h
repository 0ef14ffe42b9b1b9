/* What is mounted at a path, as the kernel tells it. */
#pragma once

#include "lib/block/mounts.h"
#include "lib/net/grpc_status.h"

typedef struct {
    char *path;
    Mounts *mounts;     /* the whole table; NULL unless something is mounted here */
    const Mount *mount; /* likewise */
    bool block;         /* a device's node is bound here */
    bool foreign;       /* what is mounted comes from no block device */
    dev_t top;          /* the device that is mounted or bound; 0 if it is gone */
    dev_t disk;         /* the same, or what lies under it if it is a LUKS mapping; 0 if that is gone */
    char *mapper;       /* the name of that mapping */
} Spot;

/* Reads nothing from the device. A path that does not exist has nothing mounted. */
int spot_look(const char *path, Spot *ret_spot, GError **error);
void spot_clear(Spot *spot);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Spot, spot_clear)

/* Why the filesystem that is mounted there no longer works, or NULL. May block on the device. */
const char *spot_sickness(const Spot *spot);

Mounts *spot_table(GError **error);
/* A mount of the device's filesystem or node, if possible a writable one; or NULL. */
const Mount *spot_find(const Mounts *mounts, dev_t device);

/* Fails if mounts that we make under the directory would stay in our own mount namespace. */
int spot_check_propagation(const char *dir, GError **error);
