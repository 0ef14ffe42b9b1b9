/* A storage server that makes the LUNs of a LUN list with a backendConfig. It is asked one thing at a time,
 * beside the main loop. Main loop only, and nothing here blocks but `check_config` and `audit`. */
#pragma once

#include "lib/base/checks.h"

/* Where a LUN that the server has made is to be found. */
typedef struct {
    char *target;
    char **portals;
    int number;
    char *naa;
    uint64_t used; /* of the pool */
    char **drift;  /* a sentence for each setting that differs from the config */
} LunExport;

static inline void lun_export_free(LunExport *export)
{
    g_free(export->target);
    g_strfreev(export->portals);
    g_free(export->naa);
    g_strfreev(export->drift);
    g_free(export);
}

typedef struct {
    char release[64];   /* of its software */
    const char *api;    /* static: "rest" or "websocket" */
    bool iscsi_running; /* the service */
    uint64_t available; /* bytes, in the parent dataset */
    uint64_t used;
} LunServerStatus;

/* The driver keeps this up to date, at the head of a struct of its own. */
typedef struct {
    char *path;                    /* of its config */
    const char *address, *dataset; /* NULL until that has been read */
    gint64 changed_at;             /* when it was last found changed */
    GError *problem;               /* with the server as a whole, or with its config */
    bool busy;
    bool has_status; /* the last poll was answered */
    LunServerStatus status;
} LunServer;

typedef struct {
    const char *method; /* static, as the API names it: "pool.dataset.query" */
    uint64_t calls;
    uint64_t failures; /* among the calls */
    double seconds;    /* of all the calls */
} LunServerCounter;

/* Takes over the export, or else the error. Both are NULL if the failure is the server's `problem`. */
typedef void (*LunEnsured)(LunExport *export, GError *error, void *data);

typedef struct {
    /* `progress` is called after each piece of work. */
    LunServer *(*open)(const char *path, void (*progress)(void *data), void *data);
    /* It must not be busy. */
    void (*close)(LunServer *server);
    /* Ends the work under way. */
    void (*cancel)(LunServer *server);
    /* Has the config read and the server asked at the next chance. */
    void (*refresh)(LunServer *server);

    /* Makes or grows a LUN. Returns false, and does nothing, while the server cannot be asked. */
    bool (*ensure)(LunServer *server, const char *name, uint64_t size, LunEnsured done, void *data);
    /* Asks for the pool's space, if that is possible and due. */
    void (*poll)(LunServer *server, uint64_t period_usec);
    /* A new array, with a LunServerCounter for each method of the API that was used. */
    GArray *(*counters)(const LunServer *server);

    /* A static word for metrics and JSON, or NULL for an error that is not the driver's. */
    const char *(*reason)(const GError *error);
    /* Whether an error of `ensure` is also why logins fail. */
    bool (*stops_logins)(const GError *error);

    /* Reads a config and checks the names of LUNs against it, without asking the server. *ret_warnings is set
     * if it could be read. ENOKEY means that a secret's variable is not set. */
    int (*check_config)(const char *path, char *const *names, char ***ret_warnings, GError **error);
    /* For `doctor`: asks the server of a config; and says what to do about a `reason`, if it is the driver's.
     */
    void (*audit)(Checks *checks, const char *path);
    const char *(*fix)(const char *reason);
} LunServerOps;

/* Those of the one driver that has them, since a LUN list names no driver. */
const LunServerOps *lun_server_ops(void);
