/* Records and PV annotations may name a disk by its alias. Everything else compares ids, so such a record is
 * filed under the disk's id before it is used. One that could mean several disks is left, and so is held. */
#pragma once

#include "provisioner/local/volume.h"

/* Before the volumes get their records. Every Record pointer is void afterwards. */
void aliases_pin_records(const Provisioner *provisioner);

/* For a PV without a record: the identity of the disk at the entry if the annotation surely means that, and
 * otherwise the annotation's, which may be NULL. */
Identity *aliases_resolve(const Volume *volume, const Pv *pv);
