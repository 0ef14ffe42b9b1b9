/* Reads the configuration: a directory with a file for each key, or one YAML file. */
#pragma once

#include "lib/config/source.h"
#include "provisioner/local/settings.h"

/* The ConfigMap's directory if it exists, otherwise /etc/diskwarden/config.yaml. */
const char *config_default_path(void);

/* Adds a sentence to `warnings` (which frees with g_free, and may be NULL) for each unknown key and the
 * like. Errors and warnings name the file, line, key and cause. */
Settings *config_load(const char *path, GPtrArray *warnings, GError **error);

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
