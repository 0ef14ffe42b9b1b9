#include "provisioner/local/offer.h"

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "provisioner/local/cleaning.h"
#include "provisioner/local/context.h"
#include "provisioner/local/proof.h"

/* What was found on the disk may be this old when its PV is created. */
#define PROBE_MAX_AGE (5 * G_TIME_SPAN_SECOND)
/* What was read of the cluster in advance may be this much older than that. */
#define HEAD_START_MAX G_TIME_SPAN_SECOND
/* How long a deleted PV may go on looking alive before the deletion is repeated. */
#define DELETION_WAIT (10 * G_TIME_SPAN_SECOND)

void offer_arrived(const Volume *volume)
{
    const ProvisionerOptions *options = &volume->owner->options;
    const Identity *identity = volume_identity(volume);

    if (volume->step.action != ACTION_PUBLISH || !volume->step.announced || !identity || !volume->class)
        return;
    if (volume->probe->signature && volume->facts.past != PAST_KEPT)
        volume_warn(volume, "VolumeNotBlank", "is offered although it holds %s", volume->probe->signature);
    if (identity->weak)
        volume_warn(volume, "VolumeWeakIdentity",
                    "has no serial number or UUID, so another disk in its place could pass for it");
    if (volume_is_directory(volume) && volume->class->erases_blocks)
        volume_warn(
            volume, "VolumeWipeLimited",
            "is a directory, so its files will be deleted and its blocks not erased as its class asks");
    if (options->published)
        options->published(volume, (double)(g_get_monotonic_time() - volume->step.began) / G_USEC_PER_SEC,
                           options->data);
}

static bool is_lock(const Volume *volume)
{
    return volume->step.action == ACTION_LOCK;
}

static void on_created(json_object *pv, const GError *error, void *data)
{
    Volume *volume = data;

    if (!error) {
        if (!record_wants_wipe(volume->record) || !json_at(pv, "spec", "claimRef"))
            log_info("%s: published as PV %s, %s", volume->path, json_text(pv, "metadata", "name"),
                     json_text(pv, "spec", "capacity", "storage"));
        (void)pv_index_learn(volume->owner->index, pv, volume->step.requesting);
        volume->step.since = 0;
    } else if (volume->step.action == ACTION_PUBLISH || is_lock(volume)) {
        step_api_failed(volume, "create its PV", error);
        /* It may be ours, from a try whose answer was lost. */
        if (error->code == 409 && volume->record && volume->record->pv_name)
            pv_index_doubt(volume->owner->index, volume->record->pv_name);
    }
    step_end_request(volume);
}

static bool is_kept(const Volume *volume)
{
    return volume->facts.past == PAST_KEPT;
}

/* Writes down the PV before it can exist. */
static void announce(Volume *volume, const StorageClass *storage_class)
{
    const Node *node = cluster_node(volume->owner->cluster);
    g_autofree char *name = volume_is_lun(volume) ? pv_lun_name(volume_identity(volume))
                                                  : pv_name(volume->entry, node->name, volume->class->name);
    Record *record = volume_ensure_record(volume);

    if (is_lock(volume))
        cleaning_order_by_policy(volume);
    /* A claim that lost its PV waits for one of the same name. */
    record_expect_pv(record, is_kept(volume) && record->pv_name ? NULL : name,
                     pv_capacity(volume->probe->size));
    if (is_lock(volume))
        record_lock(record);
    else if (!is_kept(volume))
        record_offer(record, volume->probe, !text_equal(storage_class->policy, "Delete"));
    volume_place_record(record, volume);
    volume->step.announced = true;
}

static void create(Volume *volume, const StorageClass *storage_class)
{
    const Record *record = volume->record;
    Claim claim = record->claim;
    PvOffer offer = {
        .name = record->pv_name,
        .path = volume->path,
        .size = volume->probe->size,
        .identity = record->identity,
        .nonce = record->nonce,
        .root = record->root,
        .blank = record->blank,
        .policy = is_kept(volume) && record->retain ? "Retain" : storage_class->policy,
        .claim = is_kept(volume) ? &claim : NULL,
        .node = cluster_node(volume->owner->cluster),
        .settings = volume->owner->settings,
        .class = volume->class,
        .storage_class = storage_class,
    };

    if (is_lock(volume)) {
        offer.policy = "Delete";
        offer.claim = &record->claim;
    }
    /* A living claim is bound again only by its UID, but a dead claim's UID would release the PV at once. */
    if (!text_equal(claim.uid, volume->step.claim_uid))
        claim.uid = NULL;
    g_autoptr(json_object) pv = pv_build(&offer);

    volume->step.requesting = g_get_monotonic_time();
    kube_create(volume->owner->options.client, PV_TARGET(), pv, on_created, volume);
}

