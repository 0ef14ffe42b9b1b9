/* A democratic-csi driver config (freenas-iscsi), with our own keys for secrets and certificates. */
#pragma once

#include "lib/base/json.h"
#include "lib/config/source.h"
#include "provisioner/drivers/truenas/template.h"

typedef enum {
    TRUENAS_AUTH_NONE,
    TRUENAS_AUTH_CHAP,
    TRUENAS_AUTH_CHAP_MUTUAL,
} TruenasAuth;

/* As the API spells it: NONE, CHAP, CHAP_MUTUAL. */
const char *truenas_auth_name(TruenasAuth auth);

typedef enum {
    TRUENAS_API_AUTO,
    TRUENAS_API_REST,
    TRUENAS_API_WEBSOCKET,
} TruenasApi;

/* Read-only once loaded, so threads may share it. */
typedef struct {
    char *digest;    /* equal for two loads of the same settings, secrets and certificates */
    char **warnings; /* for the caller to show; never NULL */
    char **remarks;  /* the same, about keys that are not needed */

    const char *driver; /* static: democratic-csi's name for its back end */
    char *instance_id;  /* or NULL */
    bool retain;        /* no CSI volume is ever destroyed */

    bool tls;
    TruenasApi api;
    char *address; /* host:port of the API, an IPv6 host in brackets */
    char *api_key; /* or NULL, with a username and password */
    char *username;
    char *password;
    GBytes *authority; /* PEM, or NULL for the system's store */
    char *pin;         /* as HttpAccess has it, or NULL */
    bool insecure;
    unsigned timeout_ms; /* for each API call */

    char *parent;          /* dataset */
    char *snapshot_parent; /* or NULL */
    unsigned zvol_block_size;
    bool reserve;
    bool overcommit;   /* a zvol may be larger than 80% of the free space */
    char *compression; /* as the API spells it, or NULL to inherit */
    char *dedup;       /* the same */

    char **portals; /* host:port, an IPv6 host in brackets; at least one */
    char *name_prefix;
    char *name_suffix;
    unsigned block_size; /* of an extent */
    /* A target's groups and an extent's settings, as the API takes them. json-c writes to what it formats or
     * refers to, so that is done only with a json_copy(). */
    json_object *groups, *extent;

    /* Only for CSI. Each may be NULL, and no template has a fault. */
    char *node_options; /* for the publish context */
    char *id_template, *name_template, *comment_template;
    char **property_templates; /* a user property's name and its template, in turn */
    IdHash id_hash;
} TruenasConfig;

/* Also reads the files and variables that the config names. Errors (DW_ERROR) give file, line and key;
 * ENOKEY means that a secret's variable is not set. */
TruenasConfig *truenas_config_load(const char *path, GError **error);
/* The same through a source, which may be NULL. */
TruenasConfig *truenas_config_read(ConfigSource *source, const char *path, GError **error);
/* The same, and it refuses the keys without which CSI volumes would be at risk. */
TruenasConfig *truenas_config_read_for_csi(ConfigSource *source, const char *path, GError **error);
TruenasConfig *truenas_config_ref(TruenasConfig *config);
void truenas_config_unref(TruenasConfig *config);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TruenasConfig, truenas_config_unref)
