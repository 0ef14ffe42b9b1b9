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
/* Whether the volume, which has a record, is a released directory whose record found no space. Its wipe may
 * be what makes some. After a crash its PV orders that wipe again, which has no checkpoint or Job to
 * remember. */
bool directory_needs_no_record(const Volume *volume);
/* True for such a volume, and otherwise once the record is saved. */
bool directory_may_be_wiped(const Volume *volume, Delay *delay);
