/* Which steps a built-in method takes on a device. The eraser follows this, and the forecast adds it up. */
#pragma once

#include "cleaner/protocol.h"

typedef enum {
    CONFIRM_NOTHING, /* the samples are enough */
    CONFIRM_BY_OFFLOAD,
    CONFIRM_BY_READING,
} Confirmation;

/* In the order in which they happen. Each goes over the whole device. */
typedef struct {
    unsigned random_passes;
    unsigned zero_passes;
    ZeroMechanism mechanism; /* of the zero passes */
    Confirmation confirmation;
    bool trims;
    bool reads_after_trim;
} ErasePlan;

/* `known` says which mechanisms are no good. A quick wipe has no such steps. */
ErasePlan erase_plan(const EraseRequest *request, const ErasePosition *known);

unsigned plan_steps(const ErasePlan *plan);

bool mechanism_is_ruled_out(const ErasePosition *known, ZeroMechanism mechanism);
