#include "cleaner/rate.h"

#define MEASURE_USEC (250 * G_TIME_SPAN_MILLISECOND)
/* The weight of a new measurement falls as the wipe goes on, until the rate is that of about a minute. */
#define FIRST_WEIGHT 0.15
#define LAST_WEIGHT 0.005

void wipe_rate_update(WipeRate *rate, const WipeProgress *progress, int64_t now)
{
    uint64_t done = MIN(progress->done, progress->total);

    /* Going back is a fallback to another means, and the first step forward may be a resume. */
    if (rate->done == 0 || done < rate->done) {
        *rate = (WipeRate){ now, done };
    } else if (done > rate->done && now - rate->time >= MEASURE_USEC) {
        double latest = (double)(done - rate->done) * G_USEC_PER_SEC / (double)(now - rate->time);
        double weight = CLAMP(4.0 / (rate->samples + 1), LAST_WEIGHT, FIRST_WEIGHT);

        latest = rate->rate > 0 ? rate->rate + (latest - rate->rate) * weight : latest;
        *rate = (WipeRate){ now, done, latest, rate->samples + 1 };
    }
}

int64_t wipe_rate_seconds_left(const WipeRate *rate, const WipeProgress *progress)
{
    double left = (double)(progress->total - MIN(progress->done, progress->total));

    return rate->rate >= 1 ? (int64_t)MIN(left / rate->rate + 0.5, G_MAXUINT32) : -1;
}

char *wipe_duration_text(uint64_t seconds)
{
    static const struct {
        const char *name;
        unsigned seconds, below; /* it serves for less than this many of it */
    } units[] = { { "second", 1, 100 }, { "minute", 60, 100 }, { "hour", 3600, 72 }, { "day", 86400 } };
    size_t i = 0;

    while (units[i].below && seconds >= (uint64_t)units[i].below * units[i].seconds)
        i++;
    double count = (double)seconds / units[i].seconds;
    char number[G_ASCII_DTOSTR_BUF_SIZE];

    (void)g_ascii_formatd(number, sizeof(number), units[i].seconds >= 3600 && count < 10 ? "%.2g" : "%.0f",
                          count);
    return g_strdup_printf("%s %s%s", number, units[i].name, seconds == 1 ? "" : "s");
}
