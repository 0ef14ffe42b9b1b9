/* Blank disks become a pool's. */
#include "lib/base/log.h"
#include "lib/block/content.h"
#include "lib/block/usage.h"
#include "provisioner/drivers/pool/upkeep.h"

#include <fcntl.h>

/* The default describes some 400 volumes with their tags, and this some 3,000. */
#define METADATA_AREA "8m"

/* The disk may have waited for its turn. The descriptor takes no claim, since LVM needs that, and keeps the
 * disk's name from passing to another. */
static int open_if_blank(const char *node, const Identity *identity, GError **error)
{
    g_autoptr(Host) host = host_new();
    g_autofree char *found = NULL;
    dw_autoclose int claim = usage_claim_device(host, node, O_RDONLY, error);

    if (claim < 0 || identity_verify(claim, identity, error) < 0 ||
        content_test_blank(claim, &found, NULL, error) < 0)
        return -1;
    if (found)
        return dw_fail(error, EBUSY, "%s", found);
    g_autofree char *link = descriptor_link(claim);
    int fd = open(link, O_RDONLY | O_CLOEXEC);

    return fd < 0 ? dw_fail_errno(error, errno, "cannot open %s", node) : fd;
}

/* A random end keeps the name apart from that of a group whose disks come from another node. */
static GPtrArray *command_for_new_group(const char *pool)
{
    g_autofree char *prefix = group_name_prefix(pool), *tag = g_strconcat("pool=", pool, NULL);
    GPtrArray *command = lvm_command("vgcreate", "--physicalextentsize", "4m");

    (void)lvm_add_tags(command, "--addtag", (char *[]){ tag, NULL }, NULL, NULL);
    lvm_add_format(command, "%s%06x", prefix, g_random_int() >> 8);
    return command;
}

static void select_own_group(PoolTurn *turn)
{
    for (guint i = 0; !turn->group && i < turn->pool->groups->len; i++)
        if (!((const Group *)turn->pool->groups->pdata[i])->unselected)
            turn_select(turn, turn->pool->groups->pdata[i], NULL);
}

int pools_join(Pools *pools, const char *pool, const char *node, const Identity *identity, GError **error)
{
    g_auto(PoolTurn) turn = { 0 };

    if (turn_enter(&turn, pools, pools->life, pool, false, error) < 0 || turn_read(&turn, node, error) < 0)
        return -1;
    if (turn.config->volume_group)
        return dw_fail(error, ESTALE, "the pool %s takes no disks any more", pool);
    select_own_group(&turn);
    dw_autoclose int fd = open_if_blank(node, identity, error);

    if (fd < 0)
        return -1;
    GPtrArray *command = turn.group ? lvm_command("vgextend", turn.group->name) : command_for_new_group(pool);

    if (turn_change(&turn, lvm_add(command, "--metadatasize", METADATA_AREA, node), NULL, error) < 0)
        return -1;
    /* If either fails, the upkeep repeats it and says why. */
    if (turn_read(&turn, node, NULL) < 0)
        return 0;
    select_own_group(&turn);
    if (turn.group && turn.config->thin)
        (void)upkeep_thin_pool(&turn, 0, NULL);
    return 0;
}
