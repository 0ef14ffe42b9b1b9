/* Watches a wipe from its start to its proof: whether it still moves, and how long it has to go. One that has
 * stalled keeps its disk and gives up its slot, until it moves again. */
#pragma once

#include "cleaner/forecast.h"
#include "provisioner/local/job.h"
#include "provisioner/local/volume.h"

typedef struct WipeMonitor WipeMonitor;

/* What the volume's next wipe will come to. Its method is NULL unless that is a device with a class. */
WipeForecast volume_forecast(const Volume *volume);

/* It has a slot, and keeps the volume's `progress`, until it is freed. */
WipeMonitor *wipe_monitor_new(Volume *volume);
void wipe_monitor_free(WipeMonitor *monitor);

void wipe_monitor_report(WipeMonitor *monitor, const WipeProgress *progress);
/* The Job that does the work, or NULL once that has gone. */
void wipe_monitor_follow(WipeMonitor *monitor, const CleanerJob *job);
/* The wipe has been told to stop. */
void wipe_monitor_cancel(WipeMonitor *monitor);

/* A sentence if it has stalled, else NULL. */
const char *wipe_monitor_stall(const WipeMonitor *monitor);
/* By the measured rate, or else by the forecast; -1 if unknown. */
int64_t wipe_monitor_seconds_left(const WipeMonitor *monitor);
