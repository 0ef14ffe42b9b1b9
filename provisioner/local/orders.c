#include "provisioner/local/orders.h"

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "provisioner/local/cleaning.h"
#include "provisioner/local/context.h"

/* How long a disk's use is looked at for an order that was told to come again. */
#define REPEAT_WAIT (5 * G_TIME_SPAN_SECOND)

const char *const order_names[ORDER_COUNT] = { "wipe",   "keep-data",    "publish", "accept-identity",
                                               "forget", "accept-health" };

static const char *const outcomes[ORDER_COUNT] = {
    [ORDER_WIPE] = "will be wiped and offered again",
    [ORDER_KEEP_DATA] = "keeps its data for its claim",
    [ORDER_PUBLISH] = "will be offered as it is",
    [ORDER_ACCEPT_IDENTITY] = "is taken to be the recorded disk",
    [ORDER_FORGET] = "is forgotten",
    [ORDER_ACCEPT_HEALTH] = "stays in service with its present warnings",
};

typedef struct {
    Provisioner *provisioner;
    char *name; /* NULL for the check of an erasure */
    ReleaseOrder order;
    Identity *identity; /* the disk that the census was asked about */
    OrderDone done;
    void *data;
} OrderRequest;

static Volume *find_volume(const Provisioner *provisioner, const char *name, GError **error)
{
    g_autoptr(GPtrArray) volumes = provisioner_volumes(provisioner);
    g_autofree char *path = g_path_is_absolute(name) ? g_canonicalize_filename(name, "/") : g_strdup(name);
    Volume *found = NULL;

    for (guint i = 0; i < volumes->len; i++) {
        Volume *volume = volumes->pdata[i];

        if (!text_equal(path, volume->entry) && !text_equal(path, volume->path) &&
            !text_equal(path, volume->mount_path) && !(volume->pv && text_equal(path, volume->pv->name)))
            continue;
        if (found) {
            dw_fail(error, EINVAL, "\"%s\" could be %s or %s; give the path", name, found->path,
                    volume->path);
            return NULL;
        }
        found = volume;
    }
    if (!found)
        dw_fail(error, ENOENT, "there is no entry \"%s\"; see `diskwarden list`", name);
    return found;
}

static int refuse_for(const Volume *volume, HoldReason reason, GError **error)
{
    Hold hold = hold_explain(volume, reason, NULL);

    dw_fail(error, EBUSY, "%s; %s", hold.message, hold.remedy);
    hold_clear(&hold);
    return -1;
}

/* The three orders that say what becomes of the data need the disk, and nobody else with a say in it. */
static int check_disposable(Volume *volume, ReleaseOrder order, GError **error)
{
    const Facts *facts = &volume->facts;
    bool replaced = facts->disk == DISK_OTHER && !volume->pv && order != ORDER_KEEP_DATA;
    bool wipeable = facts->disk == DISK_FAILING && order == ORDER_WIPE;

    if (facts->origin == ORIGIN_FOREIGN)
        return refuse_for(volume, HOLD_FOREIGN_PV, error);
    if (volume->plan.reason == HOLD_NODE_RENAMED)
        return refuse_for(volume, HOLD_NODE_RENAMED, error);
    if (volume->pv && volume->pv->state == PV_BOUND && order != ORDER_KEEP_DATA)
        return dw_fail(error, EBUSY, "PV %s is bound; delete its claim first", volume->pv->name);
    if (volume->pv && volume->pv->state == PV_RESERVED && order != ORDER_KEEP_DATA)
        return dw_fail(error, EBUSY, "PV %s is reserved for a claim; delete the PV first", volume->pv->name);
    if (facts->disk != DISK_PRESENT && !replaced && !wipeable)
        return refuse_for(volume, planner_disk_reason(facts->disk), error);
    if (facts->share == SHARE_PV || facts->share == SHARE_ENTRY)
        return refuse_for(volume, volume->pv ? HOLD_SHARED : HOLD_DUPLICATE, error);
    /* An order that waited for a use to end could strike much later, at data that is wanted by then, or
     * that the admin never saw. */
    if (order != ORDER_KEEP_DATA &&
        (facts->use == USE_BUSY || (facts->use == USE_LEFTOVER && order != ORDER_WIPE)))
        return refuse_for(volume, HOLD_IN_USE, error);
    if (order != ORDER_KEEP_DATA)
        volume->order_due = g_get_monotonic_time() + REPEAT_WAIT;
    if (order != ORDER_KEEP_DATA && facts->use == USE_UNKNOWN) {
        pass_request_for(volume);
        return dw_fail(error, EAGAIN, "it is not known yet whether it is in use; try again");
    }
    return 0;
}

