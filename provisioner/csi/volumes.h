/* The controller's operations on volumes and snapshots, for gRPC and for callers in this process alike.
 *
 * Each checks its arguments, takes its locks, and asks the driver, which must offer the operation. `error` is
 * not optional. It blocks, and its errors are those of provisioner/drivers/volume_ops.h. A Call serves one
 * operation: the locks and whatever is returned belong to it. An optional string may be NULL or empty. Lists
 * and `find` need no check and no lock, so callers ask the driver for them. */
#pragma once

#include "lib/kube/sync.h"
#include "provisioner/csi/request.h"
#include "provisioner/drivers/driver.h"

/* It may be changed while no operation runs. */
typedef struct {
    const Driver *driver;
    void *server;  /* what the back end's `open` returned */
    KubeSync kube; /* reads Nodes, if it has a client */
    int outdated;  /* atomic, and changed at any time: there is a newer config than that of `server` */
    Locks locks;
} CsiController;

/* The request's `block` and `fs_type` are taken from the capabilities. A list of those ends with NULL. With a
 * source that is "", it fails. */
RemoteVolume *controller_create(CsiController *controller, Call *call, CreateRequest request,
                                const VolumeCapability *const *capabilities, GError **error);
int controller_delete(CsiController *controller, Call *call, const char *handle, GError **error);
/* For a name that no PV has, or a snapshot's that no content has: see `discard` in volume_ops.h.
 * The first leaves a whole volume. */
int controller_discard(CsiController *controller, Call *call, const char *name, json_object *parameters,
                       GError **error);
int controller_discard_snapshot(CsiController *controller, Call *call, const char *name, const char *volume,
                                GError **error);
/* These two look the request's `node` up. The first takes `block` from the capability, and gives a map. */
int controller_attach(CsiController *controller, Call *call, AttachRequest request,
                      const VolumeCapability *capability, json_object **ret_context, GError **error);
int controller_detach(CsiController *controller, Call *call, AttachRequest request, GError **error);
/* The capability is optional. */
int controller_expand(CsiController *controller, Call *call, const char *handle, const SizeRange *range,
                      const VolumeCapability *capability, uint64_t *ret_size, GError **error);

RemoteVolume *controller_get(CsiController *controller, Call *call, const char *handle, GError **error);
/* A capability that is well formed and that we lack is no error: *ret_lacking says why, and is else NULL. */
int controller_validate(CsiController *controller, Call *call, const char *handle,
                        const VolumeCapability *const *capabilities, char **ret_lacking, GError **error);
int controller_capacity(CsiController *controller, Call *call, const VolumeCapability *const *capabilities,
                        json_object *parameters, json_object *topology, uint64_t *ret_bytes, GError **error);

RemoteSnapshot *controller_snapshot(CsiController *controller, Call *call, const char *name,
                                    const char *volume, json_object *parameters, GError **error);
int controller_delete_snapshot(CsiController *controller, Call *call, const char *handle, GError **error);
