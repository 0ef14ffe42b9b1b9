#include "provisioner/local/record.h"

#include "lib/base/text.h"
#include "lib/block/root.h"

#define KEY_LENGTH 32

static const char *const state_names[] = {
    "offered", "clean", "claimed", "released", "ordered", "kept", "damaged",
};

const Claim lock_claim = { "diskwarden", "wipe", NULL };

const char *record_state_name(RecordState state)
{
    return state_names[state];
}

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
    g_clear_pointer(&record->identity, identity_unref);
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

json_object *record_to_json(const Record *record)
{
    json_object *object = json_object_new_object();

    json_set_number(object, "version", RECORD_VERSION);
    json_set_number(object, "sequence", record->sequence);
    json_set(object, "identity", record->identity ? identity_to_json(record->identity) : NULL);
    json_set_text(object, "path", record->path);
    json_set_text(object, "state", state_names[record->state]);
    json_set_number(object, "capacity", record->capacity);
    json_set_text(object, "pv", record->pv_name);
    json_set_text(object, "pvUid", record->pv_uid);
    json_set_text(object, "nonce", record->nonce);
    json_set_number(object, "pvVersion", record->pv_version);
    json_set_flag(object, "pvGone", record->pv_gone);
    json_set(object, "claim", claim_to_json(&record->claim));
    json_set_flag(object, "retain", record->retain);
    json_set_flag(object, "handedOn", record->handed_on);
    json_set_flag(object, "byPolicy", record->by_policy);
    json_set_flag(object, "unknownData", record->unknown);
    json_set_flag(object, "moving", record->moving);
    json_set(object, "rivals", json_copy(record->rivals));
    json_set_text(object, "fingerprint", record->fingerprint);
    json_set_flag(object, "blank", record->blank);
    json_set_flag(object, "written", record->written);
    json_set(object, "root", json_copy(record->root));
    json_set(object, "checkpoint", json_copy(record->checkpoint));
    json_set_text(object, "job", record->job);
    json_set_text(object, "wipeToken", record->wipe_token);
    return object;
}

/* A field that damage removed must not read as its default: "retain" would become false. */
static int check_fields(json_object *object, GError **error)
{
    static const struct {
        const char *key;
        json_type type;
        bool required;
    } fields[] = {
        { "sequence", json_type_int, true },     { "state", json_type_string, true },
        { "pvVersion", json_type_int, true },    { "pvGone", json_type_boolean, true },
        { "retain", json_type_boolean, true },   { "handedOn", json_type_boolean, true },
        { "rivals", json_type_object, false },   { "pvUid", json_type_string, false },
        { "written", json_type_boolean, false }, { "moving", json_type_boolean, false },
    };

    if (json_number(object, "version") != RECORD_VERSION)
        return dw_fail(error, EPROTO, "its version is not %d, the one that this release reads",
                       RECORD_VERSION);
    for (size_t i = 0; i < G_N_ELEMENTS(fields); i++) {
        json_object *value = json_at(object, fields[i].key);

        if ((value || fields[i].required) && !json_object_is_type(value, fields[i].type))
            return dw_fail(error, EBADMSG, "\"%s\" is missing or of the wrong type", fields[i].key);
    }
    if (json_at(object, "root") && !root_is_valid(json_at(object, "root")))
        return dw_fail(error, EBADMSG, "\"root\" is incomplete");
    if (!json_at(object, "identity") && !json_text(object, "path"))
        return dw_fail(error, EBADMSG, "it has neither an identity nor a path");
    return 0;
}

