/* A node's pools: LVM volume groups from which the agent cuts volumes. This is the `self` of the driver's
 * VolumeOps. A process has one at most.
 *
 * All that must outlast a crash is in the tags of the logical volumes. The agent remembers LVM's last report
 * and its own changes since, and asks again only when a disk has changed or it is about to erase. */
#pragma once

#include "lib/base/call.h"
#include "lib/block/probe.h"
#include "provisioner/drivers/pool/names.h"
#include "provisioner/local/settings.h"

typedef struct Pools Pools;

/* The texts are borrowed. */
typedef struct {
    const char *node_name;
    const char *state_dir;       /* from --state-dir, or NULL */
    void (*changed)(void *data); /* on the main loop, when the room of some pool may have changed */
    /* From any thread, after each erasure. The receipt is NULL if it failed. */
    void (*erased)(const char *class, json_object *receipt, void *data);
    void *data;
} PoolsOptions;

/* These belong to the main loop. Nothing happens before the first pools_exclude(). */
Pools *pools_new(const PoolsOptions *options, Settings *settings);
void pools_configure(Pools *pools, Settings *settings);
/* Takes over the Identities of the devices that a tenant may have written to. */
void pools_exclude(Pools *pools, GPtrArray *tenanted);
/* Looks for disks that have come, gone or failed, and at the thin pools' use. */
void pools_scan(Pools *pools);
void pools_device_changed(Pools *pools, dev_t devno);
/* Ends the erasures, and begins nothing more. Free it when work_pending() is 0, and not from a callback. */
void pools_stop(Pools *pools);
void pools_free(Pools *pools);

/* NULL once each pool has been read, and otherwise a new sentence. */
char *pools_unready(Pools *pools);
bool pools_have_disk(Pools *pools, dev_t devno);
/* A new sentence if the device is a disk or a volume of a pool or, before those are read, could be. */
char *pools_claim(Pools *pools, const Probe *probe);

/* The rest block, and are for other threads. */

/* Adds a disk that was found blank to the pool's group, or makes that group of it. */
int pools_join(Pools *pools, const char *pool, const char *node, const Identity *identity, GError **error);
/* Notes an admin's order to erase the volume or snapshot, which is then carried out, also after a crash. */
int pools_order_erasure(Pools *pools, const char *text, GError **error);

/* Needs no agent. Fails with EBUSY if to erase the device would destroy a volume of some pool. */
int pools_refuse_erasure(dev_t devno, GError **error);
