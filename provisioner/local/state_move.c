#include "provisioner/local/state_move.h"

#include "lib/base/record_dir.h"
#include "provisioner/local/state_dirs.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_FILE_BYTES (16 << 20)

typedef struct {
    const char *dir;
    const char *suffix;
    bool is_history; /* its lines are added to those of the new place */
} StateFileKind;

static const StateFileKind kinds[] = {
    { RECORDS_DIR, RECORD_SUFFIX },
    { RECORDS_DIR, FORGOTTEN_SUFFIX },
    { "luns", ".json" },
    { "receipts", ".jsonl", true },
};

typedef struct {
    const char *from, *to;
    GString *hashes;      /* of all that was ever taken */
    GPtrArray *originals; /* paths to remove at the end */
    int taken;
} StateMove;

static int write_file(const char *path, const GString *text, GError **error)
{
    GFileSetContentsFlags flags = G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_DURABLE;

    return g_file_set_contents_full(path, text->str, (gssize)text->len, flags, 0600, error) ? 0 : -1;
}

/* A file that is not there is empty. */
static GString *read_file(const char *path, GError **error)
{
    if (access(path, F_OK) < 0 && errno == ENOENT)
        return g_string_new(NULL);
    GString *text = record_dir_read_text(path, MAX_FILE_BYTES, error);

    if (!text)
        g_prefix_error(error, "%s: ", path);
    return text;
}

/* A torn write can leave zeroes, which must not hide the lines after them. */
static char **split_lines(GString *text)
{
    for (gsize i = 0; i < text->len; i++)
        if (!text->str[i])
            text->str[i] = '\n';
    return g_strsplit(text->str, "\n", -1);
}

static int add_lines(const char *path, GString *more, GError **error)
{
    g_autoptr(GString) text = read_file(path, error);

    if (!text)
        return -1;
    g_auto(GStrv) old = split_lines(text);
    g_auto(GStrv) lines = split_lines(more);
    g_autoptr(GHashTable) present = g_hash_table_new(g_str_hash, g_str_equal);

    for (char **line = old; *line; line++)
        g_hash_table_add(present, *line);
    for (char **line = lines; *line; line++)
        if (**line && !g_hash_table_contains(present, *line))
            g_string_append_printf(text, "\n%s\n", *line);
    return write_file(path, text, error);
}

static bool is_older(const char *path, const char *other)
{
    struct stat a, b;

    if (stat(path, &a) < 0 || stat(other, &b) < 0)
        return false;
    return a.st_mtim.tv_sec != b.st_mtim.tv_sec ? a.st_mtim.tv_sec < b.st_mtim.tv_sec
                                                : a.st_mtim.tv_nsec < b.st_mtim.tv_nsec;
}

static char *hash_of(const char *name, const GString *text)
{
    return g_compute_hmac_for_data(G_CHECKSUM_SHA256, (const guchar *)name, strlen(name),
                                   (const guchar *)text->str, text->len);
}

static int take_file(StateMove *move, const StateFileKind *kind, const char *name, GError **error)
{
    g_autofree char *original = g_build_filename(move->from, kind->dir, name, NULL);
    g_autofree char *copy = g_build_filename(move->to, kind->dir, name, NULL);
    g_autofree char *dir = g_path_get_dirname(copy);
    g_autoptr(GString) text = read_file(original, NULL);

    if (text) {
        g_ptr_array_add(move->originals, g_strdup(original));
    } else {
        /* It stays where it is, and a copy that is damaged too holds its disk and no other. */
        text = g_string_new(original);
        g_string_append(text, " could not be read\n");
    }
    g_autofree char *hash = hash_of(name, text);

    /* guard: moved-once */
    if (strstr(move->hashes->str, hash))
        return 0;
    g_string_append_printf(move->hashes, "%s\n", hash);
    /* guard: moved-if-newer */
    if (!kind->is_history && is_older(original, copy))
        return 0;
    if (g_mkdir_with_parents(dir, 0700) < 0)
        return dw_fail_errno(error, errno, "cannot make %s", dir);
    move->taken++;
    return kind->is_history ? add_lines(copy, text, error) : write_file(copy, text, error);
}

static int take_kind(StateMove *move, const StateFileKind *kind, GError **error)
{
    g_autofree char *dir = g_build_filename(move->from, kind->dir, NULL);
    g_auto(GStrv) stems = record_dir_list(dir, kind->suffix, error);

    if (!stems)
        return -1;
    for (char **stem = stems; *stem; stem++) {
        g_autofree char *name = g_strconcat(*stem, kind->suffix, NULL);

        if (take_file(move, kind, name, error) < 0)
            return -1;
    }
    g_ptr_array_add(move->originals, g_steal_pointer(&dir));
    return 0;
}

static int take_all(StateMove *move, const char *list, GError **error)
{
    g_autofree char *home = g_path_get_dirname(move->to);
    gsize listed = move->hashes->len;

    if (g_mkdir_with_parents(move->to, 0700) < 0)
        return dw_fail_errno(error, errno, "cannot make %s", move->to);
    for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++)
        if (take_kind(move, &kinds[i], error) < 0)
            return -1;
    if (move->hashes->len == listed && access(list, F_OK) == 0)
        return 0;
    if (record_dir_sync(move->to, error) < 0 || record_dir_sync(home, error) < 0)
        return -1;
    return write_file(list, move->hashes, error);
}

int state_move(const char *from, const char *to, GError **error)
{
    g_autofree char *list = g_build_filename(to, STATE_MOVED_NAME, NULL);
    g_autoptr(GString) hashes = read_file(list, error);
    g_autoptr(GPtrArray) originals = g_ptr_array_new_with_free_func(g_free);
    StateMove move = { from, to, hashes, originals };

    if (!hashes || take_all(&move, list, error) < 0) {
        g_prefix_error(error, "cannot move the records of %s to %s: ", from, to);
        return -1;
    }
    for (guint i = 0; i < originals->len; i++)
        (void)remove(originals->pdata[i]);
    return move.taken;
}
