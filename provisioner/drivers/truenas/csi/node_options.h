/* The `node` section of democratic-csi's config. A node does not read that config, so the controller hands it
 * the section with each attachment. docs/csi-node.md describes the keys and the text. */
#pragma once

#include "lib/config/fields.h"

/* The value of NODE_OPTIONS_KEY in a publish context, as a new string; NULL if the section sets nothing. */
char *node_options_read(Field node);
