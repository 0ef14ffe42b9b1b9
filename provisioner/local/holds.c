#include "provisioner/local/holds.h"

#include "lib/base/text.h"
#include "provisioner/local/drift.h"
#include "provisioner/local/leftovers.h"

#include <string.h>

#define RELEASE "`diskwarden release {entry} "
#define WIPE_OR_PUBLISH RELEASE "--wipe` erases it; " RELEASE "--publish` offers it to anyone, with its data"
#define COPY_FIRST "copy what is wanted, and then: " WIPE_OR_PUBLISH
#define KEEP_FIRST RELEASE "--keep-data` gives the data back to its claim; " WIPE_OR_PUBLISH
#define MOVE_HERE                                                                                            \
    "move the volume here: stop the claim's pods, run `kubectl delete pv {pv} --wait=false` and `kubectl "   \
    "patch pv {pv} -p '{\"metadata\":{\"finalizers\":null}}'`, and then " RELEASE "--keep-data`"
#define CHANGED_ON_OFFER                                                                                     \
    "it was written to while PV {pv} looked unclaimed, by hand or by a claim that an etcd restore erased"

#define POINT_BACK                                                                                           \
    "point the entry at its disk again; if this is that disk, run " RELEASE "--accept-identity`; if it "     \
    "replaces a dead disk, delete the PV and use --wipe"
#define DELETE_CLAIM "delete the claim and its pods: `kubectl delete pvc -n {namespace} {name}`"

/* {cause} is the probe's, the record's or the step's own sentence. {ways} is one of the two above. */
static const struct {
    const char *name;
    const char *message;
    const char *remedy;
} holds[HOLD_COUNT] = {
    [HOLD_NONE] = { "", "", "" },
    [HOLD_NO_CLASS] = { "no-class", "no class with a usable directory covers {path}",
                        "put its class back in storageClassMap, or make its mountDir usable" },
    [HOLD_MISSING] = { "missing", "{cause}",
                       "bring the disk back; if it is dead, delete its PV, run " RELEASE
                       "--forget` and remove the link" },
    [HOLD_NOT_MOUNTED] = { "not-mounted", "{cause}", "mount the volume's filesystem on {path}" },
    [HOLD_UNSUITABLE] = { "unsuitable", "{cause}", "remove the entry, or leave it out with namePattern" },
    [HOLD_UNREADABLE] = { "unreadable", "{cause}", "check the disk and the kernel's log" },
    [HOLD_IDENTITY_CHANGED] = { "identity-changed",
                                "the entry is now {present}, but the data is on {recorded}", POINT_BACK },
    [HOLD_AMBIGUOUS] = { "ambiguous-identity", "{holder} is another device with the same identity, {present}",
                         "detach one of them, or link the multipath device instead of its paths" },
    [HOLD_FAILING] = { "failing", "the disk is failing: {health}",
                       "replace the disk; or, to keep it in service with these warnings, run " RELEASE
                       "--accept-health`" },
    [HOLD_READ_ONLY] = { "read-only", "the volume is read-only", "make it writable" },
    [HOLD_RESIZED] = { "resized", "the disk's size is no longer that of PV {pv}",
                       "nothing; it is published with its new size when it is next offered" },
    [HOLD_IN_USE] = { "in-use", "{holder}", "stop using the disk" },
    [HOLD_RECORD_DAMAGED] = { "record-damaged", "its record cannot be read: {cause}",
                              "restore the file and restart the agent, or: {ways}" },
    [HOLD_DUPLICATE] = { "duplicate", "it shares its disk with {holder}", "remove one of the two entries" },
    [HOLD_SHARED] = { "shared-device", "PV {pv} shares its disk with {holder}",
                      "delete one of the two PVs once its claim is gone" },
    [HOLD_OVERLAP] = { "overlapping-data", "it overlaps {holder}, which holds a tenant's data",
                       "end that volume's hold, or, if it is no longer listed, run " RELEASE "--forget`" },
    [HOLD_PV_MISMATCH] = { "pv-mismatch",
                           "PV {pv} is not the one recorded for this disk, as after an etcd restore, so the "
                           "data may be another claim's",
                           "{ways}" },
    [HOLD_FOREIGN_PV] = { "foreign-pv",
                          "PV {pv} uses this entry, and was not made by this node's provisioner",
                          "delete that PV, or remove the entry from the discovery directory" },
    [HOLD_CONTESTED] = { "contested", "the tenant of {holder} could write to this disk", "{ways}" },
    [HOLD_ORPHAN] = { "orphan", "it may hold the data of {claim}, and PV {pv} went without releasing that",
                      "{ways}" },
    [HOLD_UNKNOWN_DATA] = { "unknown-data", "{found}", COPY_FIRST },
    [HOLD_NODE_RENAMED] = { "node-renamed",
                            "PV {pv} keeps the data of {claim} on this disk, but is for another node, as "
                            "after this one was renamed",
                            "give the node its old name again, or " MOVE_HERE },
    [HOLD_RETAINED] = { "retained", "PV {pv} keeps the data of {claim}",
                        "clear the PV's claimRef to hand the data on, or: {ways}" },
    [HOLD_CLASS_CHANGED] = { "class-changed",
                             "PV {pv} differs from what its class would publish, in: {cause}", "nothing" },
    [HOLD_API_UNREACHABLE] = { "api-unreachable", "the API server cannot be asked: {cause}",
                               "nothing; the agent keeps trying" },
    [HOLD_API_REFUSED] = { "api-refused", "{cause}", "remove the cause; the agent keeps trying" },
    [HOLD_PV_TERMINATING] = { "pv-terminating", "PV {pv} was deleted, but has not gone",
                              "check kube-controller-manager and the PV's finalizers" },
    [HOLD_NO_STORAGE_CLASS] = { "no-storage-class", "{cause}",
                                "create the StorageClass, with the reclaim policy Delete or Retain" },
    [HOLD_NODE_UNUSABLE] = { "node-unusable", "{cause}",
                             "register the Node, with the label " HOSTNAME_LABEL },
    [HOLD_RECORD_UNSAVED] = { "record-unsaved", "its record cannot be saved: {cause}",
                              "make the state directory take writes: thaw it, repair it, or free some "
                              "space" },
    [HOLD_DIRECTORY_HUNG] = { "directory-hung", "{cause}",
                              "thaw the filesystem, or bring back its disk or server; the agent keeps "
                              "waiting" },
    [HOLD_OTHER_NODE] = { "other-node", "the LUN is already {cause}", "give the LUN to one node only" },
    [HOLD_CLAIM_EXISTS] = { "claim-exists", "{claim} still exists, so a pod may be using the volume",
                            "delete the claim" },
    [HOLD_STRAY_FILES] = { "stray-files", "the directory under its mount must be empty: {cause}",
                           "remove the cause, or unmount {path}, move the files that appear there elsewhere, "
                           "and mount it again" },
    [HOLD_WIPE_FAILED] = { "wipe-failed", "the wipe failed: {cause}",
                           "remove the cause; the wipe is tried again, or at once by " RELEASE "--wipe`" },
    [HOLD_WIPE_STALLED] = { "wipe-stalled", "{cause}",
                            "check the disk and the kernel's log, or whatever the wipe waits for; it goes on "
                            "by "
                            "itself, and other wipes do not wait for it" },
};

