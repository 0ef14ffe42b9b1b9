/* The Controller service: checks each request, and hands it to a back end. */
#pragma once

#include "provisioner/csi/node_lookup.h"
#include "provisioner/csi/service.h"
#include "provisioner/drivers/driver.h"

/* The `self` of the methods. It may be changed while the service is idle. */
typedef struct {
    const Driver *driver;
    void *server;      /* what the back end's `open` returned */
    NodeLookup *nodes; /* may be NULL */
    int outdated;      /* atomic, and changed at any time: there is a newer config than that of `server` */
    Locks locks;
} CsiController;

/* A new table of the methods that this back end can serve. */
CsiMethod *csi_controller_methods(const Backend *backend);
