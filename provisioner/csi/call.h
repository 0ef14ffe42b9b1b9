/* What the parts of the service share about a call. */
#pragma once

#include "provisioner/csi/service.h"

/* The keys that are held, by the calls of one service. */
typedef struct {
    GMutex mutex;
    GHashTable *holders; /* how many share the key, or -1 */
} CsiLocks;

struct CsiCall {
    CsiLocks *locks;
    GSList *keys;
    GSList *kept;
};

void csi_locks_init(CsiLocks *locks);
void csi_locks_clear(CsiLocks *locks);

/* Gives up its keys and frees what it kept. */
void csi_call_clear(CsiCall *call);
