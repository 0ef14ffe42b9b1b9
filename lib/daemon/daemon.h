/* The life of a daemon: its log, heap and signals, its HTTP server, its reports to systemd, its main loop
 * and its end. What is particular to one is a DaemonType. */
#pragma once

#include "lib/base/log.h"
#include "lib/daemon/httpd.h"
#include "lib/daemon/registry.h"

/* The texts are borrowed. */
typedef struct {
    const char *listen;       /* NULL for no HTTP server */
    const char *metrics_path; /* NULL for /metrics */
    LogLevel log_level;
    bool log_json;
} DaemonOptions;

/* Each function runs on the main thread, and gets the daemon's `data`. */
typedef struct {
    /* Reads the config and the credentials. A failure is the admin's mistake: the exit status is 2. */
    int (*configure)(void *data, GError **error);
    /* Begins the work, once the HTTP port is ours. After a failure the exit status is 1. */
    int (*start)(void *data, GError **error);
    /* For /ready: NULL when ready, otherwise a new string that says why not. */
    char *(*unready)(void *data);
    /* After SIGTERM or SIGINT. The main loop then runs until `is_idle`. If that takes too long, the daemon
     * logs that it leaves `stuck` behind, and exits without `clear`. */
    void (*stop)(void *data);
    bool (*is_idle)(void *data);
    const char *stuck;
    /* Frees what `configure` and `start` have made, however far they came. */
    void (*clear)(void *data);

    /* The rest may be NULL. */
    void (*gauges)(Registry *gauges, void *data); /* adds the values of the moment to a scrape */
    void (*status)(GString *line, void *data);    /* for systemctl; without it, systemd is told nothing */
    void (*reload)(void *data);                   /* on SIGHUP, which otherwise ends the process */
    void (*turn)(void *data);                     /* before each turn of the main loop, until the stop */
} DaemonType;

/* daemon_run() fills it in. Its user may read the first two members. */
typedef struct {
    Registry *counters; /* from before `configure` until after `clear` */
    bool stopping;

    const DaemonType *type;
    void *data;
    Httpd *httpd;
    char *status; /* as last sent to systemd; NULL if it is told nothing */
    guint status_timer;
} Daemon;

/* Returns the exit status. A process does this once. */
int daemon_run(Daemon *daemon, const DaemonType *type, const DaemonOptions *options, void *data);

/* Tells systemd that a reload has ended, also one that it did not ask for. */
void daemon_reloaded(Daemon *daemon);

/* Has the signal set *flag, from the main loop. */
void daemon_flag_signal(int number, bool *flag);
