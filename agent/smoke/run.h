/* One smoke test, from the first request to the removal of its objects. */
#pragma once

#include "agent/smoke/objects.h"

/* `given` has the class, and whatever else the user chose. Unless `quiet`, prints each step and the outcome.
 * Returns the document of `smoke --json`. */
json_object *smoke_run(KubeSync *sync, const SmokeSpec *given, gint64 timeout_usec, bool quiet);
