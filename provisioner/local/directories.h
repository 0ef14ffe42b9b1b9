/* What only a mounted directory needs: nothing claims it as a device is claimed, a pod can outlive its claim,
 * and the directory under the mount can be given to a pod in its place. */
#pragma once

#include "provisioner/local/steps.h"

/* What is known of the directory that a volume's mount hides. */
typedef enum {
    MOUNT_POINT_UNKNOWN,
    MOUNT_POINT_CHECKED,
    MOUNT_POINT_HAS_FILES,
} MountPointState;

typedef struct {
    bool working;     /* work that refers to this volume is on a worker */
    const char *hang; /* NULL, or what to say of that work, which is late */
    MountPointState mount_point;
    unsigned epoch; /* the probes' epoch for which that holds */
    bool strays_told;
} DirectoryState;

MountPointState directory_mount_point(const Volume *volume);
/* Looks under the mount of a volume that has a PV, once for each state of that. */
void directory_review(Volume *volume);
/* True once nothing lies under the mount and, if the volume is empty, its root is as at its first offer. */
bool directory_prepare(Volume *volume);
/* True if the pods' mounts can be seen, and otherwise once a pod that lost its claim must have ended. */
bool directory_outwait_tenant(Volume *volume, Delay *delay);
