/* What csi_node_describe() has put into a listing, as tables. */
#pragma once

#include "lib/base/json.h"

void csi_print(json_object *listing);
