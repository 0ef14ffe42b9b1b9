/* One driver's volumes on this node: a record of each on disk, and a summary in memory. Thread-safe.
 * docs/csi-node.md describes the records. */
#pragma once

#include "lib/base/json.h"
#include "lib/net/grpc_status.h"

typedef struct NodeLedger NodeLedger;

/* Reads the records in `dir`, which need not exist. */
NodeLedger *node_ledger_new(const char *dir);
void node_ledger_free(NodeLedger *ledger);

/* ABORTED if it is held. This outlasts a service whose socket is made anew, and its locks. */
int node_ledger_lock(NodeLedger *ledger, const char *handle, GError **error);
void node_ledger_unlock(NodeLedger *ledger, const char *handle);

/* A path in the directory for this volume's own use. */
char *node_ledger_path(const NodeLedger *ledger, const char *handle, const char *suffix);

/* NULL if there is none. The mounts say enough to go on, so a damaged record counts as none. */
json_object *node_ledger_load(const NodeLedger *ledger, const char *handle);
json_object *node_record_new(const char *handle);
int node_ledger_save(NodeLedger *ledger, json_object *record, GError **error);
int node_ledger_forget(NodeLedger *ledger, const char *handle, GError **error);

/* Whether another volume's record has the path. */
bool node_ledger_is_anothers(NodeLedger *ledger, const char *handle, const char *path);

/* The handles of the volumes whose records name this device, such as "/dev/sdb". */
char **node_ledger_find(NodeLedger *ledger, const char *device);

/* Brackets a look at the volume's health. If an earlier one hangs, the first returns why, and none begins. */
const char *node_ledger_begin_check(NodeLedger *ledger, const char *handle);
void node_ledger_end_check(NodeLedger *ledger, const char *handle, const char *path, const char *trouble);

/* An array for `list --json`, in order of handle. */
json_object *node_ledger_describe(NodeLedger *ledger);
