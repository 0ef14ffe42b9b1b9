#include "provisioner/drivers/hetzner/create.h"

#include "lib/base/text.h"

#include <inttypes.h>

typedef struct {
    const CreateRequest *request;
    const char *name;
    uint64_t size;
    json_object *labels;
    HetznerVolume volume;
} HetznerNewVolume;

char *hetzner_home_location(Hetzner *hetzner, Call *call, GError **error)
{
    const HetznerConfig *config = hetzner->config;
    g_autoptr(json_object) server = NULL;

    if (config->location)
        return g_strdup(config->location);
    if (config->server && !(server = hetzner_read_server(hetzner, call, config->server, error))) {
        g_prefix_error(error, "HCLOUD_SERVER_ID: ");
        return NULL;
    }
    if (!server && config->server_name &&
        hetzner_find(hetzner, call, "servers", config->server_name, &server, error) < 0)
        return NULL;
    char *location = g_strdup(json_text(server, "location", "name"));

    if (!location)
        (void)grpc_fail(error, GRPC_INVALID_ARGUMENT,
                        "the request has no topology, and the controller knows no server of its own: "
                        "set HCLOUD_VOLUME_DEFAULT_LOCATION");
    return location;
}

/* The first location among the topologies that equals `wanted`, or the first of all if that is NULL. */
static const char *offered_location(json_object *topologies, const char *wanted)
{
    json_each (topology, topologies) {
        const char *location = hetzner_topology_location(topology);

        if (location && (!wanted || g_str_equal(location, wanted)))
            return location;
    }
    return NULL;
}

/* Waits for the action that makes the volume. If it fails, the volume was never handed out, and goes. */
static int finish_create(Hetzner *hetzner, Call *call, uint64_t id, json_object *action, GError **error)
{
    g_autoptr(json_object) ended = hetzner_follow(hetzner, call, action, error);
    g_autoptr(GError) failure = NULL;

    if (!ended)
        return -1;
    if (hetzner_action_state(ended, NULL) == HETZNER_ACTION_SUCCEEDED)
        return 0;
    hetzner_explain(0, ended, error);
    if (hetzner_delete_volume(hetzner, call, id, &failure) < 0 && failure->code != GRPC_NOT_FOUND)
        return hetzner_uncertain(error);
    return -1;
}

static int start_create(Hetzner *hetzner, Call *call, HetznerNewVolume *wanted, GError **error)
{
    g_autofree char *location = g_strdup(offered_location(wanted->request->topologies, NULL))
                                    ?: hetzner_home_location(hetzner, call, error);

    if (!location)
        return -1;
    g_autoptr(json_object) body = json_object_new_object();

    json_set_text(body, "name", wanted->name);
    json_set_number(body, "size", wanted->size / HETZNER_GB);
    json_set_text(body, "location", location);
    json_set(body, "labels", json_object_get(wanted->labels));
    g_autoptr(json_object) reply =
        hetzner_request(hetzner, call, error, "create_volume", "POST", body, "/volumes");

    if (!reply || hetzner_parse_volume(json_at(reply, "volume"), &wanted->volume, error) < 0)
        return -1;
    return finish_create(hetzner, call, wanted->volume.id, json_at(reply, "action"), error);
}

/* Takes up the action of an earlier call. */
static int resume_create(Hetzner *hetzner, Call *call, uint64_t id, GError **error)
{
    g_autoptr(json_object) reply = hetzner_request(hetzner, call, error, "list_actions", "GET", NULL,
                                                   "/volumes/%" PRIu64 "/actions?sort=id:asc", id);
    json_object *actions = json_at(reply, "actions");

    if (!reply)
        return hetzner_uncertain(error);
    json_each (action, actions)
        if (text_equal(json_text(action, "command"), "create_volume"))
            return finish_create(hetzner, call, id, action, error);
    return grpc_fail(error, HETZNER_TRY_AGAIN, "volume %" PRIu64 " is still being created", id);
}

static bool fits(const HetznerNewVolume *wanted)
{
    const CreateRequest *request = wanted->request;
    const HetznerVolume *volume = &wanted->volume;

    return volume->size >= request->size.required &&
           (!request->size.limit || volume->size <= request->size.limit) &&
           (!json_length(request->topologies) || offered_location(request->topologies, volume->location));
}

