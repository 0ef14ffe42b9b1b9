/* The rows of pools_describe() as metrics, and as the tables of `list`. */
#pragma once

#include "lib/base/json.h"
#include "lib/daemon/registry.h"

void pools_add_metrics(Registry *gauges, json_object *pools);
void pools_print(json_object *pools);
