/* A volume's block device, and the LUKS mapping on it. */
#pragma once

#include "lib/block/content.h"

/* While it is open, its name and number cannot pass to another device. */
typedef struct {
    int fd;
    BlockDevice *device;
} OpenDevice;

/* Its node is known to be in our /dev, for the programs that need a path. */
OpenDevice *open_device_new(dev_t devno, GError **error);
void open_device_free(OpenDevice *opened);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(OpenDevice, open_device_free)
bool open_device_is_read_only(const OpenDevice *opened);
/* In bytes, as it is now; 0 if it is gone. */
uint64_t open_device_size(const OpenDevice *opened);
/* Past the cache. The offset and the length are multiples of the sector size. Free the result with free(). */
uint8_t *open_device_read(const OpenDevice *opened, uint64_t offset, size_t length, GError **error);
/* Reads both ends, where signatures are kept. Returns 1 if they are zero, 0 if not, or -1. */
int open_device_read_ends(const OpenDevice *opened, GError **error);
/* What libblkid finds on it. */
int open_device_identify(const OpenDevice *opened, Content *ret_content, GError **error);

/* The rest read sysfs alone. NULL unless the device is a LUKS mapping. */
char *luks_name(const BlockDevice *device);
/* The disk under a mapping, or 0 if that is gone. */
dev_t luks_disk(const BlockDevice *mapping);
/* The mapping on a disk, or with a name; NULL if there is none. */
BlockDevice *luks_mapping(dev_t disk);
BlockDevice *luks_mapping_named(const char *name);
