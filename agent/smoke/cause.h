/* Chooses what a smoke test asks for, and names the cause of its failure. No I/O. */
#pragma once

#include "agent/doctor/trouble.h"
#include "agent/smoke/objects.h"

/* Each may be NULL. */
typedef struct {
    json_object *class;
    json_object *volumes; /* the class's PVs; NULL if they are not known */
    json_object *claim;
    json_object *job;
    json_object *pod;
    json_object *attachment; /* the VolumeAttachment of the claim's PV */
} SmokeFacts;

/* The provisioner that makes the class's volumes on demand, or NULL. */
const char *smoke_provisioner(const SmokeFacts *facts);

/* The PV that the claim should be shaped after: a free one if there is any. `mode` may be NULL. */
json_object *smoke_model(json_object *volumes, const char *mode);

/* Always finds one. `report` has the events. */
Trouble smoke_cause(const SmokeSpec *spec, const SmokeFacts *facts, json_object *report);
