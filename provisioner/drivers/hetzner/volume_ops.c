/* The operations on Hetzner Cloud volumes. Each attempt at a change reads first, and then sends one request.
 *
 * Labels prove nothing about who owns a volume, so a list has all of the project's. */
#include "provisioner/drivers/hetzner/volume_ops.h"

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "provisioner/drivers/hetzner/check.h"
#include "provisioner/drivers/unread.h"

#include <inttypes.h>

#define TURN_PATIENCE_MS 60000
#define PER_PAGE 50
#define MAX_PAGES 200
/* Attachments are checked every minute. A list is used again for this long for each page after its first,
 * which holds a quiet cluster of any size to about two requests a minute. */
#define REUSE_USEC (30 * G_TIME_SPAN_SECOND)
#define CONNECTIONS 8

typedef struct {
    uint64_t id;
    uint64_t server; /* when detaching, 0 is any */
    uint64_t size;
} HetznerChange;

/* Starts one of the volume's actions, and waits for its success. */
static int act(Hetzner *hetzner, Call *call, const char *operation, uint64_t id, const char *verb,
               json_object *body, GError **error)
{
    g_autoptr(json_object) reply = hetzner_request(hetzner, call, error, operation, "POST", body,
                                                   "/volumes/%" PRIu64 "/actions/%s", id, verb);
    g_autoptr(json_object) ended =
        reply ? hetzner_follow(hetzner, call, json_at(reply, "action"), error) : NULL;

    if (!ended)
        return -1;
    return hetzner_action_state(ended, NULL) == HETZNER_ACTION_FAILED ? hetzner_explain(0, ended, error) : 0;
}

/* A server runs one action at a time, and a request that finds it locked still counts against the limit. */
static int operate_in_turn(Hetzner *hetzner, Call *call, HetznerAttempt attempt, HetznerChange *change,
                           GError **error)
{
    g_autofree char *server = g_strdup_printf("server %" PRIu64, change->server);
    g_autoptr(Lock) turn =
        lock_acquire(&hetzner->servers, call, server, LOCK_EXCLUSIVE, TURN_PATIENCE_MS, error);

    return turn ? hetzner_operate(hetzner, call, attempt, change, error) : -1;
}

/* The API's codes for these cases are not documented, so the server itself is asked. */
static int explain_refusal(Hetzner *hetzner, Call *call, const HetznerChange *change, const char *location,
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
    const HetznerChange *change = data;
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
        return pass_on(&failure, error);
    return explain_refusal(hetzner, call, change, volume.location, failure, error);
}

