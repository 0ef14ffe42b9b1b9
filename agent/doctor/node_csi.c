/* What the CSI node service needs. Whether it serves a driver is the running agent's word. */
#include "agent/doctor/node.h"

#include "lib/base/text.h"
#include "provisioner/csi/node/mount.h"
#include "provisioner/csi/node/plugins.h"

#include <unistd.h>

#define FIX_DROP_IN                                                                                          \
    "link /usr/share/diskwarden/csi.conf into /etc/systemd/system/diskwarden.service.d, remove any setting " \
    "that makes a mount namespace, then `systemctl daemon-reload` and `systemctl restart diskwarden`"
#define FIX_BIDIRECTIONAL                                                                                    \
    "set mountPropagation: Bidirectional on that volumeMount; on the host, `findmnt -o PROPAGATION` must "   \
    "show its mount as shared"

/* Filesystems grow by an ioctl, which needs no tool. */
static const struct {
    const char *program, *package, *purpose;
    Severity severity;
    bool for_luks;
} tools[] = {
    { "mkfs.ext4", "e2fsprogs", "a new ext4 volume", CHECK_FAIL },
    { "e2fsck", "e2fsprogs", "an ext4 volume that needs a check", CHECK_FAIL },
    { "mkfs.xfs", "xfsprogs", "a new xfs volume", CHECK_WARN },
    { "xfs_db", "xfsprogs", "a new xfs volume", CHECK_WARN },
    { "cryptsetup", "cryptsetup-bin", "an encrypted volume", CHECK_WARN, true },
};

static bool check_kubelet_dir(const NodeAudit *audit)
{
    const char *dir = audit->settings->kubelet_dir;
    g_autofree char *pods = g_build_filename(dir, "pods", NULL);

    if (access(dir, W_OK) < 0) {
        check_fail(audit->checks, "kubelet",
                   errno == EACCES ? "run this as root"
                   : audit->in_pod
                       ? "mount the kubelet's --root-dir at the same path, writable, and name it as "
                         "kubeletDir"
                       : "set kubeletDir to the kubelet's --root-dir",
                   "%s: %s", dir, g_strerror(errno));
        return false;
    }
    if (access(pods, F_OK) < 0)
        check_fail(audit->checks, "kubelet",
                   "set kubeletDir to the kubelet's --root-dir, or start the kubelet",
                   "no kubelet has used %s: it has no directory `pods`", dir);
    else
        check_pass(audit->checks, "kubelet", "%s is a kubelet's directory", dir);
    return true;
}

/* On a host we are outside the agent's unit, so only the agent can tell. */
static void check_mounts(const NodeAudit *audit)
{
    const char *dir = audit->settings->kubelet_dir;
    bool served = false, confined = false;

    json_each (row, json_at(audit->listing, "csiDrivers")) {
        confined |= json_flag(row, "mountsPrivate");
        served |= text_equal(json_text(row, "state"), "offered") ||
                  text_equal(json_text(row, "state"), "registered");
    }
    if (confined || (audit->in_pod && mount_check_propagation(dir, NULL) < 0))
        check_fail(audit->checks, "csi-mounts", audit->in_pod ? FIX_BIDIRECTIONAL : FIX_DROP_IN,
                   "the kubelet would not see what the agent mounts under %s", dir);
    else if (served || audit->in_pod)
        check_pass(audit->checks, "csi-mounts", "the agent's mounts under %s reach the kubelet", dir);
    else
        check_skip(audit->checks, "csi-mounts", "only an agent that serves a driver knows where they reach");
}

static bool has_program(const char *name)
{
    g_autofree char *path = g_strconcat(g_getenv("PATH") ?: "", ":/usr/sbin:/sbin:/usr/bin:/bin", NULL);
    g_auto(GStrv) dirs = g_strsplit(path, ":", -1);

    for (char **dir = dirs; *dir; dir++) {
        g_autofree char *program = g_build_filename(*dir, name, NULL);

        if (**dir && access(program, X_OK) == 0)
            return true;
    }
    return false;
}

static void check_tools(const NodeAudit *audit)
{
    bool encrypts = false, complete = true;

    for (guint i = 0; i < audit->settings->csi_drivers->len; i++)
        encrypts |= ((CsiDriver *)audit->settings->csi_drivers->pdata[i])->driver->node->mapper_name != NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(tools); i++) {
        if ((tools[i].for_luks && !encrypts) || has_program(tools[i].program))
            continue;
        g_autofree char *fix = g_strdup_printf("install %s where the agent runs", tools[i].package);

        check_flag(audit->checks, tools[i].severity, "csi-tools", fix,
                   "there is no %s, so %s cannot be mounted", tools[i].program, tools[i].purpose);
        complete = false;
    }
    if (complete)
        check_pass(audit->checks, "csi-tools", "those for %s are there",
                   encrypts ? "ext4, xfs and LUKS" : "ext4 and xfs");
    /* Few use it. */
    if (!has_program("mkfs.btrfs"))
        check_skip(audit->checks, "csi-tools", "there is no mkfs.btrfs, which only a class for btrfs needs");
}

