#include "cleaner/watchdog.h"

#include "lib/block/sysfs.h"

#include <sys/sysmacros.h>

/* The columns of `stat` that count sectors; older kernels lack the last. Requests would include the empty
 * flushes of a neighbour's sync, which even a frozen filesystem sends. */
enum {
    STAT_READ = 2,
    STAT_WRITTEN = 6,
    STAT_DISCARDED = 13,
    STAT_COLUMNS
};

static void parse_columns(const char *text, uint64_t *columns, size_t count)
{
    for (size_t i = 0; text && i < count; i++)
        columns[i] = g_ascii_strtoull(text, (char **)&text, 10);
}

IoCounts io_counts_parse(const char *stat, const char *inflight)
{
    uint64_t done[STAT_COLUMNS] = { 0 }, pending[2] = { 0 };

    parse_columns(stat, done, G_N_ELEMENTS(done));
    parse_columns(inflight, pending, G_N_ELEMENTS(pending));
    return (IoCounts){ done[STAT_READ], done[STAT_WRITTEN] + done[STAT_DISCARDED], pending[0], pending[1] };
}

/* Unlike the attributes under queue/, these two take no lock that a hung request can hold. */
IoCounts io_counts_read(dev_t devno)
{
    g_autofree char *dir = g_strdup_printf("%s/dev/block/%u:%u", sysfs_root(), major(devno), minor(devno));
    g_autofree char *stat = sysfs_label(dir, "stat");
    g_autofree char *inflight = sysfs_label(dir, "inflight");

    return io_counts_parse(stat, inflight);
}

static bool has_moved(const Watchdog *watchdog, IoCounts now)
{
    /* A disk whose writes hang may go on serving the reads of udev or a monitor. */
    bool reads_count = !watchdog->ignores_reads && now.writing == 0;

    return now.writes != watchdog->counts.writes || (reads_count && now.reads != watchdog->counts.reads);
}

bool watchdog_tick(Watchdog *watchdog, LifeSign sign, IoCounts counts)
{
    bool alive = sign == LIFE_PROGRESS || (sign == LIFE_HINT && counts.reading + counts.writing == 0) ||
                 (watchdog->counted && has_moved(watchdog, counts));
    /* A busy disk may serve an idle request only now and then, which must not begin and end a hold each time.
     */
    unsigned patience = WATCHDOG_SECONDS << MIN(watchdog->recoveries, WATCHDOG_DOUBLINGS);

    watchdog->counts = counts;
    watchdog->counted = true;
    watchdog->quiet = alive ? 0 : watchdog->quiet + 1;
    watchdog->recoveries += alive && watchdog->stalled;
    watchdog->stalled = watchdog->quiet >= patience;
    return watchdog->stalled;
}
