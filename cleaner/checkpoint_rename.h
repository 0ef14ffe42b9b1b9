/* The one change to a checkpoint that its keeper may make. */
#pragma once

#include "lib/base/json.h"

/* The volume that was known as `from` is `to` from now on. Another volume's checkpoint, or NULL, is left. */
void checkpoint_rename(json_object *checkpoint, const char *from, const char *to);
