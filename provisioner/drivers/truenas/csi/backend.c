/* The CSI back end: a few clients for many threads, and their errors as CSI's codes. */
#include "provisioner/drivers/truenas/csi/operations.h"

#include "lib/base/log.h"
#include "lib/base/text.h"

/* Each logs in for itself, and TrueNAS allows an address 20 logins a minute. */
#define CLIENTS 4

typedef struct {
    TruenasClient *clients[CLIENTS];
    GAsyncQueue *idle; /* the one used last comes first, so a quiet controller has one connection */
} Nas;

/* A client for one operation, and that operation's error. */
typedef struct {
    Nas *nas;
    TruenasClient *client;
    GMutexLocker *turn; /* NULL if it could not connect */
    GError *cause;
    GError **error;
} Lease;

static GrpcStatus status_of(TruenasError code)
{
    switch (code) {
    case TRUENAS_ERROR_POOL_FULL:
        return GRPC_RESOURCE_EXHAUSTED;
    case TRUENAS_ERROR_NO_GROUP:
    case TRUENAS_ERROR_NOT_OURS:
    case TRUENAS_ERROR_IN_USE:
    case TRUENAS_ERROR_HAS_SNAPSHOTS:
        return GRPC_FAILED_PRECONDITION;
    default:
        /* Also for a wrong key: an earlier call may have made half a volume. */
        return GRPC_UNAVAILABLE;
    }
}

static Lease lease_take(Nas *nas, GError **error)
{
    Lease lease = { nas, g_async_queue_pop(nas->idle), .error = error };

    lease.turn = nas_begin(lease.client, &lease.cause);
    return lease;
}

/* Hands the error on, too. */
static void lease_end(Lease *lease)
{
    const GError *cause = lease->cause;

    g_clear_pointer(&lease->turn, g_mutex_locker_free);
    g_async_queue_push_front(lease->nas->idle, lease->client);
    if (cause)
        g_set_error_literal(lease->error, GRPC_ERROR,
                            cause->domain == GRPC_ERROR ? cause->code : (int)status_of(cause->code),
                            cause->message);
    g_clear_error(&lease->cause);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Lease, lease_end)

static bool contains(const char *outer, const char *inner)
{
    return g_str_has_prefix(inner, outer) && (inner[strlen(outer)] == '/' || !inner[strlen(outer)]);
}

static void *open_nas(const BackendOptions *options, GError **error)
{
    if (!options->config) {
        dw_fail(error, EINVAL, "the truenas back end needs --backend-config");
        return NULL;
    }
    g_autoptr(TruenasConfig) config = truenas_config_load_for_csi(options->config, error);

    if (!config)
        return NULL;
    if (config->snapshot_parent && (contains(config->parent, config->snapshot_parent) ||
                                    contains(config->snapshot_parent, config->parent))) {
        dw_fail(error, EINVAL,
                "%s: zfs.detachedSnapshotsDatasetParentName and zfs.datasetParentName must not lie inside "
                "each other",
                options->config);
        return NULL;
    }
    for (char **warning = config->warnings; *warning; warning++)
        log_warning("%s", *warning);
    for (char **remark = config->remarks; *remark; remark++)
        log_info("%s", *remark);
    Nas *nas = g_new(Nas, 1);

    nas->idle = g_async_queue_new();
    for (size_t i = 0; i < CLIENTS; i++) {
        nas->clients[i] = truenas_client_new(config);
        nas->clients[i]->observe = options->observe;
        nas->clients[i]->observer = options->data;
        g_async_queue_push(nas->idle, nas->clients[i]);
    }
    return nas;
}

static void cancel(void *self)
{
    for (size_t i = 0; i < CLIENTS; i++)
        truenas_client_cancel(((Nas *)self)->clients[i]);
}

static void close_nas(void *self)
{
    Nas *nas = self;

    for (size_t i = 0; i < CLIENTS; i++)
        truenas_client_free(nas->clients[i]);
    g_async_queue_unref(nas->idle);
    g_free(nas);
}

/* The largest volume that TrueNAS would make. */
static int capacity(void *self, json_object *parameters G_GNUC_UNUSED, json_object *topology G_GNUC_UNUSED,
                    uint64_t *ret_bytes, GError **error)
{
    g_auto(Lease) lease = lease_take(self, error);
    g_autoptr(json_object) parent = lease.turn ? nas_parent_read(lease.client, &lease.cause) : NULL;
    uint64_t available = dataset_number(parent, "available");

    if (!parent)
        return -1;
    *ret_bytes = lease.client->config->overcommit ? available : available / 5 * 4;
    return 0;
}

