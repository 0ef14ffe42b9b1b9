/* Who is using a device or a mounted directory. All of these may block. */
#pragma once

#include "lib/block/host.h"

/* Opens a block device with O_EXCL | O_CLOEXEC and `flags`, and returns the descriptor only if nothing else
 * uses the device, its disk as a whole or any of its partitions. Otherwise fails with EBUSY and a message
 * that names the holder: a mount, swap, LVM, md, LUKS, multipath, or a loop device such as the kubelet's. */
int usage_claim_device(Host *host, const char *path, int flags, GError **error);

/* The same check, giving the claim back at once. Such checks never take each other for a holder. */
int usage_check_device(Host *host, const char *path, GError **error);

/* Fails with EBUSY, naming the mount, if something is mounted below the open mount point, if the kubelet
 * has it or the directory under it mounted for a pod, or if it holds a loop device's file. */
int usage_check_directory(Host *host, int fd, GError **error);
/* The same from the host's tables alone. `filesystem` is the st_dev of the mount's top. */
int usage_check_mount(Host *host, const Mounts *mounts, const Mount *ours, dev_t filesystem, GError **error);

/* Whether the kubelet's mounts for pods are visible from here, so that the check above can find them: on the
 * host, or in a container that is given the kubelet's directory of pods with mount propagation. */
bool usage_sees_pods(Host *host, const char *kubelet_dir);

/* For an agent that cannot see the pods' mounts. Fails with EBUSY if a file in the tree is open, or if
 * anything in it changed in the last `quiet_usec`. */
int usage_check_activity(const char *path, uint64_t quiet_usec, GError **error);
