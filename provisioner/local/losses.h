/* Disks that do not last. In an ephemeral class, a tenant's disk that has gone is written off once no claim
 * has it: its record stays, with no entry, its spent PV is deleted, and the disk in its place is wiped. */
#pragma once

#include "provisioner/local/volume.h"

/* Sets the facts `loss` and `remains`, after the others. `at_entry`: some entry leads to its record's disk.
 * *drives is identity_list_drives(), read when first needed. */
void loss_gather(Volume *volume, bool at_entry, GPtrArray **drives);

/* For a disk without a PV in an ephemeral class: sets the fact `unknown_data` if the disk is one of the
 * cloud's new ones. `absent` has the node's Records that have an absence. */
void loss_gather_newcomer(Volume *volume, const GPtrArray *absent);

/* The step of ACTION_WRITE_OFF. */
void loss_write_off(Volume *volume, Delay *delay);

/* For a record that has no PV, and whose disk is at no entry. Returns whether it is to be dropped. */
bool loss_settle_record(Provisioner *provisioner, Record *record);

/* Whether a claimed disk that is missing has been replaced, and so is not this volume's under a new identity.
 */
bool loss_explains(const Record *missing, const Volume *volume);
