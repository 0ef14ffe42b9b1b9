/* The node's iSCSI LUNs: each one that lunLists gives it is made if it is on TrueNAS, checked, logged in to
 * and linked into its class's discovery directory. From there it is a volume like any other. */
#pragma once

#include "provisioner/local/provisioner.h"
#include "provisioner/local/sources/luns/status.h"

/* All borrowed. */
typedef struct {
    const Provisioner *provisioner;
    KubeClient *client;    /* NULL outside a cluster */
    const char *node_name; /* NULL for the host's name */
    const char *state_dir; /* may be NULL */
} LunsOptions;

/* Without LUNs it looks once for those of an earlier run, and then does nothing. */
Luns *luns_new(const LunsOptions *options, Settings *settings);
/* Also has every LUN checked again. */
void luns_configure(Luns *luns, Settings *settings);
/* The kernel or udev has reported on a device or, with 0, on any. */
void luns_device_changed(Luns *luns, dev_t devno);
/* The provisioner's volumes may have changed. */
void luns_review(Luns *luns);

/* Ends the work under way, and leaves every session and link. Free once work_pending() is 0. */
void luns_stop(Luns *luns);
void luns_free(Luns *luns);
