/* One LUN on the main loop; private to this directory. In: its server is asked for it, libiscsi checks it,
 * the findings are judged, and only then does the kernel attach it. Out: the link goes, then the PV, then the
 * sessions. */
#pragma once

#include "lib/kube/events.h"
#include "provisioner/local/sources/luns/attachment.h"
#include "provisioner/local/sources/luns/lists.h"
#include "provisioner/local/sources/luns/luns.h"

typedef struct LunJob LunJob;

/* What depends on a LUN's entry. */
typedef enum {
    ENTRY_USE_UNKNOWN,
    ENTRY_USE_NONE,
    ENTRY_USE_OFFERED, /* a PV that nobody has claimed, or the makings of one */
    ENTRY_USE_DATA,    /* a tenant's data, and no PV */
    ENTRY_USE_CLAIMED, /* a PV with a claim or a tenant's data */
} EntryUse;

/* What the LUNs of a node have in common. */
struct Luns {
    LunsOptions options;
    Settings *settings;
    GPtrArray *desired;  /* DesiredLun, of those settings */
    GPtrArray *all;      /* Lun, by name */
    GPtrArray *servers;  /* LunServer, by path */
    GHashTable *loaded;  /* the state directories that have been read */
    json_object *labels; /* the Node's; NULL while not known */
    gint64 labels_at;    /* when to read them next */
    char *labels_problem;
    GPtrArray *sessions; /* as last seen; may be NULL */
    char *boot;
    char *scan_problem;
    KubeEvents *events; /* made when first needed */
    guint ticker;
    bool scanning, scan_due, stopping;
    /* To be called with this struct after any work: starts what is due, and reports what has changed. */
    void (*progress)(void *luns);
};

struct Lun {
    Luns *set;
    char *name;
    const DesiredLun *desired; /* NULL once it has left the config */
    LunAttachment *attachment; /* NULL until it has passed a check */

    LunExport *export; /* lun_ensure() */
    GError *refusal;   /* the server's */
    bool ensuring;
    unsigned refusals;
    gint64 ensured_at, ensure_at;

    LunJob *job;   /* lun_advance() */
    unsigned jobs; /* that have ended */
    unsigned failures;
    gint64 due_at;
    GPtrArray *portals; /* IscsiPortal, from the last job; may be NULL */
    LunFacts facts;     /* from the last check that passed */
    GError *problem;
    char successor[NAA_SIZE]; /* of another LUN that has taken its place */
    bool retiring;            /* the attachment is not what the config asks for, */
    EntryUse use;             /* and this decides what becomes of it */
    bool unlinked;

    BlockDevice *device; /* behind the link, or NULL */
    char *sessions;      /* their states, as last seen */
    char *reported;      /* what was last logged */
    gint64 reported_at;
};

void lun_free(Lun *lun);
/* `desired` is borrowed, and may be NULL. */
void lun_set_desired(Lun *lun, const DesiredLun *desired);
/* Whether it stays only for a tenant's sake. */
bool lun_is_kept(const Lun *lun);
/* NULL unless it is a LUN of the config, with a backendConfig. */
LunServer *lun_server(const Lun *lun);
/* The session at the attachment's portal of that name, or NULL. */
const Session *lun_session(const Lun *lun, const char *name);

/* Each starts what is due, if anything: a request to the server, and a job. */
void lun_ensure(Lun *lun);
void lun_advance(Lun *lun);
