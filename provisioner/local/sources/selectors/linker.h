/* Takes disks by selector: a blank, unused disk that a class's deviceSelectors match is linked into
 * that class's discovery directory, and from there is a volume like any other. One that a pool's match joins
 * it.
 *
 * It looks at the disks beside the main loop, and links and logs what it should. Every call is cheap: they
 * are merged, nothing happens without selectors, and a refused disk is not read again until it changes. */
#pragma once

#include "provisioner/local/provisioner.h"

typedef struct DiskLinker DiskLinker;

typedef struct {
    /* On a worker thread: adds the disk to the pool. */
    int (*join)(const char *pool, const char *node, const Identity *identity, void *data, GError **error);
    /* Whether the disk is a pool's already. */
    bool (*has)(dev_t devno, void *data);
    void *data;
} PoolHooks;

/* A disk that the provisioner knows by an entry, a record or a PV is never taken, nor opened: it may be a
 * tenant's and still blank. So nothing happens before the first disk_linker_review(). */
DiskLinker *disk_linker_new(const Provisioner *provisioner, const PoolHooks *pools, Settings *settings);
void disk_linker_configure(DiskLinker *linker, Settings *settings);
/* Starts nothing more, and no longer asks the provisioner. Accepts NULL. */
void disk_linker_free(DiskLinker *linker);

/* The provisioner has looked at all that had changed. Accepts NULL. */
void disk_linker_review(DiskLinker *linker);
/* Reasons to look again: at a device (with 0, at all), and for whatever sent no event. */
void disk_linker_device_changed(DiskLinker *linker, dev_t devno);
void disk_linker_scan(DiskLinker *linker);
