/* `doctor --backend`: the storage server, and all that must hold before we take over a driver's name. No
 * check changes anything. */
#pragma once

#include "agent/doctor/adoption.h"

/* Checks the server alone if `sync` has no client. The timeout is for everything. Returns -1 if the config,
 * which may be NULL, is invalid: that ends the checks. */
int doctor_driver(Adoption *adoption, const char *config, gint64 timeout_usec);
