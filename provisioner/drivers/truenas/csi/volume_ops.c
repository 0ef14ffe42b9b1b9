/* The CSI back end: a few clients for many threads, and what is done with a volume between its creation and
 * its deletion. */
#include "provisioner/drivers/truenas/csi/volume_ops.h"

#include "lib/base/log.h"
#include "lib/base/pool.h"
#include "provisioner/drivers/truenas/csi/check.h"
#include "provisioner/drivers/truenas/csi/context.h"
#include "provisioner/drivers/truenas/csi/create.h"
#include "provisioner/drivers/truenas/csi/destroy.h"
#include "provisioner/drivers/truenas/csi/discard.h"
#include "provisioner/drivers/truenas/csi/naming.h"
#include "provisioner/drivers/truenas/csi/reap.h"
#include "provisioner/drivers/truenas/csi/snapshots.h"

/* Each logs in for itself, and TrueNAS allows an address 20 logins a minute. */
#define CLIENTS 4
#define LOGIN_PATIENCE (75 * G_TIME_SPAN_SECOND)
#define LOGIN_POLL (50 * G_TIME_SPAN_MILLISECOND)

typedef struct {
    const TruenasConfig *config; /* the clients keep it */
    Pool *clients;
    int cancelled; /* atomic */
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

static bool must_wait(TruenasClient *client)
{
    g_autoptr(GError) refusal = NULL;

    return login_gate_check(client->logins, &refusal) < 0 && refusal->code == TRUENAS_ERROR_RATE_LIMITED;
}

/* The limit on logins passes within a minute. A call waits for that, and so keeps its client from other
 * calls, which would all fail on it while another client is still logged in. */
static int connect_patiently(const TruenasServer *server, TruenasClient *client, Call *call, GError **error)
{
    gint64 end = g_get_monotonic_time() + LOGIN_PATIENCE;
    g_autoptr(GError) cause = NULL;

    for (; nas_connect(client, &cause) < 0; g_clear_error(&cause)) {
        if (!must_wait(client))
            return pass_on(&cause, error);
        for (; must_wait(client); g_usleep(LOGIN_POLL))
            if (g_get_monotonic_time() > end || g_atomic_int_get(&server->cancelled) ||
                call_check(call, NULL) < 0)
                return pass_on(&cause, error);
    }
    return 0;
}

static ClientLoan borrow(const TruenasServer *server, Call *call, GError **error)
{
    ClientLoan loan = { pool_take(server->clients, call, CALL_FOREVER, error), server->clients, error };

    if (loan.client && connect_patiently(server, loan.client, call, error) < 0)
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

static void *open_nas(const DriverOptions *options, GError **error)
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

        if (clients->len > 0) {
            login_gate_unref(client->logins);
            client->logins = login_gate_ref(((TruenasClient *)clients->pdata[0])->logins);
        }
        client->observe = options->observe;
        client->observer = options->data;
        g_ptr_array_add(clients, client);
    }
    return g_memdup2(&(TruenasServer){ config, pool_new(clients) }, sizeof(TruenasServer));
}

static void cancel(void *self)
{
    TruenasServer *server = self;

    g_atomic_int_set(&server->cancelled, 1);
    pool_each(server->clients, (GDestroyNotify)truenas_client_cancel);
}

static void close_nas(void *self)
{
    pool_free(((TruenasServer *)self)->clients);
    g_free(self);
}

static RemoteVolume *get(void *self, Call *call, const char *handle, GError **error)
{
    g_auto(ClientLoan) loan = borrow(self, call, error);
    g_auto(Zvol) zvol = { 0 };

    return !loan.client || zvol_read_live(loan.client, handle, &zvol, error) < 0
               ? NULL
               : zvol_as_remote(&zvol, error);
}

static int list_page(TruenasClient *client, NasInventory *page, GPtrArray *volumes, GError **error)
{
    if (zvol_read_page_exports(client, zvol_find, page, error) < 0)
        return -1;
    json_each (item, page->zvols) {
        const char *dataset = json_text(item, "id");
        g_auto(Zvol) zvol = { 0 };

        if (!name_is_plain(dataset + strlen(client->config->parent) + 1))
            continue;
        if (zvol_find(client, page, dataset, &zvol, error) < 0)
            return -1;
        if (!zvol_is_volume(&zvol) || !zvol_is_live(&zvol))
            continue;
        RemoteVolume *volume = zvol_as_remote(&zvol, error);

        if (!volume)
            return -1;
        g_ptr_array_add(volumes, volume);
    }
    return 0;
}

