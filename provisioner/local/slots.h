/* The maxConcurrentWipes slots of the node, and the queue for them. The volume that has waited longest goes
 * first. */
#pragma once

#include "provisioner/local/inventory.h"

typedef struct {
    GList link;       /* in the queue, if its data is set */
    gint64 since;     /* when it joined that */
    gint64 turn_ends; /* 0, or until when a free slot is kept for it */
    bool waiting;     /* it found none free */
    bool told;
    bool taken;
} SlotState;

/* Joins the queue. True if a slot is free for it; that lasts for this pass only. */
bool slot_await(Volume *volume);
/* Leaves the queue, if it is in it. */
void slot_leave(Volume *volume);

/* For a wipe that begins or resumes. It never fails, so resumed wipes can exceed the limit. */
void slot_take(Volume *volume);
/* Does nothing if it has none. */
void slot_release(Volume *volume);
