/* Follows the configuration while the agent runs. */
#pragma once

#include "provisioner/local/settings.h"

typedef struct ConfigReloader ConfigReloader;

/* Called on the main loop with the new settings (borrowed), or with NULL when a changed config was refused.
 * The reloader has logged the error and any warnings. */
typedef void (*ConfigReloaded)(Settings *settings, void *data);

/* Loads the config into *ret_settings and logs its warnings, or fails. From then on it reloads when the
 * content changes, looking at least every `period_usec`. */
ConfigReloader *config_reloader_new(const char *path, uint64_t period_usec, ConfigReloaded reloaded,
                                    void *data, Settings **ret_settings, GError **error);
void config_reloader_free(ConfigReloader *reloader);

/* Reloads now, changed or not. */
void config_reloader_force(ConfigReloader *reloader);
