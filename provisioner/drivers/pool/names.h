/* The names and tags of a pool's groups and volumes, which docs/formats.md describes. No I/O. */
#pragma once

#include "lib/base/json.h"

#define POOL_DRIVER "pool.diskwarden.io"
#define POOL_NODE_LABEL POOL_DRIVER "/node"
#define POOL_PARAMETER "pool"

#define THIN_POOL_NAME "diskwarden-thin"
#define TAGS_VERSION "1"

/* The values of the tag `kind`. */
#define KIND_VOLUME "vol"
#define KIND_VOLUME_SNAPSHOT "snap"
#define KIND_GROWTH "grow" /* the extents that a thick volume is about to get, while they are zeroed */
#define KIND_THIN_POOL "thin"

/* The values of the tag `state`. A volume without it is its tenant's. */
#define STATE_NEW "new"         /* it still has whatever its extents held */
#define STATE_PARTIAL "partial" /* a copy that has yet to get its size */
#define STATE_ERASING "erasing"
#define STATE_ERASING_KEY "erasing-key"

/* What the LUKS2 header of an encrypted volume takes. */
#define LUKS_HEADER_BYTES (UINT64_C(16) << 20)

/* Each returns a new string. */

/* The logical volume for a CSI name. */
char *volume_name_for(const char *kind, const char *name);
/* Between a volume's name and that of its KIND_GROWTH. */
char *volume_name_as(const char *kind, const char *volume);
/* How the names of the groups that the agent makes for the pool begin. */
char *group_name_prefix(const char *pool);
/* As device-mapper calls a logical volume. */
char *mapper_name_for(const char *group, const char *volume);
/* The group in such a name, or NULL. */
char *mapper_name_group(const char *mapper);

/* A handle is the group's UUID, a slash and the logical volume's name, so it holds on any node. */
typedef struct {
    char group[33];
    char volume[64];
} VolumeHandle;

/* False for text that can name no volume. */
bool handle_parse(const char *text, VolumeHandle *ret_handle);
/* Whether the name of its logical volume is one for that kind. */
bool handle_is_of_kind(const VolumeHandle *handle, const char *kind);

/* Our tags are kept as an environment is: g_environ_getenv() reads one. This takes them out of LVM's list. */
char **tags_parse(const char *list);
/* From "key=value" to what LVM stores. NULL if that would be too long. */
char *tag_format(const char *tag);
/* NULL removes it. Takes over the tags. */
char **tags_set(char **tags, const char *key, const char *value);
