/* The host's multipathd. All of these block. */
#pragma once

#include "lib/block/sysfs.h"
#include "lib/iscsi/cause.h"

/* Has multipathd take this LUN's paths, and queue I/O for `recovery_s` when none is left. */
int multipath_register(const char *naa, unsigned recovery_s, GError **error);
/* The same for a LUN that has its map: rewrites its settings if they differ and if they are ours. */
int multipath_update(const char *naa, unsigned recovery_s, GError **error);
/* Undoes that, and removes the map if there is one. Fails if the map is open. */
int multipath_unregister(const char *naa, const BlockDevice *map, GError **error);

/* The map that holds a disk, or NULL. */
BlockDevice *multipath_map_of(const BlockDevice *disk);
/* Whether udev has set the disk aside for a map. False where udev's database cannot be seen. */
bool multipath_claims(const BlockDevice *disk);

/* For a disk that arrived before its LUN was registered. */
int multipath_add_path(const BlockDevice *disk, GError **error);
int multipath_resize(const BlockDevice *map, GError **error);