static char *check(void *self, GError **error)
{
    g_auto(Lease) lease = lease_take(self, error);
    TruenasClient *client = lease.client;

    if (!lease.turn || nas_service_check(client, &lease.cause) < 0)
        return NULL;
    g_autoptr(GPtrArray) volumes = nas_csi_list(client, &lease.cause);
    g_autoptr(GPtrArray) snapshots =
        volumes ? nas_csi_list_snapshots(client, NULL, NULL, &lease.cause) : NULL;
    g_autoptr(GPtrArray) sessions = snapshots ? nas_sessions_read(client, NULL, &lease.cause) : NULL;

    if (!sessions)
        return NULL;
    return g_strdup_printf("%s at %s, over %s: %u volumes in %s, and %u snapshots", client->release_name,
                           client->config->address, client->socket ? "its WebSocket API" : "REST",
                           volumes->len, client->config->parent, snapshots->len);
}

static bool reads_parameter(void *self, const char *key, bool of_snapshot)
{
    const TruenasConfig *config = ((Nas *)self)->clients[0]->config;

    if (of_snapshot)
        return class_key_is(config, key, "detachedSnapshots");
    return class_key_is(config, key, "detachedVolumesFromSnapshots") ||
           class_key_is(config, key, "detachedVolumesFromVolumes");
}

static RemoteVolume *create(void *self, const CreateRequest *request, GError **error)
{
    g_auto(Lease) lease = lease_take(self, error);

    return lease.turn ? nas_csi_create(lease.client, request, &lease.cause) : NULL;
}

static int destroy(void *self, const char *handle, GError **error)
{
    g_auto(Lease) lease = lease_take(self, error);

    return lease.turn ? nas_csi_destroy(lease.client, handle, &lease.cause) : -1;
}

static RemoteVolume *get(void *self, const char *handle, GError **error)
{
    g_auto(Lease) lease = lease_take(self, error);

    return lease.turn ? nas_csi_get(lease.client, handle, &lease.cause) : NULL;
}

static GPtrArray *list(void *self, GError **error)
{
    g_auto(Lease) lease = lease_take(self, error);

    return lease.turn ? nas_csi_list(lease.client, &lease.cause) : NULL;
}

static int expand(void *self, const char *handle, SizeRange size, bool block G_GNUC_UNUSED,
                  uint64_t *ret_size, GError **error)
{
    g_auto(Lease) lease = lease_take(self, error);

    return lease.turn ? nas_csi_expand(lease.client, handle, size, ret_size, &lease.cause) : -1;
}

static json_object *attach(void *self, const AttachRequest *request, GError **error)
{
    g_auto(Lease) lease = lease_take(self, error);

    return lease.turn ? nas_csi_attach(lease.client, request, &lease.cause) : NULL;
}

static int detach(void *self, const AttachRequest *request, GError **error)
{
    g_auto(Lease) lease = lease_take(self, error);

    return lease.turn ? nas_csi_detach(lease.client, request, &lease.cause) : -1;
}

static RemoteSnapshot *snapshot(void *self, const char *name, const char *volume, json_object *parameters,
                                GError **error)
{
    g_auto(Lease) lease = lease_take(self, error);

    return lease.turn ? nas_csi_snapshot(lease.client, name, volume, parameters, &lease.cause) : NULL;
}

static int destroy_snapshot(void *self, const char *handle, GError **error)
{
    g_auto(Lease) lease = lease_take(self, error);

    return lease.turn ? nas_csi_destroy_snapshot(lease.client, handle, &lease.cause) : -1;
}

static GPtrArray *list_snapshots(void *self, const char *handle, const char *volume, GError **error)
{
    g_auto(Lease) lease = lease_take(self, error);

    return lease.turn ? nas_csi_list_snapshots(lease.client, handle, volume, &lease.cause) : NULL;
}

const Backend truenas_backend = {
    .clones = true,
    .needs_node = true,
    .open = open_nas,
    .cancel = cancel,
    .close = close_nas,
    .check = check,
    .reads_parameter = reads_parameter,
    .create = create,
    .destroy = destroy,
    .get = get,
    .list = list,
    .expand = expand,
    .attach = attach,
    .detach = detach,
    .capacity = capacity,
    .snapshot = snapshot,
    .destroy_snapshot = destroy_snapshot,
    .list_snapshots = list_snapshots,
};
