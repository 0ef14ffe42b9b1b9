/* The calls of csi.v1.Node. */
#pragma once

#include "provisioner/csi/node/records.h"
#include "provisioner/csi/service.h"
#include "provisioner/drivers/driver.h"

/* The `self` of the methods. */
typedef struct {
    const Driver *driver;
    NodeRecords *records;
    const char *kubelet_dir;
    NodeInfo info; /* main loop only */
} NodeService;

extern const CsiMethod node_methods[];
