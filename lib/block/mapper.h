/* Requests to device-mapper. They need neither udev nor a node in /dev. */
#pragma once

#include "lib/base/error.h"

#include <linux/dm-ioctl.h>
#include <sys/ioctl.h>
#include <sys/types.h>

/* An LVM volume's UUID is this prefix, 32 characters for its group, and 32 of its own. */
#define LVM_PREFIX "LVM-"

typedef struct {
    dev_t devno;
    int openers; /* in every namespace */
    bool suspended;
    char uuid[DM_UUID_LEN];
    char target[512]; /* for DM_TABLE_STATUS: the status or the parameters of its first target */
} MapperDevice;

/* Sends a DM_ request about the device with that UUID or, if that is NULL, with that name. Returns 0 or an
 * errno value, which is ENXIO if there is no such device. `ret_device` may be NULL. */
int mapper_ask(const char *uuid, const char *name, unsigned long request, uint32_t flags,
               MapperDevice *ret_device);
