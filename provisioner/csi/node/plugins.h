/* The CSI node service: each configured driver, registered with the kubelet. Main loop only. */
#pragma once

#include "lib/kube/client.h"
#include "provisioner/csi/grpc/service.h"
#include "provisioner/drivers/driver.h"
#include "provisioner/local/settings.h"

/* An element of the settings' csi_drivers. */
typedef struct {
    const Driver *driver;
    char *name;
} CsiDriver;

CsiDriver *csi_driver_add(Settings *settings);
/* The path of its registration socket, as a new string. */
char *csi_driver_registration(const char *kubelet_dir, const char *name);
/* Whether a program listens on that Unix socket. */
bool csi_socket_answers(const char *path);

typedef struct CsiNode CsiNode;

/* All borrowed. */
typedef struct {
    KubeClient *client;    /* NULL outside a cluster */
    const char *node_name; /* NULL for the host's name */
    CsiObserver *observe;  /* may be NULL */
    void *observer_data;
} CsiNodeOptions;

/* Without drivers it does nothing. */
CsiNode *csi_node_new(const CsiNodeOptions *options, Settings *settings);
void csi_node_configure(CsiNode *node, Settings *settings);

/* NULL when each driver is registered or is not for this node; otherwise a new string that says why not. */
char *csi_node_unready(const CsiNode *node);

/* A sentence if the device or its disk is one of our volumes or, with `by_looks`, could be one that is about
 * to be staged; otherwise NULL. */
char *csi_node_claim(const CsiNode *node, dev_t devno, bool by_looks);

typedef enum {
    PLUGIN_WAITING,  /* not serving */
    PLUGIN_UNSUITED, /* the same, because this node is not of the back end's kind */
    PLUGIN_OFFERED,  /* serving, and the kubelet has not answered */
    PLUGIN_REGISTERED,
} PluginState;

typedef struct {
    const char *name; /* borrowed until the main loop goes on */
    PluginState state;
    bool expected;              /* this node should have it registered, as far as the agent can tell */
    unsigned volumes, abnormal; /* staged or published; of those, unhealthy when the kubelet last asked */
} CsiDriverStatus;

/* Of CsiDriverStatus, for each driver that is configured. */
GArray *csi_node_status(const CsiNode *node);

/* Adds "csiDrivers" to a listing, if there are any. */
void csi_node_describe(const CsiNode *node, json_object *listing);
/* The same from the records, for when no agent runs. */
void csi_node_describe_records(const Settings *settings, json_object *listing);

/* Removes the sockets, and leaves every mount. Free it once it is idle, and the client before the loop runs
 * again. */
void csi_node_stop(CsiNode *node);
bool csi_node_is_idle(const CsiNode *node);
void csi_node_free(CsiNode *node);
