/* Records as files in a state directory. Everything here blocks. */
#pragma once

#include "provisioner/local/record.h"

#define RECORDS_DIR "volumes"
#define RECORD_SUFFIX ".json"
/* In its place, for a disk that an admin had forgotten: it is no volume any more, but is not clean. */
#define FORGOTTEN_SUFFIX ".forgotten"

/* An array of Record, with one in the state RECORD_DAMAGED for each file that cannot be used. */
GPtrArray *record_files_load(const char *dir, GError **error);

/* Makes a file, or the names in a directory, durable. */
int record_files_sync(const char *path, GError **error);

typedef struct {
    char *dir;
    char *key;
    char *text; /* NULL removes the file */
    bool forgotten;
    uint64_t sequence;
    GError *error; /* set by record_files_write() */
} RecordWrite;

void record_write_free(void *data);

/* Makes a batch of RecordWrite durable, each file whole or not at all. Nothing is removed unless every
 * write succeeded, so a record that moves is always in one place at least. */
void record_files_write(GPtrArray *writes);
