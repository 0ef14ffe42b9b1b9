#include "provisioner/local/losses.h"

#include "lib/base/text.h"
#include "provisioner/local/cleaning.h"
#include "provisioner/local/context.h"

#include <string.h>

/* The records of lost disks that a node keeps. A cloud never gives one back, and takes some at each stop. */
#define LOST_RECORDS_KEPT 128
#define SERIAL "serial:"

static bool is_ephemeral(const Provisioner *provisioner, const Record *record)
{
    const GPtrArray *classes = provisioner->settings->classes;

    for (guint i = 0; record->path && i < classes->len; i++) {
        const VolumeClass *class = classes->pdata[i];
        g_autofree char *entry = class->ephemeral ? volume_class_entry_of(class, record->path) : NULL;

        if (entry && volume_class_matches(class, strrchr(entry, '/') + 1))
            return true;
    }
    return false;
}

/* A cloud's new disk has the size of the one that it took. It reads as noise, or has been formatted by a boot
 * script, which has then seen to the old entry too. */
bool loss_explains(const Record *missing, const Volume *volume)
{
    if (!volume->class || !volume->class->ephemeral || !missing->identity || missing->identity->weak ||
        !is_ephemeral(volume->owner, missing))
        return false;
    return !volume->probe->signature || missing->absence == ABSENCE_REPLACED;
}

static bool is_spent(const Pv *pv)
{
    return pv->state == PV_RELEASED || pv->state == PV_RETAINED;
}

static bool is_sole_rival(const Record *record, const char *uid)
{
    return uid && json_at(record->rivals, uid) && json_object_object_length(record->rivals) == 1;
}

static bool overwrites(const Identity *present, const Identity *recorded)
{
    return present && recorded && present->filesystem && recorded->filesystem && recorded->disk &&
           text_equal(present->disk, recorded->disk) && present->start == recorded->start &&
           !text_equal(present->filesystem, recorded->filesystem);
}

/* Another filesystem has been made in its place. The two do not overlap, so that one may be out of scope. */
static bool is_overwritten(const Provisioner *provisioner, const Identity *recorded)
{
    for (const Volume *other = volume_first(provisioner); other && recorded->filesystem;
         other = volume_next(other))
        if (overwrites(volume_identity(other), recorded))
            return true;
    return false;
}

static bool has_size_of(const Volume *volume, const Record *record)
{
    return record->capacity == pv_capacity(volume->probe->size);
}

/* Whether the data on a device is what a cloud leaves there, and not that of a disk that was linked by
 * mistake, or of a Retain volume that has lost its record and its PV. */
static bool looks_new(const Volume *volume, const GPtrArray *absent)
{
    const Cluster *cluster = volume->owner->cluster;
    const StorageClass *class = cluster ? cluster_storage_class(cluster, volume->class->name, NULL) : NULL;
    bool noise = !volume->probe->signature;

    if (volume->facts.content == CONTENT_WRITTEN || (noise && class && text_equal(class->policy, "Delete")))
        return true;
    for (guint i = 0; i < absent->len; i++) {
        const Record *record = absent->pdata[i];

        if (record->absence == ABSENCE_LOST && has_size_of(volume, record) &&
            (noise ? is_ephemeral(volume->owner, record) : text_equal(record->path, volume->path)))
            return true;
    }
    return false;
}

void loss_gather_newcomer(Volume *volume, const GPtrArray *absent)
{
    for (guint i = 0; i < absent->len; i++) {
        const Record *record = absent->pdata[i];

        if (record->absence != ABSENCE_LOST && overwrites(volume_identity(volume), record->identity))
            scope_touch_record(volume->owner->scope, record->key);
    }
    if (!volume->class->wipes_new_devices || volume_is_directory(volume) || volume->facts.lun)
        return;
    /* guard: stranger-is-not-new */
    if (!looks_new(volume, absent))
        return;
    volume->facts.unknown_data = ORPHAN_WIPE;
}

/* A virtio disk is not among the drives, since asking it for its serial could hang. udev has asked already.
 */
static bool has_virtio_link(const char *disk)
{
    if (!disk || !g_str_has_prefix(disk, SERIAL))
        return false;
    g_autofree char *link = g_strconcat("/dev/disk/by-id/virtio-", disk + strlen(SERIAL), NULL);

    return g_file_test(link, G_FILE_TEST_IS_SYMLINK);
}

static bool may_be_attached(const Identity *recorded, GPtrArray **drives)
{
    *drives = *drives ?: identity_list_drives(NULL);
    for (guint i = 0; *drives && recorded->disk && i < (*drives)->len; i++) {
        const Identity *drive = (*drives)->pdata[i];

        if (text_equal(drive->disk, recorded->disk) || text_equal(drive->alias, recorded->disk))
            return true;
    }
    return !*drives || has_virtio_link(recorded->disk);
}

