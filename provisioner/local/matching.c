#include "provisioner/local/matching.h"

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "provisioner/local/aliases.h"
#include "provisioner/local/context.h"
#include "provisioner/local/losses.h"
#include "provisioner/local/offer.h"
#include "provisioner/local/proof.h"

#include <string.h>

/* Records follow each event as it comes: a state that lasts a moment is not lost between two passes. */
void matching_pv_changed(const Pv *pv, void *data)
{
    Provisioner *provisioner = data;
    Record *record = store_find_owner(provisioner->store, pv);

    if (record)
        record_observe(record, pv);
    scope_touch_pv(provisioner->scope, pv->name);
    pass_request(provisioner);
}

/* Two adopted PVs can share a disk. When the recorded one ends properly, the record passes to the other. */
static void pass_to_rival(Provisioner *provisioner, Record *record)
{
    const Pv *heir = NULL;

    json_object_object_foreach (record->rivals, uid, name) {
        const Pv *rival = pv_index_find(provisioner->index, json_as_text(name) ?: "");

        if (rival && rival->owned && text_equal(rival->uid, uid) &&
            !store_find_owner(provisioner->store, rival))
            heir = rival;
    }
    if (!heir)
        return;
    record_set_state(record, RECORD_CLAIMED);
    record_bind(record, heir);
    record_observe(record, heir);
}

void matching_pv_gone(const Pv *last, bool witnessed, void *data)
{
    Provisioner *provisioner = data;
    Record *own = store_find_owner(provisioner->store, last);

    /* Its record, if any, is touched too: a witnessed call can come after the PV has left the index. */
    scope_touch_pv(provisioner->scope, last->name);
    pass_request(provisioner);
    if (own) {
        own->in_sight = witnessed;
        scope_touch_record(provisioner->scope, own->key);
    }
    if (!witnessed)
        return;
    g_autoptr(GPtrArray) records = store_list(provisioner->store);

    for (guint i = 0; i < records->len; i++)
        record_witness_rival_deletion(records->pdata[i], last);
    /* guard: deleted-when-released */
    if (own)
        record_witness_deletion(own, last);
    if (own && record_has_rivals(own) && own->pv_gone &&
        (own->state == RECORD_OFFERED || own->state == RECORD_RELEASED))
        pass_to_rival(provisioner, own);
}

void matching_pv_interrupted(const Pv *pv, void *data)
{
    const Provisioner *provisioner = data;
    g_autoptr(GPtrArray) records = store_list(provisioner->store);

    for (guint i = 0; i < records->len; i++)
        if (!pv || record_owns(records->pdata[i], pv))
            record_note_gap(records->pdata[i]);
    if (pv)
        scope_touch_pv(provisioner->scope, pv->name);
    else
        scope_touch_all(provisioner->scope);
}

bool matching_pv_recorded(const Pv *pv, void *data)
{
    return store_find_owner(((const Provisioner *)data)->store, pv) != NULL;
}

/* A hand-made PV may use a directory inside one of our entries. */
static char *home_path(const Provisioner *provisioner, const Pv *pv)
{
    for (guint i = 0; !pv->owned && i < provisioner->settings->classes->len; i++) {
        g_autofree char *entry = volume_class_entry_of(provisioner->settings->classes->pdata[i], pv->path);
        const Volume *volume = entry ? g_tree_lookup(provisioner->volumes, entry) : NULL;

        if (volume && volume_identity(volume))
            return g_steal_pointer(&entry);
    }
    return g_strdup(pv->path);
}

/* Of several PVs that are adopted for one disk, the first gets the record: a tenant's, if there is one. */
static int compare_pvs(const void *first, const void *second)
{
    const Pv *a = *(Pv *const *)first, *b = *(Pv *const *)second;

    return (pv_claimed(b) - pv_claimed(a)) ?: strcmp(a->path, b->path) ?: strcmp(a->name, b->name);
}

static bool is_cut_off(const Provisioner *provisioner)
{
    return !pv_index_ready(provisioner->index) || pv_index_problem(provisioner->index);
}

static void review_records(const Provisioner *provisioner)
{
    g_autoptr(GPtrArray) records = scope_records(provisioner);
    bool cut_off = is_cut_off(provisioner);

    for (guint i = 0; provisioner->cluster && i < records->len; i++) {
        Record *record = records->pdata[i];

        if (cut_off || record->gap == GAP_OPEN)
            record_note_gap(record);
        if (record->sought || !pv_index_ready(provisioner->index))
            continue;
        /* No watch finds a recorded PV that has the label of this node's former name. */
        if (record->pv_name && !record->pv_gone && !pv_index_find(provisioner->index, record->pv_name))
            pv_index_doubt(provisioner->index, record->pv_name);
        record->sought = true;
    }
}

