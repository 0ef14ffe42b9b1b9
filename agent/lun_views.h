/* The LUNs and their servers as metrics, and as the tables of `list`. */
#pragma once

#include "lib/daemon/registry.h"
#include "provisioner/local/sources/luns/luns.h"

void luns_add_metrics(Registry *registry, const Luns *luns);
/* Prints what luns_describe() has put into a listing. */
void luns_print(json_object *listing);
