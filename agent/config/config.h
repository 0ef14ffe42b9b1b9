/* Reads the configuration: a directory with a file for each key, or one YAML file. */
#pragma once

#include "lib/config/source.h"
#include "provisioner/local/settings.h"

/* The ConfigMap's directory if it exists, otherwise /etc/diskwarden/config.yaml. */
const char *config_default_path(void);

/* Errors name the file, line, key and cause. */
Settings *config_load(const char *path, GError **error);

/* All that is to be said about a configuration. Start from { 0 }. */
typedef struct {
    GPtrArray *errors; /* printable sentences */
    GPtrArray *warnings;
    unsigned unknown_keys; /* each of which is also among the errors or warnings */
    bool has_class_map;    /* storageClassMap has a value, if only {} */
} ConfigReport;

void config_report_clear(ConfigReport *report);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ConfigReport, config_report_clear)

/* NULL if the report has errors; `error` then gives the first of them and how many follow. */
Settings *config_parse(const ConfigSource *source, ConfigReport *report, GError **error);

/* For the agent: the same, and it logs the warnings and makes the source the running one. It also refuses
 * what looks like a loss beside *running and its `current` settings, which are NULL at the start. */
Settings *config_take(ConfigSource *source, ConfigSource **running, const Settings *current, GError **error);

/* Every setting with its default filled in, as a configuration file that means the same. */
char *config_summary(const Settings *settings);
