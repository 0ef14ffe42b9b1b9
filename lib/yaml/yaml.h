/* YAML 1.1 documents as json-c trees. */
#pragma once

#include "lib/base/json.h"

/* Reads the one document in a file. Errors name the file and line, and never quote the file's content,
 * which may be a secret. A file with no document gives an empty object. The limits are those of tree.h. */
json_object *yaml_load_file(const char *path, GError **error);

/* The bytes of a file or pipe, or an error if there are more than YAML_MAX_BYTES. A relative `name` is
 * looked up in `dir_fd`, which may be AT_FDCWD; errors speak of `path`. */
GBytes *yaml_read_at(int dir_fd, const char *name, const char *path, GError **error);
