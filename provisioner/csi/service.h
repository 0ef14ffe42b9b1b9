/* A CSI service on a Unix socket: what the controller, the node service and its registration share.
 * The csi_service_ functions belong to the main loop; a Call belongs to the thread that runs its method.
 */
#pragma once

#include "provisioner/csi/csi.pb-c.h"
#include "provisioner/csi/request.h"

/* Each call that may block has a thread of its own. One more than this is UNAVAILABLE. */
#define CSI_MAX_CALLS 256

typedef struct CsiService CsiService;

typedef enum {
    CSI_QUICK,  /* never blocks, and runs on the main loop */
    CSI_READS,  /* runs on a thread */
    CSI_CHANGES /* the same, and is logged */
} CsiEffect;

/* `request` and `reply` have the types that the .proto gives the method. The reply comes initialised, and may
 * point into the request. In a request an unset string is "" and an unset message NULL; strings are UTF-8
 * with no NUL. An error outside GRPC_ERROR is answered as INTERNAL. */
typedef int CsiHandler(void *self, Call *call, const void *request, void *reply, GError **error);

typedef struct {
    const char *name; /* "NodeStageVolume"; NULL ends the table */
    CsiHandler *run;
    CsiEffect effect;
} CsiMethod;

/* On the main loop, after each call of a known method. */
typedef void CsiObserver(const char *driver, const char *method, GrpcStatus status, double seconds,
                         void *data);

typedef struct {
    const char *socket; /* its directory must exist */
    const char *driver_name;
    bool topology;                             /* for Identity, which comes with every service of csi.proto */
    const ProtobufCServiceDescriptor *service; /* such as &csi__v1__node__descriptor */
    const CsiMethod *methods;                  /* must outlive the service */
    void *self;
    CsiObserver *observe; /* may be NULL */
    void *observer_data;
} CsiServiceOptions;

/* Replaces a stale socket, and fails with EADDRINUSE if another process serves it. */
CsiService *csi_service_new(const CsiServiceOptions *options, GError **error);
/* Whether the socket's path still leads to this service. */
bool csi_service_is_reachable(const CsiService *service);
/* Removes the socket. Running calls go on and are answered; later ones are UNAVAILABLE. */
void csi_service_stop(CsiService *service);
bool csi_service_is_idle(const CsiService *service);
/* The service must be idle, and this must not be called from one of its methods. Accepts NULL. */
void csi_service_free(CsiService *service);

/* Whatever the following return lasts until the reply has been sent, and is then freed. */

/* A copy; "" for NULL. */
char *csi_text(Call *call, const char *text);
/* An initialised message: csi_new(call, &csi__v1__topology__descriptor). */
void *csi_new(Call *call, const ProtobufCMessageDescriptor *type);
/* `count` of them, for a repeated field. */
void *csi_new_list(Call *call, const ProtobufCMessageDescriptor *type, size_t count);

/* A map as a JSON object of strings: csi_map(call, request, volume_context). Never NULL. */
#define csi_map(call, message, field) csi_pairs_to_json((call), (message)->field, (message)->n_##field)
json_object *csi_pairs_to_json(Call *call, Csi__V1__Pair *const *pairs, size_t count);
/* The reverse, which copies: csi_set_map(call, reply, publish_context, map). NULL is an empty map. */
#define csi_set_map(call, message, field, map)                                                               \
    ((message)->field = csi_pairs_from_json((call), (map), &(message)->n_##field))
Csi__V1__Pair **csi_pairs_from_json(Call *call, json_object *map, size_t *ret_count);
/* NULL for an empty map. */
Csi__V1__Topology *csi_topology(Call *call, json_object *map);

/* NULL for NULL. It points into the message. */
VolumeCapability *csi_capability(Call *call, const Csi__V1__VolumeCapability *message);
/* Accepts NULL. */
SizeRange csi_size_range(const Csi__V1__CapacityRange *range);
