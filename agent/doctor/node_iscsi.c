/* open-iscsi and each storage server are asked directly. The state of a LUN is the running agent's. */
#include "agent/doctor/node.h"

#include "lib/base/text.h"
#include "lib/iscsi/check.h"
#include "lib/iscsi/initiator.h"
#include "lib/iscsi/on_host.h"
#include "provisioner/csi/node/plugins.h"
#include "provisioner/drivers/lun_server.h"
#include "provisioner/local/sources/luns/lists.h"

#include <string.h>

#define FIX_INITIATOR "install open-iscsi on the host; a pod must be privileged and have hostPID"
#define FIX_ISCSID "run `systemctl enable --now iscsid` on the host"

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

static const char *fix_for(const char *reason)
{
    for (int code = 0; code < LUN_ERROR_COUNT; code++)
        if (lun_fixes[code] && text_equal(reason, lun_error_name(code)))
            return lun_fixes[code];
    return lun_server_ops()->fix(reason) ?: "read the agent's log and the host's kernel log";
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

void audit_iscsi(const NodeAudit *audit)
{
    json_object *luns = json_at(audit->listing, "luns");
    g_autoptr(GHashTable) asked = g_hash_table_new(g_str_hash, g_str_equal);
    bool needed = audit->desired_luns->len > 0 || json_length(luns) > 0;

    for (guint i = 0; i < audit->settings->csi_drivers->len; i++)
        needed |= ((CsiDriver *)audit->settings->csi_drivers->pdata[i])->driver->checks.needs_iscsid;
    if (!needed) {
        check_skip(audit->checks, "iscsid", "this node has no LUN");
        return;
    }
    check_initiator(audit->checks);
    for (guint i = 0; i < audit->desired_luns->len; i++) {
        char *backend = ((DesiredLun *)audit->desired_luns->pdata[i])->list->backend;

        if (backend && g_hash_table_add(asked, backend))
            lun_server_ops()->audit(audit->checks, backend);
    }
    json_each (lun, luns)
        check_lun(audit->checks, lun);
    if (!audit->listing && audit->desired_luns->len > 0)
        check_skip(audit->checks, "lun", "only a running agent knows their state");
}
