/* How a command finds the agent's state directories, and through them the agent. */
#pragma once

#include "provisioner/local/settings.h"

typedef struct {
    const char *config; /* the two flags */
    const char *state_dir;
    Settings *settings; /* NULL if --state-dir made it needless */
    char **dirs;
} AgentClient;

/* clang-format off */
#define AGENT_CLIENT_FLAGS(client) \
    { "config", "DIR|FILE", flag_text, &(client).config, "The agent's configuration" }, \
    { "state-dir", "DIR", flag_text, &(client).state_dir, "The agent's --state-dir, if it has one" }
/* clang-format on */

/* Fills in `dirs`. */
int agent_client_locate(AgentClient *client, GError **error);
/* The same where no agent need be set up: with no flag and no default configuration, `dirs` are the likely
 * ones for the entry. One that cannot be read may hide an agent, and is an error. */
int agent_client_locate_optional(AgentClient *client, const char *entry, GError **error);
/* Fills in `settings`, which are read once. */
int agent_client_load_settings(AgentClient *client, GError **error);

/* Sends the running agent a command; `request` (may be NULL) has its arguments. An agent that answers EAGAIN
 * is asked again for `patience_usec`. Fails with ENOTCONN if none runs. */
json_object *agent_client_ask(const AgentClient *client, const char *command, json_object *request,
                              gint64 patience_usec, GError **error);

void agent_client_clear(AgentClient *client);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(AgentClient, agent_client_clear)
