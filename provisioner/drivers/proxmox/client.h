/* Requests to one Proxmox cluster, from any thread. Errors are GRPC_ERROR. */
#pragma once

#include "provisioner/drivers/proxmox/config.h"
#include "provisioner/drivers/proxmox/reply.h"

typedef struct {
    const ProxmoxClusterConfig *config;
    ApiClient *api;
    Locks locks;
    /* After a login with a password. They belong to whoever has the lock "login". */
    char *ticket, *csrf_token;
    gint64 renew_at;
    GMutex mutex;              /* of the tables */
    GHashTable *node_ids;      /* by VM id, as attachments have shown them */
    GHashTable *slot_failures; /* by VM id: for each slot, how often a hot-plug or unplug has failed */
} ProxmoxCluster;

/* One call's way to a cluster. */
typedef struct {
    ProxmoxCluster *cluster;
    const ProxmoxClusterConfig *config;
    Call *call;
} ProxmoxClient;

/* It belongs to the call. */
ProxmoxClient *proxmox_client(ProxmoxCluster *cluster, Call *call);

/* The driver's `self`. */
typedef struct {
    ProxmoxConfig *config;
    GPtrArray *clusters;
} Proxmox;

void *proxmox_open(const DriverOptions *options, GError **error);
void proxmox_cancel(void *self);
void proxmox_close(void *self);

/* NULL for a region that the config does not have. */
ProxmoxClient *proxmox_client_for(const Proxmox *self, Call *call, const char *region);
/* Says that `source` gives such a region, which may be NULL, and names those of the config. Returns -1. */
int proxmox_refuse_region(const Proxmox *self, const char *source, const char *region, GrpcStatus code,
                          GError **error);

#define PROXMOX_LIST(...) ((const char *const[]){ __VA_ARGS__, NULL })

typedef struct {
    const char *operation;     /* static; the observer gets it */
    const char *method;        /* NULL is GET */
    const char *const *path;   /* its segments, which are escaped here */
    const char *const *fields; /* key, value, key, value...; may be NULL */
    bool if_awaited;           /* it is not sent once the call has ended */
} ProxmoxRequest;

/* The reply's data, which must be of that type. */
json_object *proxmox_get(ProxmoxClient *client, const ProxmoxRequest *request, json_type type,
                         GError **error);

/* Also waits for the task, if one starts. Sets *unsure if it fails while the server may still be at work. */
int proxmox_change(ProxmoxClient *client, const ProxmoxRequest *request, bool *unsure, GError **error);

/* Pauses and returns true if attempt number `attempt` (from 0) lost a race and another is due. Clears the
 * error then. */
bool proxmox_try_again(ProxmoxClient *client, unsigned attempt, GError **error);
