/* The flags and environment of `diskwarden run`, with those of the provisioner that it replaces, and of
 * `diskwarden controller`. Their texts are borrowed from argv, or static. */
#pragma once

#include "lib/daemon/daemon.h"
#include "provisioner/drivers/driver.h"

typedef struct {
    DaemonOptions daemon;
    const char *kubeconfig; /* NULL for the service account */
    const char *config;     /* NULL for the default */
    const char *node_name;  /* NULL only when standalone */
    const char *state_dir;  /* absolute, or NULL */
    const char *endpoint;   /* may be NULL */
    const char *job_namespace;
    const char *job_image; /* may be NULL */
    bool standalone;
    uint64_t discovery_usec;
    uint64_t config_sync_usec;
} RunOptions;

typedef struct {
    DaemonOptions daemon;
    const char *kubeconfig; /* NULL for the service account */
    const Driver *driver;
    const char *backend_config; /* may be NULL */
    const char *csi_name;
    const char *endpoint;  /* the socket's path, or NULL to do the sidecars' work; the rest are for that */
    const char *namespace; /* may be NULL */
    bool no_snapshots;
    gint64 timeout_usec, period_usec;
} ControllerOptions;

/* These fail as flags_parse() does. */
int run_options_parse(int argc, char **argv, RunOptions *options, GError **error);
int controller_options_parse(int argc, char **argv, ControllerOptions *options, GError **error);
