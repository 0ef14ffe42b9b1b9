/* When to take a census, the list of all PVs. What one costs the API server grows with the cluster's PVs, and
 * every node takes its own. */
#pragma once

#include "lib/base/backoff.h"

#define CENSUS_BEFORE_OFFER_MAX_PVS 50
#define CENSUS_BEFORE_WIPE_MAX_PVS 500
#define CENSUS_BEFORE_WIPE_MAX_AGE G_TIME_SPAN_HOUR
#define CENSUS_PERIOD_S (6 * 3600)
#define CENSUS_PVS_PER_PERIOD 5000
#define CENSUS_LONGEST_RETRY (30 * G_TIME_SPAN_MINUTE)

/* The wait for the next one, if no step asks for it. An idle agent's traffic does not grow with the PVs. */
static inline unsigned census_period_s(unsigned pvs)
{
    double periods = MAX((double)pvs / CENSUS_PVS_PER_PERIOD, 1);

    return (unsigned)(CENSUS_PERIOD_S * MIN(periods, 100) * g_random_double_range(1, 2));
}

/* `wasted` is how long the server has spent sending lists that then failed. A list that outlasts etcd's
 * history has to begin again, so agents that slow each other down and retry at once would never finish. */
static inline unsigned census_retry_ms(unsigned failures, gint64 wasted)
{
    unsigned wasted_ms = (unsigned)(MIN(wasted, CENSUS_LONGEST_RETRY) / G_TIME_SPAN_MILLISECOND);

    return backoff_ms(failures, 250, 10000) + backoff_ms(1, wasted_ms, wasted_ms);
}
