/* One LUN on the main loop; private to this directory. In: its server is asked for it, libiscsi checks it,
 * the findings are judged, and only then does the kernel attach it. Out: the link goes, then the PV, then the
 * sessions. */
#pragma once

#include "lib/kube/events.h"
#include "provisioner/local/sources/luns/luns.h"
#include "provisioner/local/sources/luns/steps.h"

#define LUN_PLACE_DEADLINE_MS 10000

/* A directory that the LUNs depend on. */
typedef struct {
    char *path;
    bool busy;   /* work on it is under way */
    bool loaded; /* the records of a state directory have been read */
    char *stamp; /* differs once it has changed */
    GError *problem;
} LunPlace;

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
    json_object *labels; /* the Node's; NULL while not known */
    gint64 labels_at;    /* when to read them next */
    char *labels_problem;
    GPtrArray *sessions; /* as last seen; may be NULL */
    char *boot;
    GHashTable *state_dirs, *link_dirs; /* path -> LunPlace */
    LunPlace sysfs;
    unsigned turn; /* counts the scans */
    bool sessions_due;
    KubeEvents *events; /* made when first needed */
    guint ticker;
    bool stopping;
    bool all_changed; /* as `changed` in each Lun */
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

    bool changed; /* its status may be another, though nothing is due */

    LunJob *job; /* lun_advance() */
    gint64 job_ended_at;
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
    bool link_due;       /* the next scan reads the link */
    char *sessions;      /* their states, as last seen */
    char *reported;      /* what was last logged */
    gint64 reported_at;
};

void lun_place_clear(LunPlace *place);

/* NULL if there is none of that name. */
Lun *lun_find(const Luns *luns, const char *name);
/* The same, but it adds one that is missing. */
Lun *lun_named(Luns *luns, const char *name);
void lun_free(Lun *lun);
/* The state directory of its class, and the directory of its link; NULL if it has none or no scan knows it.
 */
const LunPlace *lun_state_dir(const Lun *lun);
const LunPlace *lun_link_dir(const Lun *lun);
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
