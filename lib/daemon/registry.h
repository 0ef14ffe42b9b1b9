/* Metrics in the Prometheus text format. Safe from any thread. */
#pragma once

#include <glib.h>

typedef enum {
    METRIC_COUNTER,
    METRIC_GAUGE,
    METRIC_HISTOGRAM,
} MetricType;

#define METRIC_MAX_LABELS 5

/* A family of series. Define it statically: the registry knows it by its address. */
typedef struct {
    const char *name;
    MetricType type;
    const char *help;
    const char *labels[METRIC_MAX_LABELS + 1];
    const double *buckets; /* histograms: rising upper bounds, ended by 0; NULL for 5 ms to 10 s */
} Metric;

typedef struct Registry Registry;

Registry *registry_new(void);
void registry_free(Registry *registry);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Registry, registry_free)

/* Adds to a counter or gauge, or observes a value in a histogram. One label value follows for each label
 * of the family; NULL is the empty string. A series appears on first use. */
void registry_add(Registry *registry, const Metric *metric, double value, ...);

void registry_render(Registry *registry, GString *out);

/* The usual process_* series, as they are now: for a registry that is made for one scrape. */
void registry_add_process(Registry *registry);
