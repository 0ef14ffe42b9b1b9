/* Moves the records, LUN records and receipts of one state directory to another.
 *
 * The file STATE_MOVED_NAME in the new directory lists a hash of each file that was ever taken, one to a
 * line. So a file is taken once, also if it cannot be removed or comes back from a backup. A file that is not
 * listed was written by an agent that did not see the new directory, and replaces an older one there. */
#pragma once

#include "lib/base/error.h"

/* Makes `to` if need be, and returns how many files it took. The caller keeps other agents out of both. The
 * originals go only when all copies are durable, so after a crash or a failure it can be repeated. Blocks. */
int state_move(const char *from, const char *to, GError **error);
