/* What the agent last knew of one disk, and how what it sees of PVs changes that. No I/O.
 *
 * Only the functions here change a stored member. Each marks the record for saving if it changes one. */
#pragma once

#include "lib/block/probe.h"
#include "provisioner/local/pv.h"

#define RECORD_VERSION 1

typedef enum {
    RECORD_OFFERED,  /* a PV was made, or is about to be, and was not seen claimed */
    RECORD_CLEAN,    /* wiped, or cleared by an admin; the spent PV may still have to be deleted */
    RECORD_CLAIMED,  /* holds a tenant's data */
    RECORD_RELEASED, /* and its PV was last seen Released with the policy Delete */
    RECORD_ORDERED,  /* and an admin or the orphan policy ordered a wipe */
    RECORD_KEPT,     /* and an admin ordered that it be offered to its old claim */
    RECORD_DAMAGED,  /* the file cannot be read; never written */
} RecordState;

/* While the agent is stopped or cut off, a tenant can come whose claim an etcd restore then erases. So after
 * such a gap in its watch only the disk can say that it is still clean. */
typedef enum {
    GAP_OPEN,
    GAP_OVER, /* a look that begins from now on counts */
    GAP_NONE,
} WatchGap;

/* What is known of a disk that is at no entry. */
typedef enum {
    ABSENCE_NONE,     /* it is at one, never had one, or is clean and not lost */
    ABSENCE_MISSING,  /* it is dirty, */
    ABSENCE_REPLACED, /* and its entry leads to another disk */
    ABSENCE_LOST,
} Absence;

typedef struct {
    char *key;          /* the file's name, without ".json" */
    Identity *identity; /* NULL if damaged, or adopted while its disk could not be seen */
    char *path;         /* the entry, as the host sees it; NULL if it never had one of its own */
    RecordState state;
    uint64_t capacity;

    char *pv_name;
    char *pv_uid; /* NULL until the PV has been seen; until then it is known by `nonce` */
    char *nonce;
    uint64_t pv_version;
    bool pv_gone; /* we saw the state in which the PV was deleted, so nothing happened to it unseen */
    Claim claim;
    Template template; /* that the PV is taken to have been made from, if it carries none */
    bool retain;       /* no policy may wipe it */
    bool handed_on;    /* an admin offered the data to another claim */
    bool by_policy;    /* RECORD_ORDERED: by orphanPolicy, */
    bool unknown;      /* or by unknownData */
    bool moving;       /* its claimed PV is for this node under an earlier name, so its deletion is a move */

    /* UID -> name of each other claimed PV that reached this disk, until it is properly released. */
    json_object *rivals;
    char *fingerprint;       /* of the content when it was last known to be no tenant's */
    bool blank;              /* and it was blank then */
    bool written;            /* and it is known to have been written to since */
    json_object *root;       /* of a directory when it was first offered, or NULL */
    json_object *checkpoint; /* of an unfinished wipe */
    char *wipe_token;        /* names the wipe under way; cleared by whatever makes that wipe void */
    char *job;               /* a cleaning Job that may exist */

    unsigned accepted_warnings; /* as in a Health: an admin keeps the disk in service with these */

    /* Only in an ephemeral class. */
    bool vacated;  /* it was at its entry after its claim let go, so that never had another disk there */
    uint64_t lost; /* 0, or the real time at which its disk was given up for lost */

    /* These are not stored. */
    bool written_off; /* its spent PV may be deleted though the disk is not wiped */
    bool expired;     /* it is lost, and too many have been lost since */
    bool sought;      /* the index was asked for its PV by name */
    WatchGap gap;
    Absence absence;
    bool job_is_new; /* this process named the Job */
    bool in_sight;   /* this process has followed the PV, or took the order, with no gap since */

    uint64_t sequence; /* rises with each change */
    uint64_t saved;    /* the sequence that is on disk */
    char *dir;         /* where it is kept */
    char *problem;     /* why it is damaged, or could not be saved */
} Record;

/* A claimed PV that reaches a disk, and is not the one in its record. */
typedef struct {
    char *name;
    char *uid;
    Claim claim;
    char *node; /* from its label; may be NULL */
    bool sure;  /* otherwise it may mean another node's disk of the same identity */
} RivalPv;

