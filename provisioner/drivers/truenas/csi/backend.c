/* The CSI back end: a few clients for many threads, and their errors as CSI's codes. */
#include "provisioner/drivers/truenas/csi/operations.h"

#include "lib/base/log.h"
#include "lib/base/pool.h"
#include "lib/base/text.h"

/* Each logs in for itself, and TrueNAS allows an address 20 logins a minute. */
#define CLIENTS 4

typedef struct {
    const TruenasConfig *config; /* the clients keep it */
    Pool *clients;
} TruenasServer;

/* A client for one operation. At its end, the operation's error gets a code of CSI's. */
typedef struct {
    TruenasClient *client; /* NULL if there is none to be had */
    Pool *pool;
    GError **error;
} ClientLoan;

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

static ClientLoan borrow(const TruenasServer *server, Call *call, GError **error)
{
    ClientLoan loan = { pool_take(server->clients, call, CALL_FOREVER, error), server->clients, error };

    if (loan.client && nas_connect(loan.client, error) < 0)
        pool_return(loan.pool, g_steal_pointer(&loan.client));
    return loan;
}

static void loan_end(ClientLoan *loan)
{
    GError *cause = loan->error ? *loan->error : NULL;

    if (loan->client)
        pool_return(loan->pool, loan->client);
    if (cause && cause->domain != GRPC_ERROR)
        *cause = (GError){ GRPC_ERROR, (int)status_of(cause->code), cause->message };
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ClientLoan, loan_end)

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
    g_autoptr(TruenasConfig) config = truenas_config_read_for_csi(options->source, options->config, error);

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
    GPtrArray *clients = g_ptr_array_new_with_free_func((GDestroyNotify)truenas_client_free);

    while (clients->len < CLIENTS) {
        TruenasClient *client = truenas_client_new(config);

        client->observe = options->observe;
        client->observer = options->data;
        g_ptr_array_add(clients, client);
    }
    return g_memdup2(&(TruenasServer){ config, pool_new(clients) }, sizeof(TruenasServer));
}

static void cancel(void *self)
{
    pool_each(((TruenasServer *)self)->clients, (GDestroyNotify)truenas_client_cancel);
}

static void close_nas(void *self)
{
    pool_free(((TruenasServer *)self)->clients);
    g_free(self);
}

/* The largest volume that TrueNAS would make. */
static int capacity(void *self, Call *call, json_object *parameters G_GNUC_UNUSED,
                    json_object *topology G_GNUC_UNUSED, uint64_t *ret_bytes, GError **error)
{
    g_auto(ClientLoan) loan = borrow(self, call, error);
    g_autoptr(json_object) parent = loan.client ? nas_parent_read(loan.client, error) : NULL;
    uint64_t available = dataset_number(parent, "available");

    if (!parent)
        return -1;
    *ret_bytes = loan.client->config->overcommit ? available : available / 5 * 4;
    return 0;
}

static char *check(void *self, Call *call, GError **error)
{
    g_auto(ClientLoan) loan = borrow(self, call, error);
    TruenasClient *client = loan.client;

    if (!loan.client || nas_service_check(client, error) < 0)
        return NULL;
    g_autoptr(GPtrArray) volumes = nas_csi_list(client, error);
    g_autoptr(GPtrArray) snapshots = volumes ? nas_csi_list_snapshots(client, NULL, NULL, error) : NULL;
    g_autoptr(GPtrArray) sessions = snapshots ? nas_sessions_read(client, NULL, error) : NULL;

    if (!sessions)
        return NULL;
    return g_strdup_printf("%s at %s, over %s: %u volumes in %s, and %u snapshots", client->release_name,
                           client->config->address, client->socket ? "its WebSocket API" : "REST",
                           volumes->len, client->config->parent, snapshots->len);
}

static bool reads_parameter(void *self, const char *key, bool of_snapshot)
{
    const TruenasConfig *config = ((TruenasServer *)self)->config;

    if (of_snapshot)
        return class_key_is(config, key, "detachedSnapshots");
    return class_key_is(config, key, "detachedVolumesFromSnapshots") ||
           class_key_is(config, key, "detachedVolumesFromVolumes");
}

static RemoteVolume *create(void *self, Call *call, const CreateRequest *request, GError **error)
{
    g_auto(ClientLoan) loan = borrow(self, call, error);

    return loan.client ? nas_csi_create(loan.client, request, error) : NULL;
}

static int destroy(void *self, Call *call, const char *handle, GError **error)
{
    g_auto(ClientLoan) loan = borrow(self, call, error);

    return loan.client ? nas_csi_destroy(loan.client, handle, error) : -1;
}

static RemoteVolume *get(void *self, Call *call, const char *handle, GError **error)
{
    g_auto(ClientLoan) loan = borrow(self, call, error);

    return loan.client ? nas_csi_get(loan.client, handle, error) : NULL;
}

static GPtrArray *list(void *self, Call *call, GError **error)
{
    g_auto(ClientLoan) loan = borrow(self, call, error);

    return loan.client ? nas_csi_list(loan.client, error) : NULL;
}

static int expand(void *self, Call *call, const char *handle, SizeRange size, bool block G_GNUC_UNUSED,
                  uint64_t *ret_size, GError **error)
{
    g_auto(ClientLoan) loan = borrow(self, call, error);

    return loan.client ? nas_csi_expand(loan.client, handle, size, ret_size, error) : -1;
}

static json_object *attach(void *self, Call *call, const AttachRequest *request, GError **error)
{
    g_auto(ClientLoan) loan = borrow(self, call, error);

    return loan.client ? nas_csi_attach(loan.client, call, request, error) : NULL;
}

static int detach(void *self, Call *call, const AttachRequest *request, GError **error)
{
    g_auto(ClientLoan) loan = borrow(self, call, error);

    return loan.client ? nas_csi_detach(loan.client, call, request, error) : -1;
}

static RemoteSnapshot *snapshot(void *self, Call *call, const char *name, const char *volume,
                                json_object *parameters, GError **error)
{
    g_auto(ClientLoan) loan = borrow(self, call, error);

    return loan.client ? nas_csi_snapshot(loan.client, name, volume, parameters, error) : NULL;
}

static int destroy_snapshot(void *self, Call *call, const char *handle, GError **error)
{
    g_auto(ClientLoan) loan = borrow(self, call, error);

    return loan.client ? nas_csi_destroy_snapshot(loan.client, handle, error) : -1;
}

static GPtrArray *list_snapshots(void *self, Call *call, const char *handle, const char *volume,
                                 GError **error)
{
    g_auto(ClientLoan) loan = borrow(self, call, error);

    return loan.client ? nas_csi_list_snapshots(loan.client, handle, volume, error) : NULL;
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
