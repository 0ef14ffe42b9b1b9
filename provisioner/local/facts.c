#include "provisioner/local/facts.h"

#include "lib/base/text.h"
#include "lib/block/overlaps.h"
#include "provisioner/local/context.h"
#include "provisioner/local/drift.h"
#include "provisioner/local/leftovers.h"
#include "provisioner/local/losses.h"
#include "provisioner/local/proof.h"

/* Something that lays claim to a disk: an entry, a PV at an entry, or a record. */
typedef struct {
    const Identity *identity;
    const Volume *volume;
    const Pv *pv;
    const Record *record; /* with a PV: its own, if it has one */
} DiskRef;

typedef struct {
    GArray *refs;
    Overlaps *overlaps;  /* of their identities */
    GPtrArray *absent;   /* Record, of the whole node; listed when first needed */
    GPtrArray *drives;   /* Identity, of the host; likewise */
    GHashTable *present; /* the ids of the disks that are at a path */
} DiskRefs;

static void add_ref(DiskRefs *all, DiskRef ref)
{
    if (!ref.identity)
        return;
    g_array_append_val(all->refs, ref);
    overlaps_add(all->overlaps, ref.identity);
}

/* A PV stands for the disk that it was made for, and for whatever its path leads to now. */
static void add_volume_refs(DiskRefs *all, const Volume *volume, GHashTable *owners)
{
    const Identity *present = volume_identity(volume);

    if (volume->wanted && !volume_flaw(volume))
        add_ref(all, (DiskRef){ present, volume, NULL, NULL });
    for (guint i = 0; i < volume->pvs->len; i++) {
        const Pv *pv = volume->pvs->pdata[i];
        const Record *record = g_hash_table_lookup(owners, pv->uid);
        const Identity *recorded = record ? record->identity : pv->identity;

        add_ref(all, (DiskRef){ recorded, volume, pv, record });
        if (!identity_equal(recorded, present))
            add_ref(all, (DiskRef){ record || volume_serves(volume, pv) ? present : volume_reach(volume),
                                    volume, pv, record });
    }
}

/* Among entries with no PV on one disk, which one gets it. */
static int precedence(const Volume *volume)
{
    const Record *record = volume->record;

    if (volume->cleaning || volume->step.requesting)
        return 3;
    if (record && identity_equal(record->identity, volume_identity(volume)) &&
        text_equal(record->path, volume->path))
        return 1 + record_is_dirty(record);
    return 0;
}

static ShareFact share_with_entry(Volume *volume, const Volume *other)
{
    if (other == volume || !volume_identity(volume))
        return SHARE_NONE;
    volume->overlap.undecided |= volume->class && other->class &&
                                 (volume->class->unknown_data != other->class->unknown_data ||
                                  volume->class->ephemeral != other->class->ephemeral);
    if (identity_equal(volume_identity(volume), volume_identity(other)) &&
        volume->probe->devno != other->probe->devno)
        text_set(&volume->overlap.twin, other->path);
    if (volume->pv || other->pv)
        return SHARE_NONE;
    int lead = precedence(other) - precedence(volume);

    return lead > 0 || (lead == 0 && g_strcmp0(other->path, volume->path) < 0) ? SHARE_ENTRY : SHARE_NONE;
}

static bool is_ours(const DiskRef *ref)
{
    return ref->pv->owned && (ref->record || volume_serves(ref->volume, ref->pv));
}

static ShareFact share_with_pv(const Volume *volume, const DiskRef *ref)
{
    const Pv *own = volume->pv;

    if (ref->pv == own)
        return SHARE_NONE;
    if (!is_ours(ref) || ref->pv->state != PV_AVAILABLE || !ref->volume->class)
        return SHARE_PV;
    /* Of two Available PVs, the one that stays is recorded for this disk, and then first by path. */
    if (own && own->state == PV_AVAILABLE && ref->record &&
        identity_equal(ref->record->identity, ref->identity) &&
        g_strcmp0(ref->volume->path, volume->path) < 0)
        return SHARE_PV;
    return SHARE_YIELDING;
}

