#include "provisioner/drivers/hetzner/check.h"

#include "lib/base/text.h"
#include "provisioner/drivers/hetzner/volume_ops.h"

#define CLOUD_PREFIX "hcloud://"
#define REGION_KEY "topology.kubernetes.io/region"
#define MAX_PAGES 200

/* The API does not tell a token's kind. A volume with neither name nor size cannot be made, so the only
 * question is which refusal comes. */
static void check_token(Hetzner *hetzner, Call *call, const CheckRequest *request)
{
    g_autoptr(json_object) nothing = json_object_new_object();
    g_autoptr(GError) answer = NULL;
    g_autoptr(json_object) reply =
        hetzner_request(hetzner, call, &answer, "check_token", "POST", nothing, "/volumes");

    request->facts->cannot_write = g_error_matches(answer, GRPC_ERROR, GRPC_PERMISSION_DENIED);
    if (request->facts->cannot_write)
        check_fail(request->checks, "rights", "use a Read & Write token", "the token may not write: %s",
                   answer->message);
    else if (g_error_matches(answer, GRPC_ERROR, GRPC_INVALID_ARGUMENT))
        check_pass(request->checks, "rights", "the token may write");
    else
        check_barred(request->checks, "rights", "run this again, or with --exercise",
                     "whether the token may write: %s",
                     reply ? "the API accepted a request that means nothing" : answer->message);
}

/* Each has "id", as a text, "name" and "location". */
static json_object *list_servers(Hetzner *hetzner, Call *call, GError **error)
{
    g_autoptr(json_object) servers = json_object_new_array();

    for (unsigned page = 1; page <= MAX_PAGES; page++) {
        g_autoptr(json_object) reply = hetzner_request(hetzner, call, error, "list_servers", "GET", NULL,
                                                       "/servers?sort=id:asc&per_page=50&page=%u", page);
        json_object *list = hetzner_list_in(reply, "servers", error);

        json_each (item, list) {
            json_object *server = json_append(servers);
            g_autofree char *id = hetzner_format_id(json_number(item, "id"));

            json_set_text(server, "id", id);
            json_set_text(server, "name", json_text(item, "name"));
            json_set_text(server, "location", json_text(item, "location", "name") ?: "no location");
        }
        if (!list || json_number(reply, "meta", "pagination", "next_page") <= page)
            return list ? g_steal_pointer(&servers) : NULL;
    }
    (void)grpc_fail(error, GRPC_UNAVAILABLE, "the project has more than %d pages of servers", MAX_PAGES);
    return NULL;
}

static void offer_location(const Hetzner *hetzner, const CheckRequest *request, const char *location)
{
    if (!json_find(request->facts->topologies, location, HETZNER_LOCATION_KEY))
        (void)json_object_array_add(request->facts->topologies,
                                    hetzner_topology(location, hetzner->config->provided_by));
}

/* Returns the Node's server, borrowed, or NULL after a finding. */
static json_object *check_node(const CheckRequest *request, json_object *node, json_object *servers)
{
    const char *name = json_text(node, "metadata", "name") ?: "";
    const char *provider = json_text(node, "spec", "providerID") ?: "";
    const char *id = json_text(request->node_ids, name)
                         ?: g_str_has_prefix(provider, CLOUD_PREFIX) ? provider + strlen(CLOUD_PREFIX)
                                                                     : NULL;
    const char *key =
        json_text(node, "metadata", "labels", HETZNER_LOCATION_KEY) ? HETZNER_LOCATION_KEY : REGION_KEY;
    const char *label = json_text(node, "metadata", "labels", key) ?: "";
    bool stated = hetzner_parse_id(id) != 0;
    json_object *server = stated ? json_find(servers, id, "id") : json_find(servers, name, "name");

    if (!server && stated)
        check_fail(request->checks, "topology", "use a token of the project that the cluster runs in",
                   "Node %s is server %s, which the token's project does not have", name, id);
    else if (!server)
        check_omit(request->checks, "topology",
                   "Node %s, which names no cloud server by its providerID or its name", name);
    else if (!text_equal(label, json_text(server, "location")))
        check_fail(request->checks, "topology", "correct the label with `kubectl label --overwrite node`",
                   "Node %s has the label %s=%s, and its server is in %s", name, key, label,
                   json_text(server, "location"));
    else
        return server;
    return NULL;
}

static void check_locations(const Hetzner *hetzner, const CheckRequest *request, json_object *servers)
{
    const char *preset = hetzner->config->location;
    size_t sound = 0;

    json_each (node, request->nodes) {
        json_object *server = check_node(request, node, servers);

        sound += server != NULL;
        if (server)
            offer_location(hetzner, request, json_text(server, "location"));
    }
    if (sound > 0)
        check_pass(request->checks, "topology",
                   "%zu of %zu labelled Nodes are servers of the project, in the location of their label",
                   sound, json_length(request->nodes));
    if (preset && !json_find(servers, preset, "location"))
        check_warn(request->checks, "topology", "correct HCLOUD_VOLUME_DEFAULT_LOCATION",
                   "the project has no server in the default location %s", preset);
    if (sound == 0 && !preset)
        json_each (server, servers)
            offer_location(hetzner, request, json_text(server, "location"));
}

int hetzner_check(void *self, Call *call, const CheckRequest *request, GError **error)
{
    Hetzner *hetzner = self;
    g_autoptr(GPtrArray) volumes = hetzner_volume_ops.list(hetzner, call, error);
    g_autoptr(json_object) servers = volumes ? list_servers(hetzner, call, error) : NULL;

    if (!servers)
        return -1;
    g_autofree char *location = hetzner_home_location(hetzner, call, NULL);

    check_pass(request->checks, "backend",
               "%s accepts the token; volumes in the project: %u; default location: %s",
               hetzner->config->endpoint, volumes->len, location ?: "none");
    check_token(hetzner, call, request);
    check_locations(hetzner, request, servers);
    return 0;
}
