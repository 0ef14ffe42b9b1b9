/* Makes a selector's links again that a discovery directory in memory lost at a reboot. The linker never
 * links a disk that is a volume already, so these come from the records. */
#pragma once

#include "provisioner/local/sources/selectors/host_disk.h"
#include "provisioner/local/volume.h"

/* The one HostDisk that has this identity, can be told from all others, has a stable link and that the class
 * selects; or NULL. No I/O. */
const HostDisk *relink_choose(const GPtrArray *disks, const VolumeClass *class, const Identity *identity);

typedef struct Relinker Relinker;

Relinker *relinker_new(void);
void relinker_free(Relinker *relinker);

/* Links, beside the main loop, those of the volumes whose entries this process has never seen: a link that
 * goes later was removed on purpose. Does nothing while an earlier call is at work. */
void relinker_run(Relinker *relinker, Settings *settings, const GPtrArray *volumes);
