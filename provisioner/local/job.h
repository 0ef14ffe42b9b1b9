/* A wipe that runs as a Kubernetes Job. It outlives the agent, and a later agent takes it over. */
#pragma once

#include "lib/kube/client.h"
#include "provisioner/local/record.h"

typedef struct {
    const Record *record; /* a Job of its name that was made for another wipe is removed first */
    const char *image;
    const char *device;
    const Node *node;
    const VolumeClass *class;
    const Settings *settings;
} JobSpec;

/* The old provisioner's name for a PV's Job. `key` stands in for a PV name that is NULL or too long. */
char *job_name(const char *pv_name, const char *node_name, const char *key);
json_object *job_build(const JobSpec *spec);

/* One printable line on why a pod failed or does not start, or NULL. Accepts NULL. */
char *job_pod_problem(json_object *pod);

typedef struct CleanerJob CleanerJob;

typedef enum {
    JOB_STARTING, /* its pod has not been seen running */
    JOB_RUNNING,
    JOB_ENDING, /* only its removal is left */
} JobStage;

/* Called once, when neither the Job nor its pod exists any more; the Job is then to be freed. */
typedef void (*JobFinished)(const GError *error, void *data);

/* Takes over `object`, from job_build(). With NULL it only removes whatever Job has the name. If an
 * earlier agent may have made it (`inherited`), being forbidden to look does not count as its absence. */
CleanerJob *job_start(KubeClient *client, const char *namespace, const char *name, json_object *object,
                      bool inherited, JobFinished finished, void *data);
/* The API server's refusal that keeps the Job from being followed or removed, or NULL. */
const char *job_refusal(const CleanerJob *job);
JobStage job_stage(const CleanerJob *job);
void job_cancel(CleanerJob *job);
/* Before `finished`, this is only for when the client is freed too. */
void job_free(CleanerJob *job);