/* Looks first, because a project that an earlier call filled up would refuse before it saw the name. */
static int try_create(Hetzner *hetzner, Call *call, void *data, GError **error)
{
    HetznerNewVolume *wanted = data;
    HetznerVolume *volume = &wanted->volume;
    g_autoptr(json_object) found = NULL;

    if (hetzner_find(hetzner, call, "volumes", wanted->name, &found, error) < 0)
        return (*error)->code == HETZNER_TRY_AGAIN ? -1 : hetzner_uncertain(error);
    if (!found)
        return start_create(hetzner, call, wanted, error);
    if (hetzner_parse_volume(found, volume, error) < 0)
        return -1;
    if (!fits(wanted))
        return grpc_fail(error, GRPC_ALREADY_EXISTS,
                         "the volume %s exists with %" PRIu64 " GB in %s, which does not fit the request",
                         wanted->name, volume->size / HETZNER_GB, volume->location);
    /* It may hold data by now, whatever its first action said. */
    /* guard: hetzner-finished-volume */
    if (!volume->creating)
        return 0;
    return resume_create(hetzner, call, volume->id, error);
}

static RemoteVolume *describe(const Hetzner *hetzner, const HetznerVolume *made, json_object *parameters)
{
    RemoteVolume *volume = hetzner_describe(made, hetzner->config->provided_by);

    volume->context = json_object_new_object();
    json_set_text(volume->context, HETZNER_FORMAT_OPTIONS,
                  hetzner_parameter(parameters, HETZNER_FORMAT_OPTIONS) ?: "");
    return volume;
}

RemoteVolume *hetzner_create(void *self, Call *call, const CreateRequest *request, GError **error)
{
    Hetzner *hetzner = self;
    const char *format_options = hetzner_parameter(request->parameters, HETZNER_FORMAT_OPTIONS);
    g_autofree char *name = hetzner_volume_name(request->name);
    g_autoptr(json_object) labels =
        hetzner_volume_labels(hetzner->config->labels, request->parameters, error);
    g_autoptr(GPtrArray) words = g_ptr_array_new_with_free_func(g_free);
    HetznerNewVolume wanted = { .request = request, .name = name, .labels = labels };

    if (labels && json_length(request->topologies) && !offered_location(request->topologies, NULL)) {
        (void)grpc_fail(error, GRPC_INVALID_ARGUMENT,
                        "no topology of the request is a cloud server's with the key " HETZNER_LOCATION_KEY);
        return NULL;
    }
    if (!labels || hetzner_split_options(format_options, words, error) < 0 ||
        driver_choose_size(request->size, HETZNER_SIZES, &wanted.size, error) < 0 ||
        hetzner_operate(hetzner, call, try_create, &wanted, error) < 0)
        return NULL;
    wanted.volume.creating = false;
    return describe(hetzner, &wanted.volume, request->parameters);
}

static int try_find(Hetzner *hetzner, Call *call, void *data, GError **error)
{
    HetznerNewVolume *wanted = data;
    HetznerVolume *volume = &wanted->volume;
    g_autoptr(json_object) found = NULL;

    *volume = (HetznerVolume){ 0 };
    if (hetzner_find(hetzner, call, "volumes", wanted->name, &found, error) < 0)
        return (*error)->code == GRPC_NOT_FOUND ? hetzner_uncertain(error) : -1;
    if (found && hetzner_parse_volume(found, volume, error) < 0)
        return -1;
    return volume->creating ? hetzner_read_settled(hetzner, call, volume->id, volume, error) : 0;
}

GPtrArray *hetzner_find_made(void *self, Call *call, const char *name, json_object *parameters,
                             bool anywhere G_GNUC_UNUSED, GError **error)
{
    g_autofree char *volume_name = hetzner_volume_name(name);
    HetznerNewVolume wanted = { .name = volume_name };

    if (hetzner_operate(self, call, try_find, &wanted, error) < 0)
        return NULL;
    GPtrArray *found = g_ptr_array_new_with_free_func((GDestroyNotify)remote_volume_free);

    if (wanted.volume.id && !wanted.volume.creating)
        g_ptr_array_add(found, describe(self, &wanted.volume, parameters));
    return found;
}
