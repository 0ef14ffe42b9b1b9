/* Reading the server's tables. Private to this directory. */
#pragma once

#include "provisioner/drivers/truenas/client.h"

/* Whole tables: the server reads every row to answer a filter anyway. */
typedef struct {
    char *basename;
    json_object *mappings, *targets, *extents;
    json_object *zvols;
    json_object *properties; /* on CORE, whose zvols come without them */
} NasInventory;

/* With the one dataset or, if its name ends with "/", all below it. Needs nas_inventory_clear() even so. */
int nas_inventory_read(TruenasClient *client, const char *dataset, NasInventory *inventory, GError **error);
/* The same without the iSCSI tables. */
int nas_inventory_read_datasets(TruenasClient *client, const char *dataset, NasInventory *inventory,
                                GError **error);
/* A dataset's user properties by name, borrowed, or NULL. */
json_object *nas_inventory_properties(const NasInventory *inventory, const char *dataset);
void nas_inventory_clear(NasInventory *inventory);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(NasInventory, nas_inventory_clear)

/* The first row whose `key` has that value, borrowed, or NULL. */
json_object *row_with_number(json_object *rows, const char *key, uint64_t number);
/* A ZFS property that is a number, or 0. */
uint64_t dataset_number(json_object *dataset, const char *property);

/* A list of that dataset, or an empty one. */
json_object *dataset_query(TruenasClient *client, const char *dataset, GError **error);
/* The parent dataset, or NO_DATASET if it cannot hold volumes. */
json_object *nas_parent_read(TruenasClient *client, GError **error);
/* For a zvol that is missing: those of a pool that is not imported are out of sight, not gone. */
int nas_parent_check(TruenasClient *client, GError **error);
/* Returns 1 or 0. */
int nas_service_runs(TruenasClient *client, GError **error);
int nas_service_check(TruenasClient *client, GError **error);
/* As truenas_sessions(), within an operation that has begun. */
GPtrArray *nas_sessions_read(TruenasClient *client, const char *iqn, GError **error);