static ShareFact share_with_record(Volume *volume, const Record *record)
{
    if (record_is_forgotten(record)) {
        volume->overlap.taint = "it was forgotten without a wipe";
        volume->overlap.undecided = true;
    } else if (record->written && !volume->overlap.taint) {
        volume->overlap.taint = "it has been written to since it was last known to be clean";
    }
    if (record == volume->record || !record_is_dirty(record))
        return SHARE_NONE;
    bool doomed =
        record_wants_wipe(record) && (record->pv_gone || !record->pv_uid) && !record_has_rivals(record);

    return doomed ? SHARE_DOOMED : SHARE_DATA;
}

static char *describe(const DiskRef *ref)
{
    if (ref->pv)
        return g_strdup_printf("PV %s at %s", ref->pv->name, ref->volume->path);
    return g_strdup(ref->volume ? ref->volume->path : ref->record->path ?: ref->identity->id);
}

/* What becomes of a disk that replaced another depends on every tenant that has had it. */
static bool counts_rivals(const Record *record, const Pv *pv)
{
    return record_is_of_rivals(record) || (record->unknown && pv->state == PV_BOUND);
}

/* A claimed PV can reach a disk that is not recorded as its own: it was made by hand, is a second one, or its
 * link was pointed elsewhere. The disk's record must remember that after the PV has gone. */
static void note_rival(Volume *volume, const DiskRef *ref)
{
    Identity *identity = volume_identity(volume);

    if (!pv_claimed(ref->pv) || !identity || !volume->class || !(volume->wanted || is_ours(ref)))
        return;
    if (ref->record && ref->record->identity == ref->identity)
        return;
    Record *record = store_find(volume->owner->store, identity, NULL);

    /* Where a link strayed onto another tenant's disk, that disk's own wipe is still to come. */
    if (ref->record && record && record_is_dirty(record) &&
        !(volume->class->ephemeral && counts_rivals(record, ref->pv)))
        return;
    if (ref->record && ref->record->vacated && volume->class->ephemeral)
        return;
    volume_add_rival(volume, &(RivalPv){ ref->pv->name, ref->pv->uid, ref->pv->claim, .sure = true },
                     !ref->record);
}

static ShareFact share_fact(const DiskRefs *all, Volume *volume)
{
    const Identity *identity = volume_identity(volume);
    ShareFact most = SHARE_NONE;

    text_set(&volume->overlap.twin, NULL);
    text_set(&volume->overlap.neighbour, NULL);
    volume->overlap.taint = NULL;
    volume->overlap.undecided = false;
    if (!identity)
        return SHARE_NONE;
    const GArray *found = overlaps_find(all->overlaps, identity);

    for (guint i = 0; i < found->len; i++) {
        const DiskRef *ref = &g_array_index(all->refs, DiskRef, g_array_index(found, guint, i));

        if (ref->pv)
            note_rival(volume, ref);
        ShareFact share = ref->pv       ? share_with_pv(volume, ref)
                          : ref->volume ? share_with_entry(volume, ref->volume)
                                        : share_with_record(volume, ref->record);

        /* guard: shared-disk */
        if (share > most) {
            most = share;
            g_free(volume->overlap.neighbour);
            volume->overlap.neighbour = describe(ref);
        }
    }
    return most;
}

static DiskFact disk_fact(const Volume *volume)
{
    static const DiskFact by_kind[] = {
        [PROBE_ABSENT] = DISK_MISSING,      [PROBE_DANGLING] = DISK_MISSING,
        [PROBE_UNMOUNTED] = DISK_UNMOUNTED, [PROBE_UNSUPPORTED] = DISK_UNSUITABLE,
        [PROBE_FAILED] = DISK_UNREADABLE,
    };
    const Record *record = volume->record;

    if (!volume->class)
        return DISK_UNMANAGED;
    /* A wipe can keep a disk too busy to answer. */
    if (volume->probing.late && !volume->cleaning)
        return DISK_UNREADABLE;
    if (!volume->probe || volume->probing.changed_at)
        return DISK_UNKNOWN;
    if (!volume_identity(volume))
        return by_kind[volume->probe->kind];
    /* guard: same-identity */
    if (record && record->state != RECORD_DAMAGED &&
        !identity_equal(record->identity, volume_identity(volume)))
        return DISK_OTHER;
    if (volume_flaw(volume))
        return DISK_UNSUITABLE;
    if (volume->overlap.twin)
        return DISK_TWIN;
    Health health = volume_health(volume);

    if (health.failing && !health_is_accepted(&health))
        return health.broken ? DISK_BROKEN : DISK_FAILING;
    return volume->probe->health.read_only ? DISK_READ_ONLY : DISK_PRESENT;
}

