#include "provisioner/local/record.h"

#include "lib/base/text.h"

#define KEY_LENGTH 32

const char *const record_state_names[] = {
    "offered", "clean", "claimed", "released", "ordered", "kept", "damaged",
};

static const Claim no_claim;
/* The claim that a LUN's lock names when the disk has had none. */
static const Claim lock_claim = { "diskwarden", "wipe", NULL };

char *record_key(const Identity *identity, const char *path)
{
    g_autofree char *text = identity ? g_strdup(identity->id) : g_strconcat("entry ", path, NULL);
    g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, text, -1);

    return g_strndup(hash, KEY_LENGTH);
}

Record *record_new(Identity *identity, const char *path)
{
    Record *record = g_new0(Record, 1);

    record->key = record_key(identity, path);
    record->identity = identity ? identity_ref(identity) : NULL;
    record->path = g_strdup(path);
    record->sequence = 1;
    return record;
}

void record_free(Record *record)
{
    if (!record)
        return;
    g_free(record->key);
    identity_unref(record->identity);
    g_free(record->path);
    g_free(record->pv_name);
    g_free(record->pv_uid);
    g_free(record->nonce);
    claim_clear(&record->claim);
    json_object_put(record->rivals);
    g_free(record->fingerprint);
    json_object_put(record->root);
    json_object_put(record->checkpoint);
    g_free(record->job);
    g_free(record->wipe_token);
    g_free(record->dir);
    g_free(record->problem);
    g_free(record);
}

bool record_has_rivals(const Record *record)
{
    return record->rivals && json_object_object_length(record->rivals) > 0;
}

bool record_is_of_rivals(const Record *record)
{
    return record->state == RECORD_CLAIMED && !record->pv_name && !record->pv_uid;
}

static bool is_clean_state(RecordState state)
{
    return state == RECORD_OFFERED || state == RECORD_CLEAN;
}

bool record_is_dirty(const Record *record)
{
    return !is_clean_state(record->state) || record_has_rivals(record);
}

char *record_tenant(const Record *record)
{
    bool is_lock = text_equal(record->claim.namespace, lock_claim.namespace) &&
                   text_equal(record->claim.name, lock_claim.name);

    return record_is_dirty(record) && !is_lock ? claim_format(&record->claim) : NULL;
}

bool record_is_forgotten(const Record *record)
{
    return record->written && !record->fingerprint && !record_is_dirty(record);
}

bool record_wants_wipe(const Record *record)
{
    return record && (record->state == RECORD_RELEASED || record->state == RECORD_ORDERED);
}

bool record_owns(const Record *record, const Pv *pv)
{
    /* A copy of a PV has its nonce too, so the nonce counts only until a UID is known. */
    if (record->pv_uid)
        return text_equal(record->pv_uid, pv->uid);
    return record->nonce && text_equal(record->nonce, pv->nonce);
}

bool record_is_doubted(const Record *record)
{
    return record->gap != GAP_NONE && record->fingerprint && !record_is_dirty(record);
}

void record_mark_unsaved(Record *record)
{
    record->sequence += record->state != RECORD_DAMAGED;
}

void record_supersede(Record *record, uint64_t sequence)
{
    record->sequence = MAX(record->sequence, sequence) + 1;
}

void record_set_text(Record *record, char **member, const char *text)
{
    record->sequence += text_set(member, text);
}

void record_set_flag(Record *record, bool *member, bool flag)
{
    record->sequence += *member != flag;
    *member = flag;
}

void record_set_object(Record *record, json_object **member, json_object *object)
{
    if (json_object_equal(*member, object))
        return;
    json_object_put(*member);
    *member = json_copy(object);
    record->sequence++;
}

static void set_claim(Record *record, const Claim *claim)
{
    record_set_text(record, &record->claim.namespace, claim->namespace);
    record_set_text(record, &record->claim.name, claim->name);
    record_set_text(record, &record->claim.uid, claim->uid);
}

static void void_wipe(Record *record)
{
    record_set_object(record, &record->checkpoint, NULL);
    record_set_text(record, &record->wipe_token, NULL);
}

void record_set_state(Record *record, RecordState state)
{
    if (record->state == state)
        return;
    record->state = state;
    record->by_policy = record->unknown = false;
    void_wipe(record);
    if (!is_clean_state(state)) {
        g_clear_pointer(&record->fingerprint, g_free);
        record->blank = record->written = false;
    }
    record->sequence++;
}

void record_set_identity(Record *record, Identity *identity)
{
    g_autoptr(Identity) before = record->identity;

    record->identity = identity_ref(identity);
    record->sequence += before != identity;
}

void record_take_proof(Record *record, const Probe *probe)
{
    record_set_text(record, &record->fingerprint, probe->fingerprint);
    record_set_flag(record, &record->blank, !probe->found);
    record_set_flag(record, &record->written, false);
    record->gap = GAP_NONE;
}

void record_set_lost(Record *record, uint64_t time)
{
    record->sequence += record->lost != time;
    record->lost = time;
    record->expired = false;
}

