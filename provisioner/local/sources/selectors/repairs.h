/* Keeps up the links that selectors have made. The changes in each directory are work of their own. Main loop
 * only.
 *
 * A discovery directory in memory loses its links at a reboot. They are made again from the records of the
 * volumes whose entries this process has never seen: a link that goes later was removed on purpose.
 *
 * An entry that reaches its disk by a WWID leads elsewhere once another disk with that WWID is found first,
 * and the kubelet follows it before the agent runs. It is pointed at the name made from its disk's serial. It
 * keeps its own name, and is never missing.
 *
 * In a class whose disks do not last, the link of one that has gone is removed once it has no PV or record.
 */
#pragma once

#include "provisioner/local/provisioner.h"
#include "provisioner/local/sources/selectors/disk_cache.h"
#include "provisioner/local/sources/selectors/entry_cache.h"

typedef struct LinkRepairs LinkRepairs;

LinkRepairs *link_repairs_new(const Provisioner *provisioner);
/* Work that is under way goes on. */
void link_repairs_free(LinkRepairs *repairs);

/* Starts and logs what is needed. Both caches must just have been refreshed, for these settings. `changed`:
 * the settings, the entries or the layout of the disks have, since the last call. */
void link_repairs_run(LinkRepairs *repairs, const Settings *settings, const DiskCache *disks,
                      const EntryCache *entries, bool changed);
