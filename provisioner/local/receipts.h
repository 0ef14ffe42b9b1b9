/* The bounded history of wipes, in a state directory. All calls block, and are safe from any thread.
 *
 * A receipt is a wipe's report (cleaner/wipe.h) with: version, node, entry, class, device, identity, trigger
 * ("released", "orphan" or "order") and, where there was one, pv and claim. */
#pragma once

#include "lib/base/json.h"

#define RECEIPT_VERSION 1
#define RECEIPT_MAX_BYTES (64 << 10)
/* The newest receipts are kept: at least this many bytes of them, and little more than twice as many. */
#define RECEIPTS_KEPT_BYTES (1 << 20)

/* The receipt is borrowed, gets a version if it has none, and is on disk when this returns 0. */
int receipts_append(const char *state_dir, json_object *receipt, GError **error);

/* Sets space aside for the next receipts, if there is any. Each append does so again. */
void receipts_reserve(const char *state_dir);

/* An array of the receipts in all these directories, oldest first. A damaged one is logged and left
 * out; a history that cannot be read is an error. */
json_object *receipts_read(const char *const *state_dirs, GError **error);
