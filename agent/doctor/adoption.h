/* `doctor --backend`: the storage server, and all that must hold before we take over a driver's name. No
 * check changes anything. */
#pragma once

#include "lib/base/checks.h"
#include "lib/kube/sync.h"
#include "provisioner/drivers/driver.h"

typedef struct {
    Checks *checks;
    const Driver *driver;
    const char *csi_name;
    KubeSync *sync;
    void *server; /* the opened back end; NULL if it has failed its check */
} Adoption;

/* Each adds its findings on whether the object works with our back end, and returns whether it had none. No
 * I/O. */
bool adoption_judge_driver(const Adoption *adoption, json_object *csi_driver);
bool adoption_judge_class(const Adoption *adoption, json_object *class);
bool adoption_judge_volume(const Adoption *adoption, json_object *pv);
bool adoption_judge_node(const Adoption *adoption, json_object *node);

/* Adds "NAMESPACE/NAME" to the set `secrets` for each Secret that a sidecar reads for this PV, or for the
 * volumes or snapshots of this class. */
void adoption_sidecar_secrets(json_object *object, GHashTable *secrets);

typedef enum {
    POD_UNRELATED,
    POD_OF_OLD_DRIVER,
    POD_OF_OUR_CONTROLLER,
} PodRole;

PodRole adoption_pod_role(const Adoption *adoption, json_object *pod);

/* Checks the server alone if `sync` has no client. The timeout is for everything. Returns -1 if the config,
 * which may be NULL, is invalid: that ends the checks. */
int doctor_driver(Adoption *adoption, const char *config, gint64 timeout_usec);
