#include "provisioner/local/proof.h"

#include "lib/base/text.h"
#include "lib/block/content.h"

static bool has_content(const Volume *volume)
{
    return (volume->probing.valid & PROBE_CONTENT) && volume_identity(volume) && volume->probe->fingerprint;
}

static ContentMatch match(const Record *record, const Probe *probe)
{
    ContentMatch found =
        record->fingerprint ? content_compare(record->fingerprint, probe->fingerprint) : MATCH_SAME;

    /* The test for a blank disk reads more than a fingerprint does, and a PV's annotation has only that. */
    if (found == MATCH_SAME && record->blank && probe->found)
        return MATCH_CHANGED;
    /* Unlike a device, a directory can be seen whole. */
    return probe->kind == PROBE_DIRECTORY && !probe->found ? MATCH_SAME : found;
}

static bool is_clean_and_here(const Volume *volume)
{
    const Record *record = volume->record;

    return record && !record_is_dirty(record) && volume->class && !volume->probing.late &&
           (!volume->pv || record_owns(record, volume->pv)) &&
           identity_equal(record->identity, volume_identity(volume));
}

static bool is_on_offer(const Volume *volume)
{
    return volume->pv && volume->pv->state == PV_AVAILABLE;
}

/* An adopted PV that anyone may claim, and an order to publish, vouch for whatever the first look finds. One
 * that is reserved may be keeping its claim's data. */
static bool needs_look(const Volume *volume)
{
    const Record *record = volume->record;

    if (!is_clean_and_here(volume))
        return false;
    if (!record->fingerprint)
        return !record->written && (is_on_offer(volume) || record->state == RECORD_CLEAN);
    return record->gap == GAP_OVER && is_on_offer(volume);
}

bool proof_awaits_look(const Volume *volume)
{
    return needs_look(volume) && !(volume->probing.valid & PROBE_CONTENT);
}

/* After a gap in the watch a tenant may have come and gone, so a change is no mere unknown data. */
static void compare_after_gap(Volume *volume)
{
    Record *record = volume->record;
    ContentMatch found = match(record, volume->probe);

    /* guard: changed-on-offer */
    if (found == MATCH_CHANGED)
        record_add_rival(record, volume->pv->uid, volume->pv->name);
    /* The kernel counts writes anew after each boot. */
    if (found == MATCH_SAME && !record->written &&
        !text_equal(record->fingerprint, volume->probe->fingerprint)) {
        WatchGap gap = record->gap;

        record_take_proof(record, volume->probe);
        record->gap = gap;
    }
    if (record->gap == GAP_OVER)
        record->gap = GAP_NONE;
}

static bool shows_write(const Volume *volume)
{
    if (has_content(volume))
        return match(volume->record, volume->probe) == MATCH_CHANGED;
    return (volume->probing.valid & PROBE_USE) &&
           content_was_written(volume->record->fingerprint, volume->probe->counters);
}

void proof_review(Volume *volume, bool cut_off)
{
    Record *record = volume->record;

    if (!record)
        return;
    if (record->gap == GAP_OPEN && !cut_off && identity_equal(record->identity, volume_identity(volume))) {
        record->gap = GAP_OVER;
        if (record_is_doubted(record))
            inventory_distrust(volume);
    }
    if (needs_look(volume) && has_content(volume))
        compare_after_gap(volume);
    if (!is_clean_and_here(volume) || !record->fingerprint)
        return;
    if (is_on_offer(volume) && !record->root && has_content(volume) && volume->probe->root)
        record_set_object(record, &record->root, volume->probe->root);
    /* The kernel's count does not outlast a reboot, so the record has to remember what it showed. */
    bool watched = is_on_offer(volume) ? record->gap == GAP_NONE : !volume->pv && record->pv_gone;

    /* guard: written-on-offer */
    if (watched && !record->written && shows_write(volume))
        record_set_flag(record, &record->written, true);
}

ContentFact proof_content(const Volume *volume)
{
    const Record *record = volume->record;
    bool clean = record && !record_is_dirty(record);

    if (volume->pv && clean && record->written)
        return CONTENT_WRITTEN;
    if (volume->pv)
        return directory_mount_point(volume) == MOUNT_POINT_HAS_FILES ? CONTENT_STRAYS : CONTENT_UNKNOWN;
    if (!has_content(volume))
        return CONTENT_UNKNOWN;
    bool tainted = volume->overlap.taint && volume->probe->kind == PROBE_DEVICE;
    ContentFact unproven = volume->probe->found || tainted ? CONTENT_DATA : CONTENT_BLANK;

    if (!clean || (volume->probe->kind == PROBE_DIRECTORY && unproven == CONTENT_BLANK))
        return unproven;
    if (record->written)
        return CONTENT_WRITTEN;
    if (!record->fingerprint)
        return record->pv_gone ? unproven : CONTENT_WRITTEN;
    ContentMatch found = match(record, volume->probe);

    return found == MATCH_SAME ? CONTENT_PROVEN : found == MATCH_RESIZED ? unproven : CONTENT_WRITTEN;
}

bool proof_is_outgrown(const Volume *volume)
{
    uint64_t size = volume->record ? content_size(volume->record->fingerprint) : 0;

    return size && is_on_offer(volume) && volume->probe->size > size;
}
