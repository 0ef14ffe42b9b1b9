/* The flags that say where the agent keeps its state. */
#pragma once

#include <glib.h>

typedef struct {
    char *config; /* the two flags */
    char *state_dir;
} Location;

#define LOCATION_FLAGS(location)                                                                             \
    { "config", 0, 0, G_OPTION_ARG_FILENAME, &(location).config, "The agent's configuration", "DIR|FILE" },  \
    {                                                                                                        \
        "state-dir", 0, 0, G_OPTION_ARG_FILENAME, &(location).state_dir,                                     \
            "The agent's --state-dir, if it has one", "DIR"                                                  \
    }

static inline void location_clear(Location *location)
{
    g_free(location->config);
    g_free(location->state_dir);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Location, location_clear)