static OriginFact origin_fact(const Volume *volume)
{
    const PvIndex *index = volume->owner->index;
    const Record *record = volume->record;

    if (!volume->pv)
        return index && record && record->pv_name && pv_index_is_seeking(index, record->pv_name)
                   ? ORIGIN_UNSURE
                   : ORIGIN_NO_PV;
    if (volume->pv->unsure)
        return ORIGIN_UNSURE;
    if (!volume->pv->owned)
        return ORIGIN_FOREIGN;
    if (!record || !record_owns(record, volume->pv))
        return ORIGIN_UNRECORDED;
    return volume->pv->here ? ORIGIN_RECORDED : ORIGIN_MOVED;
}

static const GPtrArray *list_absent(DiskRefs *all, const Store *store)
{
    if (all->absent)
        return all->absent;
    all->absent = store_list(store);
    for (guint i = all->absent->len; i-- > 0;)
        if (((const Record *)all->absent->pdata[i])->absence == ABSENCE_NONE)
            g_ptr_array_remove_index_fast(all->absent, i);
    return all->absent;
}

/* A claimed disk that is missing may be this one, under another link and another identity or none. */
static bool is_suspect(DiskRefs *all, Volume *volume)
{
    if (volume->pv || volume->facts.content != CONTENT_DATA || volume->facts.share != SHARE_NONE)
        return false;
    const GPtrArray *absent = list_absent(all, volume->owner->store);

    for (guint i = 0; i < absent->len; i++) {
        const Record *record = absent->pdata[i];

        if (record->absence != ABSENCE_LOST && record->capacity == pv_capacity(volume->probe->size) &&
            !loss_explains(record, volume)) {
            g_free(volume->overlap.neighbour);
            volume->overlap.neighbour = g_strdup_printf("PV %s at %s", record->pv_name, record->path);
            return true;
        }
    }
    return false;
}

static PastFact past_fact(const Volume *volume)
{
    const Record *record = volume->record;

    if (!record)
        return PAST_NONE;
    if (record_has_rivals(record))
        return PAST_CONTESTED;
    /* While we looked away and no PV held the LUN, another node may have given it a tenant. */
    if (volume_is_lun(volume) && !volume->pv && !record->in_sight && record_is_dirty(record) &&
        record->state != RECORD_DAMAGED)
        return PAST_RETAINED;
    switch (record->state) {
    case RECORD_OFFERED:
    case RECORD_CLEAN:
        /* Another node's tenant may have had a LUN since our PV went. */
        if (volume_is_lun(volume) && !volume->pv && record->fingerprint)
            return PAST_UNSEEN;
        return volume->pv || record->pv_gone ? PAST_CLEAN : PAST_UNSEEN;
    case RECORD_CLAIMED:
        return record->handed_on ? PAST_HANDED_ON : record->retain ? PAST_RETAINED : PAST_CLAIMED;
    case RECORD_RELEASED:
        return record->pv_gone ? PAST_ABANDONED : PAST_RELEASED;
    case RECORD_ORDERED:
        return PAST_ORDERED;
    case RECORD_KEPT:
        return PAST_KEPT;
    default:
        return PAST_DAMAGED;
    }
}

static UseFact use_fact(const Volume *volume)
{
    /* Our own wipe has the disk, and has checked for other users itself. */
    if (volume->cleaning || (volume->record && volume->record->job))
        return USE_FREE;
    if (!(volume->probing.valid & PROBE_USE))
        return USE_UNKNOWN;
    return !volume->probe->holder ? USE_FREE : leftovers_found(volume) ? USE_LEFTOVER : USE_BUSY;
}

/* The total that ZFS and btrfs report drifts as their pools fill. */
static bool is_resized(const Volume *volume)
{
    if (!volume->pv || !volume_identity(volume))
        return false;
    if (proof_is_outgrown(volume))
        return true;
    uint64_t now = pv_capacity(volume->probe->size);
    uint64_t then = volume->pv->capacity;

    return MAX(now, then) - MIN(now, then) > (volume->probe->kind == PROBE_DIRECTORY ? then / 20 : 0);
}

