/* Limits a job whose cost grows with the node to a share of the time. Were it done for each event, and each
 * volume has a few, the total would grow with the square of the volumes. */
#pragma once

#include <glib.h>

/* In the long run the job takes one part of the time in this many. */
#define PACE_PARTS 10
/* This much of a quiet time is credited, so that the few runs for one volume follow each other at once. */
#define PACE_CREDIT G_TIME_SPAN_SECOND

/* Moves on the time from which the job may run again, for one run. `cost` is CPU time, which a busy
 * machine or a hung device does not raise. The next run never waits for more than a second. */
static inline void pace_charge(gint64 *due, gint64 now, gint64 cost)
{
    gint64 paid = MAX(*due, now - PACE_CREDIT) + PACE_PARTS * cost;

    *due = MIN(paid, now + G_TIME_SPAN_SECOND);
}
