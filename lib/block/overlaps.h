/* Finds the volumes that overlap a given one, without comparing it with all the others. */
#pragma once

#include "lib/block/identity.h"

typedef struct Overlaps Overlaps;

Overlaps *overlaps_new(void);
void overlaps_free(Overlaps *overlaps);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Overlaps, overlaps_free)

/* The identity is borrowed. Additions are numbered from 0. */
void overlaps_add(Overlaps *overlaps, const Identity *identity);

/* The numbers (guint) of the additions for which identity_overlaps() holds, in rising order. The array is
 * borrowed until the next call. */
const GArray *overlaps_find(Overlaps *overlaps, const Identity *identity);
