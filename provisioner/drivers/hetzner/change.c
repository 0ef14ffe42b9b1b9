/* Attaching, detaching, growing and deleting. Each attempt reads the volume and then sends one change. */
#include "lib/base/log.h"
#include "provisioner/drivers/hetzner/operations.h"

#include <inttypes.h>

#define TURN_PATIENCE_MS 60000

typedef struct {
    uint64_t id;
    uint64_t server; /* when detaching, 0 is any */
    uint64_t size;
} Change;

/* Starts one of the volume's actions, and waits for its success. */
static int act(Hetzner *hetzner, Call *call, const char *operation, uint64_t id, const char *verb,
               json_object *body, GError **error)
{
    g_autoptr(json_object) reply = hetzner_call(hetzner, call, error, operation, "POST", body,
                                                "/volumes/%" PRIu64 "/actions/%s", id, verb);
    g_autoptr(json_object) ended =
        reply ? hetzner_follow(hetzner, call, json_at(reply, "action"), error) : NULL;

    if (!ended)
        return -1;
    return hetzner_action_state(ended, NULL) == HETZNER_ACTION_FAILED ? hetzner_explain(0, ended, error) : 0;
}

/* A server runs one action at a time, and a request that finds it locked still counts against the limit. */
static int operate_in_turn(Hetzner *hetzner, Call *call, HetznerAttempt attempt, Change *change,
                           GError **error)
{
    g_autofree char *server = g_strdup_printf("server %" PRIu64, change->server);
    g_autoptr(Lock) turn =
        lock_acquire(&hetzner->servers, call, server, LOCK_EXCLUSIVE, TURN_PATIENCE_MS, error);

    return turn ? hetzner_operate(hetzner, call, attempt, change, error) : -1;
}

/* The API's codes for these cases are not documented, so the server itself is asked. */
static int explain_refusal(Hetzner *hetzner, Call *call, const Change *change, const char *location,
                           const GError *refusal, GError **error)
{
    g_autoptr(GError) failure = NULL;
    g_autoptr(json_object) server = hetzner_read_server(hetzner, call, change->server, &failure);
    const char *server_location = json_text(server, "location", "name");

    if (!server && failure->code == GRPC_NOT_FOUND)
        return grpc_fail(error, GRPC_NOT_FOUND, "the project has no server %" PRIu64, change->server);
    if (server_location && !g_str_equal(server_location, location))
        return grpc_fail(error, GRPC_FAILED_PRECONDITION,
                         "volume %" PRIu64 " is in %s, and server %" PRIu64 " in %s", change->id, location,
                         change->server, server_location);
    if (json_length(json_at(server, "volumes")) >= HETZNER_VOLUMES_PER_SERVER)
        return grpc_fail(error, GRPC_RESOURCE_EXHAUSTED, "server %" PRIu64 " has its %d volumes already",
                         change->server, HETZNER_VOLUMES_PER_SERVER);
    return grpc_fail(error, refusal->code, "%s", refusal->message);
}

static int try_attach(Hetzner *hetzner, Call *call, void *data, GError **error)
{
    const Change *change = data;
    HetznerVolume volume;

    if (hetzner_read_settled(hetzner, call, change->id, &volume, error) < 0 || call_check(call, error) < 0)
        return -1;
    /* guard: hetzner-attached-elsewhere */
    if (volume.server && volume.server != change->server)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "volume %" PRIu64 " is attached to server %" PRIu64,
                         change->id, volume.server);
    if (volume.server)
        return 0;
    g_autoptr(json_object) body = json_object_new_object();
    g_autoptr(GError) failure = NULL;

    json_set_number(body, "server", change->server);
    json_set_flag(body, "automount", false);
    if (act(hetzner, call, "attach_volume", change->id, "attach", body, &failure) == 0)
        return 0;
    if (failure->code == HETZNER_TRY_AGAIN || failure->code == GRPC_UNAVAILABLE)
        return grpc_fail(error, failure->code, "%s", failure->message);
    return explain_refusal(hetzner, call, change, volume.location, failure, error);
}

