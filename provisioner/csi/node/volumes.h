/* What the node service does to a volume, with every check that stands before it. gRPC only translates.
 *
 * Each function blocks, and is safe to repeat after a crash. One that changes something holds the volume's
 * lock until the call is freed, is ABORTED if another call has it, and once begun goes on even if the call
 * ends. An error outside GRPC_ERROR stands for INTERNAL. */
#pragma once

#include "provisioner/csi/node/operation.h"
#include "provisioner/csi/request.h"

int node_volume_stage(NodeService *service, Call *call, NodeVolume volume, const char *staging_path,
                      const VolumeCapability *capability, GError **error);
int node_volume_unstage(NodeService *service, Call *call, const char *handle, const char *staging_path,
                        GError **error);

/* Only a driver that stages takes a staging path. */
int node_volume_publish(NodeService *service, Call *call, NodeVolume volume, const char *staging_path,
                        const char *target_path, const VolumeCapability *capability, bool read_only,
                        GError **error);
int node_volume_unpublish(NodeService *service, Call *call, const char *handle, const char *target_path,
                          GError **error);

/* The rest also serve a volume that the driver we replace has mounted. `secrets` may be NULL. */
int node_volume_expand(NodeService *service, Call *call, const char *handle, const char *path,
                       SizeRange range, json_object *secrets, uint64_t *ret_size, GError **error);

typedef struct {
    uint64_t total, used, available;
} VolumeUsage;

typedef struct {
    VolumeUsage bytes, inodes;
    const char *trouble; /* NULL if all is well; lasts as long as the call */
} VolumeStats;

/* Runs beside other calls. */
int node_volume_stats(NodeService *service, Call *call, const char *handle, const char *path,
                      VolumeStats *ret_stats, GError **error);
