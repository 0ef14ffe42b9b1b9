/* The steps that make and remove a volume's parts, for LUNs and CSI volumes alike. Private to this directory
 * and those below it. */
#pragma once

#include "provisioner/drivers/truenas/zvol.h"

#define MAX_VOLUME_SIZE (UINT64_C(1) << 60)

/* The API's list of keys and values, from a map in which null removes a key. */
json_object *properties_as_list(json_object *map);
/* Takes over the settings. */
int zvol_update(const Zvol *zvol, json_object *data, GError **error);
/* Takes over a map in which null removes a key. CORE sets one property at a time, in the map's order. */
int zvol_set(Zvol *zvol, json_object *changes, GError **error);
/* The same. If the server answers with the dataset as it then is, *ret_row gets that. */
int zvol_set_and_get(Zvol *zvol, json_object *changes, json_object **ret_row, GError **error);
int zvol_change_record(Zvol *zvol, ZvolState state, GError **error);
/* A map with the user property that holds the zvol's record in that state. */
json_object *zvol_record_property(const Zvol *zvol, ZvolState state);

int zvol_check_space(const Zvol *zvol, GError **error);
/* Whether the portals and initiator groups of the config exist. */
int nas_groups_check(TruenasClient *client, GError **error);
/* Whether the missing parts of the export can be made. */
int zvol_check_export(const Zvol *zvol, GError **error);

/* `properties` is a map, and is taken over. CORE takes none, and gets the comment in their place. */
int zvol_make(Zvol *zvol, json_object *properties, const char *comment, GError **error);
int zvol_grow(Zvol *zvol, GError **error);
/* Makes whichever of extent, target and mapping is missing. */
int zvol_make_export(Zvol *zvol, GError **error);

int zvol_check_no_logins(Zvol *zvol, GError **error);
/* Returns -1 on failure. */
int64_t zvol_count_snapshots(const Zvol *zvol, GError **error);
int zvol_remove_export(const Zvol *zvol, GError **error);
/* Asks the server anew. */
int zvol_check_unexported(const Zvol *zvol, GError **error);
/* Refuses a zvol that is exported. Release 26 reports success even if ZFS refused: the second tells. */
int zvol_remove_dataset(const Zvol *zvol, GError **error);
int zvol_check_gone(const Zvol *zvol, GError **error);
