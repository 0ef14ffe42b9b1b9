/* Empties a directory whose content a tenant chose. */
#pragma once

#include "lib/base/error.h"

/* Blocks until the open directory is empty. Fails with EBUSY at a mount below it, and
 * with ECANCELED soon after *cancelled is set. *removed counts entries as they go; both are atomic. */
int tree_empty(int root, const gint *cancelled, gsize *removed, GError **error);
