/* The records, in memory and in the state directories. Changes are made in memory and written beside the
 * main loop; a step that depends on one waits for store_is_saved(). */
#pragma once

#include "provisioner/local/record.h"

#include <sys/stat.h>

typedef struct Store Store;

/* Called with the key of each record that is loaded, added or removed, and whose write has ended or failed.
 * It must not use the store. */
typedef void (*StoreChanged)(const char *key, void *data);

/* `changed` may be NULL. A read-only store takes no lock and writes nothing. */
Store *store_new(bool read_only, StoreChanged changed, void *data);
void store_free(Store *store);

/* Makes and locks a state directory and loads its records, unless that was done and `current` (its stat,
 * or NULL if it is missing) shows the same directory. Returns 1 if it did, and then every Record pointer is
 * void. One that does not last is logged, and a read-only one does without files. EBUSY means another agent.
 */
int store_attach(Store *store, const char *path, const struct stat *current, GError **error);
/* For when the files of an attached directory were removed, but not the directory. */
void store_write_again(Store *store, const char *path);
/* Whether the directory is attached, and holds our lock. */
bool store_has_lock(const Store *store, const char *path);
/* The same for a directory that holds no records. One that is read-only or full does without a lock. */
int store_lock_only(Store *store, const char *path, const struct stat *current, GError **error);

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
/* Whether everything is written, or else has failed for the reason in *ret_problem. */
bool store_is_idle(const Store *store, const char **ret_problem);

static inline bool store_is_saved(const Record *record)
{
    return record->saved == record->sequence;
}
