/* open-iscsi and each TrueNAS are asked directly. The state of a LUN is the running agent's. */
#include "agent/doctor/node.h"

#include "lib/base/text.h"
#include "lib/iscsi/check.h"
#include "lib/iscsi/initiator.h"
#include "lib/iscsi/on_host.h"
#include "provisioner/csi/node/node.h"
#include "provisioner/drivers/truenas/truenas.h"
#include "provisioner/local/sources/luns/lists.h"

#include <string.h>

#define FIX_INITIATOR "install open-iscsi on the host; a pod must be privileged and have hostPID"
#define FIX_ISCSID "run `systemctl enable --now iscsid` on the host"
#define FIX_TRUENAS "read the server's own log; `diskwarden truenas list` repeats the attempt"

static const char *const lun_fixes[LUN_ERROR_COUNT] = {
    [LUN_ERROR_TIMEOUT] = "check the network to the portal, and the target's load",
    [LUN_ERROR_UNREACHABLE] = "check the portal's address, the network and the target's service",
    [LUN_ERROR_NO_TARGET] = "create the target, or correct its name in lunLists",
    [LUN_ERROR_NOT_ALLOWED] = "add this host's initiator name to those that the target admits",
    [LUN_ERROR_CHAP_REFUSED] = "give lunLists the target's CHAP user and secret",
    [LUN_ERROR_NO_SECRET] = "provide the file or variable with the CHAP secret",
    [LUN_ERROR_NO_LUN] = "map the LUN on the target, or correct its number in lunLists",
    [LUN_ERROR_NO_NAA] = "have the target give the LUN an NAA identifier",
    [LUN_ERROR_WRONG_LUN] = "map the right LUN, or correct its NAA in lunLists",
    [LUN_ERROR_REPLACED] = "map the former LUN again, or list the new one under a new name",
    [LUN_ERROR_DUPLICATE] = "list the LUN once",
    [LUN_ERROR_NO_INITIATOR] = FIX_INITIATOR,
    [LUN_ERROR_NO_ISCSID] = FIX_ISCSID,
    [LUN_ERROR_NO_MULTIPATH] = "run multipathd on the host, or give one portal",
    [LUN_ERROR_NO_DEVICE] = "check udev and the kernel log on the host",
    [LUN_ERROR_ENTRY_TAKEN] = "remove the entry that has its name, or rename the LUN",
    [LUN_ERROR_BAD_CONFIG] = "correct lunLists or the back end's config",
    [LUN_ERROR_IN_USE] = "stop the use that the message names",
};

static const char *const truenas_fixes[TRUENAS_ERROR_COUNT] = {
    [TRUENAS_ERROR_UNREACHABLE] = "check httpConnection's host and port, and the network",
    [TRUENAS_ERROR_TIMEOUT] = "check the network and the server's load",
    [TRUENAS_ERROR_CERTIFICATE] = "give httpConnection the server's CA, or pin its certificate",
    [TRUENAS_ERROR_NEEDS_TLS] = "set httpConnection's protocol to https",
    [TRUENAS_ERROR_WRONG_KEY] = "make a new API key on the server, and put it into the config",
    [TRUENAS_ERROR_FORBIDDEN] = "give the key's user the missing role, or allow this host's address",
    [TRUENAS_ERROR_RATE_LIMITED] = "wait a minute",
    [TRUENAS_ERROR_NO_DATASET] = "create or unlock the parent dataset",
    [TRUENAS_ERROR_NO_GROUP] = "correct the ids in targetGroups",
    [TRUENAS_ERROR_POOL_FULL] = "free space in the pool, or ask for a smaller size",
    [TRUENAS_ERROR_SERVICE_OFF] = "start the iSCSI service on the server",
    [TRUENAS_ERROR_BAD_NAME] = "correct the LUN's name in lunLists",
    [TRUENAS_ERROR_BAD_SIZE] = "correct the LUN's size in lunLists",
    [TRUENAS_ERROR_NOT_OURS] = "give the LUN a name that nothing else on the server has",
    [TRUENAS_ERROR_DELETING] = "finish that with `diskwarden truenas delete`",
};

static const char *fix_for(const char *reason)
{
    const char *fix = NULL;

    for (int code = 0; code < LUN_ERROR_COUNT; code++)
        if (text_equal(reason, lun_error_name(code)))
            fix = lun_fixes[code];
    for (int code = 0; g_str_has_prefix(reason, "truenas_") && code < TRUENAS_ERROR_COUNT; code++)
        if (text_equal(reason + strlen("truenas_"), truenas_error_name(code)))
            fix = truenas_fixes[code] ?: FIX_TRUENAS;
    return fix ?: "read the agent's log and the host's kernel log";
}

