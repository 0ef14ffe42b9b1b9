/* Exponential back-off with jitter. */
#pragma once

#include <glib.h>

/* The wait after the given number of failures in a row (1 or more): between half and all of
 * first_ms * 2^(failures - 1), itself capped at most_ms. */
static inline unsigned backoff_ms(unsigned failures, unsigned first_ms, unsigned most_ms)
{
    guint64 ceiling = MIN((guint64)first_ms << (CLAMP(failures, 1, 31) - 1), most_ms);

    return (unsigned)((double)ceiling * g_random_double_range(0.5, 1));
}

/* A further wait, for a server that has spent `wasted` microseconds on sending lists that then failed. A list
 * that outlasts etcd's history has to begin again, so clients that slow each other down and retry at once
 * would never finish. */
static inline unsigned backoff_wasted_ms(gint64 wasted)
{
    unsigned ms = (unsigned)(MIN(wasted, 30 * G_TIME_SPAN_MINUTE) / G_TIME_SPAN_MILLISECOND);

    return backoff_ms(1, ms, ms);
}
