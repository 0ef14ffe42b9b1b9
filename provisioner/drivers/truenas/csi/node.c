/* The node's side of a TrueNAS volume: logins through the host's open-iscsi. */
#include "provisioner/drivers/truenas/csi/node_paths.h"

#include "lib/base/log.h"
#include "lib/iscsi/initiator.h"
#include "lib/iscsi/multipath.h"
#include "lib/iscsi/reserved.h"

/* How long writes wait for a NAS that is away: enough for its reboot. */
#define RECOVERY_S 300
#define SCAN_PATIENCE (20 * G_TIME_SPAN_SECOND)
#define SCAN_PAUSE (20 * G_TIME_SPAN_MILLISECOND)
#define MAX_NODE_ID 256

/* After any other code the kubelet would take it that nothing was done, and not ask to unstage. */
static int restate(int result, GError **cause, GError **error)
{
    if (*cause && (*cause)->domain != GRPC_ERROR) {
        bool in_use = g_error_matches(*cause, LUN_ERROR, LUN_ERROR_IN_USE);

        (*cause)->domain = GRPC_ERROR;
        (*cause)->code = in_use ? GRPC_FAILED_PRECONDITION : GRPC_UNAVAILABLE;
    }
    if (*cause)
        g_propagate_error(error, g_steal_pointer(cause));
    return result;
}

/* With the initiator's name in the id, the controller can tell this node's logins from another's. */
static int describe(const char *node_name, json_object *node G_GNUC_UNUSED, NodeInfo *ret_info,
                    GError **error)
{
    g_autoptr(GError) cause = NULL;
    g_autofree char *initiator = initiator_name(&cause);

    if (g_error_matches(cause, LUN_ERROR, LUN_ERROR_NO_INITIATOR))
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "%s", cause->message);
    if (!initiator)
        return restate(-1, &cause, error);
    char *id = g_strconcat(node_name, "/", initiator, NULL);

    if (strlen(id) > MAX_NODE_ID)
        id[strlen(node_name)] = '\0';
    *ret_info = (NodeInfo){ .id = id };
    return 0;
}

/* Succeeds if one portal lets us in. */
static int log_in(const NodePaths *paths, const char *settings, GError **error)
{
    const LunAddress *address = &paths->address;
    g_autoptr(GError) failure = NULL;
    bool open = false;

    for (guint i = 0; i < address->portals->len; i++) {
        const char *portal = address->portals->pdata[i];
        const NodeRecord record = { address->target, portal, &(Chap){ 0 },
                                    RECOVERY_S,      true,   *settings ? settings : NULL };
        g_autoptr(GError) cause = NULL;
        /* A host name's session is listed under its address. */
        bool present = sessions_find(paths->sessions, address->target, portal, NULL) ||
                       paths->sessions->len >= address->portals->len;

        if (present || (initiator_prepare(&record, &cause) >= 0 &&
                        initiator_login(address->target, portal, &cause) >= 0))
            open = true;
        else if (address->portals->len > 1)
            log_warning("cannot log in to %s at %s: %s", address->target, portal, cause->message);
        if (cause && !failure)
            g_propagate_prefixed_error(&failure, g_steal_pointer(&cause),
                                       "cannot log in to %s at %s: ", address->target, portal);
    }
    if (!open)
        g_propagate_error(error, g_steal_pointer(&failure));
    return open ? 0 : -1;
}

static int rescan_sessions(const NodePaths *paths, GError **error)
{
    for (guint i = 0; i < paths->sessions->len; i++) {
        const Session *session = paths->sessions->pdata[i];

        if (session->up && initiator_rescan(session->id, error) < 0)
            return -1;
    }
    return 0;
}

/* Returns the NAA of the first path, once the kernel has found one. */
static char *await_disk(NodePaths *paths, GError **error)
{
    for (gint64 began = g_get_monotonic_time(); node_paths_read(paths, error); g_usleep(SCAN_PAUSE)) {
        const ScsiDisk *disk = paths->disks->len ? paths->disks->pdata[0] : NULL;

        if (disk && *disk->naa)
            return node_paths_verify(paths, disk->device->devno, error) < 0 ? NULL : g_strdup(disk->naa);
        if (g_get_monotonic_time() - began > SCAN_PATIENCE) {
            lun_fail(error, LUN_ERROR_NO_LUN, "%s has no disk with an NAA at LUN %d", paths->address.target,
                     paths->address.number);
            break;
        }
    }
    return NULL;
}

