/* Requests about one object. The client's queue and lifetime are in call.c. */
#include "lib/kube/client.h"

#include "lib/kube/call.h"
#include "lib/kube/path.h"

static void request(KubeClient *client, KubeVerb verb, const KubeTarget *target, json_object *body,
                    KubeReply reply, void *data)
{
    KubeRequest call = { verb, target->resource, kube_path(target, verb != KUBE_CREATE), body };

    (void)kube_call_start(client, &call, &(KubeCallHandlers){ .done = reply }, data);
}

void kube_get(KubeClient *client, const KubeTarget *target, KubeReply reply, void *data)
{
    request(client, KUBE_GET, target, NULL, reply, data);
}

void kube_create(KubeClient *client, const KubeTarget *target, json_object *object, KubeReply reply,
                 void *data)
{
    request(client, KUBE_CREATE, target, object, reply, data);
}

void kube_update(KubeClient *client, const KubeTarget *target, json_object *object, KubeReply reply,
                 void *data)
{
    request(client, KUBE_UPDATE, target, object, reply, data);
}

void kube_patch(KubeClient *client, const KubeTarget *target, json_object *patch, KubeReply reply, void *data)
{
    request(client, KUBE_PATCH, target, patch, reply, data);
}

json_object *kube_delete_options(const KubeDeletion *deletion)
{
    json_object *options = json_object_new_object();

    json_set_text(options, "apiVersion", "v1");
    json_set_text(options, "kind", "DeleteOptions");
    if (deletion) {
        json_set_text(json_child(options, "preconditions"), "uid", deletion->uid);
        json_set_text(json_child(options, "preconditions"), "resourceVersion", deletion->resource_version);
        json_set_text(options, "propagationPolicy", deletion->propagation);
    }
    return options;
}

void kube_delete(KubeClient *client, const KubeTarget *target, const KubeDeletion *deletion, KubeReply reply,
                 void *data)
{
    g_autoptr(json_object) options = kube_delete_options(deletion);

    request(client, KUBE_DELETE, target, options, reply, data);
}