/* Puts the record of the disk at the entry in the given state. */
static int restate(Volume *volume, RecordState state)
{
    Record *record = store_find(volume->owner->store, volume_identity(volume), NULL);

    if (!record || record->state == RECORD_DAMAGED)
        record = volume_add_record(volume, volume_identity(volume), volume->path);
    if (volume->former && volume->former->identity)
        record_set_text(volume->former, &volume->former->path, NULL);
    record_order(record, state, volume->pv);
    volume_place_record(record, volume);
    return 0;
}

static int keep_data(Volume *volume, GError **error)
{
    const Pv *pv = volume->pv;

    if (!volume_claim(volume)->name)
        return dw_fail(error, EINVAL, "no claim is known for it; use --publish or --wipe");
    if (pv && pv->state == PV_AVAILABLE)
        return dw_fail(error, EINVAL, "PV %s is Available; set its claimRef to reserve it", pv->name);
    bool in_service = pv && (pv->state == PV_BOUND || pv->state == PV_RESERVED);

    return restate(volume, in_service ? RECORD_CLAIMED : RECORD_KEPT);
}

static int accept_identity(Volume *volume, GError **error)
{
    Store *store = volume->owner->store;

    if (volume->facts.disk != DISK_OTHER || !volume->record)
        return dw_fail(error, EINVAL, "its identity has not changed");
    const Record *taken = store_find(store, volume_identity(volume), NULL);

    if (volume->facts.share >= SHARE_YIELDING && volume->facts.share != SHARE_DATA)
        return dw_fail(error, EBUSY, "the disk that is there now belongs to %s", volume->overlap.neighbour);
    if (taken && record_is_dirty(taken) && (taken->path || taken->state == RECORD_DAMAGED))
        return dw_fail(error, EBUSY, "the disk that is there now holds the data of another volume");
    record_set_object(volume->record, &volume->record->checkpoint, NULL);
    record_accept_warnings(volume->record, 0);
    store_move(store, volume->record, volume_identity(volume));
    return 0;
}

static int accept_health(Volume *volume, GError **error)
{
    DiskFact disk = volume->facts.disk;

    if (disk == DISK_PRESENT && !volume_health(volume).failing)
        return dw_fail(error, EINVAL, "it is not failing");
    if (disk != DISK_PRESENT && disk != DISK_FAILING)
        return refuse_for(volume, planner_disk_reason(disk), error);
    if (volume->facts.past == PAST_DAMAGED)
        return refuse_for(volume, HOLD_RECORD_DAMAGED, error);
    bool is_new = !volume->record;
    Record *record = volume_ensure_record(volume);

    /* A new record must say no more of the content than having none did. */
    if (is_new)
        record_set_flag(record, &record->pv_gone, true);
    record_accept_warnings(record, record->accepted_warnings | volume_health(volume).warnings);
    return 0;
}

static void forget_record(const Volume *volume, Record *record)
{
    cleaning_note_forgotten(volume, record);
    if (record->identity)
        record_forget(record);
    else
        store_remove(volume->owner->store, record);
}

/* Forgets the overlapping records that no entry shows, and so no other order can reach. */
static bool forget_overlaps(const Volume *volume)
{
    g_autoptr(GPtrArray) volumes = provisioner_volumes(volume->owner);
    g_autoptr(GPtrArray) records = store_list(volume->owner->store);
    bool dropped = false;

    for (guint i = 0; i < volumes->len; i++)
        g_ptr_array_remove_fast(records, ((Volume *)volumes->pdata[i])->record);
    for (guint i = 0; i < records->len; i++) {
        Record *record = records->pdata[i];

        if (record_is_dirty(record) && identity_overlaps(record->identity, volume_identity(volume))) {
            forget_record(volume, record);
            dropped = true;
        }
    }
    return dropped;
}

