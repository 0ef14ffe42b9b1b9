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
} BackendWish;

/* Checks the server alone if `sync` has no client. Returns -1 if the config is invalid, which ends the
 * checks. */
int doctor_backend(Checks *checks, KubeSync *sync, const BackendWish *wish);

/* The rest is for the files of the checks. */
typedef struct {
    Adoption adoption;
    KubeSync *sync;
    void *server; /* the opened back end; NULL if it has failed its check */
} Inquest;

void inquest_cluster(const Inquest *inquest);
/* These take the driver's PVs and VolumeSnapshotContents. */
void inquest_volumes(const Inquest *inquest, json_object *pvs);
void inquest_snapshots(const Inquest *inquest, json_object *contents);
