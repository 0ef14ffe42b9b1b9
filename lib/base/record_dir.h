/* Records as files in a directory, one JSON document to a file. A write replaces a file whole or not at all.
 * Records may name secrets and tenants, so only the owner can read them: files are made with mode 0600 and
 * directories with 0700. Everything here blocks. Any thread may call it, but only one at a time for a file.
 */
#pragma once

#include "lib/base/json.h"

typedef enum {
    RECORD_DIR_DURABLE = 1 << 0, /* the change is on disk when the call returns */
    RECORD_DIR_PARENTS = 1 << 1, /* a write makes the directory's parents too, and not only the directory */
} RecordDirFlags;

/* The names, without the suffix, of the files that end in it. A directory that is missing has none. Any other
 * failure is a G_FILE_ERROR. */
char **record_dir_list(const char *dir, const char *suffix, GError **error);

/* Both refuse what is not a regular file of at most `max_bytes`. A file that is missing fails with
 * G_FILE_ERROR_NOENT. The caller says which file it was, and decides what a damaged one means. */
GString *record_dir_read_text(const char *path, size_t max_bytes, GError **error);
json_object *record_dir_read(const char *path, size_t max_bytes, GError **error);

/* The text goes to a draft first, whose name has ".new" in place of the file's suffix. */
int record_dir_write(const char *path, const char *text, RecordDirFlags flags, GError **error);
/* Removes a draft too. A file that is missing is no error. */
int record_dir_remove(const char *path, RecordDirFlags flags, GError **error);

/* For a caller that writes its files in another way. A directory that exists is no error. */
int record_dir_make(const char *dir, RecordDirFlags flags, GError **error);
/* Makes a file, or the names in a directory, durable. */
int record_dir_sync(const char *path, GError **error);
