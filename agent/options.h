/* The flags and environment of `diskwarden run`, with those of the provisioner that it replaces, and of
 * `diskwarden controller`. */
#pragma once

#include "lib/base/log.h"

typedef struct {
    char *config;     /* NULL for the default */
    char *kubeconfig; /* NULL for the service account */
    char *node_name;  /* NULL only when standalone */
    char *listen;
    char *metrics_path;
    char *state_dir; /* absolute, or NULL */
    char *job_namespace;
    char *job_image; /* may be NULL */
    bool standalone;
    uint64_t discovery_usec;
    uint64_t config_sync_usec;
    LogLevel log_level;
    bool log_json;
    bool help;

    /* The controller has these, and of the above `kubeconfig`, `listen` (may be NULL) and the log's. */
    char *backend;
    char *backend_config; /* may be NULL */
    char *driver_name;    /* may be NULL */
    char *endpoint;       /* the socket's path */
} RunOptions;

/* argv[0] is skipped. Clear the options whether or not this succeeds. */
int run_options_parse(int argc, char **argv, RunOptions *options, GError **error);
int controller_options_parse(int argc, char **argv, RunOptions *options, GError **error);
void run_options_clear(RunOptions *options);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(RunOptions, run_options_clear)

void run_options_print_help(void);
void controller_options_print_help(void);
