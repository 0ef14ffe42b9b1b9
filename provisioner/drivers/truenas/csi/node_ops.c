/* The node's side of a TrueNAS volume: logins through the host's open-iscsi. */
#include "provisioner/drivers/truenas/csi/context.h"

#include "lib/iscsi/initiator.h"
#include "provisioner/transports/iscsi/paths.h"

#include <string.h>

/* How long writes wait for a NAS that is away: enough for its reboot. */
#define RECOVERY_S 300
#define MAX_NODE_ID 256
#define CLAIM_PREFIX "pvc-"

/* Passes the result on, and gives its error a status. After any other code the kubelet would take it that
 * nothing was done, and not ask to unstage. */
static int restate(int result, GError **error)
{
    GError *cause = error ? *error : NULL;

    if (cause && cause->domain != GRPC_ERROR) {
        bool refused = g_error_matches(cause, LUN_ERROR, LUN_ERROR_IN_USE) ||
                       g_error_matches(cause, LUN_ERROR, LUN_ERROR_WRONG_LUN) ||
                       g_error_matches(cause, LUN_ERROR, LUN_ERROR_REPLACED);

        cause->domain = GRPC_ERROR;
        cause->code = refused ? GRPC_FAILED_PRECONDITION : GRPC_UNAVAILABLE;
    }
    return result;
}

/* With the initiator's name in the id, the controller can tell this node's logins from another's. */
static int describe(const char *node_name, json_object *node G_GNUC_UNUSED, NodeInfo *ret_info,
                    GError **error)
{
    g_autoptr(GError) cause = NULL;
    g_autofree char *initiator = initiator_name(&cause);

    if (!initiator) {
        bool missing = g_error_matches(cause, LUN_ERROR, LUN_ERROR_NO_INITIATOR);

        return grpc_fail(error, missing ? GRPC_FAILED_PRECONDITION : GRPC_UNAVAILABLE, "%s", cause->message);
    }
    /* The end of an earlier pod may have killed its iscsiadm. */
    initiator_clear_stale_lock();
    char *id = g_strconcat(node_name, "/", initiator, NULL);

    if (strlen(id) > MAX_NODE_ID)
        id[strlen(node_name)] = '\0';
    *ret_info = (NodeInfo){ .id = id };
    return 0;
}

static int connect_volume(const NodeVolume *volume, dev_t *ret_device, GError **error)
{
    g_autofree char *settings = node_record_lines(volume->secrets, volume->context, error);
    g_auto(IscsiLun) lun = { 0 };

    if (!settings || lun_address_parse(volume, &lun, error) < 0)
        return -1;
    g_autoptr(GPtrArray) portals = iscsi_portals_new(lun.portals);
    const IscsiAttachOptions options = { portals, RECOVERY_S, .settings = *settings ? settings : NULL };

    return restate(iscsi_attach(&lun, &options, ret_device, error), error);
}

/* Only a handle with a claim's UID in it is sure to be in no other target's name. */
static bool is_named_after(const char *target, const char *handle)
{
    return target && g_str_has_prefix(handle, CLAIM_PREFIX) &&
           g_uuid_string_is_valid(handle + strlen(CLAIM_PREFIX)) && strstr(target, handle);
}

/* A volume that democratic-csi staged has no context, and is found by its device or else its handle. The LUN
 * has no target if that leads nowhere. */
static int find_lun(const NodeVolume *volume, dev_t device, IscsiLun *lun, GError **error)
{
    g_auto(LunPaths) host = { 0 };

    if (volume->context && json_object_object_length(volume->context) > 0)
        return lun_address_parse(volume, lun, error);
    if (paths_read(&host, error) < 0)
        return -1;
    for (guint i = 0; !lun->target && i < host.all_disks->len; i++) {
        const ScsiDisk *disk = host.all_disks->pdata[i];
        const Session *session = sessions_by_id(host.sessions, disk->session);

        if (session &&
            (device ? path_leads_to(disk, device) : is_named_after(session->target, volume->handle)))
            *lun = (IscsiLun){ .target = g_strdup(session->target), .number = disk->number };
    }
    return 0;
}

static int verify(const NodeVolume *volume, dev_t device, GError **error)
{
    g_auto(IscsiLun) lun = { 0 };

    return restate(find_lun(volume, device, &lun, error) < 0 ? -1 : iscsi_verify(&lun, device, error), error);
}

static int rescan(const NodeVolume *volume, dev_t device, GError **error)
{
    g_auto(IscsiLun) lun = { 0 };

    return restate(find_lun(volume, device, &lun, error) < 0 ? -1 : iscsi_rescan(&lun, device, error), error);
}

static int disconnect(const NodeVolume *volume, dev_t device, GError **error)
{
    g_auto(IscsiLun) lun = { 0 };
    g_autoptr(GError) cause = NULL;

    if (find_lun(volume, device, &lun, &cause) == 0)
        return lun.target ? restate(iscsi_detach(&lun, NULL, NULL, error), error) : 0;
    /* With such a context, nothing was ever connected. */
    if (g_error_matches(cause, GRPC_ERROR, GRPC_INVALID_ARGUMENT))
        return 0;
    g_propagate_error(error, g_steal_pointer(&cause));
    return restate(-1, error);
}

const NodeOps truenas_node_ops = {
    .stages = true,
    .for_any_node = true,
    .describe = describe,
    .connect = connect_volume,
    .verify = verify,
    .rescan = rescan,
    .disconnect = disconnect,
    .tune = context_tune,
    .mount_flags = context_mount_flags,
    .check_options = context_check_options,
};
