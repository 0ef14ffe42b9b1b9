#include "agent/commands/locate.h"

#include "agent/commands/commands.h"
#include "agent/config/config.h"
#include "agent/serve/control.h"
#include "provisioner/local/state_dirs.h"

#include <unistd.h>

int location_load_settings(Location *location)
{
    g_autoptr(GError) error = NULL;

    if (!location->settings)
        location->settings = config_load(location->config ?: config_default_path(), NULL, &error);
    return location->settings ? 0 : command_fail(EXIT_USAGE, "%s", error->message);
}

int location_resolve(Location *location)
{
    /* A mistyped path must not pass for a node with no history. */
    if (location->state_dir && access(location->state_dir, F_OK) < 0 && errno == ENOENT)
        return command_fail(EXIT_USAGE, "--state-dir: \"%s\" does not exist", location->state_dir);
    if (!location->state_dir && location_load_settings(location) != 0)
        return EXIT_USAGE;
    location->dirs = state_dirs_with_sockets(location->settings, location->state_dir);
    return 0;
}

int location_resolve_optional(Location *location, const char *entry)
{
    g_autoptr(GError) error = NULL;
    const char *path = location->config ?: config_default_path();

    if (location->state_dir)
        return location_resolve(location);
    if (!location->config && access(path, F_OK) < 0 && errno == ENOENT) {
        location->dirs = state_dirs_likely(entry);
        return 0;
    }
    location->settings = config_load(path, NULL, &error);
    if (!location->settings)
        return command_fail(EXIT_USAGE, "cannot look for a running agent without --state-dir: %s",
                            error->message);
    return location_resolve(location);
}

json_object *location_ask(const Location *location, const char *command, GError **error)
{
    g_autoptr(json_object) request = json_object_new_object();

    json_set_text(request, "command", command);
    return control_ask((const char *const *)location->dirs, request, error);
}

void location_clear(Location *location)
{
    g_free(location->config);
    g_free(location->state_dir);
    g_clear_pointer(&location->settings, settings_unref);
    g_strfreev(location->dirs);
}
