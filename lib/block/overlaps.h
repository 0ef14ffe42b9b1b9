/* Finds the volumes that overlap a given one, without comparing it with all the others. */
#pragma once

#include "lib/block/identity.h"

/* A key is a hash, with one of these in its lowest bits. Two things can overlap only if one has the partner
 * of a key of the other. Parts of one whole, such as directories on one disk, do not meet through it. */
typedef enum {
    KEY_SAME,
    KEY_WHOLE = 2,
    KEY_PART,
} KeySide;

static inline guint overlap_key_partner(guint key)
{
    return key & KEY_WHOLE ? key ^ 1 : key;
}

/* Each appends keys (guint) to the array: those of a volume, and that of a name which meets only itself. The
 * identity and the name may be NULL. */
void overlap_keys(GArray *keys, const Identity *identity);
void overlap_keys_of_name(GArray *keys, const char *name);

typedef struct Overlaps Overlaps;

Overlaps *overlaps_new(void);
void overlaps_free(Overlaps *overlaps);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Overlaps, overlaps_free)

/* The identity is borrowed. Additions are numbered from 0. */
void overlaps_add(Overlaps *overlaps, const Identity *identity);

/* The numbers (guint) of the additions for which identity_overlaps() holds, in rising order. The array is
 * borrowed until the next call. */
const GArray *overlaps_find(Overlaps *overlaps, const Identity *identity);
