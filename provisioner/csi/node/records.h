/* One driver's volumes on this node: a record of each on disk, and a summary in memory. Thread-safe.
 * docs/csi-node.md describes the records. */
#pragma once

#include "lib/base/json.h"

typedef struct NodeRecords NodeRecords;

/* Reads the records in `dir`, which need not exist. */
NodeRecords *node_records_new(const char *dir);
void node_records_free(NodeRecords *records);

/* A path in the directory for this volume's own use. */
char *node_records_path(const NodeRecords *records, const char *handle, const char *suffix);

/* NULL if there is none. The mounts say enough to go on, so a damaged record counts as none. */
json_object *node_records_load(const NodeRecords *records, const char *handle);
json_object *node_record_new(const char *handle);
int node_records_save(NodeRecords *records, json_object *record, GError **error);
int node_records_forget(NodeRecords *records, const char *handle, GError **error);

/* Whether another volume's record has the path. */
bool node_records_is_anothers(NodeRecords *records, const char *handle, const char *path);

/* The handles of the volumes whose records name this device, such as "/dev/sdb". */
char **node_records_find(NodeRecords *records, const char *device);

/* Brackets a look at the volume's health. If an earlier one hangs, the first returns why, and none begins. */
const char *node_records_begin_check(NodeRecords *records, const char *handle);
void node_records_end_check(NodeRecords *records, const char *handle, const char *path, const char *trouble);

/* Why the volume's filesystem cannot be mounted, or NULL once it is. It counts as the volume's trouble. */
void node_records_set_damage(NodeRecords *records, const char *handle, const char *damage);

/* How many volumes are staged or published, and how many of those are unhealthy. */
unsigned node_records_count(NodeRecords *records, unsigned *ret_abnormal);
/* An array for `list --json`, in order of handle. */
json_object *node_records_describe(NodeRecords *records);
