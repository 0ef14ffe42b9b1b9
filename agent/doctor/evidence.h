/* What people gather by hand when a workload fails: status, logs and events. It goes into the members
 * "objects", "events" and "gaps" of a report. Specs, and so variables and arguments, are never copied. */
#pragma once

#include "lib/base/text.h"
#include "lib/kube/sync.h"

/* Adds a line of status and the Events about an object. For a pod, also its containers and their logs. */
void evidence_add(json_object *report, KubeSync *sync, const char *kind, json_object *object);

/* The latest Warning about an object of that kind, borrowed, or NULL. `reason` may be NULL. */
json_object *evidence_warning(json_object *report, const char *kind, const char *reason);

void evidence_print(json_object *report);
