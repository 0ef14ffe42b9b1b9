#include "provisioner/local/sources/selectors/repairs.h"

#include "lib/base/knock.h"
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/base/work.h"
#include "provisioner/local/sources/selectors/verdict.h"
#include "provisioner/local/volume.h"

#include <string.h>

#define DEADLINE_MS 10000

typedef enum {
    REPAIR_RELINK,
    REPAIR_RETARGET,
    REPAIR_REMOVE, /* has only a path */
} RepairKind;

typedef struct {
    RepairKind kind;
    char *path, *target, *node;
    dev_t devno;
    bool removed;
    GError *error;
} LinkRepair;

typedef struct {
    LinkRepairs *owner;
    char *directory;
    GArray *repairs; /* LinkRepair */
    bool started;
} RepairJob;

/* Counted by reference, because work cannot be cancelled. */
struct LinkRepairs {
    const Provisioner *provisioner;
    GPtrArray *jobs;      /* at most one for each directory */
    GHashTable *seen;     /* the paths of the entries that have led to a disk */
    GHashTable *failures; /* path -> the last one that was logged */
    bool unfinished;      /* a repair has failed, or had to wait */
};

/* What one run goes by. */
typedef struct {
    LinkRepairs *owner;
    const Entries *entries;
    GPtrArray *disks;
} RepairRun;

static void repairs_clear(void *data)
{
    LinkRepairs *repairs = data;

    g_ptr_array_unref(repairs->jobs);
    g_hash_table_unref(repairs->seen);
    g_hash_table_unref(repairs->failures);
}

static void job_run(void *data)
{
    RepairJob *job = data;

    (void)knock(job->directory, KNOCK_WRITE, KNOCK_FOREVER);
    for (guint i = 0; i < job->repairs->len; i++) {
        LinkRepair *repair = &g_array_index(job->repairs, LinkRepair, i);

        if (repair->kind == REPAIR_RELINK)
            (void)entries_link(repair->path, repair->target, repair->devno, &repair->error);
        else if (repair->kind == REPAIR_RETARGET)
            (void)entries_replace_link(repair->path, repair->target, repair->devno, &repair->error);
        else
            repair->removed = entries_remove_dead_link(repair->path, &repair->error) > 0;
    }
}

static void job_late(void *data)
{
    log_warning("not repairing the links in %s yet: it has not answered for %d s",
                ((RepairJob *)data)->directory, DEADLINE_MS / 1000);
}

static void report(LinkRepairs *owner, const LinkRepair *repair)
{
    if (!repair->error) {
        g_hash_table_add(owner->seen, g_strdup(repair->path));
        g_hash_table_remove(owner->failures, repair->path);
        if (repair->kind == REPAIR_RELINK)
            log_info("linked %s again: %s -> %s", repair->node, repair->path, repair->target);
        else if (repair->kind == REPAIR_RETARGET)
            log_info("%s now leads to its disk by the serial: %s", repair->path, repair->target);
        else if (repair->removed)
            log_info("removed the link %s: its disk has gone, and it has no PV", repair->path);
        return;
    }
    const char *message = repair->error->message;

    owner->unfinished = true;
    if (text_equal(g_hash_table_lookup(owner->failures, repair->path), message))
        return;
    g_hash_table_insert(owner->failures, g_strdup(repair->path), g_strdup(message));
    if (repair->kind == REPAIR_RELINK)
        log_warning("cannot link %s again: %s", repair->node, message);
    else if (repair->kind == REPAIR_REMOVE)
        log_warning("the link of a disk that has gone stays: %s", message);
    else
        log_warning("an entry still leads to its disk by a WWID, which another disk may share: %s", message);
}

static void job_done(void *data)
{
    g_autofree RepairJob *job = data;

    for (guint i = 0; i < job->repairs->len; i++) {
        LinkRepair *repair = &g_array_index(job->repairs, LinkRepair, i);

        report(job->owner, repair);
        g_free(repair->path);
        g_free(repair->target);
        g_free(repair->node);
        g_clear_error(&repair->error);
    }
    g_ptr_array_remove(job->owner->jobs, job);
    g_array_unref(job->repairs);
    g_free(job->directory);
    g_rc_box_release_full(job->owner, repairs_clear);
}

/* Unless the directory is busy, or the disk, which may be NULL, has a repair already. */
static void plan(LinkRepairs *owner, RepairKind kind, const char *path, const HostDisk *disk)
{
    g_autofree char *directory = g_path_get_dirname(path);
    RepairJob *job = NULL;
    bool waits = false;

    for (guint i = 0; i < owner->jobs->len; i++) {
        RepairJob *other = owner->jobs->pdata[i];

        job = text_equal(other->directory, directory) ? other : job;
        for (guint k = 0; disk && k < other->repairs->len; k++)
            waits |= g_array_index(other->repairs, LinkRepair, k).devno == disk->devno;
    }
    if (waits || (job && job->started)) {
        owner->unfinished = true;
        return;
    }
    if (!job) {
        job = g_new(RepairJob, 1);
        *job = (RepairJob){ g_rc_box_acquire(owner), g_steal_pointer(&directory),
                            g_array_new(FALSE, FALSE, sizeof(LinkRepair)) };
        g_ptr_array_add(owner->jobs, job);
    }
    LinkRepair repair = { kind, g_strdup(path) };

    if (disk) {
        repair.target = g_strdup(host_disk_stable_link(disk));
        repair.node = g_strdup(disk->node);
        repair.devno = disk->devno;
    }
    g_array_append_val(job->repairs, repair);
}