static const StorageClass *find_storage_class(Volume *volume, Delay *delay)
{
    const Cluster *cluster = volume->owner->cluster;
    g_autoptr(GError) error = NULL;
    const StorageClass *class = cluster_storage_class(cluster, volume->class->name, &error);

    if (class)
        return class;
    volume->step.since = 0;
    if (cluster_knows_classes(cluster)) {
        text_set(&volume->step.failure, error->message);
        volume->step.reason = HOLD_NO_STORAGE_CLASS;
        *delay = (Delay){ HOLD_NO_STORAGE_CLASS, volume->step.failure };
    } else if (cluster_classes_problem(cluster)) {
        *delay = (Delay){ HOLD_API_UNREACHABLE, cluster_classes_problem(cluster) };
    }
    return NULL;
}

/* An order to publish had its census when it was given. A policy has had none. */
static CensusPurpose census_purpose(const Volume *volume)
{
    const Facts *facts = &volume->facts;
    bool clean =
        facts->past <= PAST_UNSEEN && (facts->content == CONTENT_PROVEN || facts->content == CONTENT_BLANK);

    return clean || is_kept(volume) ? CENSUS_FOR_OFFER : CENSUS_FOR_ORDER;
}

/* An empty directory whose past is known, or that has none, can have no tenant. */
static bool may_have_tenant(const Volume *volume)
{
    return !is_kept(volume) && !volume->step.announced &&
           (volume->facts.past > PAST_CLEAN || volume->probe->found);
}

void offer_anticipate(Volume *volume)
{
    const Provisioner *provisioner = volume->owner;

    if (volume->pv || volume->plan.depth != DEPTH_CONTENT || volume->facts.past > PAST_UNSEEN ||
        volume->step.action != ACTION_KEEP || volume->step.requesting || volume_is_directory(volume) ||
        !pv_index_is_current(provisioner->index) || cluster_node_error(provisioner->cluster))
        return;
    step_reset(volume, ACTION_PUBLISH);
    volume->step.anticipated = true;
    (void)step_confirm_pvs(volume, CENSUS_FOR_OFFER);
}

static void end_anticipation(Volume *volume)
{
    VolumeStep *step = &volume->step;

    /* guard: census-fits-the-offer */
    if (step->anticipated &&
        (census_purpose(volume) != CENSUS_FOR_OFFER || step->since < volume->probing.ended - HEAD_START_MAX))
        step->since = 0;
    step->anticipated = false;
}

void offer_publish(Volume *volume, Delay *delay)
{
    end_anticipation(volume);
    if (!step_is_due(volume, delay) || volume->cleaning || (volume->record && volume->record->job))
        return;
    const StorageClass *storage_class = find_storage_class(volume, delay);

    if (!storage_class || !step_is_informed(volume, delay))
        return;
    if (may_have_tenant(volume) && !directory_outwait_tenant(volume, delay))
        return;
    if (is_kept(volume) ? !step_read_claim(volume, &volume->record->claim) : !directory_prepare(volume))
        return;
    /* The PV gets the Node's present UID and labels. */
    if (!step_confirm_node(volume, delay) || !step_read_peers(volume) ||
        !step_confirm_pvs(volume, census_purpose(volume)))
        return;
    if (g_get_monotonic_time() - volume->probing.ended > PROBE_MAX_AGE) {
        inventory_distrust(volume);
        return;
    }
    if (!volume->step.announced || !volume->record || !volume->record->nonce || volume->record->pv_uid)
        announce(volume, storage_class);
    if (step_is_saved(volume, delay))
        create(volume, storage_class);
}

static void on_deleted(json_object *object G_GNUC_UNUSED, const GError *error, void *data)
{
    Volume *volume = data;

    step_end_request(volume);
    if (volume->step.action != ACTION_WITHDRAW || !volume->pv)
        return;
    if (!error) {
        text_set(&volume->step.failure, NULL);
        volume->step.retry_at = g_get_monotonic_time() + DELETION_WAIT;
    } else if (error->code == 404 || error->code == 409) {
        /* It changed under us, perhaps by being claimed. */
        pv_index_doubt(volume->owner->index, volume->pv->name);
    } else {
        step_api_failed(volume, "delete its PV", error);
    }
}

void offer_withdraw(Volume *volume, Delay *delay)
{
    const Pv *pv = volume->pv;

    if (!step_is_due(volume, delay))
        return;
    /* Once a spent PV is gone, the record is all that says what became of the disk. */
    if (pv_claimed(pv) && (proof_awaits_look(volume) || !step_is_saved(volume, delay)))
        return;
    if (volume->plan.reason != HOLD_NONE && !volume->step.announced) {
        Hold why = hold_explain(volume, volume->plan.reason, NULL);

        log_warning("%s: withdrawing PV %s: %s", volume->path, pv->name, why.message);
        volume_event(volume, true, "VolumeWithdrawn", "%s is withdrawn: %s", volume->path, why.message);
        hold_clear(&why);
    }
    g_autofree char *version = g_strdup_printf("%" G_GUINT64_FORMAT, pv->version);

    volume->step.announced = true;
    volume->step.requesting = g_get_monotonic_time();
    kube_delete(volume->owner->options.client, PV_TARGET(.name = pv->name),
                &(KubeDeletion){ .uid = pv->uid, .resource_version = version }, on_deleted, volume);
}
