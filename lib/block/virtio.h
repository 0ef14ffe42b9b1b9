/* A virtio disk is asked for its serial at each read, which waits for as long as the disk hangs. The search
 * for another disk's twin must not wait with it. `dir` is a whole disk's directory in sysfs, and a disk that
 * is of another kind has no such serial. Thread-safe. */
#pragma once

#include "lib/block/sysfs.h"

/* As sysfs_text(). May block. */
int virtio_read_serial(const char *dir, char **ret_serial, GError **error);

/* The same from memory if possible, and after a second at most. It may give udev's spelling of the serial if
 * that shows it not to be `sought`, which is written as in an id. */
int virtio_recall_serial(const char *dir, const char *sought, char **ret_serial, GError **error);

/* Whether the disk has yet to answer that function. */
bool virtio_is_silent(const char *dir);
