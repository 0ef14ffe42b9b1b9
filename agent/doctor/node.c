/* The order of the checks, and those of the configuration and the running agent. */
#include "agent/doctor/node.h"

#include "agent/config/config.h"
#include "agent/control_socket.h"
#include "lib/base/text.h"
#include "provisioner/local/sources/luns/lists.h"
#include "provisioner/local/state_dirs.h"

#include <unistd.h>

#define FIX_CONFIG "correct the configuration; `diskwarden check-config` tests a copy"

bool doctor_is_on_node(void)
{
    return text_from_env("MY_NODE_NAME") || access(config_default_path(), F_OK) == 0;
}

static Settings *check_config(Checks *checks, const char *path)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(ConfigSource) source = config_source_read(path, &error);
    g_auto(ConfigReport) report = { 0 };

    if (!source) {
        check_fail(checks, "config", "give the agent's --config, or mount its ConfigMap there", "%s",
                   error->message);
        return NULL;
    }
    Settings *settings = config_parse(source, &report, NULL);

    for (guint i = 0; i < report.errors->len; i++)
        check_fail(checks, "config", FIX_CONFIG, "%s", (char *)report.errors->pdata[i]);
    for (guint i = 0; i < report.warnings->len; i++)
        check_warn(checks, "config", FIX_CONFIG, "%s", (char *)report.warnings->pdata[i]);
    if (settings && settings->classes->len == 0 && settings->csi_drivers->len == 0)
        check_warn(checks, "config", "add one to storageClassMap", "%s has no class, so no disk is offered",
                   path);
    else if (settings)
        check_pass(checks, "config", "%s is valid", path);
    return settings;
}

static void check_volumes(Checks *checks, json_object *volumes)
{
    /* These come about in normal service, or are about entries that never were volumes. */
    static const char *const mild[] = { "retained", "resized", "claim-exists", "unsuitable", NULL };
    unsigned held = 0;

    json_each (volume, volumes) {
        json_object *hold = json_at(volume, "hold");
        const char *reason = json_text(hold, "reason");

        if (!reason)
            continue;
        bool harmless =
            g_strv_contains(mild, reason) ||
            (text_equal(reason, "not-mounted") && !json_at(volume, "pv") && !json_at(volume, "claim"));

        held++;
        check_flag(checks, harmless ? CHECK_WARN : CHECK_FAIL, "volumes",
                   json_text(hold, "remedy") ?: "see `diskwarden list`", "%s is held (%s): %s",
                   json_text(volume, "path") ?: "", reason, json_text(hold, "message") ?: "");
    }
    if (json_length(volumes) == 0)
        check_warn(checks, "volumes",
                   "link a disk into a discovery directory; `diskwarden list --all` shows the host's disks",
                   "this node has no volume");
    else if (held == 0)
        check_pass(checks, "volumes", "%zu, of which none is held", json_length(volumes));
}

static void check_agent(NodeAudit *audit)
{
    g_auto(GStrv) dirs = state_dirs(audit->settings, audit->options->state_dir);
    g_autoptr(json_object) request = json_object_new_object();
    g_autoptr(GError) error = NULL;

    json_set_text(request, "command", "list");
    audit->listing = control_ask((const char *const *)dirs, request, &error);
    if (!audit->listing) {
        check_fail(audit->checks, "agent",
                   error->code == EACCES ? "run this as root"
                   : audit->in_pod
                       ? "read this pod's log; if the agent has a --state-dir, give it here too"
                       : "`systemctl restart diskwarden`, and read `journalctl -u diskwarden`; if "
                         "the agent has a --state-dir, give it here too",
                   "%s", error->message);
        return;
    }
    if (json_text(audit->listing, "unready"))
        check_fail(audit->checks, "agent", "remove that cause, or wait if the agent has only just started",
                   "it runs but is not ready: %s", json_text(audit->listing, "unready"));
    else
        check_pass(audit->checks, "agent", "it runs and is ready");
    if (audit->settings->classes->len > 0 || audit->settings->csi_drivers->len == 0)
        check_volumes(audit->checks, json_at(audit->listing, "volumes"));
}

/* Without the Node's labels, a list that asks for some may well be another node's. */
static GPtrArray *find_wishes(const NodeAudit *audit)
{
    GPtrArray *wishes =
        wishes_for_node(audit->settings, audit->node_name, json_at(audit->node, "metadata", "labels"));

    for (guint i = wishes->len; i-- > 0;)
        if (((Wish *)wishes->pdata[i])->unsure)
            g_ptr_array_remove_index(wishes, i);
    return wishes;
}

int doctor_node(Checks *checks, const NodeAuditOptions *options)
{
    g_autoptr(Settings) settings = check_config(checks, options->config ?: config_default_path());
    NodeAudit audit = { checks, options, settings, text_from_env("KUBERNETES_SERVICE_HOST") != NULL };

    if (!settings)
        return -1;
    check_agent(&audit);
    audit.node_name = g_ascii_strdown(options->node_name ?: json_text(audit.listing, "node") ?: text_from_env("MY_NODE_NAME") ?: g_get_host_name(), -1);
    json_set_text(checks->report, "node", audit.node_name);
    audit_api(&audit);
    audit.wishes = find_wishes(&audit);
    audit_host(&audit);
    audit_iscsi(&audit);
    audit_csi(&audit);
    json_object_put(audit.csi_node);
    g_ptr_array_unref(audit.wishes);
    json_object_put(audit.node);
    json_object_put(audit.listing);
    g_free(audit.node_name);
    return 0;
}
