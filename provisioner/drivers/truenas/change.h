/* The steps that make and remove a volume's parts, for LUNs and CSI volumes alike. Private to this directory
 * and those below it. */
#pragma once

#include "provisioner/drivers/truenas/zvol.h"

/* The API's list of keys and values, from a map in which null removes a key. */
json_object *properties_as_list(json_object *map);
/* CORE sets one property at a time, or with no value removes it. Gives the method and its parameters. */
json_object *core_property_call(const Zvol *zvol, const char *name, const char *value, bool is_set,
                                const char **ret_method);
int zvol_change_record(Zvol *zvol, ZvolState state, GError **error);
/* A map with the user property that holds the zvol's record in that state. */
json_object *zvol_record_property(const Zvol *zvol, ZvolState state);

static inline bool is_dry(const TruenasRun *run)
{
    return run && run->dry_run;
}

int zvol_check_space(const Zvol *zvol, GError **error);
/* Whether the missing parts of the export can be made. */
int zvol_check_export(const Zvol *zvol, GError **error);

/* `properties` is a map. CORE takes none, and gets the comment in their place. */
int zvol_make(Zvol *zvol, json_object *properties, const char *comment, GError **error);
int zvol_grow(Zvol *zvol, GError **error);
/* Makes whichever of extent, target and mapping is missing. */
int zvol_make_export(Zvol *zvol, GError **error);

int zvol_check_no_logins(const Zvol *zvol, GError **error);
int zvol_count_snapshots(const Zvol *zvol, int64_t *ret_count, GError **error);
int zvol_remove_export(const Zvol *zvol, GError **error);
/* Refuses a zvol that is exported. */
int zvol_remove_dataset(const Zvol *zvol, GError **error);
