/* What a tenant can change of a volume's root directory, which outlives it: owner, mode, ACLs, extended
 * attributes and inode flags. Both calls may block. */
#pragma once

#include "lib/base/json.h"

/* A stored format: see docs/formats.md. */
json_object *root_describe(int fd, GError **error);

/* Whether it is such a description, with nothing missing. */
bool root_is_valid(json_object *description);

/* With a NULL description, makes it the root of a new filesystem. It then keeps only what an admin is
 * likelier to have set than a tenant: a security label, a quota project, and a mode that lets anyone write.
 */
int root_restore(int fd, json_object *description, GError **error);
