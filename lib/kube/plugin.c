#include "lib/kube/plugin.h"

#include "lib/base/text.h"

#include <glib-unix.h>
#include <signal.h>
#include <unistd.h>

#define MAX_OUTPUT (1024 * 1024)

struct KubePlugin {
    const KubeExec *exec;
    KubePluginDone done;
    void *data;
    GPid pid; /* 0 once reaped */
    int output_fd;
    GString *output;
    guint reader;
    guint reaper;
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

/* Takes over `failure`; without one, the output decides. */
static void conclude(KubePlugin *plugin, GError *failure)
{
    g_autoptr(GError) error = failure;
    g_autoptr(json_object) reply =
        error ? NULL : json_parse(plugin->output->str, plugin->output->len, &error);
    KubePluginDone done = plugin->done;
    void *data = plugin->data;
    KubeCredential credential;

    if (reply)
        (void)read_credential(reply, plugin->exec->api_version, &credential, &error);
    g_prefix_error(&error, "exec plugin %s: ", plugin->exec->argv[0]);
    kube_plugin_cancel(plugin);
    done(error ? NULL : &credential, error, data);
}

/* Returns 1 at the end of the output, and 0 if more may come. */
static int read_output(KubePlugin *plugin, GError **error)
{
    char buffer[4096];
    ssize_t length;

    while ((length = read(plugin->output_fd, buffer, sizeof buffer)) > 0) {
        g_string_append_len(plugin->output, buffer, length);
        if (plugin->output->len > MAX_OUTPUT)
            return dw_fail(error, EMSGSIZE, "it wrote more than %d bytes", MAX_OUTPUT);
    }
    if (length < 0 && errno != EAGAIN && errno != EINTR)
        return dw_fail_errno(error, errno, "cannot read its output");
    return length == 0;
}

static gboolean on_output(int fd G_GNUC_UNUSED, GIOCondition condition G_GNUC_UNUSED, void *data)
{
    KubePlugin *plugin = data;
    GError *error = NULL;

    if (read_output(plugin, &error) == 0)
        return G_SOURCE_CONTINUE;
    plugin->reader = 0;
    if (error)
        conclude(plugin, error);
    return G_SOURCE_REMOVE;
}

/* The exit ends the run, not the end of the output, which a daemon that the plugin started may keep open. */
static void on_exited(GPid pid G_GNUC_UNUSED, int status, void *data)
{
    KubePlugin *plugin = data;
    GError *error = NULL;

    plugin->pid = 0;
    plugin->reaper = 0;
    if (g_spawn_check_wait_status(status, &error))
        (void)read_output(plugin, &error);
    conclude(plugin, error);
}

static gboolean on_deadline(void *data)
{
    KubePlugin *plugin = data;

    plugin->timer = 0;
    conclude(plugin, g_error_new_literal(DW_ERROR, ETIMEDOUT, "it did not finish in time"));
    return G_SOURCE_REMOVE;
}

/* A group of its own lets us end a script together with the commands that it runs. */
static void prepare_child(void *unused G_GNUC_UNUSED)
{
    sigset_t none;

    (void)setsid();
    (void)sigemptyset(&none);
    (void)sigprocmask(SIG_SETMASK, &none, NULL);
}

KubePlugin *kube_plugin_start(const KubeConfig *config, unsigned deadline_ms, KubePluginDone done, void *data,
                              GError **error)
{
    const KubeExec *exec = &config->exec;
    g_autoptr(json_object) request = describe_request(config);
    g_autofree KubePlugin *plugin = g_new(KubePlugin, 1);
    g_autoptr(GError) failure = NULL;
    g_auto(GStrv) env = g_get_environ();

    *plugin = (KubePlugin){ .exec = exec, .done = done, .data = data };
    for (char **pair = exec->env; *pair; pair += 2)
        env = g_environ_setenv(env, pair[0], pair[1], TRUE);
    env = g_environ_setenv(env, "KUBERNETES_EXEC_INFO", json_format(request), TRUE);
    if (!g_spawn_async_with_pipes(
            NULL, exec->argv, env, G_SPAWN_SEARCH_PATH | G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_CLOEXEC_PIPES,
            prepare_child, NULL, &plugin->pid, NULL, &plugin->output_fd, NULL, &failure)) {
        dw_fail(error, ENOEXEC, "exec plugin %s: %s%s%s", exec->argv[0], failure->message,
                exec->install_hint ? ": " : "", exec->install_hint ? exec->install_hint : "");
        return NULL;
    }
    (void)g_unix_set_fd_nonblocking(plugin->output_fd, TRUE, NULL);
    plugin->output = g_string_new(NULL);
    plugin->reader = g_unix_fd_add(plugin->output_fd, G_IO_IN | G_IO_HUP, on_output, plugin);
    plugin->reaper = g_child_watch_add(plugin->pid, on_exited, plugin);
    plugin->timer = g_timeout_add(deadline_ms, on_deadline, plugin);
    return g_steal_pointer(&plugin);
}

static void on_killed(GPid pid, int status G_GNUC_UNUSED, void *unused G_GNUC_UNUSED)
{
    g_spawn_close_pid(pid);
}

void kube_plugin_cancel(KubePlugin *plugin)
{
    if (!plugin)
        return;
    g_clear_handle_id(&plugin->reader, g_source_remove);
    g_clear_handle_id(&plugin->timer, g_source_remove);
    if (plugin->pid) {
        (void)kill(-plugin->pid, SIGKILL);
        /* The watch stays, to reap it. */
        g_source_set_callback(g_main_context_find_source_by_id(NULL, plugin->reaper),
                              G_SOURCE_FUNC(on_killed), NULL, NULL);
    }
    dw_close(&plugin->output_fd);
    g_string_free(plugin->output, TRUE);
    g_free(plugin);
}
