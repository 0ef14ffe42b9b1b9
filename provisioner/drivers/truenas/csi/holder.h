/* Who has a volume: one node, or the call that deletes it.
 *
 * TrueNAS cannot compare and set, and two controllers may act at once. So a call writes a claim under a name
 * of its own, reads the zvol again, and goes on only if it then sees no rival. Of two rivals at least one
 * sees the other. A claim that a crash left counts until its call is repeated, its node is detached, or it
 * lapses. */
#pragma once

#include "provisioner/drivers/truenas/csi/zvol.h"

#define DELETER "(delete)" /* in place of a node's id */

char **holder_ids(const Zvol *zvol);
bool holder_is(const Zvol *zvol, const char *who);
/* Fails if someone else has the volume or claims it. */
int holder_check(const Zvol *zvol, const char *who, GError **error);
/* For DELETER, this marks the volume as deleted. */
int holder_take(Zvol *zvol, const char *who, GError **error);
/* NULL is every node. */
int holder_release(Zvol *zvol, const char *node_id, GError **error);
