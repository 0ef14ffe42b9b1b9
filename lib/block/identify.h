/* How lib/block works identities out. The text of an id is a stored format: see docs/disks.md. */
#pragma once

#include "lib/block/host.h"
#include "lib/block/identity.h"

/* Takes over `id`. */
Identity *identity_new(char *id);

/* Bytes as part of an id: printable, free of the id's separators, and distinct for distinct input. */
char *identity_escape(const char *text);

/* A label with its padding removed, and an underscore for each gap. */
char *identity_squeeze(const char *text);
bool identity_is_placeholder(const char *value);

/* Whether these two name one NVMe drive, and so say more than its EUI. */
bool identity_trusts_nvme_serial(const char *model, const char *serial);

/* Whether the device, or the disk with this directory in sysfs, has to be opened for its identity: a loop
 * device or a zvol. */
bool identity_needs_opening(const BlockDevice *device);
bool identity_needs_opening_at(const char *dir);

/* False if one attribute of any other disk is enough to show that it does not have this whole disk's id. */
bool identity_may_be_at(const Identity *identity, const char *dir);

/* One path of a multipath map; *ret_path is NULL for any other device, and for a map with no path left. */
int identity_multipath_path(const BlockDevice *disk, BlockDevice **ret_path, GError **error);

/* From sysfs, unless identity_needs_opening(). No device is read. */
Identity *identity_of_device(const BlockDevice *device, GError **error);

/* Fails with ESTALE if the device's disk has a twin, or says that it is not what the kernel remembers. */
int identity_confirm_device(int fd, const BlockDevice *device, GError **error);

/* Fails with ESTALE if another disk has a claim to the alias. */
int identity_confirm_alias(const Identity *present, GError **error);

/* Of the open top of `mount`. *ret_device is the one device under it, or NULL. */
Identity *identity_of_mount(int fd, const Mount *mount, BlockDevice **ret_device, GError **error);
