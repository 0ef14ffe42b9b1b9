#include "lib/daemon/registry.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

/* Those of the provisioner that we replace. */
static const double default_buckets[] = { 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 0 };

typedef struct {
    char *labels;      /* as rendered, without the braces */
    double value;      /* a histogram's sum */
    uint64_t counts[]; /* histograms: the observations up to each bound, then all of them */
} MetricSeries;

typedef struct {
    const Metric *metric;
    const double *bounds;
    size_t bound_count;
    GPtrArray *series;     /* in the order of first use */
    GHashTable *by_labels; /* owns the labels of each series */
} MetricFamily;

struct Registry {
    GMutex mutex;
    GPtrArray *families; /* in the order of first use */
    GHashTable *by_metric;
    GString *scratch;
};

static void family_free(void *data)
{
    MetricFamily *family = data;

    g_hash_table_unref(family->by_labels);
    g_ptr_array_unref(family->series);
    g_free(family);
}

Registry *registry_new(void)
{
    Registry *registry = g_new(Registry, 1);

    g_mutex_init(&registry->mutex);
    registry->families = g_ptr_array_new_with_free_func(family_free);
    registry->by_metric = g_hash_table_new(NULL, NULL);
    registry->scratch = g_string_new(NULL);
    return registry;
}

void registry_free(Registry *registry)
{
    if (!registry)
        return;
    g_hash_table_unref(registry->by_metric);
    g_ptr_array_unref(registry->families);
    (void)g_string_free(registry->scratch, TRUE);
    g_mutex_clear(&registry->mutex);
    g_free(registry);
}

static MetricFamily *family_of(Registry *registry, const Metric *metric)
{
    MetricFamily *family = g_hash_table_lookup(registry->by_metric, metric);

    if (family)
        return family;
    family = g_new0(MetricFamily, 1);
    family->metric = metric;
    family->series = g_ptr_array_new_with_free_func(g_free);
    family->by_labels = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    if (metric->type == METRIC_HISTOGRAM) {
        family->bounds = metric->buckets ? metric->buckets : default_buckets;
        while (family->bounds[family->bound_count] != 0)
            family->bound_count++;
    }
    g_ptr_array_add(registry->families, family);
    g_hash_table_insert(registry->by_metric, (void *)metric, family);
    return family;
}

static MetricSeries *series_of(MetricFamily *family, const char *labels)
{
    MetricSeries *series = g_hash_table_lookup(family->by_labels, labels);

    if (series)
        return series;
    series =
        g_malloc0(sizeof(MetricSeries) + (family->bounds ? family->bound_count + 1 : 0) * sizeof(uint64_t));
    series->labels = g_strdup(labels);
    g_ptr_array_add(family->series, series);
    g_hash_table_insert(family->by_labels, series->labels, series);
    return series;
}

/* `special` is what the format escapes: it differs between label values and help text. */
static void append_escaped(GString *out, const char *text, const char *special)
{
    g_autofree char *valid = g_utf8_make_valid(text, -1);

    for (const char *p = valid;; p++) {
        size_t plain = strcspn(p, special);

        g_string_append_len(out, p, (gssize)plain);
        p += plain;
        if (!*p)
            return;
        g_string_append_c(out, '\\');
        g_string_append_c(out, *p == '\n' ? 'n' : *p);
    }
}

void registry_add(Registry *registry, const Metric *metric, double value, ...)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&registry->mutex);
    GString *labels = g_string_truncate(registry->scratch, 0);
    va_list args;

    va_start(args, value);
    for (size_t i = 0; metric->labels[i]; i++) {
        const char *text = va_arg(args, const char *);

        if (i > 0)
            g_string_append_c(labels, ',');
        g_string_append(labels, metric->labels[i]);
        g_string_append(labels, "=\"");
        append_escaped(labels, text ? text : "", "\\\n\"");
        g_string_append_c(labels, '"');
    }
    va_end(args);

    MetricFamily *family = family_of(registry, metric);
    MetricSeries *series = series_of(family, labels->str);

    series->value += value;
    for (size_t i = 0; family->bounds && i <= family->bound_count; i++)
        if (i == family->bound_count || value <= family->bounds[i])
            series->counts[i]++;
}

/* Reads back as the same double, without turning 0.1 into 0.10000000000000001. */
static void append_number(GString *out, double value)
{
    char text[G_ASCII_DTOSTR_BUF_SIZE];

    if (isnan(value))
        g_string_append(out, "NaN");
    else if (isinf(value))
        g_string_append(out, value > 0 ? "+Inf" : "-Inf");
    else if (fabs(value) < 0x1p53 && value == floor(value)) /* most are whole, and this is far quicker */
        g_string_append_len(out, text, g_snprintf(text, sizeof(text), "%" PRId64, (int64_t)value));
    else if (g_ascii_strtod(g_ascii_formatd(text, sizeof(text), "%.15g", value), NULL) == value)
        g_string_append(out, text);
    else
        g_string_append(out, g_ascii_dtostr(text, sizeof(text), value));
}

