/* All that is particular to one kind of storage. A driver is a folder beside this file and a row in
 * driver.c; everything else knows it only through its descriptor. */
#pragma once

#include "lib/block/sysfs.h"
#include "provisioner/drivers/lun_server.h"
#include "provisioner/drivers/node_ops.h"

/* What a disk says of itself. Text that it does not have is NULL. */
typedef struct {
    const char *node, *transport, *vendor, *model, *serial, *wwid;
} DiskLabels;

/* A list of these ends with one that has no kind. */
typedef struct {
    const char *kind; /* "a loop device" */
    DiskLabels globs; /* all that are set must match, in any letter case */
    bool exclusive;   /* only its driver attaches such a disk, so the node leaves it to that driver */
} DiskSign;

/* The first sign that applies, or NULL. Accepts no list. */
const DiskSign *disk_sign_find(const DiskSign *signs, const DiskLabels *disk);

/* The CSI driver whose volumes this one takes over, for `doctor` and the node service. */
typedef struct {
    const char *image;      /* a part of the name of its images, if it serves one driver name only */
    const char *socket;     /* in its plugin directory, if that is not csi.sock */
    const char *block_file; /* where in the staging directory it binds a Block volume */
    const char *secret_key; /* under which its chart keeps the config in a Secret */
} ReplacedDriver;

/* What `doctor` expects of the Nodes, classes and PVs of a driver. */
typedef struct {
    const char *topology_keys[4];  /* that nodes report, or keep from elsewhere */
    const char *node_labels[2][3]; /* a node needs one label of each row */
    const char *parameter;         /* that a class must have */
    const char *unsupported[3];    /* flags among the parameters of a class or the attributes of a PV */
    bool publishes_capacity;       /* the chart has its CSIStorageCapacity objects made */
    bool needs_iscsid;
} DriverChecks;

typedef struct {
    const char *name;     /* for --backend, and `backend` in csiDrivers */
    const char *csi_name; /* unless another is configured */

    const VolumeOps *volumes; /* also reads the driver's config keys and class parameters */
    /* If those operations run in the agents: the topology key that names a node, and the label by which the
     * controller hands that node its objects. Otherwise NULL. */
    const char *node_label;
    /* How many volumes of one class are made or deleted at once, if a sick storage could otherwise take every
     * connection to the server. 0 for the usual number. */
    unsigned most_per_class;
    const NodeOps *node;
    const LunServerOps *lun_server; /* may be NULL */

    /* `diskwarden NAME`, which gets that name as argv[0] and returns the exit status. May be NULL. */
    int (*command)(int argc, char **argv);
    const char *command_summary; /* its line in `diskwarden --help` */

    const DiskSign *signs; /* may be NULL */
    ReplacedDriver replaces;
    DriverChecks checks;
} Driver;

/* Ends with NULL. Those with a `node_label` come last. */
extern const Driver *const all_drivers[];

/* In any letter case. NULL for an unknown name. */
const Driver *driver_find(const char *name);
/* Whether the disk bears one of the driver's exclusive signs. */
bool driver_attaches(const Driver *driver, const BlockDevice *disk);
/* The names, for a message: "a, b or c". The text is static. */
const char *driver_choices(void);
