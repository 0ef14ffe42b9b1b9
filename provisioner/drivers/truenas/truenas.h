/* Volumes on TrueNAS: a zvol, exported as the only LUN of a target of its own.
 *
 * Calls that take a client block, so they belong on a worker thread or in a command. One thread at a time may
 * block on a client. Each API call ends within the config's timeout. Every operation is safe to repeat
 * after a failure or a crash, and changes only what carries our marks. No message holds a secret. */
#pragma once

#include "provisioner/drivers/lun_server.h"
#include "provisioner/drivers/truenas/config.h"

#define TRUENAS_ERROR truenas_error_quark()
GQuark truenas_error_quark(void);

typedef enum {
    TRUENAS_ERROR_FAILED,      /* the server refused for a reason that has no name here */
    TRUENAS_ERROR_UNREACHABLE, /* or the connection broke, or the API is not up */
    TRUENAS_ERROR_TIMEOUT,
    TRUENAS_ERROR_CANCELLED,
    TRUENAS_ERROR_CERTIFICATE,
    TRUENAS_ERROR_NEEDS_TLS,
    TRUENAS_ERROR_BAD_REPLY,
    TRUENAS_ERROR_WRONG_KEY,
    TRUENAS_ERROR_FORBIDDEN, /* a missing role, or an address outside the allow list */
    TRUENAS_ERROR_RATE_LIMITED,
    TRUENAS_ERROR_NO_DATASET, /* the parent is missing, locked or no filesystem */
    TRUENAS_ERROR_NO_GROUP,   /* a target group's portal, initiator or CHAP group */
    TRUENAS_ERROR_POOL_FULL,
    TRUENAS_ERROR_SERVICE_OFF,
    TRUENAS_ERROR_BAD_NAME, /* too long, or a character that is not allowed */
    TRUENAS_ERROR_BAD_SIZE, /* zero, too large, or a shrink */
    TRUENAS_ERROR_NOT_FOUND,
    TRUENAS_ERROR_NOT_OURS,
    TRUENAS_ERROR_IN_USE,
    TRUENAS_ERROR_HAS_SNAPSHOTS,
    TRUENAS_ERROR_DELETING, /* a delete was cut short; only another delete goes on from there */
    TRUENAS_ERROR_COUNT,
} TruenasError;

/* A static word for metrics and JSON, such as "wrong_key" or "pool_full". */
const char *truenas_error_name(TruenasError code);

typedef struct TruenasClient TruenasClient;

/* Keeps a reference to the config. It connects, and finds out which API to use, when first needed. */
TruenasClient *truenas_client_new(TruenasConfig *config);
/* No call may be running. */
void truenas_client_free(TruenasClient *client);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TruenasClient, truenas_client_free)

/* Never blocks. The running call and all later ones fail at once with TRUENAS_ERROR_CANCELLED. */
void truenas_client_cancel(TruenasClient *client);

/* Never blocks. A LunServerCounter for each method used so far; g_array_unref() it. */
GArray *truenas_client_counters(TruenasClient *client);

typedef enum {
    ZVOL_INCOMPLETE, /* truenas_ensure() finishes it */
    ZVOL_READY,
    ZVOL_DELETING, /* truenas_delete() finishes it */
} ZvolState;

/* "incomplete", "ready", "deleting" */
const char *truenas_state_name(ZvolState state);

/* Unless the state is READY, `naa` and `serial` may be NULL. */
typedef struct {
    char *name;
    char *dataset;
    ZvolState state;
    uint64_t size;
    uint64_t used; /* of the pool */
    char *iqn;
    char **portals; /* those of the config */
    unsigned lun;
    char *naa; /* 32 hex digits in lower case, without "0x" */
    char *serial;
    unsigned block_size;
    TruenasAuth auth; /* the strictest that a group of the target asks for */
    bool fresh;       /* this call both made and exported the zvol, so it holds nobody's data */
    char **drift;     /* a sentence for each setting that differs from the config; never NULL */
} TruenasVolume;

void truenas_volume_free(TruenasVolume *volume);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TruenasVolume, truenas_volume_free)

/* Optional for every operation that changes something. */
typedef struct {
    bool dry_run;     /* look and check, but change nothing */
    GPtrArray *steps; /* if not NULL, gets a new string for each change made, or that would be made */
} TruenasRun;

/* Checks a volume's name, and the names made from it, without asking the server. Names that differ only in
 * letter case share a target name, so only the first of them can be made. */
int truenas_check_name(const TruenasConfig *config, const char *name, GError **error);

/* Creates the volume, finishes it or grows it, as needed. It never shrinks one: a larger size is drift.
 * Sizes round up to the zvol's block size. Fails with SERVICE_OFF, before any change, if nobody could log in.
 */
TruenasVolume *truenas_ensure(TruenasClient *client, const char *name, uint64_t size, const TruenasRun *run,
                              GError **error);
/* Grows a volume that exists. A smaller size is BAD_SIZE. */
TruenasVolume *truenas_resize(TruenasClient *client, const char *name, uint64_t size, const TruenasRun *run,
                              GError **error);
/* Destroys the data. Refuses while an initiator is logged in or a snapshot exists. A volume that is already
 * gone is no error. */
int truenas_delete(TruenasClient *client, const char *name, const TruenasRun *run, GError **error);

/* Our volumes below the parent dataset, by name, in a few API calls for each hundred. */
GPtrArray *truenas_list(TruenasClient *client, GError **error);

typedef struct {
    char *iqn; /* of the target */
    char *initiator;
    char *address;
} TruenasSession;

/* Who is logged in to the target, or with NULL to any: an array of TruenasSession. */
GPtrArray *truenas_sessions(TruenasClient *client, const char *iqn, GError **error);

int truenas_status(TruenasClient *client, LunServerStatus *ret_status, GError **error);