/* For a disk at no entry. At a boot, its link or mount may only be late. */
static bool is_gone(const Volume *volume, GPtrArray **drives)
{
    const Record *record = volume->record;
    const Identity *recorded = record->identity;
    DiskFact disk = volume->facts.disk;

    /* Nothing says which disk an adopted PV meant, so only a release makes it matter no more. */
    if (!recorded)
        return record_wants_wipe(record) && disk != DISK_UNMOUNTED;
    if ((disk == DISK_OTHER && !record->retain) || is_overwritten(volume->owner, recorded))
        return true;
    bool is_drive =
        g_str_has_prefix(recorded->disk ?: "", "wwid:") || g_str_has_prefix(recorded->disk ?: "", SERIAL);

    return (is_drive || disk != DISK_UNMOUNTED) && !may_be_attached(recorded, drives);
}

/* Whether the disk at the entry can hold data of this volume's tenant, and of no other that is known. */
static bool is_heir(const Volume *volume)
{
    const Record *lost = volume->record;
    const Record *record = store_find(volume->owner->store, volume_identity(volume), NULL);

    if (volume->overlap.undecided)
        return false;
    if (!record)
        return !lost->vacated;
    bool reached = is_sole_rival(record, lost->pv_uid);

    /* A rival that is seen deleted after its release is struck off. */
    if (record_is_of_rivals(record))
        return reached || (!record_has_rivals(record) && lost->pv_gone && record_wants_wipe(lost));
    bool had_tenant =
        (record->state != RECORD_OFFERED && record->state != RECORD_CLEAN && !record->unknown) ||
        (record->written && !record->fingerprint);

    /* guard: heir-has-no-tenant */
    if (had_tenant || !reached)
        return false;
    return true;
}

static RemainsFact read_remains(const Volume *volume)
{
    const Probe *probe = volume->probe;

    if (!(volume->probing.valid & PROBE_CONTENT) || !probe->fingerprint)
        return REMAINS_UNREAD;
    /* The test for a blank device reads only samples, so for Retain the kernel must have counted no write. */
    bool unwritten =
        probe->kind == PROBE_DIRECTORY || !volume->record->retain || strstr(probe->counters ?: "", ":0,");

    return !probe->found && unwritten ? REMAINS_VACANT : REMAINS_POSSIBLE;
}

static RemainsFact remains_on_successor(const Volume *volume)
{
    if (!volume_identity(volume))
        return REMAINS_NONE;
    /* Another tenant's disk has its own wipe to come, which only the PV keeps from retained data. */
    bool guards = volume->pv && volume->pv->state == PV_RETAINED && !volume->record->vacated &&
                  volume->record->state != RECORD_ORDERED;

    if (!is_heir(volume))
        return guards ? REMAINS_POSSIBLE : REMAINS_NONE;
    RemainsFact remains = read_remains(volume);

    if (remains != REMAINS_POSSIBLE)
        return remains;
    /* If the PV's own disk was never seen, this may be any tenant's. */
    if (!volume->record->identity)
        return REMAINS_NONE;
    /* A link that goes by the kernel's name can come to lead to a disk that lasts. */
    bool stranger =
        !volume_is_directory(volume) && volume->probe->signature && !has_size_of(volume, volume->record);

    /* guard: stranger-is-no-heir */
    if (stranger && !guards)
        return REMAINS_NONE;
    return REMAINS_POSSIBLE;
}

/* Some clouds give a new disk the identity of the old one, and then only its content tells. */
static void gather_in_place(Volume *volume)
{
    Facts *facts = &volume->facts;
    const Record *record = volume->record;
    bool device = volume->probe->kind == PROBE_DEVICE;
    bool changed_unclaimed = (facts->past == PAST_UNSEEN && facts->content == CONTENT_WRITTEN) ||
                             (record->state == RECORD_OFFERED && is_sole_rival(record, record->pv_uid));

    if ((device && record->retain) || record->moving || volume->overlap.undecided)
        return;
    if (changed_unclaimed && device && volume->class->wipes_new_devices) {
        facts->loss = LOSS_IN_PLACE;
    } else if (record_is_dirty(record) && !record_has_rivals(record)) {
        facts->loss = LOSS_IN_PLACE;
        facts->remains = read_remains(volume);
    }
}