void record_note_unseen_tenant(Record *record)
{
    set_claim(record, &no_claim);
    record_set_state(record, RECORD_CLAIMED);
}

void record_bind(Record *record, const Pv *pv)
{
    text_set(&record->pv_uid, pv ? pv->uid : NULL);
    text_set(&record->nonce, NULL);
    record->pv_version = 0;
    record->template = (Template){ 0 };
    record->pv_gone = false;
    record->handed_on = record->moving = record->vacated = record->written_off = false;
    if (pv) {
        text_set(&record->pv_name, pv->name);
        record->capacity = pv->capacity;
        if (pv_claimed(pv))
            set_claim(record, &pv->claim);
        if (record->rivals)
            json_object_object_del(record->rivals, pv->uid);
    }
    record->sequence++;
}

void record_adopt(Record *record, const Pv *pv)
{
    record_bind(record, pv);
    record_set_object(record, &record->root, pv->root);
    record->blank = pv->blank;
}

void record_complete_template(Record *record, const Template *template)
{
    for (TemplatePart part = 0; part < TEMPLATE_PARTS; part++) {
        uint32_t *known = &record->template.digests[part];

        record->sequence += !*known && template->digests[part];
        *known = *known ?: template->digests[part];
    }
}

static void observe_claimed(Record *record, const Pv *pv)
{
    bool same_claim = text_equal(record->claim.uid, pv->claim.uid);
    bool settled =
        record->state == RECORD_CLEAN || record->state == RECORD_ORDERED || record->state == RECORD_KEPT;

    /* What was written to the disk while it looked unclaimed was this claim's. */
    if (record->rivals)
        json_object_object_del(record->rivals, pv->uid);
    /* A finished wipe or an admin's order stands for as long as the PV stays spent. */
    if (settled && same_claim && pv->state != PV_BOUND)
        return;
    /* A new tenant voids the progress of a wipe, even if we missed the time in which it was bound. */
    if (!same_claim)
        record_set_state(record, RECORD_CLAIMED);
    record_set_state(record, pv->state == PV_RELEASED ? RECORD_RELEASED : RECORD_CLAIMED);
    /* The phase stays Bound for a moment after the claimRef was cleared, and the claim may live on. */
    if (pv->claim.uid)
        set_claim(record, &pv->claim);
    record->handed_on = false;
}

static void observe_unclaimed(Record *record, const Pv *pv)
{
    bool missed_tenant = pv->was_bound && record->state == RECORD_OFFERED && !record->claim.uid;

    if (is_clean_state(record->state) && !missed_tenant) {
        record_set_state(record, RECORD_OFFERED);
    } else if (record->state != RECORD_ORDERED) {
        record_set_state(record, RECORD_CLAIMED);
        record->handed_on |= pv->retain;
    }
}

static bool rollback_is_harmless(const Record *record, const Pv *pv)
{
    if (pv->state == PV_BOUND)
        return record->state == RECORD_CLAIMED && text_equal(record->claim.uid, pv->claim.uid);
    return !pv_claimed(pv) && record->state == RECORD_OFFERED;
}

void record_observe(Record *record, const Pv *pv)
{
    record_set_flag(record, &record->moving, !pv->here && pv->state != PV_AVAILABLE);
    record->in_sight = true;
    if (record->pv_uid && pv->version == record->pv_version && !record->pv_gone)
        return;
    /* A PV that went back in time, or returned from deletion, no longer describes the disk. */
    /* guard: rollback */
    if ((pv->version < record->pv_version || record->pv_gone) && !rollback_is_harmless(record, pv)) {
        if (!is_clean_state(record->state))
            record_set_state(record, RECORD_CLAIMED);
        record_bind(record, NULL);
        return;
    }
    /* This is the PV that carries out the order to keep the data. */
    if (!record->pv_uid && record->state == RECORD_KEPT)
        record_set_state(record, RECORD_CLAIMED);
    if (!pv_claimed(pv) || pv->state == PV_BOUND || !text_equal(record->claim.uid, pv->claim.uid))
        record->vacated = record->written_off = false;
    if (pv_claimed(pv))
        observe_claimed(record, pv);
    else
        observe_unclaimed(record, pv);
    text_set(&record->pv_uid, pv->uid);
    record->pv_version = pv->version;
    record->pv_gone = false;
    if (record->state != RECORD_KEPT)
        record->retain = pv->retain;
    record->sequence++;
}

/* The PV's end then proves nothing, and whatever the disk turns out to hold was never released. */
static void discount_deletion(Record *record)
{
    if (!record->pv_gone || !record_is_doubted(record))
        return;
    record->pv_gone = false;
    record->retain = true;
    record->sequence++;
}

void record_note_gap(Record *record)
{
    record->gap = GAP_OPEN;
    /* A write that was seen while the agent followed the PV was no tenant's. */
    if (!record->written)
        discount_deletion(record);
}

void record_witness_deletion(Record *record, const Pv *last)
{
    if (record->pv_gone)
        return;
    record_observe(record, last);
    record->pv_gone = record_owns(record, last);
    record->sequence++;
    discount_deletion(record);
}

