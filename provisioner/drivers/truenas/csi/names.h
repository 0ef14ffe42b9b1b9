/* Handles, node ids and class parameters, as democratic-csi has them. No I/O. */
#pragma once

#include "provisioner/drivers/truenas/marks.h"

/* Snapshots that exist only to be cloned or copied. What follows names the result. */
#define FOR_VOLUME "volume-source-for-volume-"
#define FOR_SNAPSHOT "volume-source-for-snapshot-"

/* Whether the text can be the last part of a dataset's or snapshot's name. */
bool name_is_plain(const char *text);
/* What ZFS calls the volume or snapshot of that CSI name: the name itself if it is short and plain. */
char *name_in_zfs(const char *csi_name);
/* Whether we or democratic-csi would have called it so. `csi_name` may be NULL. */
bool name_stands_for(const char *zfs_name, const char *csi_name);

/* Whether it is a name that Kubernetes gives a snapshot, which holds a UID and so is never given twice. */
bool snapshot_name_is_unique(const char *csi_name);
/* A regular expression, for Python and PCRE, of the names that a periodic task with that schema gives. */
char *naming_schema_pattern(const char *schema);

/* VOLUME@NAME is a snapshot of ZFS, and VOLUME/NAME a detached one: a zvol of its own. */
typedef struct {
    char *volume, *name;
    bool detached;
} SnapshotId;

bool snapshot_id_parse(const char *handle, SnapshotId *ret_id);
void snapshot_id_clear(SnapshotId *id);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(SnapshotId, snapshot_id_clear)

/* A node id is NAME/INITIATOR, or from democratic-csi's node plugin the name alone. */
const char *node_id_initiator(const char *id); /* or NULL */
/* False if either is NULL. */
bool node_ids_match(const char *a, const char *b);

typedef struct {
    const char *id;
    json_object *node;    /* its Node, or NULL */
    bool holds;           /* the volume is already attached to it */
    const char *previous; /* the id of the node that the volume was last detached from, or NULL */
} AttachingNode;

/* Whether a login is known to be this node's. */
bool session_belongs_to(const TruenasSession *session, const AttachingNode *attaching);

#define OUT_OF_SERVICE "node.kubernetes.io/out-of-service"

/* Whether its kubelet last said that it uses the volume, and no admin has said that the node is off. */
bool node_may_still_use(json_object *node, const char *handle);

/* The key of a class or a secret without democratic-csi.org/ and the instance or driver that may follow that.
 * Of two keys with the same rest, the one of higher rank counts; ranks are from 1 to CLASS_KEY_RANKS. */
#define CLASS_KEY_RANKS 4
const char *class_key_unscoped(const char *instance_id, const char *driver, const char *key,
                               unsigned *ret_rank);
/* Its rank if the key is that parameter in any letter case, and else 0. */
unsigned class_key_is(const TruenasConfig *config, const char *key, const char *name);

/* Returns 1 or 0 for a parameter that is true or false, also under democratic-csi.org/. */
int class_flag(const TruenasConfig *config, json_object *parameters, const char *key, GError **error);
