#include "agent/doctor/admin.h"

#include "lib/base/text.h"

gint64 admin_patience(gint64 timeout_usec)
{
    return timeout_usec - MIN(timeout_usec / 3, 10 * G_TIME_SPAN_SECOND);
}

static json_object *keep_agent(json_object *item, const void *data G_GNUC_UNUSED)
{
    bool ours = text_equal(json_text(item, "metadata", "labels", "app.kubernetes.io/name"), "diskwarden") ||
                text_equal(json_text(item, "metadata", "name"), "local-volume-provisioner");

    return ours ? json_object_get(item) : NULL;
}

json_object *admin_find_agents(KubeSync *sync, const char *namespace, GError **error)
{
    return kube_sync_list(sync, &(KubeTarget){ "/apis/apps/v1", "daemonsets", namespace }, keep_agent, NULL,
                          error);
}

json_object *admin_agent_container(json_object *daemon_set)
{
    json_object *containers = json_at(daemon_set, "spec", "template", "spec", "containers");

    json_each (container, containers)
        if (json_find(json_at(container, "env"), "MY_NODE_NAME", "name"))
            return container;
    return json_length(containers) > 0 ? json_object_array_get_idx(containers, 0) : NULL;
}
