/* The volume groups as LVM reports them. Of their logical volumes only those with our tags are kept. No I/O.
 */
#pragma once

#include "provisioner/drivers/pool/names.h"

#include <sys/types.h>

typedef struct {
    char *uuid;
    char *node; /* NULL if LVM does not find it */
    dev_t devno;
    bool missing;  /* LVM does not use it, even if it is back */
    char *failing; /* what is wrong with it, or NULL; not from the report */
} GroupDisk;

typedef struct {
    const GroupDisk *disk;
    uint64_t start, count; /* in extents */
} ExtentRun;

typedef struct {
    char *name;
    char *uuid; /* NULL for one that was made since the report */
    uint64_t size;
    bool thin;
    char **tags;
    GArray *runs; /* ExtentRun. A thin volume has none, and the thin pool those of its data and metadata */
} LogicalVolume;

/* From the kernel, and not from the report. */
typedef struct {
    bool active;
    bool zeroes;     /* a block is zeroed before a volume gets it */
    bool damaged;    /* it has failed, or takes no writes */
    uint64_t used;   /* bytes of data */
    double metadata; /* the share that is used */
} ThinUsage;

typedef struct {
    char *name;
    char *uuid;   /* without dashes */
    char *pool;   /* for which the agent made it, or NULL */
    bool foreign; /* exported, or shared between hosts */
    uint64_t extent, size, free;
    uint64_t metadata_free; /* for LVM's own description of the volumes */
    GPtrArray *disks;       /* GroupDisk */
    GPtrArray *volumes;     /* LogicalVolume, without the thin pool */

    LogicalVolume *thin_pool; /* or NULL. It is not `thin` if its making was cut short */
    uint64_t thin_metadata;   /* the size of that */
    uint64_t thin_strangers;  /* the sizes of the volumes in it that are not ours */
    ThinUsage usage;
    /* Not from the report. Whoever can write to a disk can give it a pool's tags, so a group that the config
     * does not name by its name or its disks gets no new volumes and no more disks. */
    bool unselected;
} Group;

/* The arguments of `lvm fullreport` that report_parse() expects. They end with NULL. */
extern const char *const report_arguments[];

/* An array of Group. */
GPtrArray *report_parse(const char *text, size_t length, GError **error);

/* Takes over the tags. */
LogicalVolume *group_add_volume(Group *group, const char *name, uint64_t size, bool thin, char **tags);
/* NULL if there is none. These accept a NULL group or array. */
LogicalVolume *group_volume(const Group *group, const char *name);
Group *groups_find(const GPtrArray *groups, const char *uuid);
const GroupDisk *group_disk(const Group *group, dev_t devno);
/* The first, or NULL. */
const GroupDisk *group_missing_disk(const Group *group);
/* Whether the group's volumes need a device that shares bytes with these BlockDevices, the `members` of LVM.
 * `mapper` is its name in device-mapper, or NULL. Somebody else's logical volume in the group is not needed.
 */
bool group_needs_device(const Group *group, const GPtrArray *members, const char *mapper);

char *volume_handle(const Group *group, const LogicalVolume *volume);
#define volume_tag(volume, key) g_environ_getenv((volume)->tags, (key))
#define volume_tag_is(volume, key, value) (g_strcmp0(volume_tag((volume), (key)), (value)) == 0)
/* False for a volume whose tags are of a later release. Accepts NULL. */
bool volume_is_kind(const LogicalVolume *volume, const char *kind);
bool volume_is_half_erased(const LogicalVolume *volume);
/* What a volume with these tags takes beside its tenant's bytes. */
uint64_t tags_overhead(char **tags);
/* What its tenant gets. */
uint64_t volume_capacity(const LogicalVolume *volume);
bool volume_lies_on(const Group *group, const LogicalVolume *volume, const GroupDisk *disk);

/* Reads the kernel's status and parameters of a thin pool whose data has that size. */
ThinUsage thin_usage_parse(const char *status, const char *parameters, uint64_t size);
