#include "agent/commands/wipe_check.h"

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/block/sysfs.h"
#include "provisioner/csi/node/node.h"
#include "provisioner/local/provisioner.h"

#define PATIENCE (15 * G_TIME_SPAN_SECOND)
#define PAUSE_MS 50
/* Where the systemd unit looks. */
#define HOST_KUBECONFIG "/etc/diskwarden/kubeconfig"

/* A Block volume that is staged, with no pod yet, holds no claim on its disk. */
static int refuse_csi(json_object *listing, const Probe *probe, GError **error)
{
    g_autoptr(BlockDevice) disk = block_device_disk_of(probe->devno);

    json_each (driver, disk ? json_at(listing, "csiDrivers") : NULL) {
        json_each (volume, json_at(driver, "volumes")) {
            /* guard: wipe-not-csi */
            if (text_equal(json_text(volume, "device"), disk->node))
                return dw_fail(error, EBUSY, "it holds the CSI volume %s; delete its claim",
                               json_text(volume, "handle") ?: "?");
        }
    }
    return 0;
}

/* Fails with ENOTCONN if none runs. */
static int ask_agent(const AgentClient *agent, const Probe *probe, WipeVerdict *verdict, GError **error)
{
    g_autoptr(json_object) request = json_object_new_object();

    json_set(request, "identity", identity_to_json(probe->identity));
    json_set_flag(request, "lun", probe->lun);
    g_autoptr(json_object) answer = agent_client_ask(agent, "erasure", request, PATIENCE, error);

    if (!answer)
        return -1;
    g_autoptr(json_object) listing = agent_client_ask(agent, "list", NULL, 0, error);

    verdict->basis = "running, and has no PV on it";
    text_set(&verdict->claim, json_text(answer, "claim"));
    return listing ? refuse_csi(listing, probe, error) : -1;
}

typedef struct {
    bool done;
    WipeVerdict *verdict;
    GError **error;
} PendingVerdict;

static void on_verdict(const char *claim, const GError *error, void *data)
{
    PendingVerdict *pending = data;

    pending->done = true;
    text_set(&pending->verdict->claim, claim);
    if (error)
        g_propagate_error(pending->error, g_error_copy(error));
}

static gboolean on_pause_over(void *over)
{
    *(bool *)over = true;
    return G_SOURCE_REMOVE;
}

static void run_until(const bool *done)
{
    while (!*done)
        g_main_context_iteration(NULL, TRUE);
}

/* It ends: each request to the API server and each look at a disk has a deadline. */
static int ask_provisioner(Provisioner *provisioner, const Probe *probe, WipeVerdict *verdict, GError **error)
{
    for (;;) {
        PendingVerdict pending = { false, verdict, error };
        bool paused = false;

        provisioner_check_erasure(provisioner, probe->identity, probe->lun, on_verdict, &pending);
        run_until(&pending.done);
        if (!g_error_matches(*error, DW_ERROR, EAGAIN))
            return *error ? -1 : 0;
        g_clear_error(error);
        g_timeout_add(PAUSE_MS, on_pause_over, &paused);
        run_until(&paused);
    }
}

/* *ret_client stays NULL on a machine that shows no sign of being in a cluster. */
static int find_cluster(const WipeOptions *options, KubeClient **ret_client, GError **error)
{
    const char *kubeconfig = options->kubeconfig;

    if (!kubeconfig || !*kubeconfig)
        kubeconfig = g_file_test(HOST_KUBECONFIG, G_FILE_TEST_EXISTS) ? HOST_KUBECONFIG : NULL;
    if (options->standalone || (!kubeconfig && !g_getenv("KUBERNETES_SERVICE_HOST")))
        return 0;
    *ret_client = kube_client_new(kubeconfig, error);
    return *ret_client ? 0 : -1;
}

/* The agent's own check, by a provisioner that only looks. */
static int look_alone(const WipeOptions *options, KubeClient *client, const Probe *probe,
                      WipeVerdict *verdict, GError **error)
{
    g_autoptr(Settings) settings =
        options->agent.settings ? settings_ref(options->agent.settings) : settings_new();
    g_autoptr(json_object) listing = json_object_new_object();
    g_autofree char *node = g_ascii_strdown(options->node_name ?: g_get_host_name(), -1);
    const ProvisionerOptions look = {
        .client = client,
        .read_only = true,
        .node_name = node,
        .state_dir = options->agent.state_dir,
        .state_dirs = options->agent.settings ? NULL : options->agent.dirs,
    };
    Provisioner *provisioner = provisioner_new(&look, settings, error);

    if (!provisioner)
        return -1;
    int result = ask_provisioner(provisioner, probe, verdict, error);

    provisioner_close(provisioner);
    verdict->basis = client ? "none found, but the cluster has no PV on it"
                     : *options->agent.dirs
                         ? "none found, and its records have no PV on it"
                         : "none found, nor its records or cluster, so nothing tells whether it is a PV";
    csi_node_describe_records(settings, listing);
    return result < 0 ? -1 : refuse_csi(listing, probe, error);
}

static int check_alone(const WipeOptions *options, const Probe *probe, WipeVerdict *verdict, GError **error)
{
    KubeClient *client = NULL;

    log_configure(LOG_LEVEL_ERROR, false);
    bool connected = find_cluster(options, &client, error) == 0;
    int result = connected ? look_alone(options, client, probe, verdict, error) : -1;

    log_configure(LOG_LEVEL_INFO, false);
    g_clear_pointer(&client, kube_client_free);
    if (!connected || g_error_matches(*error, DW_ERROR, EHOSTUNREACH))
        g_prefix_error(error,
                       "no agent runs and the cluster cannot be asked (see --kubeconfig and --node-name, or "
                       "give --standalone if this machine has left it): ");
    return result;
}

int wipe_check(const WipeOptions *options, const Probe *probe, WipeVerdict *verdict, GError **error)
{
    g_autoptr(GError) failure = NULL;

    if (ask_agent(&options->agent, probe, verdict, &failure) == 0)
        return 0;
    if (g_error_matches(failure, DW_ERROR, ENOTCONN)) {
        g_clear_error(&failure);
        if (check_alone(options, probe, verdict, &failure) == 0)
            return 0;
    }
    return dw_fail(error, EBUSY, "%s is not erased: %s", probe->device, failure->message);
}

void wipe_verdict_clear(WipeVerdict *verdict)
{
    g_free(verdict->claim);
}
