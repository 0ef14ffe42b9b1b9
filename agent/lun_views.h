/* What luns_describe() has put into a listing, in other forms. */
#pragma once

#include "agent/serve/registry.h"
#include "lib/base/json.h"

void luns_add_metrics(Registry *registry, json_object *listing);
void luns_print(json_object *listing);
