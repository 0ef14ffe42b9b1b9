#include "agent/commands/progress_bar.h"

#include "lib/base/text.h"

#include <inttypes.h>

#define MEASURE_USEC (250 * G_TIME_SPAN_MILLISECOND)
#define NEW_RATE_WEIGHT 0.15
#define WIDEST_BAR 40
#define WIDEST_TEXT 46

static void measure(ProgressBar *bar, uint64_t done, int64_t now)
{
    /* Going back is a fallback to another means, and the first step forward may be a resume. */
    if (bar->done == 0 || done < bar->done) {
        *bar = (ProgressBar){ now, done };
    } else if (now - bar->time >= MEASURE_USEC) {
        double rate = (double)(done - bar->done) * G_USEC_PER_SEC / (double)(now - bar->time);

        rate = bar->rate > 0 ? bar->rate + (rate - bar->rate) * NEW_RATE_WEIGHT : rate;
        *bar = (ProgressBar){ now, done, rate };
    }
}

char *progress_bar_update(ProgressBar *bar, const WipeProgress *progress, int64_t now, unsigned columns)
{
    GString *line = g_string_new(NULL);
    uint64_t done = MIN(progress->done, progress->total);

    measure(bar, done, now);
    g_string_append_printf(line, "%-10s", progress->phase);
    if (progress->total > 0) {
        double share = (double)done / (double)progress->total;
        int width = CLAMP((int)columns - WIDEST_TEXT - 1, 0, WIDEST_BAR);

        for (int i = 0; i < width; i++)
            g_string_append_c(line, i == 0                     ? '['
                                    : i == width - 1           ? ']'
                                    : i <= share * (width - 2) ? '#'
                                                               : '-');
        g_string_append_printf(line, " %3d%%", (int)(share * 100));
    }
    if (bar->rate >= 1) {
        g_autofree char *rate = text_size((uint64_t)bar->rate);
        uint64_t left = (uint64_t)((double)(progress->total - done) / bar->rate + 0.5);

        g_string_append_printf(line, "  %s/s  %" PRIu64 ":%02u:%02u left", rate, left / 3600,
                               (unsigned)(left / 60 % 60), (unsigned)(left % 60));
    }
    return g_string_free(g_string_truncate(line, MAX(columns, 1) - 1), FALSE);
}
