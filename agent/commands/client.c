#include "agent/commands/client.h"

#include "agent/config/config.h"
#include "agent/control_socket.h"
#include "lib/base/knock.h"
#include "provisioner/local/state_dirs.h"

#include <unistd.h>

#define PAUSE (50 * G_TIME_SPAN_MILLISECOND)

int agent_client_load_settings(AgentClient *client, GError **error)
{
    if (!client->settings)
        client->settings = config_load(client->config ?: config_default_path(), error);
    return client->settings ? 0 : -1;
}

int agent_client_locate(AgentClient *client, GError **error)
{
    /* A mistyped path must not pass for a node with no history. */
    if (client->state_dir && knock(client->state_dir, KNOCK_READ, KNOCK_BRIEF_MS) &&
        access(client->state_dir, F_OK) < 0 && errno == ENOENT)
        return dw_fail(error, ENOENT, "--state-dir: \"%s\" does not exist", client->state_dir);
    if (!client->state_dir && agent_client_load_settings(client, error) < 0)
        return -1;
    client->dirs = state_dirs_with_sockets(client->settings, client->state_dir);
    return 0;
}

int agent_client_locate_optional(AgentClient *client, const char *entry, GError **error)
{
    if (!client->state_dir && !client->config && access(config_default_path(), F_OK) < 0 && errno == ENOENT) {
        client->dirs = state_dirs_likely(entry);
        return 0;
    }
    if (agent_client_locate(client, error) == 0)
        return 0;
    if (!client->state_dir)
        g_prefix_error(error, "cannot look for a running agent without --state-dir: ");
    return -1;
}

json_object *agent_client_ask(const AgentClient *client, const char *command, json_object *request,
                              gint64 patience_usec, GError **error)
{
    g_autoptr(json_object) message = request ? json_copy(request) : json_object_new_object();

    json_set_text(message, "command", command);
    for (gint64 deadline = 0;; g_usleep(PAUSE)) {
        json_object *answer = control_ask((const char *const *)client->dirs, message, error);

        deadline = deadline ?: g_get_monotonic_time() + patience_usec;
        if (answer || (*error)->code != EAGAIN || g_get_monotonic_time() >= deadline)
            return answer;
        g_clear_error(error);
    }
}

void agent_client_clear(AgentClient *client)
{
    g_clear_pointer(&client->settings, settings_unref);
    g_strfreev(client->dirs);
}
