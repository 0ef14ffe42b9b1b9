/* How much a group can still give, and how large its thin pool should be. Pure. */
#pragma once

#include "provisioner/drivers/pool/report.h"
#include "provisioner/local/settings.h"

/* From these shares on, a thin pool takes no more claims. */
#define THIN_DATA_FULL 0.9
#define THIN_METADATA_FULL 0.8

typedef struct {
    uint64_t data, metadata;
} ThinLayout;

/* The sizes of the volumes and snapshots in the thin pool. */
uint64_t thin_promised(const Group *group);
/* What the thin pool would be with all the free space of the group. */
ThinLayout thin_largest(const Group *group);
/* What it must be before it promises `more` bytes. It is never smaller than it is. In a group of its own that
 * is the largest. In another it takes no more than it needs, since a thin pool cannot shrink. */
ThinLayout thin_wanted(const Group *group, uint64_t more);
/* The share of the largest pool's data that is used. */
double thin_data_share(const Group *group);

typedef enum {
    GROUP_OPEN,
    GROUP_FOREIGN,
    GROUP_MISSING_DISK,
    GROUP_FAILING_DISK,
    GROUP_THIN_DAMAGED,
    GROUP_THIN_DATA_FULL,
    GROUP_THIN_METADATA_FULL,
    GROUP_TOO_MANY_VOLUMES,
} GroupCondition;

/* The first that keeps the group from taking claims, if any does. */
GroupCondition group_condition(const Group *group);
/* What completes "the volume group X ...". */
const char *group_condition_text(GroupCondition condition);

/* What a new volume can get of it. */
uint64_t group_offer(const Group *group, const PoolConfig *config);
/* The most by which its thin or thick volumes can grow, in whole extents. */
uint64_t group_room(const Group *group, const PoolConfig *config, bool thin);