void record_assume_tenant(Record *record, const RivalPv *rival)
{
    record_set_state(record, RECORD_CLAIMED);
    record_set_flag(record, &record->retain, true);
    if (rival) {
        record_set_text(record, &record->pv_name, rival->name);
        set_claim(record, &rival->claim);
        record_set_flag(record, &record->moving, !rival->sure);
    }
}

void record_add_rival(Record *record, const char *uid, const char *name)
{
    if (record->state == RECORD_DAMAGED || json_at(record->rivals, uid))
        return;
    if (!record->rivals)
        record->rivals = json_object_new_object();
    json_set_text(record->rivals, uid, name);
    /* The rival may write where a wipe has already been. */
    void_wipe(record);
    record->sequence++;
}

void record_witness_rival_deletion(Record *record, const Pv *last)
{
    if (!json_at(record->rivals, last->uid) || last->state != PV_RELEASED)
        return;
    /* Its tenant has given the data up, but the data is still there and no release of our own covers it. */
    if (is_clean_state(record->state)) {
        record_set_state(record, RECORD_CLAIMED);
        record->retain = true;
    }
    json_object_object_del(record->rivals, last->uid);
    record->sequence++;
}

void record_expect_pv(Record *record, const char *name, uint64_t capacity)
{
    bool renamed = name && text_set(&record->pv_name, name);

    /* An earlier try may have made a PV with the nonce that we have. */
    if (renamed || record->pv_uid || record->pv_gone || !record->nonce) {
        record_bind(record, NULL);
        record->nonce = g_uuid_string_random();
    }
    record->capacity = capacity;
    record->sequence++;
}

void record_offer(Record *record, const Probe *probe, bool retain)
{
    bool was_used = record_is_dirty(record);

    record_set_state(record, RECORD_OFFERED);
    /* A partition keeps its id when its length changes. */
    record_set_identity(record, probe->identity);
    set_claim(record, &no_claim);
    record_take_proof(record, probe);
    if (!record->root && !was_used)
        record_set_object(record, &record->root, probe->root);
    /* The PV may get a tenant and go without our ever seeing it. */
    record_set_flag(record, &record->retain, retain);
}

void record_lock(Record *record)
{
    record_set_state(record, RECORD_ORDERED);
    if (!record->claim.name)
        set_claim(record, &lock_claim);
    record_set_text(record, &record->claim.uid, record->nonce);
}

void record_begin_wipe(Record *record)
{
    record->sequence += !record->wipe_token;
    record->wipe_token = record->wipe_token ?: g_uuid_string_random();
}

void record_finish_wipe(Record *record, const Probe *proof)
{
    record_set_state(record, RECORD_CLEAN);
    record_take_proof(record, proof);
    record_set_flag(record, &record->pv_gone, record->pv_gone || !record->pv_uid);
}

/* The claim is no longer named if the disk was clean, since what it has gained is not that claim's, nor if it
 * is only that of a PV with the disk's identity. */
static void order_wipe(Record *record)
{
    if (is_clean_state(record->state) || (record->moving && !record->pv_uid)) {
        set_claim(record, &no_claim);
        record_set_text(record, &record->pv_name, NULL);
    }
    record_set_state(record, RECORD_ORDERED);
}

void record_order(Record *record, RecordState state, const Pv *pv)
{
    /* For a directory that is clean, this is how an admin says that its root should stay as it is now. */
    if (state == RECORD_CLEAN && !record_is_dirty(record))
        record_set_object(record, &record->root, NULL);
    if (state == RECORD_ORDERED)
        order_wipe(record);
    record_set_state(record, state);
    record->blank = record->written = record->by_policy = record->unknown = false;
    record_bind(record, pv);
    record_set_object(record, &record->rivals, NULL);
    record_set_text(record, &record->fingerprint, NULL);
    record->pv_gone = !pv;
    record->in_sight = true;
    /* Data that is kept is kept under its PV's policy. */
    if (pv && (state == RECORD_CLAIMED || state == RECORD_KEPT))
        record->retain = pv->retain;
}

void record_order_by_policy(Record *record)
{
    bool unknown = !record_is_dirty(record);

    order_wipe(record);
    record_bind(record, NULL);
    record->by_policy = true;
    record->unknown = unknown;
}

void record_order_for_loss(Record *record, const Pv *pv)
{
    record_order(record, RECORD_ORDERED, pv);
    record->by_policy = record->unknown = true;
}

void record_accept_warnings(Record *record, unsigned warnings)
{
    record->sequence += record->accepted_warnings != warnings;
    record->accepted_warnings = warnings;
}

void record_forget(Record *record)
{
    record_set_state(record, RECORD_OFFERED);
    record_bind(record, NULL);
    set_claim(record, &no_claim);
    record_set_text(record, &record->pv_name, NULL);
    record_set_text(record, &record->fingerprint, NULL);
    record_set_object(record, &record->rivals, NULL);
    record->pv_gone = record->written = true;
}
