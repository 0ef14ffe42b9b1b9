/* Judges whether the objects of a CSI driver work with one of our back ends. No I/O.
 *
 * Each function adds its findings to `checks`, and returns whether it had none. */
#pragma once

#include "lib/base/checks.h"
#include "lib/kube/sync.h"
#include "provisioner/drivers/driver.h"

typedef struct {
    Checks *checks;
    const Driver *driver;
    const char *csi_name;

    /* For driver.h, which reads the objects. */
    KubeSync *sync;
    void *server; /* the opened back end; NULL if it has failed its check */
} Adoption;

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
