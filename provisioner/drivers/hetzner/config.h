/* The settings: the environment variables of Hetzner's own CSI driver, and a file for the token. */
#pragma once

#include "lib/base/json.h"
#include "lib/config/source.h"

typedef struct {
    char *endpoint; /* without a final slash */
    char *token;
    char *token_file; /* NULL if the token is a variable's */
    unsigned poll_ms;
    json_object *labels; /* for every new volume */
    bool provided_by;

    /* For a claim without topology, the first of these that is set gives the location. */
    char *location;
    uint64_t server;
    char *server_name;
} HetznerConfig;

/* `path`, if not NULL, is a file with the token or a directory with such a file named "token". `source` may
 * be NULL. */
HetznerConfig *hetzner_config_read(ConfigSource *source, const char *path, GError **error);
void hetzner_config_free(HetznerConfig *config);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HetznerConfig, hetzner_config_free)

/* The token that a file holds at present. `source` may be NULL. */
char *hetzner_read_token(ConfigSource *source, const char *file, GError **error);

/* What a node reads too. *ret_location is NULL if the variable is unset. */
int hetzner_default_location(char **ret_location, GError **error);
int hetzner_provided_by(bool *ret_enabled, GError **error);
