/* Answers the commands that come through the control socket. */
#include "agent/agent.h"

#include "lib/base/text.h"

#define LISTING_VERSION 1

json_object *requests_listing(const Provisioner *provisioner, const char *node_name)
{
    g_autoptr(GPtrArray) volumes = provisioner_volumes(provisioner);
    json_object *listing = json_object_new_object();

    json_set_number(listing, "version", LISTING_VERSION);
    json_set_text(listing, "node", node_name);

    json_object *rows = json_list(listing, "volumes");

    for (guint i = 0; i < volumes->len; i++)
        (void)json_object_array_add(rows, volume_status(volumes->pdata[i]));
    return listing;
}

static void answer_list(ControlCall *call, const Agent *agent)
{
    g_autoptr(json_object) listing = requests_listing(agent->provisioner, agent->options.node_name);
    g_autofree char *unready = agent_unready(agent);

    luns_describe(agent->luns, listing);
    csi_node_describe(agent->csi, listing);
    json_set_flag(listing, "running", true);
    json_set_text(listing, "unready", unready);
    control_answer(call, listing, NULL);
}

static void answer_identities(ControlCall *call, const Agent *agent)
{
    g_autoptr(GPtrArray) identities = provisioner_identities(agent->provisioner);
    g_autoptr(json_object) answer = json_object_new_object();

    if (identities) {
        json_object *rows = json_list(answer, "identities");

        for (guint i = 0; i < identities->len; i++)
            (void)json_object_array_add(rows, identity_to_json(identities->pdata[i]));
    }
    control_answer(call, answer, NULL);
}

static void on_order_done(const char *message, const GError *error, void *call)
{
    g_autoptr(json_object) answer = json_object_new_object();

    json_set_text(answer, "message", message);
    control_answer(call, error ? NULL : answer, error);
}

static int take_order(ControlCall *call, const Agent *agent, json_object *request, GError **error)
{
    int order = text_lookup(order_names, ORDER_COUNT, json_text(request, "order") ?: "", error);

    if (order >= 0)
        provisioner_order(agent->provisioner, json_text(request, "entry") ?: "", order, on_order_done, call);
    return order;
}

static void on_erasure_checked(const char *claim, const GError *error, void *call)
{
    g_autoptr(json_object) answer = json_object_new_object();

    json_set_text(answer, "claim", claim);
    control_answer(call, error ? NULL : answer, error);
}

static void check_erasure(ControlCall *call, const Agent *agent, json_object *request, GError **error)
{
    g_autoptr(Identity) identity = identity_from_json(json_at(request, "identity"), error);

    if (identity)
        provisioner_check_erasure(agent->provisioner, identity, json_flag(request, "lun"), on_erasure_checked,
                                  call);
}

void requests_handle(ControlCall *call, json_object *request, void *agent)
{
    const char *command = json_text(request, "command");
    g_autoptr(GError) error = NULL;

    if (text_equal(command, "list"))
        answer_list(call, agent);
    else if (text_equal(command, "identities"))
        answer_identities(call, agent);
    else if (text_equal(command, "erasure"))
        check_erasure(call, agent, request, &error);
    else if (text_equal(command, "release"))
        (void)take_order(call, agent, request, &error);
    else
        dw_fail(&error, ENOTSUP, "the running agent, %s, does not know this command", PACKAGE_STRING);
    if (error)
        control_answer(call, NULL, error);
}
