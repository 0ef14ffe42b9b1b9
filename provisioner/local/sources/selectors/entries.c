#include "provisioner/local/sources/selectors/entries.h"

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "provisioner/local/state_dirs.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(DIR, closedir)

Entries *entries_new(void)
{
    Entries *entries = g_new0(Entries, 1);

    entries->paths = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    entries->by_devno = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, g_free);
    entries->unwritable = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    return entries;
}

void entries_free(Entries *entries)
{
    if (!entries)
        return;
    g_hash_table_unref(entries->paths);
    g_hash_table_unref(entries->by_devno);
    g_hash_table_unref(entries->unwritable);
    g_free(entries->problem);
    g_free(entries);
}

void entries_add(Entries *entries, const char *path, dev_t devno)
{
    g_hash_table_add(entries->paths, g_strdup(path));
    if (devno != 0)
        g_hash_table_insert(entries->by_devno, g_memdup2(&devno, sizeof(devno)), g_strdup(path));
}

/* A path that leads nowhere hides no disk; any other failure may. */
static void note_failure(Entries *entries, const char *path)
{
    if (errno != ENOENT && errno != ENOTDIR && errno != ELOOP && !entries->problem)
        entries->problem = g_strdup_printf("cannot read %s: %s", path, g_strerror(errno));
}

static void read_directory(Entries *entries, const char *directory)
{
    g_autoptr(DIR) stream = opendir(directory);

    if (!stream)
        note_failure(entries, directory);
    if (!stream || faccessat(AT_FDCWD, directory, W_OK, AT_EACCESS) < 0)
        g_hash_table_insert(entries->unwritable, g_strdup(directory), g_strdup(g_strerror(errno)));
    while (stream) {
        struct stat st = { 0 };

        errno = 0;
        const struct dirent *entry = readdir(stream);

        if (!entry) {
            if (errno != 0)
                note_failure(entries, directory);
            return;
        }
        g_autofree char *path = g_build_filename(directory, entry->d_name, NULL);

        /* A directory may be the mount point of a sick disk, and is no device in any case. */
        if (entry->d_type != DT_DIR && stat(path, &st) < 0)
            note_failure(entries, path);
        entries_add(entries, path, S_ISBLK(st.st_mode) ? st.st_rdev : 0);
    }
}

Entries *entries_read(const Settings *settings)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    Entries *entries = entries_new();

    for (guint i = 0; i < settings->classes->len; i++) {
        const VolumeClass *class = settings->classes->pdata[i];

        if (g_hash_table_add(seen, class->mount_dir))
            read_directory(entries, class->mount_dir);
    }
    return entries;
}

static bool leads_to(const char *path, dev_t devno)
{
    struct stat st;

    return stat(path, &st) == 0 && S_ISBLK(st.st_mode) && st.st_rdev == devno;
}

int entries_link(const char *path, const char *target, dev_t devno, GError **error)
{
    g_autofree char *directory = g_path_get_dirname(path);
    g_autofree char *name = g_path_get_basename(path);
    dw_autoclose int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (fd < 0)
        return dw_fail_errno(error, errno, "cannot open %s", directory);
    if (!leads_to(target, devno))
        return dw_fail(error, ESTALE, "%s no longer leads to the disk that was examined", target);
    if (symlinkat(target, fd, name) < 0)
        return dw_fail_errno(error, errno, "cannot make the link %s", path);
    if (fsync(fd) < 0)
        return dw_fail_errno(error, errno, "made the link %s, but cannot sync it", path);
    return 0;
}

/* The new link is made where no class takes it for an entry. */
static int replace_link(const char *path, const char *target, const HostDisk *disk, GError **error)
{
    g_autofree char *directory = g_path_get_dirname(path);
    g_autofree char *aside = g_build_filename(directory, STATE_DIR_NAME, NULL);
    g_autofree char *draft = g_build_filename(aside, "link.new", NULL);
    dw_autoclose int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    (void)mkdir(aside, 0700);
    (void)unlink(draft);
    if (!leads_to(path, disk->devno) || !leads_to(target, disk->devno))
        return dw_fail(error, ESTALE, "%s no longer leads to %s", path, disk->node);
    if (fd < 0 || symlink(target, draft) < 0 || rename(draft, path) < 0 || fsync(fd) < 0)
        return dw_fail_errno(error, errno, "cannot point %s at %s", path, target);
    return 0;
}

/* Notes the entries of a class that lead to a disk through /dev/disk. `by_link` gives the HostDisk for a path
 * there. `only_entry` maps a disk to its entry's path, or to "" if it has several. `due` is a set of disks.
 */
static void note_entries(const VolumeClass *class, GHashTable *by_link, GHashTable *only_entry,
                         GHashTable *due)
{
    g_autoptr(GDir) listing = g_dir_open(class->mount_dir, 0, NULL);

    for (const char *name; listing && (name = g_dir_read_name(listing));) {
        if (!volume_class_matches(class, name))
            continue;
        g_autofree char *path = g_build_filename(class->mount_dir, name, NULL);
        g_autofree char *target = g_file_read_link(path, NULL);
        HostDisk *disk = target ? g_hash_table_lookup(by_link, target) : NULL;

        if (!disk)
            continue;
        const char *earlier = g_hash_table_lookup(only_entry, disk);

        g_hash_table_insert(only_entry, disk, g_strdup(earlier && !text_equal(earlier, path) ? "" : path));
        /* A selector names an entry after its target. */
        if (class->device_selectors->len > 0 && strstr(name, strrchr(target, '/') + 1) &&
            host_disk_link_can_pass(disk, target))
            g_hash_table_add(due, disk);
    }
}

void entries_retarget(const Settings *settings, const GPtrArray *disks, char **last_failure)
{
    g_autoptr(GHashTable) by_link = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GHashTable) only_entry = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    g_autoptr(GHashTable) due = g_hash_table_new(NULL, NULL);
    g_autofree char *failure = NULL;

    for (guint i = 0; i < disks->len; i++) {
        HostDisk *disk = disks->pdata[i];

        for (guint j = 0; j < disk->links->len; j++)
            g_hash_table_insert(by_link, disk->links->pdata[j], disk);
    }
    for (guint i = 0; i < settings->classes->len; i++)
        note_entries(settings->classes->pdata[i], by_link, only_entry, due);
    for (guint i = 0; i < disks->len; i++) {
        const HostDisk *disk = disks->pdata[i];
        const char *path = g_hash_table_lookup(only_entry, disk);
        g_autoptr(GError) error = NULL;

        /* Where two entries lead to one disk, the WWID may have passed to it already. */
        if (!g_hash_table_contains(due, disk) || !*path)
            continue;
        if (replace_link(path, host_disk_stable_link(disk), disk, &error) < 0)
            (void)text_set(&failure, error->message);
        else
            log_info("%s now leads to its disk by the serial: %s", path, host_disk_stable_link(disk));
    }
    if (text_set(last_failure, failure) && failure)
        log_warning("an entry still leads to its disk by a WWID, which another disk may share: %s", failure);
}