json_object *hetzner_attach(void *self, Call *call, const AttachRequest *request, GError **error)
{
    Change change = { hetzner_volume_id(request->handle, error), hetzner_parse_id(request->node_id), 0 };

    if (!change.id)
        return NULL;
    if (!change.server) {
        (void)grpc_fail(error, GRPC_NOT_FOUND, "the node id \"%s\" is not a server's number",
                        request->node_id);
        return NULL;
    }
    if (request->read_only) {
        (void)grpc_fail(error, GRPC_INVALID_ARGUMENT, "Hetzner cannot attach a volume read-only");
        return NULL;
    }
    if (operate_in_turn(self, call, try_attach, &change, error) < 0)
        return NULL;
    g_autofree char *name = hetzner_device_name(change.id);
    g_autofree char *path = g_strconcat("/dev/disk/by-id/", name, NULL);
    json_object *context = json_object_new_object();

    /* Only the old driver's nodes need it. */
    json_set_text(context, "devicePath", path);
    return context;
}

/* For an operation that has nothing to do if the volume is gone. Takes over `failure`, which may be NULL. */
static int unless_gone(uint64_t id, GError *failure, GError **error)
{
    if (!failure)
        return 0;
    if (failure->code != GRPC_NOT_FOUND) {
        g_propagate_error(error, failure);
        return -1;
    }
    log_warning("volume %" PRIu64 " is gone, or the token is of another project", id);
    g_error_free(failure);
    return 0;
}

static int try_detach(Hetzner *hetzner, Call *call, void *data, GError **error)
{
    const Change *change = data;
    g_autoptr(json_object) body = json_object_new_object();
    HetznerVolume volume;

    if (hetzner_read_settled(hetzner, call, change->id, &volume, error) < 0 || call_check(call, error) < 0)
        return -1;
    /* The request names no server: it takes the volume from whichever has it. */
    /* guard: hetzner-detach-elsewhere */
    if (change->server && volume.server != change->server)
        return 0;
    if (!volume.server || act(hetzner, call, "detach_volume", change->id, "detach", body, error) == 0)
        return 0;
    /* Only a read shows that the volume is gone: the API may have missed its server. */
    if ((*error)->code == GRPC_NOT_FOUND)
        (*error)->code = HETZNER_TRY_AGAIN;
    return -1;
}

int hetzner_detach(void *self, Call *call, const AttachRequest *request, GError **error)
{
    Change change = { hetzner_parse_id(request->handle), hetzner_parse_id(request->node_id), 0 };
    GError *failure = NULL;

    /* guard: hetzner-detach-unknown-node */
    if (request->node_id && !change.server)
        return 0;
    if (change.id)
        (void)operate_in_turn(self, call, try_detach, &change, &failure);
    return unless_gone(change.id, failure, error);
}

static int try_destroy(Hetzner *hetzner, Call *call, void *data, GError **error)
{
    const Change *change = data;
    HetznerVolume volume;

    if (hetzner_read_settled(hetzner, call, change->id, &volume, error) < 0)
        return -1;
    /* guard: hetzner-delete-attached */
    if (volume.server)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "volume %" PRIu64 " is attached to server %" PRIu64,
                         change->id, volume.server);
    if (volume.delete_protected)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION,
                         "volume %" PRIu64 " is protected; to let it go, run: "
                         "hcloud volume disable-protection %" PRIu64 " delete",
                         change->id, change->id);
    return hetzner_delete_volume(hetzner, call, change->id, error);
}

int hetzner_destroy(void *self, Call *call, const char *handle, GError **error)
{
    Change change = { .id = hetzner_parse_id(handle) };
    GError *failure = NULL;

    if (change.id)
        (void)hetzner_operate(self, call, try_destroy, &change, &failure);
    return unless_gone(change.id, failure, error);
}

static int try_expand(Hetzner *hetzner, Call *call, void *data, GError **error)
{
    Change *change = data;
    g_autoptr(json_object) body = json_object_new_object();
    HetznerVolume volume;

    if (hetzner_read_settled(hetzner, call, change->id, &volume, error) < 0)
        return -1;
    if (volume.size >= change->size) {
        change->size = volume.size;
        return 0;
    }
    json_set_number(body, "size", change->size / HETZNER_GB);
    return act(hetzner, call, "resize_volume", change->id, "resize", body, error);
}

int hetzner_expand(void *self, Call *call, const char *handle, SizeRange size, bool block G_GNUC_UNUSED,
                   uint64_t *ret_size, GError **error)
{
    Change change = { .id = hetzner_volume_id(handle, error) };

    if (!change.id || backend_choose_size(size, HETZNER_SIZES, &change.size, error) < 0 ||
        hetzner_operate(self, call, try_expand, &change, error) < 0)
        return -1;
    *ret_size = change.size;
    return 0;
}