static int forget(Volume *volume, GError **error)
{
    if (volume->plan.reason == HOLD_OVERLAP && forget_overlaps(volume))
        return 0;
    if (volume->pv && (!volume->former || volume->former == volume->record))
        return dw_fail(error, EBUSY, "PV %s still exists; delete it first", volume->pv->name);
    if (!volume->former && volume->facts.disk == DISK_MISSING)
        return 0;
    if (!volume->former)
        return dw_fail(error, EINVAL,
                       "only the record of a missing disk can be forgotten; use --wipe or --publish");
    forget_record(volume, volume->former);
    return 0;
}

static bool disposes(ReleaseOrder order)
{
    return order == ORDER_WIPE || order == ORDER_KEEP_DATA || order == ORDER_PUBLISH;
}

static int check(Volume *volume, ReleaseOrder order, GError **error)
{
    if (volume->plan.action == ACTION_WAIT || volume->step.requesting)
        return dw_fail(error, EAGAIN, "it is changing right now; try again");
    if (volume->cleaning || (volume->record && volume->record->job))
        return dw_fail(error, EBUSY, "it is being wiped");
    return disposes(order) ? check_disposable(volume, order, error) : 0;
}

static int carry_out(Volume *volume, ReleaseOrder order, GError **error)
{
    if (order == ORDER_FORGET)
        return forget(volume, error);
    if (order == ORDER_ACCEPT_IDENTITY)
        return accept_identity(volume, error);
    if (order == ORDER_ACCEPT_HEALTH)
        return accept_health(volume, error);
    if (order == ORDER_KEEP_DATA)
        return keep_data(volume, error);
    return restate(volume, order == ORDER_WIPE ? RECORD_ORDERED : RECORD_CLEAN);
}

/* Runs a pass over everything, and fails with EAGAIN unless that leaves the facts current. */
static int catch_up(Provisioner *provisioner, GError **error)
{
    const char *outage = provisioner_outage(provisioner);

    if (outage && provisioner->options.read_only)
        return dw_fail(error, EHOSTUNREACH, "%s", outage);
    scope_touch_all(provisioner->scope);
    pass_run(provisioner);
    if (provisioner->current && !provisioner->stopping && !outage &&
        (!provisioner->index || pv_index_is_current(provisioner->index)))
        return 0;
    g_autofree char *unready = provisioner_unready(provisioner);

    return dw_fail(error, EAGAIN, "the agent cannot take orders now: %s",
                   unready ?: "it is looking at the disks");
}

/* Fails unless a census succeeded and found nobody. */
static int refuse_claimed(const RivalPv *rival, const GError *failure, GError **error)
{
    if (failure)
        return dw_fail(error, EHOSTUNREACH, "cannot tell whether a PV uses it: %s", failure->message);
    /* guard: order-census */
    if (rival) {
        g_autofree char *claim = claim_format(&rival->claim);

        return dw_fail(error, EBUSY, "PV %s%s%s keeps the data of claim %s on this disk", rival->name,
                       rival->node ? " of node " : "", rival->node ?: "", claim ?: "unknown");
    }
    return 0;
}

/* The volume that the order is for, if it can be carried out as things stand. */
static Volume *examine(const OrderRequest *request, GError **error)
{
    if (!request->provisioner->cluster) {
        dw_fail(error, ENOTSUP, "a standalone agent holds no volumes; see `diskwarden wipe`");
        return NULL;
    }
    if (catch_up(request->provisioner, error) < 0)
        return NULL;
    Volume *volume = find_volume(request->provisioner, request->name, error);

    if (volume && check(volume, request->order, error) < 0) {
        g_prefix_error(error, "%s: ", volume->path);
        return NULL;
    }
    return volume;
}

