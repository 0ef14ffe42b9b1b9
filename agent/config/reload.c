#include "agent/config/reload.h"

#include "agent/config/config.h"
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/config/reloader.h"

struct ConfigReloader {
    Reloader *files;
    ConfigReloaded reloaded;
    void *data;
    ConfigSource *running;
    bool has_classes;
};

/* A writer that died, or a full disk, leaves an empty file, and that would read as "use the defaults". */
static int check_not_emptied(const ConfigSource *running, const ConfigSource *source, GError **error)
{
    for (guint i = 0; running && !source->is_configmap && i < source->files->len; i++) {
        const ConfigFile *file = source->files->pdata[i];

        for (guint k = 0; g_bytes_get_size(file->content) == 0 && k < running->files->len; k++) {
            const ConfigFile *before = running->files->pdata[k];

            if (text_equal(before->key, file->key) && g_bytes_get_size(before->content) > 0)
                return dw_fail(error, ENODATA, "%s has been emptied%s", file->path,
                               file->key ? "; to get the key's default, remove the file" : "");
        }
    }
    return 0;
}

/* Returns the settings of the source, and makes it the running one. */
static Settings *take(ConfigReloader *reloader, ConfigSource *source, GError **error)
{
    g_auto(ConfigReport) report = { 0 };

    if (check_not_emptied(reloader->running, source, error) < 0)
        return NULL;
    g_autoptr(Settings) settings = config_parse(source, &report, error);

    for (guint i = 0; i < report.warnings->len; i++)
        log_warning("%s", (char *)report.warnings->pdata[i]);
    if (!settings)
        return NULL;
    if (reloader->has_classes && !report.has_class_map) {
        dw_fail(error, ENODATA, "%s: storageClassMap is gone; to drop every class, set it to {}",
                source->path);
        return NULL;
    }
    reloader->has_classes = settings->classes->len > 0;
    config_source_unref(reloader->running);
    reloader->running = config_source_ref(source);
    return g_steal_pointer(&settings);
}

static void reload(ConfigSource *source, const GError *unreadable, void *data)
{
    ConfigReloader *reloader = data;
    g_autoptr(GError) error = NULL;
    g_autoptr(Settings) settings = source ? take(reloader, source, &error) : NULL;

    if (settings)
        log_info("reloaded the configuration from %s", source->path);
    else
        log_error("keeping the previous configuration: %s", (source ? error : unreadable)->message);
    reloader->reloaded(settings, reloader->data);
}

ConfigReloader *config_reloader_new(const char *path, uint64_t period_usec, ConfigReloaded reloaded,
                                    void *data, Settings **ret_settings, GError **error)
{
    g_autoptr(ConfigSource) source = config_source_read(path, error);
    g_autofree ConfigReloader *reloader = g_new0(ConfigReloader, 1);
    Settings *settings = source ? take(reloader, source, error) : NULL;

    if (!settings)
        return NULL;
    reloader->reloaded = reloaded;
    reloader->data = data;
    reloader->files =
        reloader_new(&(ReloaderOptions){ config_source_read, path, reload, reloader, period_usec }, source);
    *ret_settings = settings;
    return g_steal_pointer(&reloader);
}

void config_reloader_free(ConfigReloader *reloader)
{
    if (!reloader)
        return;
    reloader_free(reloader->files);
    config_source_unref(reloader->running);
    g_free(reloader);
}

void config_reloader_force(ConfigReloader *reloader)
{
    reloader_force(reloader->files);
}
