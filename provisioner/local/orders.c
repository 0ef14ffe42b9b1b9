/* `diskwarden release`: an admin's word changes a record, and the planner does the rest. */
#include "provisioner/local/pass.h"

#include "lib/base/log.h"
#include "lib/base/text.h"

/* How long a disk's use is looked at for an order that was told to come again. */
#define REPEAT_WAIT (5 * G_TIME_SPAN_SECOND)

const char *const order_names[ORDER_COUNT] = { "wipe", "keep-data", "publish", "accept-identity", "forget" };

static const char *const outcomes[ORDER_COUNT] = {
    [ORDER_WIPE] = "will be wiped and offered again",
    [ORDER_KEEP_DATA] = "keeps its data for its claim",
    [ORDER_PUBLISH] = "will be offered as it is",
    [ORDER_ACCEPT_IDENTITY] = "is taken to be the recorded disk",
    [ORDER_FORGET] = "is forgotten",
};

typedef struct {
    Provisioner *provisioner;
    char *name;
    ReleaseOrder order;
    Identity *identity; /* the disk that the census was asked about */
    char *message;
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

    if (facts->origin == ORIGIN_FOREIGN)
        return refuse_for(volume, HOLD_FOREIGN_PV, error);
    if (volume->plan.reason == HOLD_NODE_RENAMED)
        return refuse_for(volume, HOLD_NODE_RENAMED, error);
    if (volume->pv && volume->pv->state == PV_BOUND && order != ORDER_KEEP_DATA)
        return dw_fail(error, EBUSY, "PV %s is bound; delete its claim first", volume->pv->name);
    if (volume->pv && volume->pv->state == PV_RESERVED && order != ORDER_KEEP_DATA)
        return dw_fail(error, EBUSY, "PV %s is reserved for a claim; delete the PV first", volume->pv->name);
    if (facts->disk != DISK_PRESENT && !replaced)
        return refuse_for(volume, planner_disk_reason(facts->disk), error);
    if (facts->share == SHARE_PV || facts->share == SHARE_ENTRY)
        return refuse_for(volume, volume->pv ? HOLD_SHARED : HOLD_DUPLICATE, error);
    /* An order that waited for a use to end could strike much later, at data that is wanted by then, or
     * that the admin never saw. */
    if (order != ORDER_KEEP_DATA && facts->use == USE_BUSY)
        return refuse_for(volume, HOLD_IN_USE, error);
    if (order != ORDER_KEEP_DATA)
        volume->order_due = g_get_monotonic_time() + REPEAT_WAIT;
    if (order != ORDER_KEEP_DATA && facts->use == USE_UNKNOWN) {
        pass_request(volume->owner);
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
        record_set_place(volume->former, NULL, volume->former->dir);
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
        return dw_fail(error, EBUSY, "the disk that is there now belongs to %s", volume->neighbour);
    if (taken && record_is_dirty(taken) && (taken->path || taken->state == RECORD_DAMAGED))
        return dw_fail(error, EBUSY, "the disk that is there now holds the data of another volume");
    record_set_checkpoint(volume->record, NULL);
    store_move(store, volume->record, volume_identity(volume));
    return 0;
}

static void forget_record(const Volume *volume, Record *record)
{
    history_note_forgotten(volume, record);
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
    return order != ORDER_FORGET && order != ORDER_ACCEPT_IDENTITY;
}

static int check(Volume *volume, ReleaseOrder order, GError **error)
{
    if (volume->plan.action == ACTION_WAIT || volume->requesting)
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
    if (order == ORDER_KEEP_DATA)
        return keep_data(volume, error);
    return restate(volume, order == ORDER_WIPE ? RECORD_ORDERED : RECORD_CLEAN);
}

int orders_catch_up(Provisioner *provisioner, GError **error)
{
    const char *outage = provisioner_outage(provisioner);

    if (outage && provisioner->options.read_only)
        return dw_fail(error, EHOSTUNREACH, "%s", outage);
    pass_run(provisioner);
    if (provisioner->current && !provisioner->stopping && !outage &&
        (!provisioner->index || pv_index_is_current(provisioner->index)))
        return 0;
    g_autofree char *unready = provisioner_unready(provisioner);

    return dw_fail(error, EAGAIN, "the agent cannot take orders now: %s",
                   unready ?: "it is looking at the disks");
}

int orders_refuse_claimed(const RivalPv *rival, const GError *failure, GError **error)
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
    if (orders_catch_up(request->provisioner, error) < 0)
        return NULL;
    Volume *volume = find_volume(request->provisioner, request->name, error);

    if (volume && check(volume, request->order, error) < 0) {
        g_prefix_error(error, "%s: ", volume->path);
        return NULL;
    }
    return volume;
}

