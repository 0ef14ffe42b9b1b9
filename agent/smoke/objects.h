/* The claim and the Job of a smoke test, and what their state says of a failure. No I/O. */
#pragma once

#include "agent/doctor/trouble.h"

#define SMOKE_PREFIX "diskwarden-smoke-"
#define SMOKE_LABEL "diskwarden.io/smoke" /* its value is the name of the run's claim and Job */
#define SMOKE_PULSE "diskwarden.io/pulse" /* an annotation of the claim that a living run keeps changing */

#define JOB_TARGET(namespace, name) (&(KubeTarget){ "/apis/batch/v1", "jobs", (namespace), (name) })

typedef struct {
    const char *name;
    const char *namespace;
    const char *class;
    const char *mode; /* "Block" or "Filesystem" */
    const char *access_mode;
    const char *size;
    const char *image;
    json_object *agent; /* the DaemonSet whose tolerations and pull settings apply, or NULL */
    unsigned seconds;
} SmokeSpec;

json_object *smoke_claim(const SmokeSpec *spec);
json_object *smoke_job(const SmokeSpec *spec, const char *claim_uid);

/* The agent's container in the DaemonSet's pod, borrowed. */
json_object *smoke_agent_container(json_object *daemon_set);

/* Whether a smoke test made this claim or Job. A copy under another name does not count. */
bool smoke_made(json_object *object);

/* Whether a CSI provisioner made this PV for this very claim of a smoke test. One that was there before and
 * merely got bound may hold somebody's data. */
bool smoke_owns_volume(json_object *claim, json_object *pv);

/* Each may be NULL. */
typedef struct {
    json_object *class;
    json_object *volumes; /* the class's PVs; NULL if they are not known */
    json_object *claim;
    json_object *job;
    json_object *pod;
    json_object *attachment; /* the VolumeAttachment of the claim's PV */
    json_object *capacities; /* those of all pools; NULL if they are not known */
} SmokeFacts;

/* The provisioner that makes the class's volumes on demand, or NULL. */
const char *smoke_provisioner(const SmokeFacts *facts);

/* The PV that the claim should be shaped after: a free one if there is any. `mode` may be NULL. */
json_object *smoke_model(json_object *volumes, const char *mode);

/* Always finds one. `report` has the events. */
Trouble smoke_cause(const SmokeSpec *spec, const SmokeFacts *facts, json_object *report);
