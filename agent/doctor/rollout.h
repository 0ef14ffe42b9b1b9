/* `doctor` on an admin's machine: waits for the agent's DaemonSets and the controllers' Deployments, and
 * explains those that do not come up. */
#pragma once

#include "agent/doctor/trouble.h"

/* Looks in all namespaces if that is NULL. */
void doctor_rollout(Checks *checks, KubeSync *sync, const char *namespace, gint64 timeout_usec);

/* What the own status of a DaemonSet, or of an object of the kind Deployment, says is wrong. No I/O. */
Trouble trouble_of_rollout(json_object *set);

/* When to stop waiting, so that the failure can still be explained before the timeout is over. */
gint64 rollout_patience(gint64 timeout_usec);

/* The agent's DaemonSets in a namespace, or in all if that is NULL: those that have the chart's label or
 * the old provisioner's name. */
json_object *rollout_agents(KubeSync *sync, const char *namespace, GError **error);
