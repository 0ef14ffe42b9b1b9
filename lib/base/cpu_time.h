/* What a job cost, apart from how long it had to wait. */
#pragma once

#include <glib.h>
#include <time.h>

/* The microseconds for which the calling thread has run. */
static inline gint64 cpu_time(void)
{
    struct timespec used = { 0 };

    (void)clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return used.tv_sec * G_USEC_PER_SEC + used.tv_nsec / 1000;
}
