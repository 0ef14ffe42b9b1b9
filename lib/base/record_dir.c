#include "lib/base/record_dir.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

char **record_dir_list(const char *dir, const char *suffix, GError **error)
{
    g_autoptr(GError) failure = NULL;
    g_autoptr(GDir) listing = g_dir_open(dir, 0, &failure);

    if (failure && failure->code != G_FILE_ERROR_NOENT) {
        g_propagate_error(error, g_steal_pointer(&failure));
        return NULL;
    }
    GPtrArray *names = g_ptr_array_new();

    for (const char *name; listing && (name = g_dir_read_name(listing));)
        if (g_str_has_suffix(name, suffix))
            g_ptr_array_add(names, g_strndup(name, strlen(name) - strlen(suffix)));
    g_ptr_array_add(names, NULL);
    return (char **)g_ptr_array_free(names, FALSE);
}

GString *record_dir_read_text(const char *path, size_t max_bytes, GError **error)
{
    g_autofree char *text = NULL;
    gsize length;
    struct stat st;

    if (stat(path, &st) == 0 && (!S_ISREG(st.st_mode) || (uint64_t)st.st_size > max_bytes)) {
        dw_fail(error, EFBIG, "it is not a regular file of at most %g MiB", (double)max_bytes / (1 << 20));
        return NULL;
    }
    return g_file_get_contents(path, &text, &length, error) ? g_string_new_len(text, (gssize)length) : NULL;
}

json_object *record_dir_read(const char *path, size_t max_bytes, GError **error)
{
    g_autoptr(GString) text = record_dir_read_text(path, max_bytes, error);

    return text ? json_parse(text->str, text->len, error) : NULL;
}

int record_dir_sync(const char *path, GError **error)
{
    dw_autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);

    return fd < 0 || fsync(fd) < 0 ? dw_fail_errno(error, errno, "cannot sync %s", path) : 0;
}

static int sync_parent(const char *path, RecordDirFlags flags, GError **error)
{
    g_autofree char *parent = g_path_get_dirname(path);

    return flags & RECORD_DIR_DURABLE ? record_dir_sync(parent, error) : 0;
}

int record_dir_make(const char *dir, RecordDirFlags flags, GError **error)
{
    g_autofree char *parent = g_path_get_dirname(dir);

    if (((flags & RECORD_DIR_PARENTS) && g_mkdir_with_parents(parent, 0700) < 0) || mkdir(dir, 0700) < 0)
        return errno == EEXIST ? 0 : dw_fail_errno(error, errno, "cannot make %s", dir);
    /* The parent may be new as well, and nobody has had a reason to sync its name. */
    return sync_parent(dir, flags, error) < 0 ? -1 : sync_parent(parent, flags, error);
}

static char *draft_of(const char *path)
{
    const char *suffix = strrchr(strrchr(path, '/') ?: path, '.');

    return g_strdup_printf("%.*s.new", (int)(suffix ? (size_t)(suffix - path) : strlen(path)), path);
}

int record_dir_write(const char *path, const char *text, RecordDirFlags flags, GError **error)
{
    g_autofree char *dir = g_path_get_dirname(path);
    g_autofree char *draft = draft_of(path);

    if (record_dir_make(dir, flags, error) < 0)
        return -1;
    (void)unlink(draft);
    if (!g_file_set_contents_full(draft, text, -1, G_FILE_SET_CONTENTS_NONE, 0600, error) ||
        ((flags & RECORD_DIR_DURABLE) && record_dir_sync(draft, error) < 0))
        return -1;
    if (rename(draft, path) < 0)
        return dw_fail_errno(error, errno, "cannot replace %s", path);
    return sync_parent(path, flags, error);
}

int record_dir_remove(const char *path, RecordDirFlags flags, GError **error)
{
    g_autofree char *draft = draft_of(path);

    (void)unlink(draft);
    if (unlink(path) < 0)
        return errno == ENOENT ? 0 : dw_fail_errno(error, errno, "cannot remove %s", path);
    return sync_parent(path, flags, error);
}
