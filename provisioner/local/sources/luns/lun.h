/* The main loop's view of the LUNs; private to this directory. */
#pragma once

#include "lib/kube/events.h"
#include "provisioner/local/sources/luns/job.h"
#include "provisioner/local/sources/luns/luns.h"
#include "provisioner/local/sources/luns/nas.h"

#define LUN_ASK_AGAIN_MS 60000 /* the longest wait before TrueNAS is asked about a LUN with a problem */

/* What depends on a LUN's entry. */
typedef enum {
    TENANCY_UNKNOWN,
    TENANCY_NONE,
    TENANCY_OFFERED, /* a PV that nobody has claimed, or the makings of one */
    TENANCY_DATA,    /* a tenant's data, and no PV */
    TENANCY_CLAIMED, /* a PV with a claim or a tenant's data */
} Tenancy;

struct Lun {
    Luns *owner;
    char *name;
    Wish *wish;                /* NULL once it has left the config */
    LunAttachment *attachment; /* NULL until it has passed a check */

    TruenasVolume *volume; /* lun_ask() */
    GError *refusal;
    bool asking;
    unsigned refusals;
    gint64 asked_at, ask_at;

    LunJob *job;   /* lun_advance() */
    unsigned jobs; /* that have ended */
    unsigned failures;
    gint64 due_at;
    GPtrArray *portals; /* IscsiPortal, from the last job; may be NULL */
    LunFacts facts;     /* from the last check that passed */
    GError *problem;
    char successor[NAA_SIZE]; /* of another LUN that has taken its place */
    bool retiring;            /* the attachment is not what the config asks for, */
    Tenancy tenancy;          /* and this decides what becomes of it */
    bool unlinked;

    BlockDevice *device; /* behind the link, or NULL */
    char *sessions;      /* their states, as last seen */
    char *told;          /* status.c: what was last logged */
    gint64 told_at;
};

/* Where the config, or TrueNAS, says that the LUN is. */
typedef struct {
    const char *target;
    char **portals;
    int number;
    const char *naa;
} LunRoute;

struct Luns {
    LunsOptions options;
    Settings *settings;
    GTree *luns;         /* name -> Lun */
    GTree *servers;      /* path of a config -> Nas */
    GHashTable *loaded;  /* the state directories that have been read */
    GPtrArray *sessions; /* as last seen; may be NULL */
    char *boot;
    json_object *labels; /* the Node's; NULL while not known */
    gint64 labels_at;    /* when to read them next */
    char *labels_problem;
    char *look_problem;
    KubeEvents *events;
    guint ticker;
    bool looking, look_again, stopping;
};

/* luns.c */
GPtrArray *luns_list(const Luns *luns);
/* After any work: starts what is due, and tells what has changed. `data` is the Luns. */
void luns_progress(void *data);

/* lun.c */
Lun *lun_new(Luns *owner, const char *name);
void lun_free(Lun *lun);
/* Whether it stays only for a tenant's sake. */
bool lun_is_kept(const Lun *lun);
/* NULL unless it is a LUN of the config, on TrueNAS. */
Nas *lun_nas(const Lun *lun);
/* The session at one of the attachment's portals, or NULL. */
const Session *lun_session(const Lun *lun, const char *portal);
void lun_ask(Lun *lun);
void lun_advance(Lun *lun, const GPtrArray *all);
/* When to go on, on the monotonic clock. */
gint64 lun_after_failures(unsigned failures, unsigned most_ms);
gint64 lun_after_resync(const Lun *lun);

/* task.c: does nothing while the target or its portal is busy */
void lun_start_task(Lun *lun, const GPtrArray *all, const LunRoute *route, LunStep step);

/* judge.c: the step that follows lun_step_check(), or NULL. */
LunStep lun_judge(Lun *lun, LunJob *job);

/* status.c: logs, and sends an Event, when the state or its cause has changed */
void lun_tell(Lun *lun);