static int open_device(NodePaths *paths, const char *settings, dev_t *ret_device, GError **error)
{
    bool multipath = paths->address.portals->len > 1;

    /* A session that is older than the LUN, or than its size, has to be told. */
    if (rescan_sessions(paths, error) < 0 || log_in(paths, settings, error) < 0)
        return -1;
    g_autofree char *naa = await_disk(paths, error);
    g_autoptr(BlockDevice) map = naa ? paths_map(paths->disks) : NULL;

    if (!naa || (multipath && !map && multipath_register(naa, RECOVERY_S, error) < 0))
        return -1;
    g_autofree char *link = paths_await_link(naa, multipath, node_paths_read, paths, error);

    if (!link || !node_paths_read(paths, error) || paths_grow_map(paths->disks, error) < 0)
        return -1;
    *ret_device = paths_device_behind(link);
    return node_paths_verify(paths, *ret_device, error);
}

static int connect_paths(const NodeVolume *volume, NodePaths *paths, dev_t *ret_device, GError **error)
{
    g_autofree char *settings = node_record_lines(volume->secrets, volume->context, error);

    if (!settings || lun_address_parse(volume, &paths->address, error) < 0 || !node_paths_read(paths, error))
        return -1;
    /* guard: nas-csi-not-a-listed-lun */
    if (target_is_reserved(paths->address.target))
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "%s serves a LUN of this node's lunLists",
                         paths->address.target);
    bool fresh = paths->sessions->len == 0;

    if (open_device(paths, settings, ret_device, error) == 0)
        return 0;
    /* A login that is left would keep the volume from other nodes, and one to the wrong LUN from this one. */
    if ((fresh || g_error_matches(*error, GRPC_ERROR, GRPC_FAILED_PRECONDITION)) &&
        node_paths_read(paths, NULL))
        (void)node_paths_close(paths, NULL);
    return -1;
}

static int connect_volume(const NodeVolume *volume, dev_t *ret_device, GError **error)
{
    g_auto(NodePaths) paths = { 0 };
    GError *cause = NULL;

    return restate(connect_paths(volume, &paths, ret_device, &cause), &cause, error);
}

static int find_verified(const NodeVolume *volume, dev_t device, NodePaths *paths, GError **error)
{
    return node_paths_find(volume, device, paths, error) < 0 ? -1 : node_paths_verify(paths, device, error);
}

static int verify(const NodeVolume *volume, dev_t device, GError **error)
{
    g_auto(NodePaths) paths = { 0 };
    GError *cause = NULL;

    return restate(find_verified(volume, device, &paths, &cause), &cause, error);
}

static int rescan(const NodeVolume *volume, dev_t device, GError **error)
{
    g_auto(NodePaths) paths = { 0 };
    GError *cause = NULL;

    if (find_verified(volume, device, &paths, &cause) < 0 || rescan_sessions(&paths, &cause) < 0 ||
        !node_paths_read(&paths, &cause) || paths_grow_map(paths.disks, &cause) < 0)
        return restate(-1, &cause, error);
    return 0;
}

static int disconnect(const NodeVolume *volume, dev_t device, GError **error)
{
    g_auto(NodePaths) paths = { 0 };
    GError *cause = NULL;

    if (node_paths_find(volume, device, &paths, &cause) == 0 && node_paths_close(&paths, &cause) == 0)
        return 0;
    /* With such a context, nothing was ever connected. */
    if (g_error_matches(cause, GRPC_ERROR, GRPC_INVALID_ARGUMENT))
        g_clear_error(&cause);
    return restate(cause ? -1 : 0, &cause, error);
}

const NodeDriver truenas_node_driver = {
    .stages = true,
    .describe = describe,
    .connect = connect_volume,
    .verify = verify,
    .rescan = rescan,
    .disconnect = disconnect,
};
