/* How fast a wipe goes, from its reports. */
#pragma once

#include "cleaner/wipe.h"

/* Start from { 0 }. */
typedef struct {
    int64_t time; /* of the last measurement */
    uint64_t done;
    double rate; /* bytes a second, smoothed; 0 until known */
    unsigned samples;
} WipeRate;

/* Takes in a report made at `now` (microseconds). */
void wipe_rate_update(WipeRate *rate, const WipeProgress *progress, int64_t now);
/* -1 until the rate is known. */
int64_t wipe_rate_seconds_left(const WipeRate *rate, const WipeProgress *progress);

/* For an estimate, which deserves two digits: "1 second", "45 minutes", "2.5 hours", "28 hours", "4.2 days".
 */
char *wipe_duration_text(uint64_t seconds);
