#include "provisioner/local/sources/selectors/entries.h"

#include <dirent.h>
#include <fcntl.h>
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

int entries_link(const char *path, const char *target, dev_t devno, GError **error)
{
    g_autofree char *directory = g_path_get_dirname(path);
    g_autofree char *name = g_path_get_basename(path);
    dw_autoclose int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct stat st;

    if (fd < 0)
        return dw_fail_errno(error, errno, "cannot open %s", directory);
    if (stat(target, &st) < 0 || !S_ISBLK(st.st_mode) || st.st_rdev != devno)
        return dw_fail(error, ESTALE, "%s no longer leads to the disk that was examined", target);
    if (symlinkat(target, fd, name) < 0)
        return dw_fail_errno(error, errno, "cannot make the link %s", path);
    if (fsync(fd) < 0)
        return dw_fail_errno(error, errno, "made the link %s, but cannot sync it", path);
    return 0;
}
