/* A LUN's state and its cause, as `list`, the metrics, the log and Events give them. */
#pragma once

#include "lib/base/json.h"
#include "lib/kube/events.h"
#include "provisioner/drivers/lun_server.h"
#include "provisioner/transports/iscsi/iscsi.h"

typedef struct Lun Lun;

typedef enum {
    LUN_PENDING,
    LUN_LINKED,
    LUN_DEGRADED,
    LUN_FAILED,
    LUN_KEPT,
    LUN_LEAVING,
    LUN_STATE_COUNT,
} LunState;

const char *lun_state_name(LunState state);

typedef struct {
    const IscsiPortal *portal;
    const Session *session; /* may be NULL */
    bool tried;             /* so `reachable` is known */
    bool reachable;
} LunPortalStatus;

/* What is const is borrowed until the main loop runs again. */
typedef struct {
    const Lun *lun;
    const char *name, *class;
    LunState state;
    const char *reason; /* NULL, like the message, unless it has a problem */
    char *message;
    const char *device;      /* NULL unless it is linked */
    uint64_t size;           /* 0 if there is no device and no check has passed */
    const LunExport *export; /* may be NULL */
    GPtrArray *drift;        /* a sentence for each setting that differs from the config */
    GArray *portals;         /* LunPortalStatus */
} LunStatus;

/* NULL for a LUN that is not to be shown. */
LunStatus *lun_status_new(const Lun *lun);
void lun_status_free(LunStatus *status);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(LunStatus, lun_status_free)

/* The word for the server's problem, or NULL if it has none. */
const char *lun_server_reason(const LunServer *server);

/* These fill in an item of `list --json`. */
void lun_status_describe(const LunStatus *status, json_object *row);
void lun_server_describe(const LunServer *server, json_object *row);

/* Logs, and sends an Event, when the state or its cause has changed. *events is made when first needed. */
void lun_report(Lun *lun, KubeEvents **events);
