#include "provisioner/local/wipe_monitor.h"

#include "cleaner/rate.h"
#include "cleaner/watchdog.h"
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "provisioner/local/context.h"

#define TICK_MS 1000
/* The time left is told once the rate has settled, and again before the API server forgets the Event. */
#define FIRST_NEWS (10 * G_TIME_SPAN_SECOND)
#define NEXT_NEWS (30 * G_TIME_SPAN_MINUTE)
#define NEWSWORTHY_SECONDS 10

struct WipeMonitor {
    Volume *volume;
    const CleanerJob *job;
    dev_t devno;
    bool is_directory, cancelled;
    guint timer;

    Watchdog watchdog;
    LifeSign sign; /* since the last tick */
    char *stall;

    WipeRate rate;
    uint64_t forecast; /* seconds, or 0 */
    gint64 began, news_due;
};

WipeForecast volume_forecast(const Volume *volume)
{
    if (!volume->class || !volume_identity(volume) || volume_is_directory(volume))
        return (WipeForecast){ 0 };
    return wipe_forecast(&volume->class->wipe, volume->probe->size, &volume->probe->traits);
}

static bool is_in_phase(const WipeMonitor *monitor, const char *phase)
{
    return text_equal(monitor->volume->progress.phase, phase);
}

static unsigned percent(const WipeProgress *progress)
{
    return (unsigned)(100 * (double)MIN(progress->done, progress->total) / (double)progress->total);
}

/* Only what was seen: the disk may be hung, or only busy with others or with one long command. */
static const char *evidence(const WipeMonitor *monitor)
{
    const IoCounts *counts = &monitor->watchdog.counts;

    if (counts->reading + counts->writing > 0)
        return "requests to the disk are waiting for an answer";
    if (monitor->job && job_stage(monitor->job) == JOB_ENDING)
        return "its Job has not gone";
    if (monitor->is_directory)
        return "nothing is being removed or written, as when a filesystem is frozen";
    if (is_in_phase(monitor, "format"))
        return "an NVMe format tells nothing until it is done, which can take an hour";
    if (is_in_phase(monitor, "command"))
        return "the command prints nothing, and the kernel counts no data moved to or from the disk";
    return "the kernel counts no data moved to or from the disk";
}

static void describe_stall(WipeMonitor *monitor)
{
    const WipeProgress *progress = &monitor->volume->progress;
    GString *text = g_string_new(NULL);

    if (monitor->cancelled)
        g_string_append(text, "its wipe was told to stop, but has not ended");
    else
        g_string_printf(text, "its wipe has shown no progress for %d seconds or more, in the phase %s",
                        WATCHDOG_SECONDS, progress->phase);
    if (!monitor->cancelled && progress->total > 0)
        g_string_append_printf(text, " at %u%%", percent(progress));
    g_string_append_printf(text, ": %s", evidence(monitor));
    g_free(monitor->stall);
    monitor->stall = g_string_free(text, FALSE);
    pass_request_for(monitor->volume);
}

static void tell_time_left(WipeMonitor *monitor, gint64 now)
{
    const Volume *volume = monitor->volume;
    int64_t left = wipe_rate_seconds_left(&monitor->rate, &volume->progress);

    if (now < monitor->news_due || left < NEWSWORTHY_SECONDS || monitor->stall || monitor->cancelled)
        return;
    g_autofree char *rate = text_size((uint64_t)monitor->rate.rate);
    g_autofree char *time = wipe_duration_text(left);
    g_autofree char *text = g_strdup_printf("%s: the wipe is at %u%% and %s/s, with about %s left",
                                            volume->path, percent(&volume->progress), rate, time);

    monitor->news_due = now + NEXT_NEWS;
    log_info("%s", text);
    volume_event(volume, false, "VolumeWipeProgress", "%s", text);
}

static gboolean on_tick(void *data)
{
    WipeMonitor *monitor = data;
    gint64 now = g_get_monotonic_time();

    /* A pod that is slow to start says nothing of the disk, and has a deadline of its own. */
    if (monitor->job && job_stage(monitor->job) == JOB_STARTING) {
        monitor->sign = LIFE_HINT;
        monitor->began = now;
    }
    bool stalled = watchdog_tick(&monitor->watchdog, monitor->sign, io_counts_read(monitor->devno));

    monitor->sign = LIFE_NONE;
    if (stalled && !monitor->stall) {
        describe_stall(monitor);
        slot_release(monitor->volume);
    } else if (!stalled && monitor->stall) {
        g_clear_pointer(&monitor->stall, g_free);
        slot_take(monitor->volume);
        pass_request_for(monitor->volume);
    }
    tell_time_left(monitor, now);
    return G_SOURCE_CONTINUE;
}

WipeMonitor *wipe_monitor_new(Volume *volume)
{
    WipeMonitor *monitor = g_new(WipeMonitor, 1);
    gint64 now = g_get_monotonic_time();

    *monitor = (WipeMonitor){
        .volume = volume,
        .devno = volume_identity(volume) ? volume->probe->devno : 0,
        .is_directory = volume_is_directory(volume),
        .timer = g_timeout_add(TICK_MS, on_tick, monitor),
        .watchdog.ignores_reads = volume_is_directory(volume),
        .forecast = volume_forecast(volume).seconds,
        .began = now,
        .news_due = now + FIRST_NEWS,
    };
    volume->progress = (WipeProgress){ .phase = volume->record->job ? "job" : "starting" };
    slot_take(volume);
    return monitor;
}

void wipe_monitor_free(WipeMonitor *monitor)
{
    monitor->volume->progress = (WipeProgress){ 0 };
    slot_release(monitor->volume);
    (void)g_source_remove(monitor->timer);
    g_free(monitor->stall);
    g_free(monitor);
}

void wipe_monitor_report(WipeMonitor *monitor, const WipeProgress *progress)
{
    monitor->volume->progress = *progress;
    monitor->sign = is_in_phase(monitor, "command") ? LIFE_HINT : LIFE_PROGRESS;
    /* The time of a stall says nothing of the speed after it. */
    if (monitor->stall)
        monitor->rate = (WipeRate){ 0 };
    wipe_rate_update(&monitor->rate, progress, g_get_monotonic_time());
}

void wipe_monitor_follow(WipeMonitor *monitor, const CleanerJob *job)
{
    monitor->job = job;
}

void wipe_monitor_cancel(WipeMonitor *monitor)
{
    monitor->cancelled = true;
    if (monitor->stall)
        describe_stall(monitor);
}

const char *wipe_monitor_stall(const WipeMonitor *monitor)
{
    return monitor->stall;
}

int64_t wipe_monitor_seconds_left(const WipeMonitor *monitor)
{
    const WipeProgress *progress = &monitor->volume->progress;
    int64_t measured = wipe_rate_seconds_left(&monitor->rate, progress);

    if (monitor->stall || monitor->cancelled)
        return -1;
    if (measured >= 0 || monitor->forecast == 0)
        return measured;
    if (progress->total > 0)
        return (int64_t)(monitor->forecast * (100 - percent(progress)) / 100);
    /* A forecast that has run out has nothing more to say. */
    int64_t left = (int64_t)monitor->forecast - (g_get_monotonic_time() - monitor->began) / G_USEC_PER_SEC;

    return left > 0 ? left : -1;
}