void loss_gather(Volume *volume, bool at_entry, GPtrArray **drives)
{
    Facts *facts = &volume->facts;
    Record *record = volume->record;
    bool has_own_pv = facts->origin == ORIGIN_RECORDED || facts->origin == ORIGIN_MOVED;

    facts->loss = LOSS_NONE;
    facts->remains = REMAINS_NONE;
    /* guard: disks-last */
    if (!volume->class || !volume->class->ephemeral)
        return;
    if (!record || record->state == RECORD_DAMAGED || facts->lun || volume->cleaning || record->job ||
        !pv_index_ready(volume->owner->index) || !(has_own_pv || facts->origin == ORIGIN_NO_PV))
        return;
    /* A directory that does not answer may hold the record of the disk that is there now. */
    if (facts->disk == DISK_OTHER && volume->owner->records_unread)
        return;
    /* The record is then that of a PV at another entry, and is judged there. */
    if (!volume->pv && facts->disk == DISK_PRESENT && facts->share >= SHARE_ENTRY)
        return;
    if (facts->disk == DISK_PRESENT) {
        if (record_is_dirty(record) && (!volume->pv || is_spent(volume->pv)))
            record_set_flag(record, &record->vacated, true);
        record->written_off = false;
        gather_in_place(volume);
    } else if (facts->disk == DISK_OTHER || facts->disk == DISK_MISSING || facts->disk == DISK_UNMOUNTED) {
        if (record->written_off && volume->pv)
            facts->loss = LOSS_WRITTEN_OFF;
        else if (at_entry || is_gone(volume, drives))
            facts->loss = at_entry ? LOSS_MOVED : LOSS_GONE;
        facts->remains = remains_on_successor(volume);
    }
}

static int newest_first(const void *first, const void *second)
{
    const Record *a = *(Record *const *)first, *b = *(Record *const *)second;

    return (a->lost < b->lost) - (a->lost > b->lost);
}

/* A record can be freed only while no volume points at it, so the oldest are left to their next pass. */
static void mark_lost(Provisioner *provisioner, Record *record)
{
    g_autoptr(GPtrArray) records = store_list(provisioner->store);

    record_set_lost(record, g_get_real_time());
    scope_touch_record(provisioner->scope, record->key);
    g_ptr_array_sort(records, newest_first);
    for (guint i = LOST_RECORDS_KEPT; i < records->len; i++) {
        Record *old = records->pdata[i];

        old->expired = old->lost != 0;
        if (old->expired)
            scope_touch_record(provisioner->scope, old->key);
    }
    pass_request(provisioner);
}

bool loss_settle_record(Provisioner *provisioner, Record *record)
{
    if (!record->lost && !record_is_dirty(record) && pv_index_ready(provisioner->index) &&
        is_ephemeral(provisioner, record))
        mark_lost(provisioner, record);
    return record->lost && (record->expired || !record->identity);
}

static bool is_at_an_entry(const Provisioner *provisioner, const Record *record)
{
    for (const Volume *volume = volume_first(provisioner); volume; volume = volume_next(volume))
        if (identity_equal(volume_identity(volume), record->identity))
            return true;
    return false;
}

/* A claim can outlast several disks: its own, and then each that its PV reached. */
static void note_lost_disks(const Volume *volume)
{
    Provisioner *provisioner = volume->owner;
    g_autoptr(GPtrArray) records = store_list(provisioner->store);

    for (guint i = 0; i < records->len; i++) {
        Record *record = records->pdata[i];
        bool had = record == volume->record || is_sole_rival(record, volume->record->pv_uid);

        if (!had || record->lost || (record != volume->record && !record_is_of_rivals(record)) ||
            is_at_an_entry(provisioner, record))
            continue;
        cleaning_note_lost(volume, record);
        mark_lost(provisioner, record);
    }
}

/* A PV can look released while its claim lives, and a claim that lost its PV may still want what it wrote. */
static bool claim_has_let_go(Volume *volume, Delay *delay)
{
    const Claim *claim = &volume->record->claim;

    if (!volume->pv && volume->facts.remains != REMAINS_POSSIBLE)
        return true;
    if (!step_read_claim(volume, claim))
        return false;
    /* guard: loss-claim-is-gone */
    if (claim->uid && text_equal(claim->uid, volume->step.claim_uid)) {
        step_fail(volume, HOLD_CLAIM_EXISTS, "");
        return step_is_due(volume, delay);
    }
    return pv_index_confirm(volume->owner->index, volume->pv ? volume->pv->name : NULL, step_since(volume));
}

/* It only changes records. The wipe that it orders passes the check before an erasure like any other. */
void loss_write_off(Volume *volume, Delay *delay)
{
    const Facts *facts = &volume->facts;
    Identity *present = volume_identity(volume);

    if (!step_is_due(volume, delay) || !step_is_informed(volume, delay) || !claim_has_let_go(volume, delay))
        return;
    *delay = (Delay){ 0 };
    pass_request_for(volume);
    if (facts->loss == LOSS_IN_PLACE) {
        record_order_for_loss(volume->record, volume->pv);
        return;
    }
    if (facts->remains != REMAINS_NONE) {
        Record *heir = store_find(volume->owner->store, present, NULL)
                           ?: volume_add_record(volume, present, volume->path);

        record_order_for_loss(heir, NULL);
        volume_place_record(heir, volume);
    }
    note_lost_disks(volume);
    volume->record->written_off = true;
}
