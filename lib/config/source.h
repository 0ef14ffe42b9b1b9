/* The bytes of a configuration at one moment. */
#pragma once

#include "lib/base/error.h"

#define CONFIG_MAX_FILES 1000

/* The kubelet changes a mounted ConfigMap by pointing this link at a new directory. */
#define CONFIGMAP_LINK "..data"

typedef struct {
    char *key; /* the file's name in the directory form, and NULL in the single-file form */
    char *path;
    GBytes *content;
} ConfigFile;

typedef struct {
    char *path;
    GPtrArray *files; /* ConfigFile, sorted by key */
    bool is_directory;
    bool is_configmap; /* so no file can be half written */
} ConfigSource;

/* All files of a ConfigMap come from one version of it. Blocks; safe on any thread. */
ConfigSource *config_source_read(const char *path, GError **error);
void config_source_free(ConfigSource *source);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ConfigSource, config_source_free)

/* Equal for sources with the same keys and bytes. */
char *config_source_digest(const ConfigSource *source);

/* Hidden files and editors' leftovers in a directory are not keys. */
bool config_source_ignores(const char *name);
