/* What the API's answers mean. One that cannot be understood is UNAVAILABLE. */
#pragma once

#include "provisioner/drivers/hetzner/names.h"

/* The API did nothing, for a reason that passes or that a fresh look explains. */
#define HETZNER_TRY_AGAIN GRPC_ABORTED

typedef struct {
    uint64_t id;
    uint64_t size;   /* bytes */
    uint64_t server; /* or 0 */
    char location[64];
    bool creating;
    bool delete_protected;
} HetznerVolume;

/* The borrowed array under that key. A NULL reply has failed already, and gives NULL and no further error. */
json_object *hetzner_list_in(json_object *reply, const char *kind, GError **error);
int hetzner_parse_volume(json_object *object, HetznerVolume *ret_volume, GError **error);
/* `provided_by` is as for hetzner_topology(). */
RemoteVolume *hetzner_describe(const HetznerVolume *volume, bool provided_by);

typedef enum {
    HETZNER_ACTION_RUNNING,
    HETZNER_ACTION_SUCCEEDED,
    HETZNER_ACTION_FAILED,
} HetznerActionState;

/* A HetznerActionState, or -1. */
int hetzner_action_state(json_object *action, GError **error);

/* Sets the error from the "error" member of a reply or of an action, and returns -1. `status` is that of a
 * reply, and 0 for an action. */
int hetzner_explain(int status, json_object *holder, GError **error);
