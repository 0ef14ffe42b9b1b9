/* What the server holds, and the parts of one volume among it. Private to this directory. */
#pragma once

#include "provisioner/drivers/truenas/client.h"
#include "provisioner/drivers/truenas/marks.h"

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
json_object *row_with_text(json_object *rows, const char *key, const char *text);
json_object *row_with_number(json_object *rows, const char *key, uint64_t number);
/* A ZFS property that is a number, or 0. */
uint64_t dataset_number(json_object *dataset, const char *property);

/* A list of that dataset, or an empty one. */
json_object *dataset_query(TruenasClient *client, const char *dataset, GError **error);
/* The parent dataset, or NO_DATASET if it cannot hold volumes. */
json_object *nas_parent_read(TruenasClient *client, GError **error);
int nas_service_read(TruenasClient *client, bool *ret_running, GError **error);
int nas_service_check(TruenasClient *client, GError **error);
/* As truenas_sessions(), in the caller's turn. */
GPtrArray *nas_sessions_read(TruenasClient *client, const char *iqn, GError **error);

typedef struct {
    const NasInventory *inventory;
    char *name, *dataset;
    char *mark; /* of the extent and target; NULL for a CSI volume, whose export has none */
    char *disk; /* as extents name the zvol */

    bool exists;   /* the zvol */
    bool recorded; /* if not, `record` is what the config asks for */
    ZvolRecord record;
    uint64_t size, used, zvol_block_size;

    /* Rows of the inventory, or NULL. An extent or target that has lost its mark is still shown here if it
     * has the recorded name and its place in the export; it may be used, but not changed. */
    json_object *extent, *target, *mapping;
    json_object *other_extent; /* someone else's, on the same zvol */
} View;

/* Fills in the names and sizes alone. Needs view_clear() even so. */
int view_locate(const TruenasClient *client, const NasInventory *inventory, const char *dataset, View *view,
                GError **error);
/* What ties the target, which may be NULL, to the view's extent. */
json_object *view_find_mapping(const View *view, json_object *target);
/* Fails with NOT_OURS if the dataset exists without our mark. Needs view_clear() even so. */
int view_find(const TruenasClient *client, const NasInventory *inventory, const char *name, View *view,
              GError **error);
/* Reads the inventory for one volume, and finds it there. Both may hold an earlier look. */
int view_read(TruenasClient *client, const char *name, NasInventory *inventory, View *view, GError **error);
void view_clear(View *view);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(View, view_clear)

/* NOT_FOUND, or NO_DATASET if the zvol may only be out of sight with its pool. */
int view_check_exists(TruenasClient *client, const View *view, GError **error);
/* NOT_OURS unless the extent and target, where they exist, are marked and tied to nothing else. */
int view_check_exclusive(const View *view, GError **error);
char *view_iqn(const View *view);

/* With its drift from the config. */
TruenasVolume *view_describe(const View *view, const TruenasConfig *config, GError **error);
/* The six settings, and the target groups, as the API takes them. */
json_object *extent_settings(const TruenasConfig *config);
json_object *target_groups(const TruenasConfig *config);

/* Makes one change, unless in a dry run, and notes it. As for nas_call(), `params` is taken over. */
int nas_change(TruenasClient *client, const TruenasRun *run, const char *method, json_object *params,
               json_object **ret_result, GError **error, const char *format, ...) G_GNUC_PRINTF(7, 8);
int nas_change_record(TruenasClient *client, const TruenasRun *run, View *view, ZvolState state,
                      GError **error);
/* The list of user properties that holds the view's record in that state. */
json_object *zvol_record_properties(const View *view, ZvolState state);

static inline bool is_dry(const TruenasRun *run)
{
    return run && run->dry_run;
}
