/* Tells a wipe that is slow from one that has stopped. A wipe is alive while it reports, or while the kernel
 * moves data of its disk, which also covers the writing of cached pages, an external command and a Job. */
#pragma once

#include "lib/base/error.h"

#include <sys/types.h>

#define WATCHDOG_SECONDS 10
#define WATCHDOG_DOUBLINGS 5 /* of that time: one after each stall */

typedef struct {
    uint64_t reads, writes;    /* sectors that are done; a discard counts as a write */
    uint64_t reading, writing; /* requests in flight */
} IoCounts;

/* All zero for what is no block device. Never waits for the disk. */
IoCounts io_counts_read(dev_t devno);
/* From the texts of sysfs's `stat` and `inflight`, which may be NULL. */
IoCounts io_counts_parse(const char *stat, const char *inflight);

typedef enum {
    LIFE_NONE,
    LIFE_HINT, /* such as a command's output, which goes on while its writes hang */
    LIFE_PROGRESS,
} LifeSign;

/* Start from { 0 } and `ignores_reads`. */
typedef struct {
    bool ignores_reads; /* they are those of a filesystem's other users */
    IoCounts counts;
    bool counted;
    unsigned quiet; /* seconds without a sign of life */
    unsigned recoveries;
    bool stalled;
} Watchdog;

/* Once a second, with the best sign that the wipe gave in it. Returns whether it is stalled. It counts calls
 * and not time, so a pause of the agent itself stalls nothing. */
bool watchdog_tick(Watchdog *watchdog, LifeSign sign, IoCounts counts);
