/* Whether a class's selectors ask for a disk. No I/O. */
#pragma once

#include "provisioner/local/settings.h"
#include "provisioner/local/sources/selectors/disk.h"

/* In this order, "and" is the lesser of two answers and "or" the greater. */
typedef enum {
    MATCH_NO,
    MATCH_UNKNOWN, /* it depends on a fact that cannot be had */
    MATCH_YES,
} Match;

/* Whether any of the DeviceSelectors matches. Unless one does or there are none, *ret_why is set to a
 * phrase that says what stood in the way. */
Match match_selectors(const GPtrArray *selectors, const Disk *disk, char **ret_why);
