/* The provisioner's state, and the stages of a pass over it. Private to this directory.
 *
 * Events only ask for a pass. A pass brings the records up to date, gathers each volume's facts, has the
 * planner decide, and takes the plan one step further, so every step is checked against current facts. */
#pragma once

#include "lib/kube/events.h"
#include "provisioner/local/census.h"
#include "provisioner/local/cluster.h"
#include "provisioner/local/file_watch.h"
#include "provisioner/local/provisioner.h"
#include "provisioner/local/pv_index.h"
#include "provisioner/local/store.h"

struct Provisioner {
    ProvisionerOptions options;
    Settings *settings;
    Store *store;
    Cluster *cluster; /* these four are NULL outside a cluster, */
    PvIndex *index;   /* and these three until the Node has been read */
    Census *census;
    KubeEvents *events;
    FileWatch *files; /* on the directories that are offered; NULL until there is one */
    Host *host;       /* what the work that a pass starts shares; NULL between passes */

    GTree *volumes;     /* host path -> Volume */
    GHashTable *loaded; /* the state directories whose records we have */
    char *scan_problem;
    bool scanning, scan_again, scanned;
    guint second_look;
    unsigned probes;    /* in flight */
    bool probes_wait;   /* for `tables_due` */
    gint64 tables_due;  /* when the host's mounts and loop devices may be read again; see pace.h */
    gint64 tables_cost; /* the CPU time that this last took */

    bool decided; /* a pass has got as far as the plans */
    bool current; /* and the last one did */
    bool stopping;
    unsigned wipes;
    unsigned receipt_writes; /* receipts that are being written */
    GQueue orders;           /* that wait for those and the records to be saved */
    GSource *timer;
    gint64 pass_due; /* see pace.h */
};

/* provisioner.c */
/* Why the PVs are unknown or may be out of date, or NULL. */
const char *provisioner_outage(const Provisioner *provisioner);
void provisioner_finish_startup(Provisioner *provisioner);

/* pass.c */
void pass_request(Provisioner *provisioner);
void pass_request_at(Provisioner *provisioner, gint64 time);
void pass_run(Provisioner *provisioner);

/* inventory.c: the volumes, and what is at their paths */
int inventory_attach(Provisioner *provisioner, GError **error);
Volume *inventory_volume(Provisioner *provisioner, const char *path);
GPtrArray *inventory_list(const Provisioner *provisioner);
/* Chooses the volume's class, preferring the one with this name. */
void inventory_classify(Volume *volume, const char *class_name);
/* False while an entry that is new or changed has not been looked at. */
bool inventory_is_settled(Provisioner *provisioner, GPtrArray *volumes);
/* Whether the path of each PV that is not ours has been followed at or after `since`, or hangs. No event
 * tells of a change to those. If not, has them looked at. */
bool inventory_confirm_foreign(Provisioner *provisioner, gint64 since);
/* Starts the probes that are due, and frees the volumes of which nothing is left. */
void inventory_tend(Provisioner *provisioner);

/* probing.c */
/* How closely the next probe looks. */
ProbeFlags probing_depth(const Volume *volume);
void probing_start(Volume *volume);
/* The view of the host that the work of this pass shares. */
Host *probing_host(Provisioner *provisioner);

/* matching.c: which PV and which record belong to which volume */
/* PvIndexHandlers, with the provisioner as their data. */
void matching_pv_changed(const Pv *pv, void *data);
void matching_pv_gone(const Pv *last, bool witnessed, void *data);
void matching_pv_interrupted(const Pv *pv, void *data);
bool matching_pv_recorded(const Pv *pv, void *data);
/* For when records have been freed outside a pass. */
void volumes_unlink_records(const Provisioner *provisioner);
/* Makes a volume for each PV's path. */
void matching_anchor(Provisioner *provisioner);
/* Returns a new table: PV UID -> its Record. */
GHashTable *matching_update(Provisioner *provisioner);
/* Notes that the record's disk is at this volume's entry. */
void volume_place_record(Record *record, const Volume *volume);
Record *volume_add_record(const Volume *volume, Identity *identity, const char *path);
/* Notes that the tenant of another PV could write to the disk at the entry. `is_its_disk`: no other disk is
 * known to be that PV's, so the data may be its claim's. */
