/* The quick method. It has libblkid parse what a tenant wrote, so it belongs in the sandbox. */
#pragma once

#include "cleaner/direct_io.h"

#include <blkid.h>

/* A probe of the whole device that has read nothing yet, or NULL. Call it outside the sandbox: libblkid looks
 * for firmware RAID only once sysfs has told it that the device is a whole disk. */
blkid_probe signatures_prepare(int fd);

/* Erases the signatures of the device and of its partitions, and checks that none is left. *ret_verified is
 * how many zeroed bytes were read back. */
int signatures_erase(DirectIo *io, blkid_probe whole, const EraseRequest *request, uint64_t *ret_verified,
                     GError **error);
