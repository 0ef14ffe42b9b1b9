/* A CSI service on a Unix socket: what the controller, the node service and its registration share.
 * The csi_service_ functions belong to the main loop; a Call belongs to the thread that runs its method.
 */
#pragma once

#include "provisioner/csi/grpc/message.h"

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