static void append_sample(GString *out, const char *name, const char *suffix, const char *labels,
                          double value)
{
    g_string_append(out, name);
    g_string_append(out, suffix);
    if (*labels) {
        g_string_append_c(out, '{');
        g_string_append(out, labels);
        g_string_append_c(out, '}');
    }
    g_string_append_c(out, ' ');
    append_number(out, value);
    g_string_append_c(out, '\n');
}

static void append_histogram(GString *out, const MetricFamily *family, const MetricSeries *series)
{
    const char *name = family->metric->name;

    for (size_t i = 0; i <= family->bound_count; i++) {
        g_string_append_printf(out, "%s_bucket{%s%sle=\"", name, series->labels, *series->labels ? "," : "");
        append_number(out, i < family->bound_count ? family->bounds[i] : INFINITY);
        g_string_append_printf(out, "\"} %" PRIu64 "\n", series->counts[i]);
    }
    append_sample(out, name, "_sum", series->labels, series->value);
    append_sample(out, name, "_count", series->labels, (double)series->counts[family->bound_count]);
}

void registry_render(Registry *registry, GString *out)
{
    static const char *const type_names[] = {
        [METRIC_COUNTER] = "counter",
        [METRIC_GAUGE] = "gauge",
        [METRIC_HISTOGRAM] = "histogram",
    };
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&registry->mutex);

    for (guint i = 0; i < registry->families->len; i++) {
        const MetricFamily *family = registry->families->pdata[i];
        const Metric *metric = family->metric;

        g_string_append_printf(out, "# HELP %s ", metric->name);
        append_escaped(out, metric->help, "\\\n");
        g_string_append_printf(out, "\n# TYPE %s %s\n", metric->name, type_names[metric->type]);
        for (guint j = 0; j < family->series->len; j++) {
            const MetricSeries *series = family->series->pdata[j];

            if (family->bounds)
                append_histogram(out, family, series);
            else
                append_sample(out, metric->name, "", series->labels, series->value);
        }
    }
}

/* Fields of /proc/self/stat, numbered as in proc(5). */
enum {
    STAT_STATE = 3,
    STAT_START_TICKS = 22,
    STAT_VIRTUAL_BYTES = 23,
    STAT_RESIDENT_PAGES = 24
};

/* These have the names that every Prometheus client library gives them. */
static const Metric cpu = { "process_cpu_seconds_total", METRIC_COUNTER, "User and system CPU time used." };
static const Metric open_fds = { "process_open_fds", METRIC_GAUGE, "Open file descriptors." };
static const Metric max_fds = { "process_max_fds", METRIC_GAUGE, "Limit on open file descriptors." };
static const Metric resident = { "process_resident_memory_bytes", METRIC_GAUGE, "Resident memory." };
static const Metric mapped = { "process_virtual_memory_bytes", METRIC_GAUGE, "Virtual memory." };
static const Metric max_mapped = { "process_virtual_memory_max_bytes", METRIC_GAUGE,
                                   "Limit on virtual memory." };
static const Metric started = { "process_start_time_seconds", METRIC_GAUGE,
                                "When the process started, in seconds since the epoch." };

static double clock_seconds(clockid_t clock)
{
    struct timespec now = { 0 };

    (void)clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void add_stat(Registry *registry)
{
    static double start_time; /* worked out once: alerts take any change for a restart */
    g_autofree char *text = NULL;

    if (!g_file_get_contents("/proc/self/stat", &text, NULL, NULL))
        return;
    /* The program's name comes before the state, and may itself hold spaces and brackets. */
    const char *name_end = strrchr(text, ')');
    g_auto(GStrv) fields = g_strsplit(name_end ? name_end + 2 : "", " ", -1);

    if (g_strv_length(fields) <= STAT_RESIDENT_PAGES - STAT_STATE)
        return;
    double ticks = g_ascii_strtod(fields[STAT_START_TICKS - STAT_STATE], NULL);
    double pages = g_ascii_strtod(fields[STAT_RESIDENT_PAGES - STAT_STATE], NULL);

    if (start_time == 0)
        start_time = floor(clock_seconds(CLOCK_REALTIME) - clock_seconds(CLOCK_BOOTTIME) +
                           ticks / (double)sysconf(_SC_CLK_TCK));
    registry_add(registry, &started, start_time);
    registry_add(registry, &resident, pages * (double)sysconf(_SC_PAGESIZE));
    registry_add(registry, &mapped, g_ascii_strtod(fields[STAT_VIRTUAL_BYTES - STAT_STATE], NULL));
}

static void add_open_fds(Registry *registry)
{
    g_autoptr(GDir) dir = g_dir_open("/proc/self/fd", 0, NULL);
    int count = -1; /* the directory's own descriptor */

    if (!dir)
        return;
    while (g_dir_read_name(dir))
        count++;
    registry_add(registry, &open_fds, count);
}

void registry_add_process(Registry *registry)
{
    struct rlimit limit;

    registry_add(registry, &cpu, clock_seconds(CLOCK_PROCESS_CPUTIME_ID));
    add_stat(registry);
    add_open_fds(registry);
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        registry_add(registry, &max_fds, (double)limit.rlim_cur);
    if (getrlimit(RLIMIT_AS, &limit) == 0)
        registry_add(registry, &max_mapped, (double)limit.rlim_cur);
}