Record *record_from_json(json_object *object, GError **error)
{
    g_autoptr(Identity) identity = NULL;

    if (check_fields(object, error) < 0)
        return NULL;
    int state = text_lookup(state_names, RECORD_DAMAGED, json_text(object, "state"), error);

    if (state < 0)
        return NULL;
    if (json_at(object, "identity")) {
        identity = identity_from_json(json_at(object, "identity"), error);
        if (!identity)
            return NULL;
    }
    Record *record = record_new(identity, json_text(object, "path"));

    record->sequence = record->saved = json_number(object, "sequence");
    record->state = state;
    record->capacity = json_number(object, "capacity");
    record->pv_name = g_strdup(json_text(object, "pv"));
    record->pv_uid = g_strdup(json_text(object, "pvUid"));
    record->nonce = g_strdup(json_text(object, "nonce"));
    record->pv_version = json_number(object, "pvVersion");
    record->pv_gone = json_flag(object, "pvGone");
    claim_read(&record->claim, json_at(object, "claim"));
    record->retain = json_flag(object, "retain");
    record->handed_on = json_flag(object, "handedOn");
    record->by_policy = json_flag(object, "byPolicy");
    record->unknown = json_flag(object, "unknownData");
    record->moving = json_flag(object, "moving");
    record->rivals = json_copy(json_at(object, "rivals"));
    record->fingerprint = g_strdup(json_text(object, "fingerprint"));
    record->blank = json_flag(object, "blank");
    record->written = json_flag(object, "written");
    record->root = json_copy(json_at(object, "root"));
    record->checkpoint = json_copy(json_at(object, "checkpoint"));
    record->job = g_strdup(json_text(object, "job"));
    record->wipe_token = g_strdup(json_text(object, "wipeToken"));
    return record;
}

bool record_has_rivals(const Record *record)
{
    return record->rivals && json_object_object_length(record->rivals) > 0;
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

void record_set_state(Record *record, RecordState state)
{
    if (record->state == state)
        return;
    record->state = state;
    record->by_policy = record->unknown = false;
    g_clear_pointer(&record->checkpoint, json_object_put);
    g_clear_pointer(&record->wipe_token, g_free);
    if (!is_clean_state(state)) {
        g_clear_pointer(&record->fingerprint, g_free);
        record->blank = record->written = false;
    }
    record->sequence++;
}

void record_order_wipe(Record *record)
{
    if (is_clean_state(record->state) || (record->moving && !record->pv_uid)) {
        claim_clear(&record->claim);
        text_set(&record->pv_name, NULL);
    }
    record_set_state(record, RECORD_ORDERED);
}

void record_set_root(Record *record, json_object *root)
{
    json_object_put(record->root);
    record->root = json_copy(root);
    record->sequence++;
}

void record_forget(Record *record)
{
    record_set_state(record, RECORD_OFFERED);
    record_bind(record, NULL);
    claim_clear(&record->claim);
    text_set(&record->pv_name, NULL);
    text_set(&record->fingerprint, NULL);
    g_clear_pointer(&record->rivals, json_object_put);
    record->pv_gone = record->written = true;
}

void record_bind(Record *record, const Pv *pv)
{
    text_set(&record->pv_uid, pv ? pv->uid : NULL);
    text_set(&record->nonce, NULL);
    record->pv_version = 0;
    record->pv_gone = false;
    record->handed_on = record->moving = false;
    if (pv) {
        text_set(&record->pv_name, pv->name);
        record->capacity = pv->capacity;
        if (pv_claimed(pv))
            claim_copy(&record->claim, &pv->claim);
        if (record->rivals)
            json_object_object_del(record->rivals, pv->uid);
    }
    record->sequence++;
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
        claim_copy(&record->claim, &pv->claim);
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
    bool moving = !pv->here && pv->state != PV_AVAILABLE;

    record->sequence += record->moving != moving;
    record->moving = moving;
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

void record_add_rival(Record *record, const char *uid, const char *name)
{
    if (record->state == RECORD_DAMAGED || json_at(record->rivals, uid))
        return;
    if (!record->rivals)
        record->rivals = json_object_new_object();
    json_set_text(record->rivals, uid, name);
    /* The rival may write where a wipe has already been. */
    g_clear_pointer(&record->checkpoint, json_object_put);
    g_clear_pointer(&record->wipe_token, g_free);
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
