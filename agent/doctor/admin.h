/* What the commands that run on an admin's machine share: their flags, and finding the installed agent. */
#pragma once

#include "lib/kube/sync.h"

typedef struct {
    char *kubeconfig;
    char *context;
    char *namespace;
    char *timeout;
    gboolean json;
} AdminFlags;

#define ADMIN_FLAGS(flags)                                                                                   \
    { "kubeconfig",                                                                                          \
      0,                                                                                                     \
      0,                                                                                                     \
      G_OPTION_ARG_FILENAME,                                                                                 \
      &(flags).kubeconfig,                                                                                   \
      "The cluster (default: as kubectl finds it)",                                                          \
      "FILE" },                                                                                              \
        { "context", 0, 0, G_OPTION_ARG_STRING, &(flags).context, "The kubeconfig's context", "NAME" },      \
    {                                                                                                        \
        "json", 0, 0, G_OPTION_ARG_NONE, &(flags).json, "Print JSON", NULL                                   \
    }

void admin_flags_clear(AdminFlags *flags);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(AdminFlags, admin_flags_clear)

/* --timeout, between a second and a day, in microseconds. Returns 0, or EXIT_USAGE after saying why. */
int admin_timeout(const AdminFlags *flags, const char *preset, gint64 *ret_usec);

/* When to stop waiting, so that the failure can still be explained before the timeout is over. */
gint64 admin_patience(gint64 timeout_usec);

/* The agent's DaemonSets in a namespace, or in all if that is NULL: those that have the chart's label or
 * the old provisioner's name. */
json_object *admin_find_agents(KubeSync *sync, const char *namespace, GError **error);

/* The Deployments that have the chart's label, each with its `kind`, which the items of a list lack. */
json_object *admin_find_controllers(KubeSync *sync, const char *namespace, GError **error);

/* The agent's container in the DaemonSet's pod, borrowed. */
json_object *admin_agent_container(json_object *daemon_set);
