/* The work of the four stock sidecars, for one driver: it serves claims, attachments, growth and snapshots.
 * Each of those roles is under the Lease that its sidecar uses, and keeps its state in the same marks on the
 * objects, so either program can take over from the other. Main loop only.
 *
 * A driver whose volumes are on the nodes has this in two halves. The controller follows the cluster, and
 * gives each object the label of its node (route.h). Each agent follows only what has its label, and does the
 * work, with no Lease. */
#pragma once

#include "lib/daemon/registry.h"
#include "provisioner/csi/volumes.h"

typedef struct Control Control;

/* All is borrowed. */
typedef struct {
    CsiController *csi; /* with a client */
    const char *driver_name;
    const char *namespace; /* of the Leases and the capacities */
    bool snapshots;        /* if the driver has them */
    gint64 timeout_usec;   /* of one operation */
    gint64 period_usec;    /* between two looks at the server's attachments and free space */
    /* From any thread, after each operation, with the name of CSI's method for it. */
    void (*observe)(const char *driver, const char *method, GrpcStatus status, double seconds, void *data);
    void *observer_data;
    const char *node_name;  /* only in an agent */
    const char *node_value; /* the same: its value of the driver's `node_label` */
} ControlOptions;

Control *control_new(const ControlOptions *options);
/* Releases the Leases. It must be idle, and this runs the main loop. Accepts NULL. */
void control_free(Control *control);

/* Begins nothing more, and interrupts what it can. */
void control_stop(Control *control);
bool control_is_idle(const Control *control);
/* Begins no turn until it is resumed, so that it becomes idle. */
void control_pause(Control *control);
/* Also tries at once whatever waits after a failure. */
void control_resume(Control *control);

/* In an agent: publishes the room anew. */
void control_room_changed(Control *control);
/* In an agent: new arrays of what is cached of this node's PVs, VolumeSnapshotContents, and claims that are
 * being served, under "pvs", "contents" and "claims". A member is missing if that is not known. */
json_object *control_describe(const Control *control);

/* NULL if it works or could take over, and otherwise a new sentence. */
char *control_unready(const Control *control);
void control_add_gauges(const Control *control, Registry *gauges);