void matching_anchor(Provisioner *provisioner)
{
    g_autoptr(GPtrArray) pvs = scope_pvs(provisioner);

    review_records(provisioner);
    for (Volume *volume = scope_first(provisioner); volume; volume = scope_next(volume))
        volume->anchored = false;
    for (guint i = 0; i < pvs->len; i++) {
        g_autofree char *path = home_path(provisioner, pvs->pdata[i]);

        inventory_volume(provisioner, path)->anchored = true;
    }
}

/* The disk that a PV without our annotation is taken to mean. If the PV is claimed, its release leads to a
 * wipe, so the disk must at least have the right size. */
static Identity *identify(const Volume *volume, const Pv *pv)
{
    const Probe *probe = volume->probe;

    if (!volume_identity(volume) || (probe->kind == PROBE_DIRECTORY && pv->mode == VOLUME_BLOCK))
        return NULL;
    if (pv_claimed(pv) && probe->kind == PROBE_DEVICE && pv_capacity(probe->size) != pv->capacity)
        return NULL;
    return probe->identity;
}

static Record *adopt(const Volume *volume, const Pv *pv)
{
    /* guard: served-pv */
    if (!volume_serves(volume, pv))
        return NULL;
    Identity *identity = aliases_resolve(volume, pv) ?: identify(volume, pv);

    if (store_find(volume->owner->store, identity, volume->path))
        return NULL;
    Record *record = volume_add_record(volume, identity, volume->path);

    record_adopt(record, pv);
    log_info("%s: adopted PV %s", volume->path, pv->name);
    return record;
}

/* A record that was made without its disk gets it, unless the disk has a record already. */
static Record *complete(const Volume *volume, Record *record, const Pv *pv)
{
    Store *store = volume->owner->store;
    Identity *identity = volume->class ? identify(volume, pv) : NULL;

    if (identity && store_find(store, identity, NULL)) {
        store_remove(store, record);
        return NULL;
    }
    if (identity)
        store_move(store, record, identity);
    return record;
}

/* Every record by the UID of its PV, or by its nonce while it has none. */
static GHashTable *index_records(const Provisioner *provisioner)
{
    g_autoptr(GPtrArray) records = scope_records(provisioner);
    GHashTable *table = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

    for (guint i = 0; i < records->len; i++) {
        Record *record = records->pdata[i];

        if (record->pv_uid || record->nonce)
            g_hash_table_insert(table, g_strdup(record->pv_uid ?: record->nonce), record);
    }
    return table;
}

static Record *settle_record(const Volume *volume, const Pv *pv, GHashTable *by_pv)
{
    Record *record = g_hash_table_lookup(by_pv, pv->uid);

    if (!record && pv->nonce)
        record = g_hash_table_lookup(by_pv, pv->nonce);
    if (!record)
        record = adopt(volume, pv);
    else if (!record->identity)
        record = complete(volume, record, pv);
    if (record && record_owns(record, pv))
        record_observe(record, pv);
    return record && record_owns(record, pv) ? record : NULL;
}

/* Identity id -> the first entry that leads to that disk. */
static GHashTable *index_entries(const Provisioner *provisioner)
{
    GHashTable *entries = g_hash_table_new(g_str_hash, g_str_equal);

    for (Volume *volume = scope_first(provisioner); volume; volume = scope_next(volume))
        if (volume->wanted && volume_identity(volume) &&
            !g_hash_table_contains(entries, volume_identity(volume)->id))
            g_hash_table_insert(entries, volume_identity(volume)->id, volume);
    return entries;
}

static Volume *entry_of(GHashTable *entries, const Record *record)
{
    return record && record->identity ? g_hash_table_lookup(entries, record->identity->id) : NULL;
}

/* Of several PVs at one path, one that can be withdrawn comes first, since that ends the conflict. */
static int urgency(const Pv *pv, GHashTable *owners)
{
    bool recorded = g_hash_table_contains(owners, pv->uid);

    if (pv->owned && pv->state == PV_AVAILABLE)
        return recorded ? 3 : 4;
    return recorded ? 2 : pv->owned;
}