static json_object *hetzner_attach(void *self, Call *call, const AttachRequest *request, GError **error)
{
    HetznerChange change = { hetzner_volume_id(request->handle, error), hetzner_parse_id(request->node_id) };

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

/* Ends an operation that has failed, but has nothing to do if the volume is gone. */
static int unless_gone(uint64_t id, GError **error)
{
    if ((*error)->code != GRPC_NOT_FOUND)
        return -1;
    g_clear_error(error);
    log_warning("volume %" PRIu64 " is gone, or the token is of another project", id);
    return 0;
}

static int try_detach(Hetzner *hetzner, Call *call, void *data, GError **error)
{
    const HetznerChange *change = data;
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

static int hetzner_detach(void *self, Call *call, const AttachRequest *request, GError **error)
{
    HetznerChange change = { hetzner_parse_id(request->handle), hetzner_parse_id(request->node_id) };

    /* guard: hetzner-detach-unknown-node */
    if (request->node_id && !change.server)
        return 0;
    return change.id && operate_in_turn(self, call, try_detach, &change, error) < 0
               ? unless_gone(change.id, error)
               : 0;
}

static int try_destroy(Hetzner *hetzner, Call *call, void *data, GError **error)
{
    const HetznerChange *change = data;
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

static int hetzner_destroy(void *self, Call *call, const char *handle, GError **error)
{
    HetznerChange change = { .id = hetzner_parse_id(handle) };

    return change.id && hetzner_operate(self, call, try_destroy, &change, error) < 0
               ? unless_gone(change.id, error)
               : 0;
}

typedef struct {
    const char *name;
    bool whole;
} HetznerDiscard;

static int try_discard(Hetzner *hetzner, Call *call, void *data, GError **error)
{
    const HetznerDiscard *discard = data;
    g_autoptr(json_object) found = NULL;
    HetznerVolume volume;

    if (hetzner_find(hetzner, call, "volumes", discard->name, &found, error) < 0)
        return (*error)->code == GRPC_NOT_FOUND ? hetzner_uncertain(error) : -1;
    if (!found)
        return 0;
    if (hetzner_parse_volume(found, &volume, error) < 0)
        return -1;
    HetznerChange change = { .id = volume.id };

    if (volume.creating && hetzner_read_settled(hetzner, call, change.id, &volume, error) < 0)
        return unless_gone(change.id, error);
    /* guard: hetzner-discard-unfinished */
    if (!volume.creating && !discard->whole)
        return 0;
    return try_destroy(hetzner, call, &change, error) < 0 ? unless_gone(change.id, error) : 0;
}

static int hetzner_discard(void *self, Call *call, const char *name, json_object *parameters G_GNUC_UNUSED,
                           bool whole, GError **error)
{
    g_autofree char *volume_name = hetzner_volume_name(name);

    return hetzner_operate(self, call, try_discard, &(HetznerDiscard){ volume_name, whole }, error);
}

static int try_expand(Hetzner *hetzner, Call *call, void *data, GError **error)
{
    HetznerChange *change = data;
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

static int hetzner_expand(void *self, Call *call, const char *handle, SizeRange size,
                          bool block G_GNUC_UNUSED, uint64_t *ret_size, GError **error)
{
    HetznerChange change = { .id = hetzner_volume_id(handle, error) };

    if (!change.id || driver_choose_size(size, HETZNER_SIZES, &change.size, error) < 0 ||
        hetzner_operate(self, call, try_expand, &change, error) < 0)
        return -1;
    *ret_size = change.size;
    return 0;
}

/* Nobody waits for a read, so it is not repeated. */
static void give_up(GError **error)
{
    if (error && (*error)->code == HETZNER_TRY_AGAIN)
        hetzner_uncertain(error);
}

static RemoteVolume *hetzner_get(void *self, Call *call, const char *handle, GError **error)
{
    uint64_t id = hetzner_volume_id(handle, error);
    HetznerVolume volume;

    if (id && hetzner_read_volume(self, call, id, &volume, error) == 0)
        return hetzner_describe(&volume, ((Hetzner *)self)->config->provided_by);
    give_up(error);
    return NULL;
}

static GArray *read_all(Hetzner *hetzner, Call *call, unsigned *ret_pages, GError **error)
{
    g_autoptr(GArray) volumes = g_array_new(FALSE, FALSE, sizeof(HetznerVolume));
    HetznerVolume volume;

    for (unsigned page = 1; page <= MAX_PAGES; page++) {
        g_autoptr(json_object) reply =
            hetzner_request(hetzner, call, error, "list_volumes", "GET", NULL,
                            "/volumes?sort=id:asc&per_page=%d&page=%u", PER_PAGE, page);
        json_object *list = hetzner_list_in(reply, "volumes", error);

        json_each (item, list) {
            if (hetzner_parse_volume(item, &volume, error) < 0)
                return NULL;
            g_array_append_val(volumes, volume);
        }
        *ret_pages = page;
        if (!list || json_number(reply, "meta", "pagination", "next_page") <= page)
            return list ? g_steal_pointer(&volumes) : NULL;
    }
    (void)grpc_fail(error, GRPC_UNAVAILABLE, "the project has more than %d volumes", PER_PAGE * MAX_PAGES);
    return NULL;
}

static GArray *list_cached(Hetzner *hetzner, Call *call, GError **error)
{
    g_mutex_lock(&hetzner->lock);
    GArray *volumes = g_get_monotonic_time() < hetzner->cached_until ? g_array_ref(hetzner->cached) : NULL;
    unsigned changes = hetzner->changes, pages = 0;

    g_mutex_unlock(&hetzner->lock);
    if (volumes || !(volumes = read_all(hetzner, call, &pages, error)))
        return volumes;
    g_mutex_lock(&hetzner->lock);
    if (changes == hetzner->changes) {
        g_clear_pointer(&hetzner->cached, g_array_unref);
        hetzner->cached = g_array_ref(volumes);
        hetzner->cached_until = g_get_monotonic_time() + (pages - 1) * REUSE_USEC;
    }
    g_mutex_unlock(&hetzner->lock);
    return volumes;
}

static GPtrArray *hetzner_list(void *self, Call *call, GError **error)
{
    g_autoptr(GArray) volumes = list_cached(self, call, error);

    if (!volumes) {
        give_up(error);
        return NULL;
    }
    GPtrArray *remotes = g_ptr_array_new_with_free_func((GDestroyNotify)remote_volume_free);
    g_autoptr(json_object) by_location = json_object_new_object();

    for (guint i = 0; i < volumes->len; i++) {
        const HetznerVolume *volume = &g_array_index(volumes, HetznerVolume, i);
        RemoteVolume *remote = hetzner_describe(volume, ((Hetzner *)self)->config->provided_by);

        /* Topologies of their own would take ten times the memory of the rest. */
        if (json_at(by_location, volume->location))
            json_object_put(remote->topologies);
        else
            json_set(by_location, volume->location, remote->topologies);
        remote->topologies = json_object_get(json_at(by_location, volume->location));
        g_ptr_array_add(remotes, remote);
    }
    return remotes;
}

static void *hetzner_open(const DriverOptions *options, GError **error)
{
    HetznerConfig *config = hetzner_config_read(options->source, options->config, error);

    if (!config)
        return NULL;
    unread_variables((const char *const[]){ "HCLOUD_DEBUG", "LOG_LEVEL", NULL }, "give --log-level");
    unread_variables((const char *const[]){ "ENABLE_METRICS", "METRICS_ENDPOINT", NULL }, "give --listen");
    unread_variables((const char *const[]){ "CSI_ENDPOINT", NULL }, "give --endpoint");
    Hetzner *hetzner = g_new0(Hetzner, 1);

    hetzner->config = config;
    hetzner->api = api_client_new(options, CONNECTIONS);
    g_mutex_init(&hetzner->lock);
    return hetzner;
}

static void hetzner_cancel(void *self)
{
    api_client_cancel(((Hetzner *)self)->api);
}

static void hetzner_close(void *self)
{
    Hetzner *hetzner = self;

    api_client_free(hetzner->api);
    hetzner_config_free(hetzner->config);
    g_clear_pointer(&hetzner->cached, g_array_unref);
    g_mutex_clear(&hetzner->lock);
    g_free(hetzner);
}

static bool reads_parameter(void *self G_GNUC_UNUSED, const char *key, bool of_snapshot G_GNUC_UNUSED)
{
    return g_ascii_strcasecmp(key, HETZNER_FORMAT_OPTIONS) == 0 || g_ascii_strcasecmp(key, "labels") == 0;
}

const VolumeOps hetzner_volume_ops = {
    .topology = true,
    .open = hetzner_open,
    .cancel = hetzner_cancel,
    .close = hetzner_close,
    .check = hetzner_check,
    .reads_parameter = reads_parameter,
    .create = hetzner_create,
    .find = hetzner_find_made,
    .discard = hetzner_discard,
    .destroy = hetzner_destroy,
    .get = hetzner_get,
    .list = hetzner_list,
    .expand = hetzner_expand,
    .attach = hetzner_attach,
    .detach = hetzner_detach,
};
