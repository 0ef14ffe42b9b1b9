#include "provisioner/local/sources/selectors/relink.h"

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/base/work.h"
#include "provisioner/local/sources/selectors/verdict.h"
#include "provisioner/local/state_dirs.h"

/* Counted by reference, because work cannot be cancelled. */
struct Relinker {
    GHashTable *seen; /* the paths of the entries that have led to a disk */
    bool busy;
};

typedef struct {
    const VolumeClass *class;
    char *path;
    Identity *identity;
    bool made;
} LostLink;

typedef struct {
    Relinker *relinker;
    Settings *settings;
    GArray *lost;
} Relinking;

static bool has_rival(const GPtrArray *disks, const HostDisk *disk)
{
    for (guint i = 0; i < disks->len; i++) {
        const HostDisk *other = disks->pdata[i];

        if (other != disk && other->identity &&
            identity_rivalry(other->identity, disk->identity) != RIVALRY_NONE)
            return true;
    }
    return false;
}

const HostDisk *relink_choose(const GPtrArray *disks, const VolumeClass *class, const Identity *identity)
{
    const HostDisk *found = NULL;
    g_autofree char *why = NULL;

    for (guint i = 0; i < disks->len; i++) {
        const HostDisk *disk = disks->pdata[i];

        /* guard: relink-same-disk */
        if (!disk->identity || identity_likeness(disk->identity, identity) == LIKENESS_NONE)
            continue;
        if (found)
            return NULL;
        found = disk;
    }
    if (!found || found->identity->weak || found->problem || !host_disk_stable_link(found))
        return NULL;
    if (identity_likeness(found->identity, identity) == LIKENESS_ALIAS && has_rival(disks, found))
        return NULL;
    return match_selectors(class->device_selectors, found, &why) == MATCH_YES ? found : NULL;
}

static void relink(LostLink *lost, const GPtrArray *disks, const Entries *entries)
{
    g_autoptr(GError) error = NULL;
    const HostDisk *disk = relink_choose(disks, lost->class, lost->identity);

    if (!disk || entries->problem || g_hash_table_contains(entries->paths, lost->path) ||
        g_hash_table_contains(entries->by_devno, &disk->devno) ||
        g_hash_table_contains(entries->unwritable, lost->class->mount_dir))
        return;
    lost->made = entries_link(lost->path, host_disk_stable_link(disk), disk->devno, &error) == 0;
    if (!lost->made)
        log_warning("cannot link %s again: %s", disk->node, error->message);
    else
        log_info("linked %s again: %s -> %s", disk->node, lost->path, host_disk_stable_link(disk));
}

static void relinking_run(void *data)
{
    const Relinking *relinking = data;
    g_autoptr(GPtrArray) disks = NULL;
    g_autoptr(Entries) entries = NULL;

    for (guint i = 0; i < relinking->lost->len; i++) {
        LostLink *lost = &g_array_index(relinking->lost, LostLink, i);

        if (!state_dir_flaw(lost->class->mount_dir))
            continue;
        if (!entries) {
            disks = host_disks_read(NULL); /* the linker logs a failure */
            entries = entries_read(relinking->settings);
        }
        if (disks)
            relink(lost, disks, entries);
    }
}

static void relinker_clear(void *data)
{
    g_hash_table_unref(((Relinker *)data)->seen);
}

static void relinking_done(void *data)
{
    g_autofree Relinking *relinking = data;

    for (guint i = 0; i < relinking->lost->len; i++) {
        const LostLink *lost = &g_array_index(relinking->lost, LostLink, i);

        if (lost->made)
            g_hash_table_add(relinking->relinker->seen, g_strdup(lost->path));
    }
    relinking->relinker->busy = false;
    relinker_free(relinking->relinker);
    settings_unref(relinking->settings);
    g_array_unref(relinking->lost);
}

static void lost_link_clear(void *data)
{
    LostLink *lost = data;

    g_free(lost->path);
    identity_unref(lost->identity);
}

void relinker_run(Relinker *relinker, Settings *settings, const GPtrArray *volumes)
{
    static const WorkType type = { .run = relinking_run, .done = relinking_done };
    g_autoptr(GArray) lost = g_array_new(FALSE, FALSE, sizeof(LostLink));

    g_array_set_clear_func(lost, lost_link_clear);
    for (guint i = 0; i < volumes->len; i++) {
        const Volume *volume = volumes->pdata[i];
        const Record *record = volume->record;

        if (!volume->class || volume->class->device_selectors->len == 0)
            continue;
        if (volume_identity(volume)) {
            g_hash_table_add(relinker->seen, g_strdup(volume->mount_path));
        } else if (record && record->identity && !g_hash_table_contains(relinker->seen, volume->mount_path)) {
            LostLink link = { volume->class, g_strdup(volume->mount_path), identity_ref(record->identity) };

            g_array_append_val(lost, link);
        }
    }
    if (lost->len == 0 || relinker->busy)
        return;
    Relinking *relinking = g_new(Relinking, 1);

    *relinking = (Relinking){ g_rc_box_acquire(relinker), settings_ref(settings), g_steal_pointer(&lost) };
    relinker->busy = true;
    work_start(&type, relinking);
}

Relinker *relinker_new(void)
{
    Relinker *relinker = g_rc_box_new0(Relinker);

    relinker->seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    return relinker;
}

void relinker_free(Relinker *relinker)
{
    if (relinker)
        g_rc_box_release_full(relinker, relinker_clear);
}
