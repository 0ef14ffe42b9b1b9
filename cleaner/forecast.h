/* What a wipe of a device will come to, before it has begun. */
#pragma once

#include "cleaner/spec.h"
#include "lib/block/traits.h"

typedef struct {
    const char *method;    /* static; what the receipt will give as `method` */
    const char *mechanism; /* static; what makes the zeroes, as in zero_mechanism_name(), or NULL if none */
    uint64_t seconds;      /* at the rates that docs/cleaning.md assumes; 0 if unknown, as for a command */
} WipeForecast;

/* Pure. It takes the device at its word: one that fails or lies gets a later step of the method. */
WipeForecast wipe_forecast(const WipeSpec *spec, uint64_t size, const DiskTraits *traits);
