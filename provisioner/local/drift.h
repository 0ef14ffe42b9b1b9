/* Whether a free PV is still what its class would publish. */
#pragma once

#include "provisioner/local/volume.h"

/* Once the volume's origin and past are known. Notes the template of a PV that carries none in its record. */
DriftFact drift_fact(const Volume *volume);
/* For a volume that has drifted: a new phrase that names the differences or, if it is stuck, the cause. */
char *drift_explain(const Volume *volume);
