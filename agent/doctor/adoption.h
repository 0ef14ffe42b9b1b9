/* All that must hold in the cluster before we take over a driver's name. No check changes anything. */
#pragma once

#include "lib/base/checks.h"
#include "lib/kube/sync.h"
#include "provisioner/drivers/driver.h"

#define FIX_AGAIN "check the server, and run this again, if need be with a longer --timeout"

typedef struct {
    Checks *checks;
    const Driver *driver;
    const char *csi_name;
    KubeSync *sync;
    void *server;            /* the opened back end; NULL if it has failed its check */
    json_object *nodes;      /* those with the driver's labels; NULL if they are not known */
    const char *class_check; /* the name of the findings about classes; NULL for "storage-class" */
} Adoption;

/* Each adds its findings on whether the object works with our back end, and returns whether it had none. No
 * I/O. */
bool adoption_judge_driver(const Adoption *adoption, json_object *csi_driver);
bool adoption_judge_class(const Adoption *adoption, json_object *class);
/* Of the class's parameters that the driver does not read. */
bool adoption_judge_parameters(const Adoption *adoption, void *server, json_object *class);
bool adoption_judge_volume(const Adoption *adoption, json_object *pv);
bool adoption_judge_node(const Adoption *adoption, json_object *node);

/* Whether the PV's node affinity, or the class's allowedTopologies, has room for a place with these labels. A
 * label that is missing contradicts nothing, since the kubelet sets some only when the driver registers. */
bool adoption_allows(json_object *object, json_object *labels);

/* Adds "NAMESPACE/NAME" to the set `secrets` for each Secret that is named for the controller by this PV, or
 * by this class of volumes or snapshots. */
void adoption_controller_secrets(json_object *object, GHashTable *secrets);

typedef enum {
    POD_UNRELATED,
    POD_OF_OLD_DRIVER,
    POD_OF_OUR_CONTROLLER,
} PodRole;

PodRole adoption_pod_role(const Adoption *adoption, json_object *pod);

/* These ask the cluster or the server. */

/* NULL once a failure is reported. A cluster without the API has none of its objects. `keep` is given the
 * adoption. */
json_object *adoption_list(const Adoption *adoption, const char *check, const KubeTarget *target,
                           KubeKeep keep);
void adoption_report_unread(const Adoption *adoption, const char *check, const char *resource,
                            const GError *error);

void adoption_check_volumes(const Adoption *adoption, json_object *pvs);
void adoption_check_snapshots(const Adoption *adoption, json_object *contents);
/* Of the objects in those lists, each of which may be NULL. */
void adoption_check_secrets(Checks *checks, json_object *const *lists, size_t count);
/* The pods that serve the name, our Leases, and the claims that our controller has not finished. */
void adoption_check_handover(const Adoption *adoption);
