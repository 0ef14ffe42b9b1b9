/* Which features a new filesystem must go without. mkfs turns on what is usual for its own time, and knows
 * nothing of the kernel that has to mount the result. Pure. */
#pragma once

#include <glib.h>

#define VERSION_OF(major, minor) ((major)*1000U + (minor))

/* The first "N.M" in a kernel's release or in what `mkfs -V` prints, as VERSION_OF(); 0 if there is none. */
unsigned features_parse_version(const char *text);

/* Completes the arguments of mkfs for a filesystem, an array of owned strings. It turns off what `kernel`
 * lacks and, since a volume moves between nodes, what came after Linux 5.10. A feature that the arguments
 * name is left to them, and one that they turn on shows which kernel the nodes have. An option that would
 * turn off what this version of mkfs does not know is dropped. */
void features_restrict(GPtrArray *argv, const char *type, unsigned kernel, unsigned mkfs);
