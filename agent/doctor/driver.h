/* `doctor --backend`. */
#pragma once

#include "agent/doctor/adoption.h"

typedef struct {
    DriverOptions options;
    gint64 timeout_usec; /* for all checks, and again for a scratch volume */
    bool exercise;
    /* Each may be NULL. */
    const char *storage_class; /* whose parameters the scratch volume gets */
    json_object *parameters;   /* a map, in place of those */
    const char *clean_up;      /* an earlier scratch volume, which is removed in place of all checks */
} DriverAudit;

/* Checks the server alone if the adoption's `sync` has no client. Returns -1 if the config is invalid: that
 * ends the checks. */
int doctor_driver(Adoption *adoption, const DriverAudit *audit);