/* The kubelet refuses a driver whose topology contradicts a label. */
static bool check_labels(const NodeAudit *audit, const CsiDriver *driver, json_object *topology)
{
    bool agree = true;

    if (!topology)
        return true;
    json_object_object_foreach (topology, key, value) {
        const char *label = json_text(audit->node, "metadata", "labels", key);

        if (!label || text_equal(label, json_as_text(value)))
            continue;
        check_fail(audit->checks, "csi-identity", "correct or remove that label of the Node",
                   "%s reports %s=%s, but the Node has the value %s", driver->name, key, json_as_text(value),
                   label);
        agree = false;
    }
    return agree;
}

/* Returns the node's id, or NULL. */
static char *check_identity(const NodeAudit *audit, const CsiDriver *driver)
{
    g_autoptr(GError) error = NULL;
    NodeInfo info = { 0 };

    if (driver->driver->node->describe(audit->node_name, audit->node, &info, &error) < 0) {
        /* One DaemonSet may well serve machines of several kinds. */
        bool elsewhere = g_error_matches(error, GRPC_ERROR, GRPC_FAILED_PRECONDITION);

        check_flag(audit->checks, elsewhere ? CHECK_WARN : CHECK_FAIL, "csi-identity",
                   elsewhere ? "do as the message says, unless this node is not meant to have such volumes"
                             : "do as the message says, and let the agent read its Node",
                   "%s cannot serve this node: %s", driver->name, error->message);
        return NULL;
    }
    if (check_labels(audit, driver, info.topology))
        check_pass(audit->checks, "csi-identity", "to %s this node is %s", driver->name, info.id);
    json_object_put(info.topology);
    return info.id;
}

/* An agent has no socket until it knows the node's id. Returns whether the name is free or ours. */
static bool check_old_driver(const NodeAudit *audit, const CsiDriver *driver, json_object *row)
{
    g_autofree char *path = csi_driver_registration(audit->settings->kubelet_dir, driver->name);

    if (json_text(row, "nodeId") || !csi_socket_answers(path))
        return true;
    check_fail(audit->checks, "old-driver",
               "remove the old driver's pod from this node; its mounts stay, and the agent then takes over",
               "another program holds the name %s, at %s", driver->name, path);
    return false;
}

static void check_registration(const NodeAudit *audit, const CsiDriver *driver, json_object *row,
                               const char *id)
{
    const char *known =
        json_text(json_find(json_at(audit->csi_node, "spec", "drivers"), driver->name, "name"), "nodeID");

    if (!text_equal(json_text(row, "state"), "registered"))
        check_fail(audit->checks, "registration",
                   "remove that cause; if the kubelet does not call, check kubeletDir and read its log",
                   "%s is not registered: %s", driver->name,
                   json_text(row, "problem") ?: "no running agent serves it");
    else if (!audit->csi_node)
        check_pass(audit->checks, "registration", "the kubelet has accepted %s; its CSINode was not read",
                   driver->name);
    else if (!text_equal(known, id))
        check_fail(audit->checks, "registration", "restart the agent, so that it registers again",
                   "CSINode %s has %s for %s, not the id %s", audit->node_name, known ?: "no entry",
                   driver->name, id);
    else
        check_pass(audit->checks, "registration", "%s is in CSINode %s", driver->name, audit->node_name);
}

void audit_csi(const NodeAudit *audit)
{
    if (audit->settings->csi_drivers->len == 0)
        return;
    if (check_kubelet_dir(audit))
        check_mounts(audit);
    check_tools(audit);
    for (guint i = 0; i < audit->settings->csi_drivers->len; i++) {
        const CsiDriver *driver = audit->settings->csi_drivers->pdata[i];
        json_object *row = json_find(json_at(audit->listing, "csiDrivers"), driver->name, "name");
        g_autofree char *id = check_identity(audit, driver);

        if (check_old_driver(audit, driver, row) && id)
            check_registration(audit, driver, row, id);
        json_each (volume, json_at(row, "volumes"))
            if (json_text(volume, "trouble"))
                check_fail(audit->checks, "csi-volume",
                           "read the kernel's log and check the server, then delete the pods that use it",
                           "%s: %s", json_text(volume, "handle") ?: "", json_text(volume, "trouble"));
    }
}
