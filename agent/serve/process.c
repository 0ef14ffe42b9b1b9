/* The process_* series, under the names that every Prometheus client library gives them. */
#include "agent/serve/registry.h"

#include <math.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

/* Fields of /proc/self/stat, numbered as in proc(5). */
enum {
    STAT_STATE = 3,
    STAT_START_TICKS = 22,
    STAT_VIRTUAL_BYTES = 23,
    STAT_RESIDENT_PAGES = 24
};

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
