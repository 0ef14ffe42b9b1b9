/* A dataset as the CSI back end sees it: its ZFS user properties, which are a stored format that
 * docs/csi-truenas.md describes, and its export. Errors in this directory are TRUENAS_ERROR or GRPC_ERROR;
 * volume_ops.c turns the first kind into the second. */
#pragma once

#include "provisioner/drivers/truenas/change.h"
#include "provisioner/drivers/truenas/csi/names.h"
#include "provisioner/drivers/volume_ops.h"

#define MANAGED "democratic-csi:managed_resource"
#define FINISHED "democratic-csi:provision_success"
#define VOLUME_NAME "democratic-csi:csi_volume_name"
#define SHARE_CONTEXT "democratic-csi:csi_share_volume_context"
#define DRIVER "democratic-csi:volume_context_provisioner_driver"
#define INSTANCE "democratic-csi:volume_context_provisioner_instance_id"
#define EXPORT_NAME "democratic-csi:freenas_iscsi_assets_name"
#define TARGET_ID "democratic-csi:freenas_iscsi_target_id"
#define EXTENT_ID "democratic-csi:freenas_iscsi_extent_id"
#define MAPPING_ID "democratic-csi:freenas_iscsi_targettoextent_id"
#define SOURCE_TYPE "democratic-csi:csi_volume_content_source_type"
#define SOURCE_ID "democratic-csi:csi_volume_content_source_id"
#define SNAPSHOT_NAME "democratic-csi:csi_snapshot_name"
#define SNAPSHOT_SOURCE "democratic-csi:csi_snapshot_source_volume_id"
#define DESCRIPTION "org.freenas:description" /* where TrueNAS keeps a dataset's comment */

/* The 1 is the format's version. */
#define OWN_PREFIX "diskwarden:csi1."
#define BLOCK_SIZE OWN_PREFIX "block-size"
/* These two hold the dataset's name, so they count for no child or copy. */
#define DELETED OWN_PREFIX "deleted"
#define SNAPSHOT_HOME OWN_PREFIX "snapshot-home" /* a filesystem that goes with its last child */
#define DELETED_AT OWN_PREFIX "deleted-at"
#define HANDLE OWN_PREFIX "handle" /* where the CSI name does not give it */
#define PVC OWN_PREFIX "pvc"
#define TAKEN_BY OWN_PREFIX "taken-by"
#define SOURCE_OF OWN_PREFIX "source-of."
#define DELETED_SNAPSHOT OWN_PREFIX "deleted-snapshot."
#define HOLDER OWN_PREFIX "holder."
#define CLAIM OWN_PREFIX "claim."
#define LAST_HOLDER OWN_PREFIX "last-holder"

/* All but the first replace an earlier read. A missing dataset is no error. */
int zvol_find(TruenasClient *client, const NasInventory *inventory, const char *dataset, Zvol *zvol,
              GError **error);
/* Without its export. */
int zvol_read(TruenasClient *client, const char *dataset, Zvol *zvol, GError **error);
/* With it. A handle that can name no volume is NOT_FOUND. */
int zvol_read_volume(TruenasClient *client, const char *handle, Zvol *zvol, GError **error);
/* The same for a create. `export_name` is that of a template, or NULL, and must outlive the zvol. */
int zvol_read_planned(TruenasClient *client, const char *handle, const char *export_name, Zvol *zvol,
                      GError **error);
/* The same with a request less, for a delete: the export's IQN may lack its base name. */
int zvol_read_doomed(TruenasClient *client, const char *handle, Zvol *zvol, GError **error);
/* As zvol_read_volume(), and NOT_FOUND unless it is a finished volume of ours that is not deleted. */
int zvol_read_live(TruenasClient *client, const char *handle, Zvol *zvol, GError **error);

/* The target of its name, if that is as a cut-short call leaves it: empty, and without a LUN's alias. */
json_object *zvol_bare_target(const Zvol *zvol);

/* From the API's {name: {rawvalue: text}} to {name: text}. */
json_object *properties_flatten(json_object *properties);

/* NULL removes it. */
int zvol_set_one(Zvol *zvol, const char *property, const char *value, GError **error);
void changes_remove(json_object *changes, const char *property);
void changes_set_number(json_object *changes, const char *property, uint64_t number);

/* Adds the marks that make the zvol the volume of that CSI name. They go last, since CORE sets one at a time.
 */
json_object *changes_add_volume(json_object *changes, const Zvol *zvol, const char *name);
/* The same for a snapshot of that volume. */
json_object *changes_add_snapshot(json_object *changes, const char *name, const char *volume);
void changes_add_deleted(json_object *changes, const Zvol *zvol);
/* CORE cannot create a zvol with properties. This comment stands in for them until they are set. */
char *zvol_first_comment(const Zvol *zvol, const char *name);
/* Whether a create of that name has made the zvol blank, and stopped before it counted as a volume. */
bool zvol_was_begun_for(const Zvol *zvol, const char *name);

/* These two include what is unfinished or deleted. The first needs the export. */
bool zvol_is_volume(const Zvol *zvol);
bool zvol_is_detached_snapshot(const Zvol *zvol);
bool zvol_is_deleted(const Zvol *zvol);
/* For a deleted one: whether the call that deleted it may still be at work. */
bool zvol_was_deleted_lately(const Zvol *zvol);
/* Finished and not deleted. */
bool zvol_is_live(const Zvol *zvol);

/* Makes the missing parts of the export, records them, and marks the volume as finished. `properties` is a
 * map to set too, or NULL. */
int zvol_finish(Zvol *zvol, json_object *properties, GError **error);
RemoteVolume *zvol_as_remote(const Zvol *zvol, GError **error);

/* Who has a volume: one node, or the call that deletes it.
 *
 * TrueNAS cannot compare and set, and two controllers may act at once. So a call writes a claim under a name
 * of its own, reads the zvol again, and goes on only if it then sees no rival. Of two rivals at least one
 * sees the other. A claim that a crash left counts until its call is repeated, its node is detached, or it
 * lapses. */
#define DELETER "(delete)" /* in place of a node's id */

bool holder_is(const Zvol *zvol, const char *who);
/* Whether any node has it, or has had it. */
bool holder_ever(const Zvol *zvol);
/* Whether a delete has a claim that counts. */
bool holder_is_deleting(const Zvol *zvol);
/* Fails if someone else has the volume or claims it. */
int holder_check(const Zvol *zvol, const char *who, GError **error);
/* For DELETER, this marks the volume as deleted. */
int holder_take(Zvol *zvol, const char *who, GError **error);
/* NULL is every node. */
int holder_release(Zvol *zvol, const char *node_id, GError **error);