static void choose_pv(Volume *volume, GHashTable *owners)
{
    g_autoptr(Pv) before = g_steal_pointer(&volume->pv);
    Pv *chosen = NULL;

    for (guint i = 0; i < volume->pvs->len; i++) {
        Pv *pv = volume->pvs->pdata[i];

        if (!chosen || urgency(pv, owners) > urgency(chosen, owners))
            chosen = pv;
    }
    volume->pv = chosen ? pv_ref(chosen) : NULL;
    if (!text_equal(before ? before->uid : NULL, chosen ? chosen->uid : NULL)) {
        inventory_classify(volume);
        if (chosen && g_hash_table_contains(owners, chosen->uid))
            offer_arrived(volume);
        step_reset(volume, ACTION_KEEP);
        inventory_distrust(volume);
    } else if (before && chosen && !text_equal(before->claim.uid, chosen->claim.uid)) {
        step_reset(volume, ACTION_KEEP);
        inventory_distrust(volume);
    } else if (before && chosen && before->state != chosen->state) {
        inventory_distrust(volume);
    }
}

/* A record with no PV is a reminder at its old path while it is dirty and not lost. A clean one is dropped
 * when it says no more than a look at the disk would, unless it tells that a lost disk had that entry. */
static void settle_lone_record(Provisioner *provisioner, Record *record)
{
    bool telling = record->written || (record->fingerprint && !record->blank) || record->accepted_warnings;
    bool idle = !record_is_dirty(record) && !record->job && pv_index_ready(provisioner->index) &&
                ((record->pv_gone && !telling) || !record->identity);

    if (loss_settle_record(provisioner, record) || (idle && !record->lost))
        store_remove(provisioner->store, record);
    else if (record_is_dirty(record) && record->path && !record->lost)
        inventory_volume(provisioner, record->path)->former = record;
}

static void choose_record(Volume *volume, GHashTable *owners)
{
    Record *own = volume->pv ? g_hash_table_lookup(owners, volume->pv->uid) : NULL;
    Identity *identity = volume_identity(volume) ?: volume->pv ? volume->pv->identity : NULL;
    Record *disks = identity && volume->class ? store_find(volume->owner->store, identity, NULL) : NULL;

    /* A disk with a place of its own in the records is not the former one under a new identity. */
    if (disks && (disks->path || disks->state == RECORD_DAMAGED))
        volume->record = own ?: disks;
    else
        volume->record = own ?: volume->former ?: disks;
    if (own)
        volume_place_record(own, volume);
}

GHashTable *matching_update(Provisioner *provisioner)
{
    g_autoptr(GPtrArray) pvs = scope_pvs(provisioner);
    g_autoptr(GHashTable) entries = index_entries(provisioner);
    g_autoptr(GHashTable) by_pv = index_records(provisioner);
    g_autoptr(GHashTable) spoken_for = g_hash_table_new(NULL, NULL);
    GHashTable *owners = g_hash_table_new(g_str_hash, g_str_equal);

    g_ptr_array_sort(pvs, compare_pvs);
    for (Volume *volume = scope_first(provisioner); volume; volume = scope_next(volume)) {
        volume->record = volume->former = NULL;
        g_ptr_array_set_size(volume->pvs, 0);
    }
    for (guint i = 0; i < pvs->len; i++) {
        Pv *pv = pvs->pdata[i];
        g_autofree char *path = home_path(provisioner, pv);
        Volume *volume = inventory_volume(provisioner, path);
        Record *record = settle_record(volume, pv, by_pv);

        if (record) {
            g_hash_table_insert(owners, pv->uid, record);
            g_hash_table_add(spoken_for, record);
        }
        /* A spent PV whose entry was renamed or moved is dealt with under the new name. */
        if ((pv->state == PV_RELEASED || pv->state == PV_RETAINED) && volume->probe &&
            volume->probe->kind <= PROBE_UNMOUNTED)
            volume = entry_of(entries, record) ?: volume;
        g_ptr_array_add(volume->pvs, pv_ref(pv));
    }

    g_autoptr(GPtrArray) records = scope_records(provisioner);

    for (guint i = 0; i < records->len; i++)
        if (!g_hash_table_contains(spoken_for, records->pdata[i]) && !entry_of(entries, records->pdata[i]))
            settle_lone_record(provisioner, records->pdata[i]);

    for (Volume *volume = scope_first(provisioner); volume; volume = scope_next(volume)) {
        choose_pv(volume, owners);
        choose_record(volume, owners);
        proof_review(volume, is_cut_off(provisioner));
    }
    return owners;
}
