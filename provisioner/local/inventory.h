/* The first stage of a pass: which volumes there are, their classes, and what is at their paths. Each entry
 * is probed on a worker, when it is due or the plan needs a closer look. */
#pragma once

#include "lib/block/probe.h"
#include "provisioner/local/settings.h"

typedef struct Provisioner Provisioner;
typedef struct Volume Volume;

typedef struct {
    bool due, running, late;
    ProbeFlags valid; /* which of the last probe's deeper findings still count */
    gint64 began, ended;
    gint64 started;    /* the one that is running */
    gint64 changed_at; /* 0, or when the entry was new or changed, until a probe shows how */
    unsigned epoch;    /* rises whenever what was found, or is being found, loses its worth */
    Health drive;      /* from the last probe that asked the drive */
    gint64 drive_at;
    bool blind;   /* the pods' mounts of this directory cannot be seen */
    int watch_id; /* of its inotify watch, or -1 */
} ProbeState;

void inventory_init(Provisioner *provisioner);
void inventory_clear(Provisioner *provisioner);

/* The volume at this host path, which is made if need be. */
Volume *inventory_volume(Provisioner *provisioner, const char *path);
/* The same for an entry of a class's directory. NULL if it has none, and the class does not take it. */
Volume *inventory_entry(Provisioner *provisioner, const VolumeClass *class, const char *name);
/* Chooses the volume's class, preferring that of its PV. */
void inventory_classify(Volume *volume);

/* What was found out about use and content no longer counts. */
void inventory_distrust(Volume *volume);
/* Nor does the identity. */
void inventory_mark_changed(Volume *volume);
/* Has the entry probed again, and what was found counts meanwhile. */
void inventory_probe(Volume *volume);

/* False while an entry that is new or changed has not been looked at. */
bool inventory_is_settled(Provisioner *provisioner);
/* Whether the path of each PV that is not ours, or has no class, has been followed at or after `since`, or
 * hangs. No event tells of a change to those. If not, has them looked at. */
bool inventory_confirm_foreign(Provisioner *provisioner, gint64 since);
/* Starts the probes that are due, and frees the volumes of which nothing is left. */
void inventory_tend(Provisioner *provisioner);