GPtrArray *nas_csi_list_volumes(TruenasClient *client, GError **error)
{
    g_autoptr(GPtrArray) volumes = g_ptr_array_new_with_free_func((GDestroyNotify)remote_volume_free);
    g_auto(NasPages) pages = { client, client->config->parent };
    int more;

    if (nas_parent_check(client, error) < 0)
        return NULL;
    while ((more = nas_pages_next(&pages, error)) > 0)
        if (list_page(client, &pages.page, volumes, error) < 0)
            return NULL;
    return more < 0 ? NULL : g_steal_pointer(&volumes);
}

/* A node that Kubernetes has given up may still be writing. */
static int check_sessions(const Zvol *zvol, const AttachRequest *request, GError **error)
{
    g_autofree char *iqn = zvol_iqn(zvol);
    g_autoptr(GPtrArray) sessions = nas_sessions_read(zvol->client, iqn, error);
    const AttachingNode attaching = { request->node_id, request->node, holder_is(zvol, request->node_id),
                                      zvol_get(zvol, LAST_HOLDER) };

    for (guint i = 0; sessions && i < sessions->len; i++) {
        const TruenasSession *session = sessions->pdata[i];

        /* guard: nas-csi-no-other-login */
        if (!session_belongs_to(session, &attaching))
            return grpc_fail(error, GRPC_FAILED_PRECONDITION,
                             "%s is in use: %s is logged in from %s; log that node out, or turn it off",
                             zvol->dataset, session->initiator, session->address);
    }
    return sessions ? 0 : -1;
}

/* The node logs in where the PV says. */
static TruenasVolume *check_context(const Zvol *zvol, json_object *context, GError **error)
{
    g_autoptr(TruenasVolume) volume = zvol_describe(zvol, error);
    const char *iqn = json_text(context, "iqn"), *lun = json_text(context, "lun");

    /* guard: nas-csi-context */
    if (volume && iqn &&
        (g_ascii_strcasecmp(iqn, volume->iqn) != 0 ||
         (lun && zvol->mapping && g_ascii_strtoull(lun, NULL, 10) != volume->lun))) {
        (void)grpc_fail(error, GRPC_FAILED_PRECONDITION,
                        "%s is LUN %u of %s, but its PV names LUN %s of %s: restore the export, or make "
                        "the PV anew",
                        volume->dataset, volume->lun, volume->iqn, lun ?: "0", iqn);
        return NULL;
    }
    return g_steal_pointer(&volume);
}

static int expand(void *self, Call *call, const char *handle, SizeRange range, bool block G_GNUC_UNUSED,
                  uint64_t *ret_size, GError **error)
{
    g_auto(ClientLoan) loan = borrow(self, call, error);
    g_auto(Zvol) zvol = { 0 };

    if (!loan.client || zvol_read_live(loan.client, handle, &zvol, error) < 0)
        return -1;
    const SizeRules rules = { zvol_size_unit(&zvol), zvol.size, MAX_VOLUME_SIZE, zvol.size };

    if (driver_choose_size(range, &rules, &zvol.wanted_size, error) < 0 ||
        (zvol.wanted_size > zvol.size && (zvol_check_space(&zvol, error) < 0 || zvol_grow(&zvol, error) < 0)))
        return -1;
    *ret_size = zvol.size;
    return 0;
}

static json_object *attach(void *self, Call *call, const AttachRequest *request, GError **error)
{
    g_auto(ClientLoan) loan = borrow(self, call, error);
    g_auto(Zvol) zvol = { 0 };

    if (!loan.client || zvol_read_live(loan.client, request->handle, &zvol, error) < 0)
        return NULL;
    if (!request->node && !node_id_initiator(request->node_id)) {
        (void)grpc_fail(error, GRPC_NOT_FOUND, "there is no node %s", request->node_id);
        return NULL;
    }
    /* Whoever uses another export of the zvol does not show among this target's sessions. */
    /* guard: nas-csi-one-export */
    if (zvol_check_exclusive(&zvol, error) < 0)
        return NULL;
    g_autoptr(TruenasVolume) before = check_context(&zvol, request->context, error);

    if (!before || holder_check(&zvol, request->node_id, error) < 0 ||
        check_sessions(&zvol, request, error) < 0 || call_check(call, error) < 0 ||
        holder_take(&zvol, request->node_id, error) < 0 || zvol_finish(&zvol, NULL, error) < 0)
        return NULL;
    g_autoptr(TruenasVolume) volume = check_context(&zvol, request->context, error);

    /* Not in the volume's context, which cannot change: an extent that is made again has a new one. */
    return volume ? map_of({ "naa", volume->naa }, { NODE_OPTIONS_KEY, zvol.config->node_options }) : NULL;
}