/* To connect would make systemd start iscsid, so we only look for its socket. */
static int find_iscsid(void *data G_GNUC_UNUSED, GError **error)
{
    g_autofree char *sockets = NULL;

    if (!g_file_get_contents("/proc/thread-self/net/unix", &sockets, NULL, error))
        return -1;
    if (!strstr(sockets, " @ISCSIADM_ABSTRACT_NAMESPACE"))
        return lun_fail(error, LUN_ERROR_NO_ISCSID, "no iscsid listens on the host");
    return 0;
}

static void check_initiator(Checks *checks)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *name = initiator_name(&error);

    if (!name || on_host_network(find_iscsid, NULL, &error) < 0)
        check_fail(checks, "iscsid",
                   g_error_matches(error, LUN_ERROR, LUN_ERROR_NO_ISCSID) ? FIX_ISCSID : FIX_INITIATOR, "%s",
                   error->message);
    else if (libiscsi_load(&error) < 0)
        check_fail(checks, "iscsid", "install libiscsi where the agent runs", "%s", error->message);
    else
        check_pass(checks, "iscsid", "it listens, and the host's initiator name is %s", name);
}

static void check_truenas(Checks *checks, const char *path)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(TruenasConfig) config = truenas_config_load(path, &error);
    TruenasStatus status;

    if (!config) {
        check_fail(checks, "truenas",
                   "correct the back end's config, and provide the files and variables that it names", "%s",
                   error->message);
        return;
    }
    g_autoptr(TruenasClient) client = truenas_client_new(config);

    for (char **warning = config->warnings; *warning; warning++)
        check_warn(checks, "truenas", "change that key in the back end's config", "%s", *warning);
    if (truenas_status(client, &status, &error) < 0) {
        check_fail(checks, "truenas",
                   (error->domain == TRUENAS_ERROR ? truenas_fixes[error->code] : NULL) ?: FIX_TRUENAS,
                   "%s: %s", path, error->message);
        return;
    }
    g_autofree char *available = text_size(status.available);

    if (status.iscsi_running)
        check_pass(checks, "truenas", "%s runs %s, with %s free in %s", config->address, status.release,
                   available, config->parent);
    else
        check_fail(checks, "truenas", truenas_fixes[TRUENAS_ERROR_SERVICE_OFF],
                   "the iSCSI service of %s is off", config->address);
}

static void check_lun(Checks *checks, json_object *lun)
{
    const char *name = json_text(lun, "name") ?: "", *state = json_text(lun, "state") ?: "";
    json_object *problem = json_at(lun, "problem"), *drift = json_at(lun, "drift");

    if (problem)
        check_fail(checks, "lun", fix_for(json_text(problem, "reason") ?: ""), "%s: %s", name,
                   json_text(problem, "message") ?: state);
    else if (text_equal(state, "linked"))
        check_pass(checks, "lun", "%s is linked to %s", name, json_text(lun, "device") ?: "its device");
    else
        check_warn(checks, "lun", "wait for the agent; `diskwarden list` shows more", "%s: %s", name,
                   json_text(lun, "note") ?: state);
    json_each (item, drift)
        check_warn(checks, "lun", "make the config and the server agree", "%s: %s", name,
                   json_as_text(item) ?: "");
}

static bool driver_needs_iscsid(const Settings *settings)
{
    for (guint i = 0; i < settings->csi_drivers->len; i++)
        if (((CsiDriver *)settings->csi_drivers->pdata[i])->driver->checks.needs_iscsid)
            return true;
    return false;
}

void audit_iscsi(const NodeAudit *audit)
{
    json_object *luns = json_at(audit->listing, "luns");
    g_autoptr(GHashTable) asked = g_hash_table_new(g_str_hash, g_str_equal);

    if (audit->wishes->len == 0 && json_length(luns) == 0 && !driver_needs_iscsid(audit->settings)) {
        check_skip(audit->checks, "iscsid", "this node has no LUN");
        return;
    }
    check_initiator(audit->checks);
    for (guint i = 0; i < audit->wishes->len; i++) {
        char *backend = ((Wish *)audit->wishes->pdata[i])->list->backend;

        if (backend && g_hash_table_add(asked, backend))
            check_truenas(audit->checks, backend);
    }
    json_each (lun, luns)
        check_lun(audit->checks, lun);
    if (!audit->listing && audit->wishes->len > 0)
        check_skip(audit->checks, "lun", "only a running agent knows their state");
}
