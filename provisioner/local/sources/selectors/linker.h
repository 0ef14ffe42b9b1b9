/* Takes disks by selector: a blank, unused disk that a class's deviceSelectors match is linked into
 * that class's discovery directory, and from there is a volume like any other. */
#pragma once

#include "provisioner/local/settings.h"

typedef struct DiskLinker DiskLinker;

/* `known` is called on the main loop before each scan, and returns NULL for "not yet" or a new array with the
 * Identity of every volume that has an entry, a record or a PV. Such a disk is never taken, nor opened: it
 * may be a tenant's and still blank. */
DiskLinker *disk_linker_new(GPtrArray *(*known)(void *data), void *data);
void disk_linker_free(DiskLinker *linker);

/* Looks at the disks beside the main loop, and links and logs what it should. Cheap to call often: calls
 * are merged, nothing happens without selectors, and a refused disk is not read again until it changes.
 *
 * A discovery directory in memory loses its links at a reboot. They are made again from the records of those
 * `volumes` whose entries this process has never seen: a link that goes later was removed on purpose. */
void disk_linker_run(DiskLinker *linker, Settings *settings, const GPtrArray *volumes);