void volume_add_rival(Volume *volume, const RivalPv *rival, bool is_its_disk);
Record *volume_ensure_record(Volume *volume);

/* proof.c: what proves a disk clean */
/* Takes a proof that is lacking, and notes what contradicts one. */
void proof_review(Volume *volume, bool cut_off);
/* Whether that needs a look at the content, which can be taken now. */
bool proof_awaits_look(const Volume *volume);
ContentFact proof_content(const Volume *volume);
/* Whether an Available device has grown beyond it, by however little. */
bool proof_is_outgrown(const Volume *volume);

/* facts.c: fills in the facts */
void facts_gather(Provisioner *provisioner, GPtrArray *volumes, GHashTable *owners);

/* What keeps a step from going on, if it is more than a matter of moments. */
typedef struct {
    HoldReason reason;
    const char *cause;
} Delay;

/* steps.c: what the steps share. Each of these is true when the step may go on, and may set the delay. */
bool step_is_due(Volume *volume, Delay *delay);
bool step_is_informed(Volume *volume, Delay *delay);
/* The time after which what the step relies on must have been read. */
gint64 step_since(Volume *volume);
/* The check before anything is erased or offered: that the facts include every PV which reaches the disk. */
bool step_confirm_pvs(Volume *volume, CensusPurpose purpose);
bool step_confirm_node(Volume *volume, Delay *delay);
bool step_read_claim(Volume *volume, const Claim *claim);
bool step_is_saved(const Volume *volume, Delay *delay);
void step_api_failed(Volume *volume, const char *what, const GError *error);
/* An Event on the volume's PV, or on the Node if it has none. */
void step_event(const Volume *volume, bool warning, const char *reason, const char *format, ...)
    G_GNUC_PRINTF(4, 5);

/* The same as a warning, and in the log. The text goes on from the volume's path. */
void step_warn(const Volume *volume, const char *reason, const char *warning);

/* directories.c */
/* Looks under the mount of a volume that has a PV, once for each state of that. */
void directory_review(Volume *volume);
/* True once nothing lies under the mount and, if the volume is empty, its root is as at its first offer. */
bool step_prepare_directory(Volume *volume);
/* True if the pods' mounts can be seen, and otherwise once a pod that lost its claim must have ended. */
bool step_outwait_tenant(Volume *volume, Delay *delay);

/* history.c */
/* A new receipt that says which disk it is about, and whose data. */
json_object *history_begin(const Volume *volume, const Record *record, const char *trigger);
/* Copies the receipt into the record's state directory. */
void history_file(Provisioner *provisioner, const Record *record, json_object *receipt);
void history_note_forgotten(const Volume *volume, const Record *record);

/* lun_peers.c: true unless it is a LUN and another node has, or may have, a PV for it */
bool step_read_peers(Volume *volume);

/* offer.c */
void step_publish(Volume *volume, Delay *delay);
void step_withdraw(Volume *volume, Delay *delay);

/* cleaning.c */
/* Turns a wipe that only orphanPolicy or unknownData asks for into an order, which outlasts a change of
 * policy. */
void cleaning_order_by_policy(Volume *volume);
void step_wipe(Volume *volume, Delay *delay);
/* Stops a wipe that the record no longer backs or, if `planned`, that the plan no longer wants. */
void cleaning_review(Volume *volume, bool planned);
/* Why its Job is out of the agent's reach, or NULL. */
const char *cleaning_refusal(const Volume *volume);
/* For the agent's end. A wipe in our own children is stopped and waited for; a Job goes on without us. */
bool cleaning_is_local(const Volume *volume);
void cleaning_stop(Volume *volume);
void cleaning_abandon(Volume *volume);

/* orders.c */
void orders_answer(Provisioner *provisioner);
/* Runs a pass, and fails with EAGAIN unless that leaves the facts current. */
int orders_catch_up(Provisioner *provisioner, GError **error);
/* Fails unless a census succeeded and found nobody. */
int orders_refuse_claimed(const RivalPv *rival, const GError *failure, GError **error);
