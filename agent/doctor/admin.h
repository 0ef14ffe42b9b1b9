/* What the commands that run on an admin's machine share: finding the installed agent. */
#pragma once

#include "lib/kube/sync.h"

/* When to stop waiting, so that the failure can still be explained before the timeout is over. */
gint64 admin_patience(gint64 timeout_usec);

/* The agent's DaemonSets in a namespace, or in all if that is NULL: those that have the chart's label or
 * the old provisioner's name. */
json_object *admin_find_agents(KubeSync *sync, const char *namespace, GError **error);

/* The agent's container in the DaemonSet's pod, borrowed. */
json_object *admin_agent_container(json_object *daemon_set);
