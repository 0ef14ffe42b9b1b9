/* What selectors would do with the disks, for which they may have to be opened. All of these block. */
#pragma once

#include "lib/block/host.h"
#include "provisioner/local/sources/selectors/verdict.h"

/* Claims the disk for a moment and reads it, if it still has that identity. Never writes. May block for as
 * long as the disk does. */
BlankCheck *blank_check_run(Host *host, const char *node, const Identity *identity);
void blank_check_free(BlankCheck *check);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(BlankCheck, blank_check_free)

/* Every disk of the host and what the settings would do with it; changes nothing. `known` is as for the
 * linker. Each element of the array has: device, size, verdict ("link", "known" or "skip") and reason, and
 * where they apply model, vendor, serial, transport, rotational, identity, class, pool and link. */
json_object *disks_survey(const Settings *settings, GPtrArray *known, GError **error);
