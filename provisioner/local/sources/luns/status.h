/* A LUN's state and its cause, as `list`, the metrics, the log and Events give them. */
#pragma once

#include "provisioner/drivers/lun_server.h"
#include "provisioner/transports/iscsi/iscsi.h"

typedef struct Lun Lun;
typedef struct Luns Luns;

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

/* A new array of LunStatus, and the borrowed one of LunServer, in order of their names and paths. */
GPtrArray *luns_status(const Luns *luns);
const GPtrArray *luns_servers(const Luns *luns);
/* The word for the server's problem, or NULL if it has none. */
const char *lun_server_reason(const LunServer *server);

/* Adds "luns" and "truenas" to a listing, if there are any. */
void luns_describe(const Luns *luns, json_object *listing);
/* Logs, and sends an Event, when the state or its cause has changed. */
void lun_report(Lun *lun);
