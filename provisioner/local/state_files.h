/* The lock and the record files of one state directory. Everything here may block, and any thread may call
 * it.
 *
 * Each record has a second file, its spare, and both have room to grow. A change overwrites the spare, and
 * then the two trade names. So it needs no free block or inode, which a tenant may have taken. */
#pragma once

#include "provisioner/local/record.h"

/* Keeps other agents out. Two paths to one directory get the same lock. */
typedef struct DirLock DirLock;

/* Makes the directory if need be. EBUSY means another agent. */
DirLock *dir_lock_take(const char *path, GError **error);
/* Both take NULL, and do not block. */
DirLock *dir_lock_ref(DirLock *lock);
void dir_lock_unref(DirLock *lock);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(DirLock, dir_lock_unref)
/* Whether the path still leads to the directory that is locked. */
bool dir_lock_covers(const DirLock *lock, const char *path);
/* At the end: lets the next agent in, even where a thread that is stuck has a reference. */
void dir_locks_release(void);

typedef struct {
    DirLock *lock;      /* NULL if nothing is to be written there */
    const char *flaw;   /* see state_dir_flaw() */
    GPtrArray *records; /* Record; a file that cannot be used gives one in the state RECORD_DAMAGED */
} StateFiles;

/* Locks the directory, unless it or the caller is read-only, and reads its records. */
StateFiles *state_files_load(const char *path, bool read_only, GError **error);
void state_files_free(StateFiles *files);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(StateFiles, state_files_free)

/* Gives the records that lack it their spare and their room. False if there is no space for that. */
bool state_files_reserve(const char *path);

typedef struct {
    char *key;
    char *text; /* NULL removes the record */
    bool forgotten;
    uint64_t sequence;
    GError *error;
} RecordWrite;

/* Carries out each RecordWrite durably, or sets its error. Nothing is removed unless every write succeeded.
 * Only one call at a time may have a key. All fail if the lock was released, or the path leads elsewhere. */
void state_files_write(const char *path, const DirLock *lock, GPtrArray *writes);

/* Whether the error, which may be NULL, is for want of space or quota. */
bool means_full(const GError *error);
