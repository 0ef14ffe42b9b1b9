/* One line on a terminal that shows how far a wipe is. */
#pragma once

#include "cleaner/wipe.h"

/* Start from { 0 }. */
typedef struct {
    int64_t time; /* of the last measurement */
    uint64_t done;
    double rate; /* bytes a second, smoothed; 0 until known */
} ProgressBar;

/* Takes in a report made at `now` (microseconds) and returns a line narrower than `columns`. */
char *progress_bar_update(ProgressBar *bar, const WipeProgress *progress, int64_t now, unsigned columns);
