/* The claim and the Job of a smoke test. No I/O. */
#pragma once

#include "lib/kube/client.h"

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

/* Whether a smoke test made this claim or Job. A copy under another name does not count. */
bool smoke_made(json_object *object);
