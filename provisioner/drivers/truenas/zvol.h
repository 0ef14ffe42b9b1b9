/* Which of the server's objects make up a volume, whether they are ours, and how they differ from the config.
 * Private to this directory. */
#pragma once

#include "provisioner/drivers/truenas/inventory.h"
#include "provisioner/drivers/truenas/marks.h"

/* A dataset and its export, as last read and changed since. It starts as zeroes, and needs zvol_clear() even
 * after a failure. A new read replaces all but the first three members. */
typedef struct {
    TruenasRun run;
    bool made_zvol, made_mapping;

    TruenasClient *client;
    const TruenasConfig *config;
    const NasInventory *inventory;
    NasInventory own_inventory; /* if it was read for this zvol alone */
    char *name, *dataset;
    char *mark;              /* of the extent and target; NULL for a CSI volume, whose export has none */
    char *disk;              /* as extents name the zvol */
    json_object *properties; /* name to text; of a LUN only its record */

    bool exists;
    bool recorded; /* if not, `record` is what the config asks for */
    ZvolRecord record;
    uint64_t size, used, zvol_block_size;
    uint64_t wanted_size;
    const char *wanted_comment; /* of a CSI volume's new extent, or NULL */

    /* Rows of the inventory, or NULL. An extent or target that has lost its mark is still shown here if it
     * has the recorded name and its place in the export; it may be used, but not changed. */
    json_object *row, *extent, *target, *mapping;
    json_object *other_extent; /* someone else's, on the same zvol */
} Zvol;

/* Fills in the names and sizes alone. */
int zvol_locate(TruenasClient *client, const NasInventory *inventory, const char *dataset, Zvol *zvol,
                GError **error);
/* The extent, target and mapping: by the mark, or else by the recorded name. */
void zvol_find_export(Zvol *zvol);
/* Fails with NOT_OURS if the dataset exists without our mark. */
int zvol_find_lun(TruenasClient *client, const NasInventory *inventory, const char *dataset, Zvol *zvol,
                  GError **error);
/* A function such as that one. It also works on an inventory that has only datasets. */
typedef int (*ZvolFinder)(TruenasClient *client, const NasInventory *inventory, const char *dataset,
                          Zvol *zvol, GError **error);
/* Adds the base name and the exports of its datasets to a page. */
int zvol_read_page_exports(TruenasClient *client, ZvolFinder find, NasInventory *page, GError **error);

typedef struct {
    ZvolFinder find;
    bool basename;          /* without it, the export has no whole IQN */
    const char *new_export; /* for the inventory; it must outlive the zvol */
} ZvolLookup;

/* Reads the inventory for one dataset, and finds it there. */
int zvol_read_whole(TruenasClient *client, const char *dataset, ZvolLookup lookup, Zvol *zvol,
                    GError **error);
int zvol_read_lun(TruenasClient *client, const char *name, Zvol *zvol, GError **error);
void zvol_clear(Zvol *zvol);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Zvol, zvol_clear)

static inline const char *zvol_get(const Zvol *zvol, const char *property)
{
    return json_text(zvol->properties, property);
}

/* What its size must be a multiple of. */
static inline uint64_t zvol_size_unit(const Zvol *zvol)
{
    return MAX(zvol->zvol_block_size, zvol->record.block_size);
}

/* For a zvol that is missing: see nas_parent_check(). */
static inline int zvol_check_parent(const Zvol *zvol, GError **error)
{
    return nas_inventory_parent(zvol->client, zvol->inventory, error) ? 0 : -1;
}

/* NOT_OURS unless the extent and target, where they exist, are marked and tied to nothing else. */
int zvol_check_exclusive(const Zvol *zvol, GError **error);
char *zvol_iqn(const Zvol *zvol);

/* With its drift from the config. */
TruenasVolume *zvol_describe(const Zvol *zvol, GError **error);