static void finish(OrderRequest *request, const GError *error)
{
    request->done(error ? NULL : request->message, error, request->data);
    g_free(request->name);
    identity_unref(request->identity);
    g_free(request->message);
    g_free(request);
}

static void execute(OrderRequest *request, Volume *volume)
{
    Provisioner *provisioner = request->provisioner;
    g_autoptr(GError) error = NULL;

    if (carry_out(volume, request->order, &error) < 0) {
        g_prefix_error(&error, "%s: ", volume->path);
        finish(request, error);
        return;
    }
    request->message = g_strdup_printf("%s %s", volume->path, outcomes[request->order]);
    log_info("by order of an admin, %s", request->message);
    step_event(volume, false, "VolumeReleaseOrdered", "By order of an admin, %s", request->message);
    g_queue_push_tail(&provisioner->orders, request);
    volume_reset_step(volume, ACTION_KEEP);
    volume_distrust(volume);
    volumes_unlink_records(provisioner);
    pass_run(provisioner);
}

/* The record learns of the claim, so that `--keep-data` can give it the data once that PV has gone. */
static void explain_rival(Volume *volume, const RivalPv *rival, GError **error)
{
    g_autoptr(GError) refusal = g_steal_pointer(error);
    g_autofree char *move = hold_explain_move(volume, rival->name);

    volume_add_rival(volume, rival, true);
    pass_request(volume->owner);
    dw_fail(error, EBUSY, "%s: %s%s delete that claim and PV if the data is not wanted, or %s", volume->path,
            refusal->message,
            rival->sure ? ";"
                        : ", unless that node is another machine with a disk of the same "
                          "identity: then try again when it is Ready. Otherwise",
            move);
}

static void on_census(const RivalPv *rival, const GError *failure, void *data)
{
    OrderRequest *request = data;
    g_autoptr(GError) error = NULL;
    Volume *volume = examine(request, &error);

    if (volume && !identity_equal(volume_identity(volume), request->identity))
        dw_fail(&error, EAGAIN, "%s: it is changing right now; try again", volume->path);
    else if (volume && orders_refuse_claimed(rival, failure, &error) < 0 && rival)
        explain_rival(volume, rival, &error);
    if (error)
        finish(request, error);
    else
        execute(request, volume);
}

void provisioner_order(Provisioner *provisioner, const char *name, ReleaseOrder order, OrderDone done,
                       void *data)
{
    g_autoptr(GError) error = NULL;
    OrderRequest *request = g_new(OrderRequest, 1);

    *request = (OrderRequest){ provisioner, g_strdup(name), order, .done = done, .data = data };

    Volume *volume = examine(request, &error);

    if (!volume) {
        finish(request, error);
    } else if (!disposes(order)) {
        execute(request, volume);
    } else {
        request->identity = identity_ref(volume_identity(volume));
        census_ask(provisioner->census,
                   &(CensusQuery){ CENSUS_FOR_ORDER, request->identity, volume_is_lun(volume) }, on_census,
                   request);
    }
}

void orders_answer(Provisioner *provisioner)
{
    const char *problem;

    if (!store_is_idle(provisioner->store, &problem) || provisioner->receipt_writes > 0)
        return;
    for (OrderRequest *request; (request = g_queue_pop_head(&provisioner->orders));) {
        g_autoptr(GError) error = NULL;

        if (problem)
            dw_fail(&error, EIO, "%s once the order can be saved: %s", request->message, problem);
        finish(request, error);
    }
}
