#include "lib/kube/plugin.h"

#include "lib/base/child.h"
#include "lib/base/text.h"

#define MAX_OUTPUT ((size_t)1024 * 1024)
#define POLL_MS 10

struct KubePlugin {
    const KubeExec *exec;
    KubePluginDone done;
    void *data;
    Child *child;
    guint timer;
};

static json_object *describe_request(const KubeConfig *config)
{
    json_object *request = json_object_new_object();
    json_object *spec = json_child(request, "spec");

    json_set_text(request, "apiVersion", config->exec.api_version);
    json_set_text(request, "kind", "ExecCredential");
    json_set_flag(spec, "interactive", false);
    if (!config->exec.wants_cluster)
        return request;
    json_object *cluster = json_child(spec, "cluster");

    json_set_text(cluster, "server", config->server);
    json_set_text(cluster, "tls-server-name", config->server_name);
    json_set_text(cluster, "proxy-url", config->proxy);
    json_set(cluster, "config", json_object_get(config->exec_config));
    if (config->insecure)
        json_set_flag(cluster, "insecure-skip-tls-verify", true);
    if (config->authority.bytes) {
        g_autofree char *encoded = g_base64_encode(g_bytes_get_data(config->authority.bytes, NULL),
                                                   g_bytes_get_size(config->authority.bytes));

        json_set_text(cluster, "certificate-authority-data", encoded);
    }
    return request;
}

static const char *filled(json_object *status, const char *key)
{
    const char *text = json_text(status, key);

    return text && *text ? text : NULL;
}

static int read_credential(json_object *reply, const char *api_version, KubeCredential *ret_credential,
                           GError **error)
{
    json_object *status = json_at(reply, "status");
    const char *expiry = filled(status, "expirationTimestamp");
    g_autoptr(GDateTime) time = expiry ? g_date_time_new_from_iso8601(expiry, NULL) : NULL;
    KubeCredential credential = {
        .token = filled(status, "token"),
        .certificate = filled(status, "clientCertificateData"),
        .key = filled(status, "clientKeyData"),
        .expires = time ? MAX(g_date_time_to_unix(time), 1) * G_USEC_PER_SEC : 0,
    };

    if (!text_equal(json_text(reply, "kind"), "ExecCredential") ||
        !text_equal(json_text(reply, "apiVersion"), api_version))
        return dw_fail(error, EBADMSG, "its output is not an ExecCredential of %s", api_version);
    if (!credential.certificate != !credential.key || (!credential.token && !credential.certificate))
        return dw_fail(error, EBADMSG, "it gave neither a token nor a certificate with its key");
    if (expiry && !time)
        return dw_fail(error, EBADMSG, "its expirationTimestamp is not an RFC 3339 time");
    *ret_credential = credential;
    return 0;
}

static gboolean on_tick(void *data)
{
    KubePlugin *plugin = data, ended = *plugin;
    g_autoptr(GError) error = NULL;
    const GString *output = NULL;
    KubeCredential credential;
    int outcome = child_poll(plugin->child, &output, &error);

    if (outcome == 0)
        return G_SOURCE_CONTINUE;
    g_autoptr(json_object) reply = outcome > 0 ? json_parse(output->str, output->len, &error) : NULL;

    if (reply)
        (void)read_credential(reply, plugin->exec->api_version, &credential, &error);
    g_prefix_error(&error, "exec plugin %s: ", plugin->exec->argv[0]);
    kube_plugin_cancel(plugin);
    ended.done(error ? NULL : &credential, error, ended.data);
    return G_SOURCE_REMOVE;
}

KubePlugin *kube_plugin_start(const KubeConfig *config, unsigned deadline_ms, KubePluginDone done, void *data,
                              GError **error)
{
    const KubeExec *exec = &config->exec;
    g_autoptr(json_object) request = describe_request(config);
    g_autoptr(GError) failure = NULL;
    g_auto(GStrv) env = g_get_environ();

    for (char **pair = exec->env; *pair; pair += 2)
        env = g_environ_setenv(env, pair[0], pair[1], TRUE);
    env = g_environ_setenv(env, "KUBERNETES_EXEC_INFO", json_format(request), TRUE);
    ChildOptions options = { (const char *const *)exec->argv, (const char *const *)env, NULL, deadline_ms };
    Child *child = child_start(&options, MAX_OUTPUT, &failure);

    if (!child) {
        dw_fail(error, ENOEXEC, "exec plugin %s: %s%s%s", exec->argv[0], failure->message,
                exec->install_hint ? ": " : "", exec->install_hint ?: "");
        return NULL;
    }
    KubePlugin *plugin = g_new(KubePlugin, 1);

    *plugin = (KubePlugin){ exec, done, data, child, g_timeout_add(POLL_MS, on_tick, plugin) };
    return plugin;
}

void kube_plugin_cancel(KubePlugin *plugin)
{
    if (!plugin)
        return;
    (void)g_source_remove(plugin->timer);
    child_free(plugin->child);
    g_free(plugin);
}
