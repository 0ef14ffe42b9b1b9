/* Requests to Hetzner's API, within the project's rate limit, and the waits for its actions. */
#pragma once

#include "provisioner/drivers/api_client.h"
#include "provisioner/drivers/hetzner/config.h"
#include "provisioner/drivers/hetzner/reply.h"

typedef struct {
    HetznerConfig *config;
    ApiClient *api;
    Locks servers;

    GMutex lock; /* of the config's token and all below; times are monotonic */
    gint64 paced_until;
    gint64 next_read;
    unsigned changes; /* how many operations have ended */
    GArray *cached;   /* HetznerVolumes, or NULL */
    gint64 cached_until;
} Hetzner;

/* Returns the reply's body, or an empty object after DELETE. `operation` names it in the metrics, and `body`
 * may be NULL. A request is sent once, and a POST only while the call has not ended. */
json_object *hetzner_request(Hetzner *hetzner, Call *call, GError **error, const char *operation,
                             const char *method, json_object *body, const char *path, ...)
    G_GNUC_PRINTF(7, 8);

/* Follows an action to its end and returns it as it is then, failed or not. Errors are UNAVAILABLE. */
json_object *hetzner_follow(Hetzner *hetzner, Call *call, json_object *action, GError **error);

int hetzner_read_volume(Hetzner *hetzner, Call *call, uint64_t id, HetznerVolume *ret_volume, GError **error);
/* The same once its actions have ended. While one runs, a volume shows neither its old state nor its new one
 * for sure. */
int hetzner_read_settled(Hetzner *hetzner, Call *call, uint64_t id, HetznerVolume *ret_volume,
                         GError **error);
int hetzner_delete_volume(Hetzner *hetzner, Call *call, uint64_t id, GError **error);
/* The server, as the API describes it. */
json_object *hetzner_read_server(Hetzner *hetzner, Call *call, uint64_t id, GError **error);
/* The one of "volumes" or "servers" with that name. *ret_object is NULL if there is none. */
int hetzner_find(Hetzner *hetzner, Call *call, const char *kind, const char *name, json_object **ret_object,
                 GError **error);

/* Runs an operation that changes volumes, again while it ends in HETZNER_TRY_AGAIN. Each attempt must look
 * before it acts. */
typedef int (*HetznerAttempt)(Hetzner *hetzner, Call *call, void *data, GError **error);
int hetzner_operate(Hetzner *hetzner, Call *call, HetznerAttempt attempt, void *data, GError **error);

/* Makes the error UNAVAILABLE, for a caller that cannot tell what exists now. Returns -1. */
int hetzner_uncertain(GError **error);
