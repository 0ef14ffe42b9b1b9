/* Whether a disk may be erased by hand: the answer to `diskwarden wipe`. */
#include "provisioner/local/pass.h"

#include "lib/base/text.h"

typedef struct {
    Provisioner *provisioner;
    Identity *identity;
    OrderDone done;
    void *data;
} ErasureRequest;

static int refuse_for_pvs(const Provisioner *provisioner, const Identity *identity, GError **error)
{
    g_autoptr(GPtrArray) volumes = inventory_list(provisioner);

    for (guint i = 0; i < volumes->len; i++) {
        const Volume *volume = volumes->pdata[i];

        for (guint j = 0; j < volume->pvs->len; j++) {
            const Pv *pv = volume->pvs->pdata[j];
            const Record *record = store_find_owner(provisioner->store, pv);
            g_autofree char *claim = claim_format(&pv->claim);

            /* guard: wipe-no-pv */
            if (identity_overlaps(identity, volume_reach(volume)) ||
                identity_overlaps(identity, record ? record->identity : pv->identity))
                return dw_fail(error, EBUSY,
                               "it holds the volume %s, whose PV is %s%s%s; %s, or see \"diskwarden release "
                               "--help\"",
                               volume->path, pv->name, claim ? ", for claim " : "", claim ?: "",
                               pv->state == PV_BOUND ? "delete the claim" : "remove the entry and the PV");
        }
    }
    return 0;
}

/* An agent that follows the PVs leaves data that has none to the admin. Without one, nothing says that a
 * record is out of date, and without the cluster, nothing says that an offer found no claim. */
static bool record_objects(const Provisioner *provisioner, const Record *record)
{
    if (record->job || record->state == RECORD_KEPT)
        return true;
    if (provisioner->cluster && !provisioner->options.read_only)
        return false;
    if (record_is_dirty(record))
        return record->state != RECORD_ORDERED || !record->pv_gone;
    return !provisioner->cluster && !record->pv_gone;
}

static int refuse_for_records(const Provisioner *provisioner, const Identity *identity, GError **error)
{
    g_autoptr(GPtrArray) records = store_list(provisioner->store);
    const Record *own = store_find(provisioner->store, identity, NULL);

    for (guint i = 0; i < records->len; i++) {
        const Record *record = records->pdata[i];
        const Volume *volume = record->path ? g_tree_lookup(provisioner->volumes, record->path) : NULL;
        /* A record that was made without its disk means whatever its entry leads to. */
        const Identity *meant = record->identity ?: volume ? volume_identity(volume) : NULL;
        g_autofree char *claim = claim_format(&record->claim);

        /* guard: wipe-no-record */
        if ((record == own || identity_overlaps(identity, meant)) && record_objects(provisioner, record))
            return dw_fail(error, EBUSY,
                           "the agent's record of %s says \"%s\" (PV %s, claim %s). Use \"diskwarden release "
                           "ENTRY --wipe\" while the agent runs; if it never will again and the data is not "
                           "wanted, remove %s/volumes/%s.json",
                           record->path ?: "it", record_state_name(record->state), record->pv_name ?: "none",
                           claim ?: "none", record->dir, record->key);
    }
    return 0;
}

static int judge(Provisioner *provisioner, const Identity *identity, GError **error)
{
    if (orders_catch_up(provisioner, error) < 0 || refuse_for_pvs(provisioner, identity, error) < 0)
        return -1;
    return refuse_for_records(provisioner, identity, error);
}

static void conclude(const RivalPv *rival, const GError *failure, void *data)
{
    g_autofree ErasureRequest *request = data;
    g_autoptr(Identity) identity = request->identity;
    g_autoptr(GError) error = NULL;

    if (orders_refuse_claimed(rival, failure, &error) < 0 ||
        judge(request->provisioner, identity, &error) < 0) {
        request->done(NULL, error, request->data);
        return;
    }
    const Record *record = store_find(request->provisioner->store, identity, NULL);
    g_autofree char *claim = record ? record_tenant(record) : NULL;

    request->done(claim, NULL, request->data);
}

void provisioner_check_erasure(Provisioner *provisioner, Identity *identity, bool lun, OrderDone done,
                               void *data)
{
    g_autoptr(GError) error = NULL;

    if (judge(provisioner, identity, &error) < 0) {
        done(NULL, error, data);
        return;
    }
    ErasureRequest *request = g_new(ErasureRequest, 1);

    *request = (ErasureRequest){ provisioner, identity_ref(identity), done, data };
    if (provisioner->census)
        census_ask(provisioner->census, &(CensusQuery){ CENSUS_FOR_ORDER, identity, lun }, conclude, request);
    else
        conclude(NULL, NULL, request);
}
