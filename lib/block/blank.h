/* The one test of whether a device is blank, for links, selectors and LUNs. It reads, and may block. */
#pragma once

#include "lib/base/error.h"

/* A device is blank if it has no signature, and its first and last MiB and samples between them are all
 * zeroes, or all ones as erased flash may be. Sets *ret_found to NULL if so, and otherwise to a sentence such
 * as "it holds an ext4 filesystem". *ret_signature, if wanted, is as from content_signature(). */
int blank_test(int fd, char **ret_found, char **ret_signature, GError **error);