static void relink(const RepairRun *run, const Volume *volume)
{
    Identity *recorded = volume->record ? volume->record->identity : NULL;
    const Entries *entries = run->entries;

    if (g_hash_table_contains(run->owner->seen, volume->mount_path))
        return;
    if (volume_identity(volume))
        g_hash_table_add(run->owner->seen, g_strdup(volume->mount_path));
    if (volume_identity(volume) || !recorded || entries->problem ||
        g_hash_table_contains(entries->paths, volume->mount_path) ||
        g_hash_table_contains(entries->unwritable, volume->class->mount_dir))
        return;
    const HostDisk *disk = relink_choose(run->disks, volume->class, recorded);

    if (disk && !g_hash_table_contains(entries->by_devno, &disk->devno))
        plan(run->owner, REPAIR_RELINK, volume->mount_path, disk);
}

static void remove_if_dead(LinkRepairs *owner, const Volume *volume)
{
    if (!volume->probe || volume->probe->kind != PROBE_DANGLING || volume->pv || volume->record)
        return;
    /* Until then, it may have a PV or a record that has not been read. */
    g_autoptr(GPtrArray) known = provisioner_identities(owner->provisioner);

    if (known)
        plan(owner, REPAIR_REMOVE, volume->mount_path, NULL);
}

static void tend_class(const RepairRun *run, const VolumeClass *class, bool is_volatile)
{
    g_autoptr(GPtrArray) volumes =
        is_volatile || class->ephemeral ? provisioner_volumes(run->owner->provisioner) : NULL;

    for (guint i = 0; volumes && i < volumes->len; i++) {
        const Volume *volume = volumes->pdata[i];

        if (volume->class == class && is_volatile)
            relink(run, volume);
        if (volume->class == class && class->ephemeral)
            remove_if_dead(run->owner, volume);
    }
}

/* Whether a class takes the entry; and in *ret_selected, whether one with selectors does. */
static bool is_taken(const Settings *settings, const char *path, bool *ret_selected)
{
    g_autofree char *directory = g_path_get_dirname(path);
    bool taken = false;

    *ret_selected = false;
    for (guint i = 0; i < settings->classes->len; i++) {
        const VolumeClass *class = settings->classes->pdata[i];

        if (!text_equal(class->mount_dir, directory) || !volume_class_matches(class, strrchr(path, '/') + 1))
            continue;
        taken = true;
        *ret_selected |= class->device_selectors->len > 0;
    }
    return taken;
}

static void retarget(const RepairRun *run, const Settings *settings)
{
    g_autoptr(GHashTable) by_link = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GHashTable) reached = g_hash_table_new(NULL, NULL), shared = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) due = g_hash_table_new(NULL, NULL); /* HostDisk -> its entry's path */
    GHashTableIter iter;
    void *path, *target, *disk;

    for (guint i = 0; i < run->disks->len; i++) {
        const GPtrArray *links = ((HostDisk *)run->disks->pdata[i])->links;

        for (guint k = 0; k < links->len; k++)
            g_hash_table_insert(by_link, links->pdata[k], run->disks->pdata[i]);
    }
    g_hash_table_iter_init(&iter, run->entries->paths);
    while (g_hash_table_iter_next(&iter, &path, &target)) {
        bool selected;

        disk = target ? g_hash_table_lookup(by_link, target) : NULL;
        if (!disk || !is_taken(settings, path, &selected))
            continue;
        if (!g_hash_table_add(reached, disk))
            g_hash_table_add(shared, disk);
        /* A selector names an entry after its target. */
        if (selected && strstr(strrchr(path, '/'), strrchr(target, '/') + 1) &&
            host_disk_link_can_pass(disk, target))
            g_hash_table_insert(due, disk, path);
    }
    g_hash_table_iter_init(&iter, due);
    /* Where two entries lead to one disk, the WWID may have passed to it already. */
    while (g_hash_table_iter_next(&iter, &disk, &path))
        if (!g_hash_table_contains(shared, disk))
            plan(run->owner, REPAIR_RETARGET, path, disk);
}

void link_repairs_run(LinkRepairs *repairs, const Settings *settings, const DiskCache *disks,
                      const EntryCache *entries, bool changed)
{
    static const WorkType type = { job_run, job_done, job_late, DEADLINE_MS, .expendable = true };
    g_autoptr(GPtrArray) all = disk_cache_disks(disks);
    const RepairRun run = { repairs, entry_cache_entries(entries), all };

    changed |= repairs->unfinished;
    repairs->unfinished = false;
    /* An entry that is not seen may be a disk's second. */
    if (changed && !run.entries->problem)
        retarget(&run, settings);
    for (guint i = 0; i < settings->classes->len; i++) {
        const VolumeClass *class = settings->classes->pdata[i];

        if (class->device_selectors->len > 0)
            tend_class(&run, class, entry_cache_is_volatile(entries, class->mount_dir));
    }
    for (guint i = 0; i < repairs->jobs->len; i++) {
        RepairJob *job = repairs->jobs->pdata[i];

        if (job->started)
            continue;
        job->started = true;
        work_start(&type, job);
    }
}

LinkRepairs *link_repairs_new(const Provisioner *provisioner)
{
    LinkRepairs *repairs = g_rc_box_new0(LinkRepairs);

    repairs->provisioner = provisioner;
    repairs->jobs = g_ptr_array_new();
    repairs->seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    repairs->failures = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    return repairs;
}

void link_repairs_free(LinkRepairs *repairs)
{
    g_rc_box_release_full(repairs, repairs_clear);
}
