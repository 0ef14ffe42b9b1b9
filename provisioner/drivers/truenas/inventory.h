/* Reading the rows that a piece of work needs. A reply may hold more than was asked for, as when a proxy
 * drops the body of a GET, so whoever uses rows checks them again. Private to this directory. */
#pragma once

#include "provisioner/drivers/truenas/client.h"

/* Starts as zeroes, and needs nas_inventory_clear() even after a failure. */
typedef struct {
    char *basename;
    json_object *mappings, *targets, *extents;
    json_object *zvols;
    json_object *properties; /* on CORE, whose zvols come without them */
    const char *new_export;  /* the name for an export of which the dataset records none, or NULL */
} NasInventory;

/* With `and_parent`, the config's parent dataset comes along where that costs no request. */
int nas_inventory_read_dataset(TruenasClient *client, const char *dataset, bool and_parent,
                               NasInventory *inventory, GError **error);
int nas_inventory_read_basename(TruenasClient *client, NasInventory *inventory, GError **error);
/* The extents and targets that have one of those texts, and their mappings. The lists are borrowed. */
typedef struct {
    json_object *disks, *names, *aliases;
} ExportKeys;
int nas_inventory_read_exports(TruenasClient *client, const ExportKeys *keys, NasInventory *inventory,
                               GError **error);
/* A dataset's user properties by name, borrowed, or NULL. */
json_object *nas_inventory_properties(const NasInventory *inventory, const char *dataset);
void nas_inventory_clear(NasInventory *inventory);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(NasInventory, nas_inventory_clear)

/* Datasets by name, a few at a time, so that memory does not follow their number. */
typedef struct {
    TruenasClient *client;
    const char *parent;     /* only those below it, or NULL */
    json_object *condition; /* a filter on `id` or from the two functions below, or NULL; taken over */
    NasInventory page;

    char *last;
    unsigned count;
    bool done;
} NasPages;

/* Returns 1 with the next datasets in `page`, or 0 at the end. */
int nas_pages_next(NasPages *pages, GError **error);
void nas_pages_clear(NasPages *pages);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(NasPages, nas_pages_clear)
json_object *filter_has_property(const TruenasClient *client, const char *property);
/* The property's name must have no dot. */
json_object *filter_property_is(const TruenasClient *client, const char *property, const char *value);

/* A query of an iSCSI table with one filter, which is taken over. */
json_object *table_query(TruenasClient *client, const char *method, json_object *filter, GError **error);

/* The first row whose `key` has that value, borrowed, or NULL. */
json_object *row_with_number(json_object *rows, const char *key, uint64_t number);
/* A ZFS property that is a number, or 0. */
uint64_t dataset_number(json_object *dataset, const char *property);

/* A list that has that dataset, if it exists. */
json_object *dataset_query(TruenasClient *client, const char *dataset, GError **error);
/* The parent dataset, or NO_DATASET if it cannot hold volumes. */
json_object *nas_parent_read(TruenasClient *client, GError **error);
/* The same, borrowed from the inventory, to which it is added if need be. */
json_object *nas_inventory_parent(TruenasClient *client, const NasInventory *inventory, GError **error);
/* For a zvol that is missing: those of a pool that is not imported are out of sight, not gone. */
int nas_parent_check(TruenasClient *client, GError **error);
/* Returns 1 or 0. */
int nas_service_runs(TruenasClient *client, GError **error);
int nas_service_check(TruenasClient *client, GError **error);
/* As truenas_sessions(), within an operation that has begun. An IQN without its base name, ":NAME", stands
 * for all that end so. */
GPtrArray *nas_sessions_read(TruenasClient *client, const char *iqn, GError **error);
