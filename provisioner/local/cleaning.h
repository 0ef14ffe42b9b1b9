/* The step that starts, follows and concludes the wipe of a volume, and the receipts that the agent writes.
 */
#pragma once

#include "provisioner/local/volume.h"

/* Turns a wipe that only orphanPolicy or unknownData asks for into an order, which outlasts a change of
 * policy. */
void cleaning_order_by_policy(Volume *volume);
/* For ACTION_WIPE. */
void cleaning_wipe(Volume *volume, Delay *delay);
/* Stops a wipe that the record no longer backs or, if `planned`, that the plan no longer wants. */
void cleaning_review(Volume *volume, bool planned);
/* Sets the delay if its wipe has stalled, or its Job is out of the agent's reach. Returns whether the hold
 * has to follow the delay even while the plan waits, which is also so when a stall has ended. */
bool cleaning_delay(const Volume *volume, Delay *delay);
/* Of a wipe under way; -1 if unknown. */
int64_t cleaning_seconds_left(const Volume *volume);
/* For the agent's end. A wipe in our own children is stopped and waited for; a Job goes on without us. */
bool cleaning_is_local(const Volume *volume);
void cleaning_stop(Volume *volume);
void cleaning_abandon(Volume *volume);

/* Writes the receipt of a disk that is forgotten without a wipe. */
void cleaning_note_forgotten(const Volume *volume, const Record *record);
/* The same for one that has gone from a class whose disks do not last. */
void cleaning_note_lost(const Volume *volume, const Record *record);