static void request_free(OrderRequest *request)
{
    g_free(request->name);
    identity_unref(request->identity);
    g_free(request);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(OrderRequest, request_free)

static int execute(const OrderRequest *request, Volume *volume, GError **error)
{
    Provisioner *provisioner = request->provisioner;

    if (carry_out(volume, request->order, error) < 0) {
        g_prefix_error(error, "%s: ", volume->path);
        return -1;
    }
    bool retires = request->order == ORDER_WIPE && volume->facts.disk == DISK_FAILING;
    char *message =
        g_strdup_printf("%s %s", volume->path,
                        retires ? "will be wiped, and then held as failing" : outcomes[request->order]);

    log_info("by order of an admin, %s", message);
    volume_event(volume, false, "VolumeReleaseOrdered", "By order of an admin, %s", message);
    replies_add(provisioner, message, request->done, request->data);
    step_reset(volume, ACTION_KEEP);
    inventory_distrust(volume);
    volumes_unlink_records(provisioner);
    pass_run(provisioner);
    return 0;
}

/* The record learns of the claim, so that `--keep-data` can give it the data once that PV has gone. */
static void explain_rival(Volume *volume, const RivalPv *rival, GError **error)
{
    g_autoptr(GError) refusal = g_steal_pointer(error);
    g_autofree char *move = hold_explain_move(volume, rival->name);

    volume_add_rival(volume, rival, true);
    pass_request_for(volume);
    dw_fail(error, EBUSY, "%s: %s%s delete that claim and PV if the data is not wanted, or %s", volume->path,
            refusal->message,
            rival->sure ? ";"
                        : ", unless that node is another machine with a disk of the same "
                          "identity: then try again when it is Ready. Otherwise",
            move);
}

static void on_census(const RivalPv *rival, const GError *failure, void *data)
{
    g_autoptr(OrderRequest) request = data;
    g_autoptr(GError) error = NULL;
    Volume *volume = examine(request, &error);

    if (volume && !identity_equal(volume_identity(volume), request->identity))
        dw_fail(&error, EAGAIN, "%s: it is changing right now; try again", volume->path);
    else if (volume && refuse_claimed(rival, failure, &error) < 0 && rival)
        explain_rival(volume, rival, &error);
    if (error || execute(request, volume, &error) < 0)
        request->done(NULL, error, request->data);
}

void provisioner_order(Provisioner *provisioner, const char *name, ReleaseOrder order, OrderDone done,
                       void *data)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(OrderRequest) request = g_new(OrderRequest, 1);

    *request = (OrderRequest){ provisioner, g_strdup(name), order, .done = done, .data = data };

    Volume *volume = examine(request, &error);

    if (volume && disposes(order)) {
        request->identity = identity_ref(volume_identity(volume));
        const CensusQuery query = { CENSUS_FOR_ORDER, request->identity, volume_is_lun(volume) };

        census_ask(provisioner->census, &query, on_census, g_steal_pointer(&request));
    } else if (!volume || execute(request, volume, &error) < 0) {
        done(NULL, error, data);
    }
}

static int refuse_for_pvs(const Provisioner *provisioner, const Identity *identity, GError **error)
{
    for (Volume *volume = volume_first(provisioner); volume; volume = volume_next(volume)) {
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
                           record->path ?: "it", record_state_names[record->state], record->pv_name ?: "none",
                           claim ?: "none", record->dir, record->key);
    }
    return 0;
}

static int judge_erasure(Provisioner *provisioner, const Identity *identity, GError **error)
{
    if (catch_up(provisioner, error) < 0 || refuse_for_pvs(provisioner, identity, error) < 0)
        return -1;
    return refuse_for_records(provisioner, identity, error);
}

static void on_erasure_census(const RivalPv *rival, const GError *failure, void *data)
{
    g_autoptr(OrderRequest) request = data;
    g_autoptr(GError) error = NULL;

    if (refuse_claimed(rival, failure, &error) < 0 ||
        judge_erasure(request->provisioner, request->identity, &error) < 0) {
        request->done(NULL, error, request->data);
        return;
    }
    const Record *record = store_find(request->provisioner->store, request->identity, NULL);
    g_autofree char *claim = record ? record_tenant(record) : NULL;

    request->done(claim, NULL, request->data);
}

void provisioner_check_erasure(Provisioner *provisioner, Identity *identity, bool lun, OrderDone done,
                               void *data)
{
    g_autoptr(GError) error = NULL;

    if (judge_erasure(provisioner, identity, &error) < 0) {
        done(NULL, error, data);
        return;
    }
    OrderRequest *request = g_new(OrderRequest, 1);

    *request = (OrderRequest){ provisioner, .identity = identity_ref(identity), .done = done, .data = data };
    if (provisioner->census)
        census_ask(provisioner->census, &(CensusQuery){ CENSUS_FOR_ORDER, identity, lun }, on_erasure_census,
                   request);
    else
        on_erasure_census(NULL, NULL, request);
}