const char *hold_reason_name(HoldReason reason)
{
    return holds[reason].name;
}

static const char *cause_of(const Volume *volume, HoldReason reason)
{
    if (reason == HOLD_RECORD_DAMAGED && volume->record)
        return volume->record->problem;
    if (reason == HOLD_STRAY_FILES)
        return "files were written there while the mount was missing";
    if (volume->probing.late)
        return "the disk does not answer";
    if (volume->probe && volume->probe->problem)
        return volume->probe->problem;
    return volume_flaw(volume);
}

static char *holder_of(const Volume *volume, HoldReason reason, const char *cause)
{
    if (reason == HOLD_IN_USE)
        return g_strdup(cause ?: volume->probe->holder);
    if (reason == HOLD_CONTESTED && volume->record) {
        json_object_object_foreach (volume->record->rivals, uid, name)
            if (uid)
                return g_strdup_printf("PV %s", json_as_text(name) ?: uid);
    }
    if (reason == HOLD_AMBIGUOUS)
        return g_strdup(volume->overlap.twin);
    if (reason == HOLD_DUPLICATE || reason == HOLD_SHARED || reason == HOLD_OVERLAP ||
        reason == HOLD_UNKNOWN_DATA)
        return g_strdup(volume->overlap.neighbour);
    return NULL;
}

typedef struct {
    const char *name, *value;
} Placeholder;

/* In one pass, so that a value which looks like a placeholder stays as it is. */
static char *fill(const char *template, const Placeholder *values)
{
    GString *text = g_string_new(NULL);

    while (*template) {
        const Placeholder *found = values;

        while (found->name && !g_str_has_prefix(template, found->name))
            found++;
        if (found->name)
            g_string_append(text, found->value ?: "unknown");
        else
            g_string_append_c(text, *template);
        template += found->name ? strlen(found->name) : 1;
    }
    return g_string_free(text, FALSE);
}

/* The remedy is a command that people paste. */
static char *shell_word(const char *text)
{
    return text[strspn(text, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "/._-:+@")] ? g_shell_quote(text)
                                                                                 : g_strdup(text);
}

static char *describe_data(const Volume *volume)
{
    const char *found = volume_identity(volume) ? volume->probe->found : NULL;
    GString *text = g_string_new(NULL);

    if (found)
        g_string_printf(text, "%s, and ", found);
    g_string_append(text, volume->overlap.taint ?: "no record shows that it was wiped");
    if (volume->overlap.neighbour)
        g_string_append_printf(text, "; it may be the disk of %s, which was claimed and is missing",
                               volume->overlap.neighbour);
    else if (volume_is_lun(volume))
        g_string_append(text, "; another host may be using this LUN");
    return g_string_free(text, FALSE);
}

