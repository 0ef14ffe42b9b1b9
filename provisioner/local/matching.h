/* The second stage of a pass: keeps the records in step with the PVs, and finds each volume's PV and record.
 */
#pragma once

#include "provisioner/local/volume.h"

/* PvIndexHandlers, with the provisioner as their data. */
void matching_pv_changed(const Pv *pv, void *data);
void matching_pv_gone(const Pv *last, bool witnessed, void *data);
void matching_pv_interrupted(const Pv *pv, void *data);
bool matching_pv_recorded(const Pv *pv, void *data);

/* Makes a volume for each PV's path. */
void matching_anchor(Provisioner *provisioner);
/* Returns a new table: PV UID -> its Record. */
GHashTable *matching_update(Provisioner *provisioner);
