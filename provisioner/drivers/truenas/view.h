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

/* A dataset and its export, as last read and changed since. It starts as zeroes, and needs zvol_clear() even
 * after a failure. A new read replaces all but the first three members. */
typedef struct {
    const TruenasRun *run; /* may be NULL */
    bool made_zvol, made_mapping;

    TruenasClient *client;
    const TruenasConfig *config;
    const NasInventory *inventory;
    NasInventory own_inventory; /* if it was read for this zvol alone */
    char *name, *dataset;
    char *mark;              /* of the extent and target; NULL for a CSI volume, whose export has none */
    char *disk;              /* as extents name the zvol */
    json_object *properties; /* of a CSI volume: name to text */

    bool exists;
    bool recorded; /* if not, `record` is what the config asks for */
    ZvolRecord record;
    uint64_t size, used, zvol_block_size;
    uint64_t wanted_size;

    /* Rows of the inventory, or NULL. An extent or target that has lost its mark is still shown here if it
     * has the recorded name and its place in the export; it may be used, but not changed. */
    json_object *row, *extent, *target, *mapping;
    json_object *other_extent; /* someone else's, on the same zvol */
} Zvol;

/* Fills in the names and sizes alone. */
int zvol_locate(TruenasClient *client, const NasInventory *inventory, const char *dataset, Zvol *zvol,
                GError **error);
/* What ties the target, which may be NULL, to the zvol's extent. */
json_object *zvol_find_mapping(const Zvol *zvol, json_object *target);
/* Fails with NOT_OURS if the dataset exists without our mark. */
int zvol_find_lun(TruenasClient *client, const NasInventory *inventory, const char *name, Zvol *zvol,
                  GError **error);
/* Reads the inventory for one volume, and finds it there. */
int zvol_read_lun(TruenasClient *client, const char *name, Zvol *zvol, GError **error);
void zvol_clear(Zvol *zvol);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Zvol, zvol_clear)

/* NOT_FOUND, or NO_DATASET if the zvol may only be out of sight with its pool. */
int zvol_check_exists(const Zvol *zvol, GError **error);
/* NOT_OURS unless the extent and target, where they exist, are marked and tied to nothing else. */
int zvol_check_exclusive(const Zvol *zvol, GError **error);
char *zvol_iqn(const Zvol *zvol);

/* With its drift from the config. */
TruenasVolume *zvol_describe(const Zvol *zvol, GError **error);
/* The six settings, and the target groups, as the API takes them. */
json_object *extent_settings(const TruenasConfig *config);
json_object *target_groups(const TruenasConfig *config);

/* Makes one change, unless in a dry run, and notes it. As for nas_call(), `params` is taken over. */
int zvol_change(const Zvol *zvol, const char *method, json_object *params, json_object **ret_result,
                GError **error, const char *format, ...) G_GNUC_PRINTF(6, 7);
int zvol_change_record(Zvol *zvol, ZvolState state, GError **error);
/* The list of user properties that holds the zvol's record in that state. */
json_object *zvol_record_properties(const Zvol *zvol, ZvolState state);

static inline bool is_dry(const TruenasRun *run)
{
    return run && run->dry_run;
}