static void gather(DiskRefs *all, Volume *volume)
{
    Facts *facts = &volume->facts;

    /* In this order: each of the first two may leave something for the next. */
    facts->share = share_fact(all, volume);
    facts->disk = disk_fact(volume);
    facts->origin = origin_fact(volume);
    facts->pv = volume->pv ? volume->pv->state : PV_AVAILABLE;
    facts->deleting = volume->pv && volume->pv->deleting;
    facts->resized = is_resized(volume);
    facts->past = past_fact(volume);
    facts->use = use_fact(volume);
    facts->content = proof_content(volume);
    facts->drift = drift_fact(volume);
    facts->wanted = volume->wanted;
    facts->lun = volume_is_lun(volume);
    facts->policy = volume->class ? volume->class->orphan_policy : ORPHAN_HOLD;
    facts->unknown_data = volume->class ? volume->class->unknown_data : ORPHAN_HOLD;
    if (volume->class && volume->class->ephemeral && !volume->pv && volume_identity(volume))
        loss_gather_newcomer(volume, list_absent(all, volume->owner->store));
    const Identity *recorded = volume->record ? volume->record->identity : NULL;

    loss_gather(volume, recorded && g_hash_table_contains(all->present, recorded->id), &all->drives);
    /* guard: no-policy-for-a-move */
    if (volume->record && volume->record->moving)
        facts->policy = ORPHAN_HOLD;
    /* guard: no-policy-for-a-suspect */
    if (is_suspect(all, volume) || volume->overlap.undecided)
        facts->unknown_data = ORPHAN_HOLD;
    /* guard: no-policy-while-unread */
    if (volume->owner->records_unread && !volume->record)
        facts->unknown_data = ORPHAN_HOLD;
}

static Absence absence_of(const Provisioner *provisioner, const Record *record)
{
    if (record->lost)
        return ABSENCE_LOST;
    if (!record_is_dirty(record) || !record->path)
        return ABSENCE_NONE;
    const Volume *home = g_tree_lookup(provisioner->volumes, record->path);

    return home && volume_identity(home) ? ABSENCE_REPLACED : ABSENCE_MISSING;
}

/* A disk that goes missing or turns up matters to every volume that it could be, and nothing ties it to them.
 */
static void note_place(Provisioner *provisioner, Record *record, bool present)
{
    if (present)
        record_set_lost(record, 0);
    Absence absence = present ? ABSENCE_NONE : absence_of(provisioner, record);

    if (record->absence == absence)
        return;
    record->absence = absence;
    for (Volume *volume = volume_first(provisioner); volume; volume = volume_next(volume))
        if (volume->facts.content == CONTENT_DATA)
            pass_request_for(volume);
}

void facts_gather(Provisioner *provisioner, GHashTable *owners)
{
    g_autoptr(GArray) refs = g_array_new(FALSE, FALSE, sizeof(DiskRef));
    g_autoptr(Overlaps) overlaps = overlaps_new();
    g_autoptr(GPtrArray) records = scope_records(provisioner);
    g_autoptr(GHashTable) present = g_hash_table_new(g_str_hash, g_str_equal);
    DiskRefs all = { refs, overlaps, .present = present };

    for (Volume *volume = scope_first(provisioner); volume; volume = scope_next(volume)) {
        const Identity *identity = volume_identity(volume);

        add_volume_refs(&all, volume, owners);
        if (identity)
            g_hash_table_add(present, identity->id);
    }
    for (guint i = 0; i < records->len; i++) {
        Record *record = records->pdata[i];

        if (record_is_dirty(record) || record->written)
            add_ref(&all, (DiskRef){ record->identity, NULL, NULL, record });
        note_place(provisioner, record,
                   record->identity && g_hash_table_contains(present, record->identity->id));
    }
    for (Volume *volume = scope_first(provisioner); volume; volume = scope_next(volume))
        gather(&all, volume);
    g_clear_pointer(&all.absent, g_ptr_array_unref);
    g_clear_pointer(&all.drives, g_ptr_array_unref);
}
