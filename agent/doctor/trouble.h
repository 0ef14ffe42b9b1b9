/* Why a workload fails, and the evidence that people would gather by hand: status, logs and events. That goes
 * into the members "objects", "events" and "gaps" of a report. Specs, and so variables and arguments, are
 * never copied. */
#pragma once

#include "lib/base/checks.h"
#include "lib/kube/sync.h"

typedef struct {
    const char *reason; /* a fixed word; NULL if nothing is wrong */
    char *message;
    const char *fix; /* a constant */
    bool lasting;    /* waiting will not help */
} Trouble;

void trouble_clear(Trouble *trouble);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Trouble, trouble_clear)

Trouble trouble_new(const char *reason, const char *fix, const char *format, ...) G_GNUC_PRINTF(3, 4);
/* For a request that failed while we tried to do `what`, such as "list DaemonSets". */
Trouble trouble_of_request(const char *what, const GError *error);
/* Reports that as a failure of the check. */
void check_request(Checks *checks, const char *name, const char *what, const GError *error);
/* Nothing is wrong with a pod that is ready or has succeeded. */
Trouble trouble_of_pod(json_object *pod);

/* The borrowed statuses of its init containers, then of the others. */
GPtrArray *pod_containers(json_object *pod);

/* Adds a line of status and the Events about an object. For a pod, also its containers and their logs. */
void evidence_add(json_object *report, KubeSync *sync, const char *kind, json_object *object);

/* The latest Warning about an object of that kind, borrowed, or NULL. `reason` may be NULL. */
json_object *evidence_warning(json_object *report, const char *kind, const char *reason);

void evidence_print(json_object *report);
