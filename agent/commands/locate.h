/* How a command finds the agent's state directories, and through them the agent. */
#pragma once

#include "provisioner/local/settings.h"

typedef struct {
    char *config; /* the two flags */
    char *state_dir;
    Settings *settings; /* NULL if --state-dir made it needless */
    char **dirs;
} Location;

#define LOCATION_FLAGS(location)                                                                             \
    { "config", 0, 0, G_OPTION_ARG_FILENAME, &(location).config, "The agent's configuration", "DIR|FILE" },  \
    {                                                                                                        \
        "state-dir", 0, 0, G_OPTION_ARG_FILENAME, &(location).state_dir,                                     \
            "The agent's --state-dir, if it has one", "DIR"                                                  \
    }

/* Fills in `dirs`. Returns 0, or EXIT_USAGE after saying why. */
int location_resolve(Location *location);
/* The same where no agent need be set up: with no flag and no default configuration, `dirs` are the likely
 * ones for the entry. One that cannot be read may hide an agent, and is an error. */
int location_resolve_optional(Location *location, const char *entry);
/* The same for `settings`, which are read once. */
int location_load_settings(Location *location);

/* Sends the running agent a command that has no arguments. Fails with ENOTCONN if none runs. */
json_object *location_ask(const Location *location, const char *command, GError **error);

void location_clear(Location *location);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Location, location_clear)
