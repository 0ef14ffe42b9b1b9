#include "provisioner/drivers/pool/room.h"

#define MIB (UINT64_C(1) << 20)
/* A block of 256 KiB takes about 64 bytes of metadata. Four times that leaves room for snapshots. */
#define DATA_PER_METADATA 1024
#define LEAST_METADATA (16 * MIB)
#define MOST_METADATA (15872 * MIB)
/* A block that a snapshot has shared is copied before it is freed, so a little is never promised. */
#define PROMISABLE 0.98
/* What an erasure must still be able to add to LVM's description of the volumes. */
#define LEAST_METADATA_FREE (32 << 10)

static uint64_t round_up(const Group *group, uint64_t bytes)
{
    return (bytes + group->extent - 1) / group->extent * group->extent;
}

static uint64_t less(uint64_t bytes, uint64_t part)
{
    return bytes - MIN(bytes, part);
}

static ThinLayout present_layout(const Group *group)
{
    return (ThinLayout){ group->thin_pool ? group->thin_pool->size : 0, group->thin_metadata };
}

uint64_t thin_promised(const Group *group)
{
    uint64_t sum = group->thin_strangers;

    for (guint i = 0; i < group->volumes->len; i++) {
        const LogicalVolume *volume = group->volumes->pdata[i];

        sum += volume->thin ? volume->size : 0;
    }
    return sum;
}

/* LVM keeps a spare as large as the metadata, for repairs. */
ThinLayout thin_largest(const Group *group)
{
    ThinLayout now = present_layout(group);
    uint64_t usual = MAX((now.data + group->free) / DATA_PER_METADATA, LEAST_METADATA);
    uint64_t busy = group->usage.metadata > 0.5 && !group->usage.damaged ? 2 * now.metadata : 0;
    uint64_t more = less(round_up(group, MIN(MAX(usual, busy), MOST_METADATA)), now.metadata);

    if (2 * more >= group->free && !now.metadata)
        return now;
    more = MIN(more, group->free / 2 / group->extent * group->extent);
    return (ThinLayout){ now.data + group->free - 2 * more, now.metadata + more };
}

ThinLayout thin_wanted(const Group *group, uint64_t more)
{
    ThinLayout now = present_layout(group), largest = thin_largest(group);
    uint64_t needed = round_up(group, (uint64_t)((double)(thin_promised(group) + more) / PROMISABLE));

    if (group->pool)
        return largest;
    if (needed <= now.data)
        return now.data ? (ThinLayout){ now.data, largest.metadata } : now;
    return (ThinLayout){ MIN(MAX(needed, round_up(group, now.data + now.data / 4)), largest.data),
                         largest.metadata };
}

double thin_data_share(const Group *group)
{
    return (double)group->usage.used / (double)MAX(thin_largest(group).data, 1);
}

GroupCondition group_condition(const Group *group)
{
    if (group->foreign)
        return GROUP_FOREIGN;
    if (group_missing_disk(group))
        return GROUP_MISSING_DISK;
    for (guint i = 0; i < group->disks->len; i++)
        if (((const GroupDisk *)group->disks->pdata[i])->failing)
            return GROUP_FAILING_DISK;
    if (group->usage.damaged)
        return GROUP_THIN_DAMAGED;
    /* guard: pool-full-takes-nothing */
    if (thin_data_share(group) >= THIN_DATA_FULL)
        return GROUP_THIN_DATA_FULL;
    if (group->usage.metadata >= THIN_METADATA_FULL)
        return GROUP_THIN_METADATA_FULL;
    return group->metadata_free < LEAST_METADATA_FREE ? GROUP_TOO_MANY_VOLUMES : GROUP_OPEN;
}

const char *group_condition_text(GroupCondition condition)
{
    static const char *const texts[] = {
        [GROUP_OPEN] = "takes claims",
        [GROUP_FOREIGN] = "is exported, or shared with other hosts",
        [GROUP_MISSING_DISK] = "lacks a disk",
        [GROUP_FAILING_DISK] = "has a disk that is failing",
        [GROUP_THIN_DAMAGED] = "has a thin pool that is damaged, and takes no writes",
        [GROUP_THIN_DATA_FULL] = "has a thin pool whose data is at least 90% full",
        [GROUP_THIN_METADATA_FULL] = "has a thin pool whose metadata is at least 80% full",
        [GROUP_TOO_MANY_VOLUMES] = "has as many volumes as LVM's metadata area can describe",
    };

    return texts[condition];
}

uint64_t group_room(const Group *group, const PoolConfig *config, bool thin)
{
    if (group_condition(group) != GROUP_OPEN)
        return 0;
    if (!thin)
        return group->free;
    uint64_t data = thin_largest(group).data;
    uint64_t unpromised =
        less((uint64_t)(config->overcommit * PROMISABLE * (double)data), thin_promised(group));
    uint64_t unused = (uint64_t)(config->overcommit * (double)less(data, group->usage.used));

    return MIN(unpromised, unused) / group->extent * group->extent;
}

uint64_t group_offer(const Group *group, const PoolConfig *config)
{
    return group->unselected ? 0 : group_room(group, config, config->thin);
}
