#include "provisioner/local/aliases.h"

#include "cleaner/checkpoint.h"
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "provisioner/local/context.h"

/* Whether the alias of `present` can mean no other disk. Where the entry that was recorded leads to it, a
 * mere suspicion stops only a wipe: a tenant has whatever disk the entry leads to. The host's drives are
 * listed when they are first needed. */
static bool is_sole_bearer(const Store *store, GPtrArray **drives, const Identity *present, bool tolerant)
{
    *drives = *drives ?: identity_list_drives(NULL);
    for (guint i = 0; *drives && i < (*drives)->len; i++) {
        const Identity *drive = (*drives)->pdata[i];
        AliasConflict conflict = identity_alias_conflict(drive, present);

        /* guard: shared-alias */
        if (conflict == ALIAS_CONFLICT_SHARED || (conflict && !tolerant && !store_find(store, drive, NULL)))
            return false;
    }
    return *drives != NULL;
}

Identity *aliases_resolve(const Volume *volume, const Pv *pv)
{
    g_autoptr(GPtrArray) drives = NULL;
    Identity *present = volume_identity(volume);

    if (identity_equal(present, pv->identity))
        return pv->identity;
    IdentityMatch match = identity_match(present, pv->identity);
    bool sure = match == IDENTITY_SAME ||
                (match == IDENTITY_BY_ALIAS &&
                 is_sole_bearer(volume->owner->store, &drives, present, pv->state != PV_RELEASED));

    return sure ? present : pv->identity;
}

/* A crash can come between the writing of a record under its new key and the removal of the old file. */
static bool succeeds(const Record *newer, const Record *record)
{
    return newer->state != RECORD_DAMAGED && text_equal(newer->path, record->path) &&
           (text_equal(newer->pv_uid, record->pv_uid) || record_is_dirty(newer) || !record_is_dirty(record));
}

static void pin(Store *store, Record *record, const Volume *volume)
{
    Identity *present = volume_identity(volume);
    const Record *taken = store_find(store, present, NULL);

    if (taken && succeeds(taken, record))
        store_remove(store, record);
    if (taken)
        return;
    if (!volume->owner->options.read_only)
        log_info("%s: %s is recorded as %s from now on", volume->path, record->identity->id, present->id);
    checkpoint_rename(record->checkpoint, record->identity->id, present->id);
    store_move(store, record, present);
}

static bool is_zvol_by_number(const Identity *identity)
{
    return identity->disk && g_str_has_prefix(identity->disk, "path:virtual/block/zd");
}

/* Zvols were renumbered before their records were pinned. The number that this one has now must not tie it to
 * another's record, or two that changed places could neither be accepted. */
static void drop_alias(const Volume *volume)
{
    g_autoptr(Identity) numbered = volume->probe->identity;

    volume->probe->identity = identity_copy(numbered);
    text_set(&volume->probe->identity->alias, NULL);
}

/* The record's own entry, or else another that leads to its disk. */
static const Volume *find_bearer(const Record *record, const Volume *own, const GPtrArray *aliased,
                                 IdentityMatch wanted)
{
    if (own && identity_match(volume_identity(own), record->identity) == wanted)
        return own;
    /* A number alone does not show that an entry was renamed. */
    if (record->path && is_zvol_by_number(record->identity))
        return NULL;
    for (guint i = 0; i < aliased->len; i++)
        if (identity_match(volume_identity(aliased->pdata[i]), record->identity) == wanted)
            return aliased->pdata[i];
    return NULL;
}

static void pin_all(const Provisioner *provisioner, GPtrArray **drives, const GPtrArray *aliased,
                    GHashTable *ids, IdentityMatch wanted)
{
    g_autoptr(GPtrArray) records = scope_records(provisioner);

    for (guint i = 0; i < records->len; i++) {
        Record *record = records->pdata[i];

        if (!record->identity || g_hash_table_contains(ids, record->identity->id))
            continue;
        const Volume *own = record->path ? g_tree_lookup(provisioner->volumes, record->path) : NULL;
        const Volume *bearer = find_bearer(record, own, aliased, wanted);

        if (bearer &&
            (wanted == IDENTITY_SAME || is_sole_bearer(provisioner->store, drives, volume_identity(bearer),
                                                       bearer == own && !record_wants_wipe(record))))
            pin(provisioner->store, record, bearer);
        else if (!bearer && wanted == IDENTITY_BY_ALIAS && own && volume_identity(own) &&
                 is_zvol_by_number(record->identity) &&
                 g_str_has_prefix(volume_identity(own)->disk ?: "", "zvol:"))
            drop_alias(own);
    }
}

/* What is left to do for a disk whose record has its id already. */
static void tidy(Store *store, Identity *present)
{
    Record *record = store_find(store, present, NULL);

    if (!record || record->state == RECORD_DAMAGED)
        return;
    /* A filesystem or a multipath map keeps its id, and names the disk below. */
    if (!text_equal(record->identity->disk, present->disk) && !record->identity->alias)
        record_set_identity(record, present);
    g_autoptr(Identity) formerly = identity_under_alias(record->identity);
    Record *replaced = formerly ? store_find(store, formerly, NULL) : NULL;

    if (replaced && replaced != record && (replaced->state == RECORD_DAMAGED || succeeds(record, replaced)))
        store_remove(store, replaced);
}

void aliases_pin_records(const Provisioner *provisioner)
{
    g_autoptr(GPtrArray) drives = NULL;
    g_autoptr(GPtrArray) aliased = g_ptr_array_new();
    g_autoptr(GHashTable) ids = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

    for (Volume *volume = scope_first(provisioner); volume; volume = scope_next(volume)) {
        Identity *present = volume_identity(volume);

        if (present)
            g_hash_table_add(ids, g_strdup(present->id));
        if (present && present->alias) {
            g_ptr_array_add(aliased, volume);
            tidy(provisioner->store, present);
        }
    }
    if (aliased->len == 0)
        return;
    /* Records that can mean only one drive go first, so that no doubtful one takes their place. */
    pin_all(provisioner, &drives, aliased, ids, IDENTITY_SAME);
    pin_all(provisioner, &drives, aliased, ids, IDENTITY_BY_ALIAS);
}
