/* The bytes of a configuration at one moment. Whatever reads a file for a config does so through one of
 * these, which is how a reloader knows the files to follow. */
#pragma once

#include "lib/base/error.h"

#define CONFIG_MAX_FILES 1000

/* The kubelet changes a mounted ConfigMap by pointing this link at a new directory. */
#define CONFIGMAP_LINK "..data"

typedef struct {
    char *key; /* the file's name in the directory form, and NULL in the single-file form */
    char *path;
    GBytes *content;
    GError *error; /* in place of the content, only from config_source_file() */
} ConfigFile;

typedef struct {
    char *path;
    GPtrArray *files; /* ConfigFile, sorted by key */
    bool is_directory;
    bool is_configmap; /* so no file can be half written */
    bool is_closed;    /* its files are in memory and go by their last name, and no other is read */
} ConfigSource;

/* All files of a ConfigMap come from one version of it. Blocks; safe on any thread. */
ConfigSource *config_source_read(const char *path, GError **error);
/* One with no path and no files yet. */
ConfigSource *config_source_new(void);
/* Closes the source, and takes over the content as a file of that name. */
void config_source_put(ConfigSource *source, const char *name, GBytes *content);
ConfigSource *config_source_ref(ConfigSource *source);
void config_source_unref(ConfigSource *source);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ConfigSource, config_source_unref)

/* A reference to the content of a file, which is read and added unless the source has it. The source may be
 * NULL. Errors speak of `shown`. */
GBytes *config_source_file(ConfigSource *source, const char *path, const char *shown, GError **error);
/* The files that were added in that way, as they are at present. */
ConfigSource *config_source_reread(const ConfigSource *source);
/* A new source with only those of them that cannot be read again. */
ConfigSource *config_source_pipes(const ConfigSource *source);

/* Equal for sources with the same keys and bytes. */
char *config_source_digest(const ConfigSource *source);

/* Hidden files and editors' leftovers in a directory are not keys. */
bool config_source_ignores(const char *name);
