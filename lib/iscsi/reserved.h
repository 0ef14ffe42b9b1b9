/* The targets whose sessions belong to this process's LUN lists, for the CSI node service to keep off.
 * Thread-safe. */
#pragma once

#include <stdbool.h>

/* `owner` is a LUN's name. A NULL target ends its reservation. */
void target_reserve(const char *owner, const char *target);
bool target_is_reserved(const char *target);
