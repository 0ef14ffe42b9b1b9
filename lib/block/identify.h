/* How lib/block works identities out. The text of an id is a stored format: see docs/disks.md. */
#pragma once

#include "lib/block/host_tables.h"
#include "lib/block/identity.h"

/* Takes over `id`. */
Identity *identity_new(char *id);

/* Bytes as part of an id: printable, free of the id's separators, and distinct for distinct input. */
char *identity_escape(const char *text);

/* From sysfs. Only a loop device is opened, and none is read. */
Identity *identity_of_device(const BlockDevice *device, GError **error);

/* Fails with ESTALE if the device's disk has a twin, or says that it is not what the kernel remembers. */
int identity_confirm_device(int fd, const BlockDevice *device, GError **error);

/* Of the open top of `mount`. *ret_device is the one device under it, or NULL. */
Identity *identity_of_mount(int fd, const Mount *mount, BlockDevice **ret_device, GError **error);
