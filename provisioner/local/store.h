/* The records, in memory and in the state directories. Changes are made in memory and written beside the
 * main loop, each directory's apart from the others'; a step that depends on one waits for store_is_saved().
 */
#pragma once

#include "provisioner/local/state_files.h"

/* A directory that takes longer over one call is said to hang. */
#define DIRECTORY_DEADLINE_MS 5000

typedef struct Store Store;

/* Called with the key of each record that is loaded, added or removed, and whose write has ended or failed.
 * It must not use the store. */
typedef void (*StoreChanged)(const char *key, void *data);

/* `changed` may be NULL. A read-only store takes no lock and writes nothing. */
Store *store_new(bool read_only, StoreChanged changed, void *data);
void store_free(Store *store);

/* Takes in the records that were loaded from a state directory, after which every Record pointer is void. One
 * that does not last is logged, and a read-only one does without files. */
void store_attach(Store *store, const char *path, StateFiles *files);
/* For a directory that could not be locked and loaded: until it is attached, each write fails for this
 * reason. */
void store_refuse(Store *store, const char *path, const GError *why);
/* For when the files of an attached directory were removed, but not the directory. */
void store_write_again(Store *store, const char *path);

/* A new array of borrowed Record. */
GPtrArray *store_list(const Store *store);
Record *store_get(const Store *store, const char *key);
Record *store_find(const Store *store, const Identity *identity, const char *path);
Record *store_find_owner(const Store *store, const Pv *pv);

/* Takes over the record, in place of any with the same key. */
Record *store_add(Store *store, Record *record);
void store_remove(Store *store, Record *record);
/* Files the record under another identity, in place of any record there. */
void store_move(Store *store, Record *record, Identity *identity);

/* Starts writing what has changed. */
void store_flush(Store *store);
/* Why some directory's records cannot be saved, or NULL. */
const char *store_problem(const Store *store);
/* Whether the record's last write failed for want of space. */
bool store_lacks_space(const Store *store, const Record *record);

/* The keys of the records that were changed or removed since the last store_flush(). */
char **store_changes(const Store *store);
/* Whether those changes are on disk, or else one has failed or is late for the reason in *ret_problem. */
bool store_is_settled(const Store *store, char *const *keys, const char **ret_problem);

static inline bool store_is_saved(const Record *record)
{
    return record->saved == record->sequence;
}
