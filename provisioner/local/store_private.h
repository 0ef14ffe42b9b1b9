/* What store.c, which keeps the records in memory, shares with store_flush.c, which saves them. */
#pragma once

#include "provisioner/local/store.h"

/* What a directory has of one key, or is to have. */
typedef struct {
    uint64_t sequence; /* the highest that may be in its file */
    uint64_t flushed;  /* the record's at the last store_flush() */
    bool no_space;     /* is why its last write failed */
    bool busy;         /* a batch has it; so its writes land in their order, however late */
} RecordCopy;

typedef struct {
    Store *store;
    char *path;
    DirLock *lock;
    GError *refusal;    /* NULL, or why it could not be locked and loaded */
    bool written;       /* records can be written here; not so for another name of an attached directory */
    bool lasting;       /* and outlast a reboot */
    GHashTable *copies; /* key -> RecordCopy */
    GHashTable *stale;  /* key whose files must go -> NULL, or the key under which its record goes on */
    GPtrArray *batches; /* Batch, under way */
    GPtrArray *next;    /* RecordWrite, during store_flush() */
    unsigned late;      /* batches */
    char *hang;         /* what to say then */
    char *problem;
    unsigned failures;
    guint retry;
} StateDir;

typedef struct {
    StateDir *dir; /* NULL once the store was freed */
    char *path;
    GPtrArray *writes;
    DirLock *lock;
    GError *refusal;
    bool late;
} Batch;

struct Store {
    bool read_only;
    StoreChanged changed;
    void *data;
    GPtrArray *dirs;     /* StateDir; kept when a class goes, since its disks may come back under another */
    GHashTable *records; /* key -> Record */
    GHashTable *removed; /* keys, since the last store_flush() */
    uint64_t floor;      /* above every sequence of a record that was replaced */
};

void store_tell(const Store *store, const char *key);
/* It is made if need be. */
RecordCopy *store_copy_in(StateDir *dir, const char *key);
/* Has the key's files removed from every directory but `except`. */
void store_retire(const Store *store, const char *key, const StateDir *except, const char *heir);
/* The record's own directory unless another is better. NULL if none can be written. */
StateDir *store_home_of(const Store *store, const Record *record);
