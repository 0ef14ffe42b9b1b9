/* `doctor --backend`: the storage server, and all that must hold before we take over a driver's name. No
 * check changes anything. */
#pragma once

#include "agent/doctor/adoption.h"
#include "lib/kube/sync.h"

typedef struct {
    const Driver *driver;
    const char *config; /* may be NULL */
    const char *csi_name;
    gint64 timeout_usec; /* for everything */
} DriverAuditOptions;

/* Checks the server alone if `sync` has no client. Returns -1 if the config is invalid, which ends the
 * checks. */
int doctor_driver(Checks *checks, KubeSync *sync, const DriverAuditOptions *options);
