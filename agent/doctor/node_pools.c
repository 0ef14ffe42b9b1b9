/* The host's lvm2, and the pools as the running agent lists them. */
#include "agent/doctor/node.h"

#include "lib/base/text.h"
#include "provisioner/drivers/pool/lvm.h"
#include "provisioner/drivers/pool/room.h"

#include <unistd.h>

/* How far below the share at which a thin pool takes no more claims a warning begins. The alerts have the
 * same.
 */
#define THIN_MARGIN 0.1
#define FIX_SPACE "add a disk to the pool, or delete claims or snapshots"

static void check_lvm(const NodeAudit *audit)
{
    g_autoptr(GError) error = NULL;

    if (lvm_check(&error) == 0)
        check_pass(audit->checks, "pool-lvm", "the host's lvm2 is recent enough and runs");
    else
        check_fail(audit->checks, "pool-lvm",
                   geteuid() != 0           ? "run this as root"
                   : error->code == ENOEXEC ? "do as the message says, unless this node is to have no pool"
                                            : "see that `lvm version` works on the host",
                   "%s", error->message);
}

/* `volume` is NULL for the pool's own. Returns how many there are. */
static size_t check_holds(Checks *checks, json_object *pool, json_object *volume)
{
    json_object *holds = json_at(volume ?: pool, "holds");

    json_each (hold, holds)
        check_fail(
            checks, volume ? "pool-volume" : "pool", json_text(hold, "remedy") ?: "see `diskwarden list`",
            "%s%s%s is held (%s): %s", json_text(volume, "name") ?: "", volume ? " in the pool " : "",
            json_text(pool, "name") ?: "", json_text(hold, "reason") ?: "", json_text(hold, "message") ?: "");
    return json_length(holds);
}

static bool check_filling(Checks *checks, json_object *pool, const char *key, const char *part, double limit)
{
    double share = json_object_get_double(json_at(pool, key));
    bool fills = share >= limit - THIN_MARGIN;

    if (fills)
        check_warn(checks, "pool", FIX_SPACE,
                   "the thin %s of %s is %.0f%% full, and it takes no claims from %.0f%% on", part,
                   json_text(pool, "name") ?: "", 100 * share, 100 * limit);
    return fills;
}

static void check_space(Checks *checks, json_object *pool, size_t held_volumes)
{
    const char *name = json_text(pool, "name") ?: "";
    g_autofree char *room = text_size(json_number(pool, "room")),
                    *size = text_size(json_number(pool, "size"));
    bool fills = check_filling(checks, pool, "dataRatio", "data", THIN_DATA_FULL);

    fills |= check_filling(checks, pool, "metadataRatio", "metadata", THIN_METADATA_FULL);
    if (json_number(pool, "room") == 0)
        check_warn(checks, "pool", FIX_SPACE, "%s has no room for another volume", name);
    else if (!fills && held_volumes == 0)
        check_pass(checks, "pool", "%s has %s, room for a claim of %s, and no hold", name, size, room);
}

static void check_pool(const NodeAudit *audit, json_object *pool)
{
    const char *name = json_text(pool, "name") ?: "", *state = json_text(pool, "state");
    const char *note = json_text(pool, "note");
    const PoolConfig *config = settings_pool(audit->settings, name);
    size_t own = check_holds(audit->checks, pool, NULL), of_volumes = 0;

    json_each (volume, json_at(pool, "volumes"))
        of_volumes += check_holds(audit->checks, pool, volume);
    if (own > 0)
        return;
    if (text_equal(state, "pending"))
        check_barred(audit->checks, "pool", "wait a moment; the check `agent` says what it waits for",
                     "the agent has not read %s yet", name);
    else if (text_equal(state, "absent"))
        check_warn(audit->checks, "pool",
                   config && config->volume_group
                       ? "if this node is to have it, compare its volumeGroup with `vgs` on the host"
                       : "if this node is to have it, `diskwarden list --all` shows why no disk was taken",
                   "%s has no volume group on this node%s%s", name, note ? "; " : "", note ?: "");
    else
        check_space(audit->checks, pool, of_volumes);
}

void audit_pools(const NodeAudit *audit)
{
    const GPtrArray *configs = audit->settings->pools;
    json_object *pools = json_at(audit->listing, "pools");

    if (configs->len > 0)
        check_lvm(audit);
    /* A pool that has left the config is listed for as long as it has a hold. */
    json_each (pool, pools)
        check_pool(audit, pool);
    for (guint i = 0; i < configs->len; i++) {
        const char *name = ((const PoolConfig *)configs->pdata[i])->name;

        if (!audit->listing)
            check_omit(audit->checks, "pool", "only a running agent knows the state of %s", name);
        else if (!json_find(pools, name, "name"))
            check_warn(audit->checks, "pool",
                       "give the agent's own --config, or read in its log why it has not taken up this one",
                       "the running agent has no pool %s", name);
    }
}
