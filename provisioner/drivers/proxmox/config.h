/* The config file of proxmox-csi-plugin. */
#pragma once

#include "lib/config/source.h"

typedef struct {
    char *region;
    char *url;   /* ends in /api2/json */
    char *token; /* "USER@REALM!NAME=SECRET", or NULL with a username */
    char *username, *password;
    bool insecure;
    GBytes *authority;
    char *pin;
    unsigned timeout_ms;
} ProxmoxClusterConfig;

typedef struct {
    GPtrArray *clusters;
    unsigned owner;      /* the VM id in the names of new volumes */
    bool by_uuid_only;   /* a VM's name says nothing of its Node's */
    bool always_back_up; /* whatever the class says */
    GPtrArray *warnings, *remarks;
} ProxmoxConfig;

/* `source` may be NULL. */
ProxmoxConfig *proxmox_config_read(ConfigSource *source, const char *path, GError **error);
void proxmox_config_free(ProxmoxConfig *config);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ProxmoxConfig, proxmox_config_free)
