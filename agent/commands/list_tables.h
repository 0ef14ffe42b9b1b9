/* The document of `list --json`, as text for people. */
#pragma once

#include "lib/base/json.h"

void list_print(json_object *listing);
