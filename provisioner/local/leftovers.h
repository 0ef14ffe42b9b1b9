/* Whether what holds a disk is a tenant's leftover: partition maps, LVM volumes or md arrays that the host
 * activated from a Block volume (lib/block/stack.h). dismantling.c removes them. No I/O. */
#pragma once

#include "provisioner/local/volume.h"

/* Whether the holder that the last probe found is a leftover, on volumes that no claim has. On a disk that
 * never had a tenant it is the host's own. */
bool leftovers_found(const Volume *volume);

typedef bool (*VolumeTest)(const Volume *volume);

/* For a volume with leftovers: whether every other volume that they lie on passes the test, which may be
 * NULL. Those that do are added to `peers`, unless that is NULL. */
bool leftovers_lie_on(const Volume *volume, VolumeTest test, GPtrArray *peers);

/* Tests for that: its plan is a wipe or may soon be, and besides nothing holds it. */
bool leftovers_may_go(const Volume *volume);
bool leftovers_are_not_held(const Volume *volume);

/* Adds to an in-use hold why the holder stays, and how to end it. */
void leftovers_explain(const Volume *volume, Hold *hold);