/* Whether the disk can be handed back to its vendor matters as much as what is wrong with it. */
static char *describe_health(const Volume *volume)
{
    Health health = volume_health(volume);
    g_autofree char *flaws = health_describe(&health);
    const Record *record = volume->record;
    const char *data = "";

    if (record && record_is_dirty(record))
        data = "; it may hold a tenant's data";
    else if (record && record->state == RECORD_CLEAN && record->fingerprint && record->blank &&
             !record->written)
        data = "; it has been wiped";
    return g_strconcat(flaws, data, NULL);
}

typedef struct {
    const char *message, *remedy;
} Wording;

/* For a volume whose disk does not last, and has gone. */
static Wording word_loss(const Volume *volume, Wording usual)
{
    const Pv *pv = volume->pv;

    if (pv && pv->state == PV_BOUND && pv->claim.name && volume_identity(volume))
        return (Wording){ "its disk was replaced by {present}, and the data of {claim} went with {recorded}",
                          "if the claim is to go on with the new disk, run " RELEASE
                          "--accept-identity`; otherwise " DELETE_CLAIM };
    if (pv && pv->state == PV_BOUND && pv->claim.name)
        return (Wording){ "its disk, {recorded}, has gone with the data of {claim}", DELETE_CLAIM };
    if (volume->facts.remains != REMAINS_POSSIBLE || (pv && (!pv_claimed(pv) || !pv->retain)))
        return usual;
    return (Wording){ "its disk was replaced by {present}, which may hold data that {claim} wrote since and "
                      "that is to be retained",
                      pv ? "copy what is wanted, and then run `kubectl patch pv {pv} -p "
                           "'{\"spec\":{\"persistentVolumeReclaimPolicy\":\"Delete\"}}'`"
                         : COPY_FIRST };
}

static Wording word(const Volume *volume, HoldReason reason)
{
    const Record *record = volume->record;
    Wording wording = { holds[reason].message, holds[reason].remedy };

    if (reason == HOLD_CONTESTED && record && record->pv_uid && json_at(record->rivals, record->pv_uid))
        wording.message = CHANGED_ON_OFFER;
    /* A PV for another node can hand nothing on. */
    if (reason == HOLD_RETAINED && volume->facts.origin == ORIGIN_MOVED)
        wording.remedy = "{ways}";
    if (reason == HOLD_FAILING && volume->facts.disk == DISK_BROKEN)
        wording.remedy = "replace the disk";
    if (reason == HOLD_IDENTITY_CHANGED && volume->class && !volume->class->ephemeral)
        wording.remedy = POINT_BACK "; for disks that a cloud replaces, see the class key ephemeral";
    if (reason == planner_disk_reason(volume->facts.disk) && volume->facts.loss == LOSS_GONE)
        return word_loss(volume, wording);
    return wording;
}

Hold hold_explain(const Volume *volume, HoldReason reason, const char *cause)
{
    const Identity *present = volume_identity(volume);
    const Record *record = volume->record;
    const Identity *recorded = record ? record->identity : NULL;
    g_autofree char *entry = shell_word(volume->path);
    g_autofree char *claim_name = claim_format(volume_claim(volume));
    g_autofree char *claim = claim_name ? g_strconcat("claim ", claim_name, NULL) : g_strdup("a tenant");
    g_autofree char *found = reason == HOLD_UNKNOWN_DATA ? describe_data(volume) : NULL;
    g_autofree char *health = reason == HOLD_FAILING ? describe_health(volume) : NULL;
    bool drifted = reason == HOLD_CLASS_CHANGED || (reason == HOLD_NO_STORAGE_CLASS && !cause);
    g_autofree char *drift = drifted ? drift_explain(volume) : NULL;
    g_autofree char *ways =
        fill(claim_name ? KEEP_FIRST : COPY_FIRST, (Placeholder[]){ { "{entry}", entry }, { 0 } });
    char *holder = holder_of(volume, reason, cause);
    const Placeholder values[] = {
        { "{ways}", ways },
        { "{found}", found },
        { "{health}", health },
        { "{entry}", entry },
        { "{path}", volume->path },
        { "{pv}", volume_pv_name(volume) },
        { "{claim}", claim },
        { "{namespace}", volume_claim(volume)->namespace },
        { "{name}", volume_claim(volume)->name },
        { "{holder}", holder },
        { "{cause}", cause ?: drift ?: cause_of(volume, reason) },
        { "{present}", present ? present->id : NULL },
        { "{recorded}",
          recorded ? recorded->id : "a disk that was absent, or of another size, when its PV was adopted" },
        { 0 },
    };

    Wording wording = word(volume, reason);
    Hold hold = { reason, fill(wording.message, values), holder, fill(wording.remedy, values) };

    if (reason == HOLD_IN_USE && !cause)
        leftovers_explain(volume, &hold);
    return hold;
}

char *hold_explain_move(const Volume *volume, const char *pv_name)
{
    g_autofree char *entry = shell_word(volume->path);

    return fill(MOVE_HERE, (Placeholder[]){ { "{entry}", entry }, { "{pv}", pv_name }, { 0 } });
}

void hold_clear(Hold *hold)
{
    g_free(hold->message);
    g_free(hold->holder);
    g_free(hold->remedy);
    *hold = (Hold){ 0 };
}
