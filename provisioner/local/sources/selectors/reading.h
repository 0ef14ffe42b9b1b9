/* What only opening a disk can tell. */
#pragma once

#include "lib/block/host.h"
#include "lib/block/identity.h"

typedef enum {
    READING_UNREAD,  /* in use, failing or not to be opened, any of which may pass without a sign */
    READING_REFUSED, /* unreadable or not blank */
    READING_BLANK,
} ReadingKind;

typedef struct {
    ReadingKind kind;
    char *reason; /* unless blank */
} Reading;

/* Claims the disk for a moment and reads it, if it still has that identity. Never writes. May block for as
 * long as the disk does. */
Reading *reading_take(Host *host, const char *node, const Identity *identity);
void reading_free(Reading *reading);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Reading, reading_free)
