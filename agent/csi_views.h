/* What csi_node_describe() has put into a listing, in other forms. */
#pragma once

#include "agent/serve/registry.h"
#include "lib/base/json.h"

void csi_add_metrics(Registry *registry, json_object *listing);
void csi_print(json_object *listing);