static int detach(void *self, Call *call, const AttachRequest *request, GError **error)
{
    g_auto(ClientLoan) loan = borrow(self, call, error);
    g_auto(Zvol) zvol = { 0 };

    if (!loan.client)
        return -1;
    if (!name_is_plain(request->handle))
        return 0;
    if (zvol_read_volume(loan.client, request->handle, &zvol, error) < 0)
        return -1;
    if (!zvol_is_volume(&zvol))
        return 0;
    /* A node that was cut off has no session, but logs in again when it returns, and goes on writing. */
    /* guard: nas-csi-node-let-go */
    if (node_may_still_use(request->node, request->handle))
        return grpc_fail(error, GRPC_FAILED_PRECONDITION,
                         "the node %s may still have %s mounted: bring it back, or turn it off and give it "
                         "the taint " OUT_OF_SERVICE "=nodeshutdown:NoExecute",
                         request->node_id, zvol.dataset);
    return call_check(call, error) < 0 ? -1 : holder_release(&zvol, request->node_id, error);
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

static int check(void *self, Call *call, const CheckRequest *request, GError **error)
{
    g_auto(ClientLoan) loan = borrow(self, call, error);

    return loan.client ? nas_csi_check(loan.client, request, error) : -1;
}

static bool reads_parameter(void *self, const char *key, bool of_snapshot)
{
    const TruenasConfig *config = ((TruenasServer *)self)->config;

    if (of_snapshot)
        return class_key_is(config, key, "detachedSnapshots");
    return class_key_is(config, key, "detachedVolumesFromSnapshots") ||
           class_key_is(config, key, "detachedVolumesFromVolumes") || naming_reads_parameter(config, key);
}

static RemoteVolume *create(void *self, Call *call, const CreateRequest *request, GError **error)
{
    g_auto(ClientLoan) loan = borrow(self, call, error);

    return loan.client ? nas_csi_create(loan.client, call, request, error) : NULL;
}

static GPtrArray *find(void *self, Call *call, const char *name, json_object *parameters G_GNUC_UNUSED,
                       bool anywhere G_GNUC_UNUSED, GError **error)
{
    g_auto(ClientLoan) loan = borrow(self, call, error);

    return loan.client ? nas_csi_find(loan.client, name, error) : NULL;
}

static int discard(void *self, Call *call, const char *name, json_object *parameters, bool whole,
                   GError **error)
{
    g_auto(ClientLoan) loan = borrow(self, call, error);

    return loan.client ? nas_csi_discard(loan.client, name, parameters, whole, error) : -1;
}

static int destroy(void *self, Call *call, const char *handle, GError **error)
{
    g_auto(ClientLoan) loan = borrow(self, call, error);

    return loan.client ? nas_csi_destroy(loan.client, handle, error) : -1;
}

/* It is the one call that comes regularly, so it also removes the deleted zvols whose snapshots have expired.
 */
static GPtrArray *list(void *self, Call *call, GError **error)
{
    g_auto(ClientLoan) loan = borrow(self, call, error);
    GPtrArray *volumes = loan.client ? nas_csi_list_volumes(loan.client, error) : NULL;
    g_autoptr(GError) cause = NULL;

    if (volumes && call_check(call, NULL) == 0 && reap_some(loan.client, &cause) < 0)
        log_warning("deleted zvols stay on TrueNAS for now: %s", cause->message);
    return volumes;
}

static RemoteSnapshot *snapshot(void *self, Call *call, const char *name, const char *volume,
                                json_object *parameters, GError **error)
{
    g_auto(ClientLoan) loan = borrow(self, call, error);

    return loan.client ? nas_csi_snapshot(loan.client, call, name, volume, parameters, error) : NULL;
}

static int destroy_snapshot(void *self, Call *call, const char *handle, GError **error)
{
    g_auto(ClientLoan) loan = borrow(self, call, error);

    return loan.client ? nas_csi_destroy_snapshot(loan.client, handle, error) : -1;
}

static int discard_snapshot(void *self, Call *call, const char *name, const char *volume, GError **error)
{
    g_auto(ClientLoan) loan = borrow(self, call, error);

    return loan.client ? nas_csi_discard_snapshot(loan.client, name, volume, error) : -1;
}

static GPtrArray *list_snapshots(void *self, Call *call, const char *handle, const char *volume,
                                 GError **error)
{
    g_auto(ClientLoan) loan = borrow(self, call, error);

    return loan.client ? nas_csi_list_snapshots(loan.client, handle, volume, error) : NULL;
}

const VolumeOps truenas_volume_ops = {
    .clones = true,
    .needs_node = true,
    .open = open_nas,
    .cancel = cancel,
    .close = close_nas,
    .check = check,
    .reads_parameter = reads_parameter,
    .create = create,
    .find = find,
    .discard = discard,
    .destroy = destroy,
    .get = get,
    .list = list,
    .expand = expand,
    .attach = attach,
    .detach = detach,
    .capacity = capacity,
    .snapshot = snapshot,
    .destroy_snapshot = destroy_snapshot,
    .discard_snapshot = discard_snapshot,
    .list_snapshots = list_snapshots,
};
