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

/* Called once, when neither the Job nor its pod exists any more; the Job is then to be freed. */
typedef void (*JobFinished)(const GError *error, void *data);

/* Takes over `object`, from job_build(). With NULL it only removes whatever Job has the name. If an
 * earlier agent may have made it (`inherited`), being forbidden to look does not count as its absence. */
CleanerJob *job_start(KubeClient *client, const char *namespace, const char *name, json_object *object,
                      bool inherited, JobFinished finished, void *data);
/* The API server's refusal that keeps the Job from being followed or removed, or NULL. */
const char *job_refusal(const CleanerJob *job);
void job_cancel(CleanerJob *job);
/* Before `finished`, this is only for when the client is freed too. */
void job_free(CleanerJob *job);

/* The agent's word to a cleaning Job that its wipe is still wanted. A Job's pod can start long after the
 * checks that led to it, and has no credentials to repeat them. So the agent holds a lock on the discovery
 * directory, which both mount, at a place that the wipe's token names. The lock ends with the agent, and this
 * variable carries the token to the Job. */
#define CLEARANCE_VARIABLE "DISKWARDEN_WIPE_TOKEN"

/* Returns a descriptor that holds the lock, or -1. `entry` is a path in the discovery directory. */
int clearance_give(const char *entry, const char *token);

/* Blocks for a while, in case the agent is restarting. Fails with EPERM if there is no such lock. */
int clearance_await(const char *entry, const char *token, GError **error);