/* A record is found by identity, or by path while it has none. */
char *record_key(const Identity *identity, const char *path);
Record *record_new(Identity *identity, const char *path);
void record_free(Record *record);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Record, record_free)

json_object *record_to_json(const Record *record);
Record *record_from_json(json_object *object, GError **error);

extern const char *const record_state_names[]; /* by RecordState */
/* "namespace/name" of the claim whose data the disk may hold, or NULL. */
char *record_tenant(const Record *record);

/* Whether the disk may hold a tenant's data. */
bool record_is_dirty(const Record *record);
bool record_is_forgotten(const Record *record);
bool record_has_rivals(const Record *record);
/* Whether all that it knows is that the PVs of other disks have reached this one. */
bool record_is_of_rivals(const Record *record);
bool record_wants_wipe(const Record *record);
bool record_owns(const Record *record, const Pv *pv);
/* Whether it says clean, and that has not been checked against the disk since a gap in the watch. */
bool record_is_doubted(const Record *record);

/* Has it written again as it is, unless it is damaged. */
void record_mark_unsaved(Record *record);
/* Has it count for more than any record with this sequence. */
void record_supersede(Record *record, uint64_t sequence);

/* For a member of the record whose change affects no other. The value is copied, and may be NULL. */
void record_set_text(Record *record, char **member, const char *text);
void record_set_flag(Record *record, bool *member, bool flag);
void record_set_object(Record *record, json_object **member, json_object *object);

/* What is seen of the disk. */
/* The key stays as it is: see store_move(). */
void record_set_identity(Record *record, Identity *identity);
/* Makes what the probe found the proof that the disk is clean. */
void record_take_proof(Record *record, const Probe *probe);
/* With 0, it is back. */
void record_set_lost(Record *record, uint64_t time);
/* Its last known claim was wiped, so whoever wrote to it since is unknown. */
void record_note_unseen_tenant(Record *record);

/* What is seen of PVs. */
/* For a PV that was there before the record. */
void record_adopt(Record *record, const Pv *pv);
/* Makes `pv`, which may be NULL, the recorded PV. Its state counts from the next record_observe(). */
void record_bind(Record *record, const Pv *pv);
/* Takes over the parts that the record does not know yet. */
void record_complete_template(Record *record, const Template *template);
/* Follows the recorded PV. */
void record_observe(Record *record, const Pv *pv);
/* The recorded PV was deleted in the state `last`. */
void record_witness_deletion(Record *record, const Pv *last);
/* The agent has just started, or cannot follow the PVs. */
void record_note_gap(Record *record);
/* For a new record: the disk holds a tenant's data, which is that of `rival` unless this is NULL. */
void record_assume_tenant(Record *record, const RivalPv *rival);
void record_add_rival(Record *record, const char *uid, const char *name);
void record_witness_rival_deletion(Record *record, const Pv *last);

/* What the agent is about to do, or has done. */
void record_set_state(Record *record, RecordState state);
/* A PV is about to be made, with this name or, if that is NULL, the recorded one. This always marks the
 * record, so that no PV is made while records cannot be saved. */
void record_expect_pv(Record *record, const char *name, uint64_t capacity);
/* That PV is an offer of the disk as the probe found it, or else a LUN's lock. */
void record_offer(Record *record, const Probe *probe, bool retain);
void record_lock(Record *record);
/* Gives the wipe a token, unless it has one. */
void record_begin_wipe(Record *record);
void record_finish_wipe(Record *record, const Probe *proof);

/* What an admin or a policy orders. */
/* Voids all that was known of the content, and ties the record to `pv`, which may be NULL, and to no other.
 */
void record_order(Record *record, RecordState state, const Pv *pv);
void record_order_by_policy(Record *record);
/* The wipe of what has taken a lost disk's place. `pv` may be NULL. */
void record_order_for_loss(Record *record, const Pv *pv);
/* In place of those that were accepted before. */
void record_accept_warnings(Record *record, unsigned warnings);
/* Leaves only the knowledge that the disk is not clean, whatever it may look like. */
void record_forget(Record *record);
