#include "provisioner/local/sources/selectors/entries.h"

#include "lib/base/text.h"
#include "provisioner/local/state_dirs.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A second change within one tick of the filesystem's clock leaves the ctime as it was. */
#define COARSEST_TICK_S 1

G_DEFINE_AUTOPTR_CLEANUP_FUNC(DIR, closedir)

Entries *entries_new(void)
{
    Entries *entries = g_new0(Entries, 1);

    entries->paths = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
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
    g_hash_table_insert(entries->paths, g_strdup(path), NULL);
    if (devno != 0)
        g_hash_table_insert(entries->by_devno, g_memdup2(&devno, sizeof(devno)), g_strdup(path));
}

static void copy_texts(void *key, void *value, void *table)
{
    g_hash_table_insert(table, g_strdup(key), g_strdup(value));
}

static void copy_device(void *devno, void *path, void *table)
{
    g_hash_table_insert(table, g_memdup2(devno, sizeof(dev_t)), g_strdup(path));
}

void entries_merge(Entries *entries, const Entries *other)
{
    if (!other)
        return;
    g_hash_table_foreach(other->paths, copy_texts, entries->paths);
    g_hash_table_foreach(other->by_devno, copy_device, entries->by_devno);
    g_hash_table_foreach(other->unwritable, copy_texts, entries->unwritable);
}

bool entries_restamp(const char *directory, char **stamp)
{
    struct stat st;

    if (stat(directory, &st) < 0)
        return text_set(stamp, errno == ENOENT ? "missing" : NULL) || !*stamp;
    bool settled = ABS(g_get_real_time() / G_USEC_PER_SEC - st.st_ctim.tv_sec) > COARSEST_TICK_S;
    g_autofree char *text = g_strdup_printf(
        "%" PRIu64 " %" PRIu64 " %" PRId64 ".%ld %d\n", (uint64_t)st.st_dev, (uint64_t)st.st_ino,
        (int64_t)st.st_ctim.tv_sec, st.st_ctim.tv_nsec, faccessat(AT_FDCWD, directory, W_OK, AT_EACCESS));

    return text_set(stamp, settled ? text : NULL) || !settled;
}

/* A path that leads nowhere hides no disk; any other failure may. */
static void note_failure(Entries *entries, const char *path)
{
    if (errno != ENOENT && errno != ENOTDIR && errno != ELOOP && !entries->problem)
        entries->problem = g_strdup_printf("cannot read %s: %s", path, g_strerror(errno));
}

void entries_read_directory(Entries *entries, const char *directory)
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
        if (S_ISBLK(st.st_mode))
            g_hash_table_insert(entries->paths, g_strdup(path), g_file_read_link(path, NULL));
    }
}

Entries *entries_read(const Settings *settings)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    Entries *entries = entries_new();

    for (guint i = 0; i < settings->classes->len; i++) {
        const VolumeClass *class = settings->classes->pdata[i];

        if (g_hash_table_add(seen, class->mount_dir))
            entries_read_directory(entries, class->mount_dir);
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
int entries_replace_link(const char *path, const char *target, dev_t devno, GError **error)
{
    g_autofree char *directory = g_path_get_dirname(path);
    g_autofree char *aside = g_build_filename(directory, STATE_DIR_NAME, NULL);
    g_autofree char *draft = g_build_filename(aside, "link.new", NULL);
    dw_autoclose int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    (void)mkdir(aside, 0700);
    (void)unlink(draft);
    if (!leads_to(path, devno) || !leads_to(target, devno))
        return dw_fail(error, ESTALE, "%s no longer leads to the disk that was examined", path);
    if (fd < 0 || symlink(target, draft) < 0 || rename(draft, path) < 0 || fsync(fd) < 0)
        return dw_fail_errno(error, errno, "cannot point %s at %s", path, target);
    return 0;
}

int entries_remove_dead_link(const char *path, GError **error)
{
    g_autofree char *target = g_file_read_link(path, NULL);
    struct stat st;

    if (!target || !g_str_has_prefix(target, "/dev/disk/by-id/") ||
        !strstr(strrchr(path, '/'), strrchr(target, '/') + 1) || stat(path, &st) == 0 || errno != ENOENT)
        return 0;
    return unlink(path) < 0 ? dw_fail_errno(error, errno, "cannot remove %s", path) : 1;
}
