#include "provisioner/local/state_dirs.h"

#include "lib/base/knock.h"
#include "lib/base/log.h"
#include "lib/base/record_dir.h"
#include "lib/base/text.h"

#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>
#include <unistd.h>

#define POOLS_DIR "pools"
#define MAX_FILE_BYTES (16 << 20)

/* For how long what is written to a directory stays, from worst to best. */
typedef enum {
    LIFE_UNKNOWN,
    LIFE_NONE,
    LIFE_CONTAINER,
    LIFE_BOOT,
    LIFE_LASTING,
} Lifetime;

static bool may_make_home, home_is_flawed;

static Lifetime lifetime_of(const char *dir)
{
    g_autofree char *place = g_canonicalize_filename(dir, NULL);
    struct statfs fs;
    struct stat st, root;

    while (statfs(place, &fs) < 0) {
        if (errno != ENOENT || text_equal(place, "/"))
            return LIFE_UNKNOWN;
        g_autofree char *missing = place;

        place = g_path_get_dirname(missing);
    }
    if (fs.f_flags & ST_RDONLY)
        return LIFE_NONE;
    /* /dev is one of these two. */
    if (fs.f_type == TMPFS_MAGIC || fs.f_type == RAMFS_MAGIC)
        return LIFE_BOOT;
    if (fs.f_type == OVERLAYFS_SUPER_MAGIC && stat(place, &st) == 0 && stat("/", &root) == 0 &&
        st.st_dev == root.st_dev)
        return LIFE_CONTAINER;
    return LIFE_LASTING;
}

const char *state_dir_flaw(const char *dir)
{
    static const char *const flaws[] = {
        [LIFE_UNKNOWN] = "cannot be inspected",
        [LIFE_NONE] = "is read-only",
        [LIFE_CONTAINER] = "is on the container's own filesystem",
        [LIFE_BOOT] = "is on a filesystem in memory",
        [LIFE_LASTING] = NULL,
    };

    return flaws[lifetime_of(dir)];
}

void state_home_take(void)
{
    const char *home = text_from_env(STATE_HOME_VARIABLE);
    const char *flaw = home && knock(home, KNOCK_READ, KNOCK_BRIEF_MS) ? state_dir_flaw(home) : NULL;

    if (flaw)
        log_warning("%s (" STATE_HOME_VARIABLE
                    ") %s, so records that last longer elsewhere are not moved there",
                    home, flaw);
    may_make_home = home != NULL;
    home_is_flawed = flaw != NULL;
}

const char *state_home(void)
{
    return text_from_env(STATE_HOME_VARIABLE) ?: STATE_HOME;
}

/* As in "mnt-disks-5d6e2a1f": legible, short enough, and different for /mnt/a-b and /mnt/a/b. */
static char *dir_in_home(const char *home, const char *host_dir)
{
    g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, host_dir, -1);
    g_autofree char *name = g_strdup_printf("%.100s-%.8s", host_dir + 1, hash);

    return g_canonicalize_filename(g_strcanon(name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_", '-'), home);
}

static bool is_to_be_used(const char *dir, const VolumeClass *class)
{
    g_autofree char *mark = g_build_filename(dir, STATE_MOVED_NAME, NULL);
    g_autofree char *inside = state_dir_inside(class);

    if (access(mark, F_OK) == 0)
        return true;
    Lifetime life = may_make_home ? lifetime_of(dir) : LIFE_NONE;

    /* guard: home-lasts */
    if (life > LIFE_NONE && life < LIFE_LASTING && life < lifetime_of(inside))
        return false;
    return life > LIFE_NONE;
}

typedef struct {
    char *dir;  /* in the state home */
    bool used;  /* it is the class's */
    bool final; /* an answer that changed would split a class's state in two */
} HomeChoice;

static GMutex choices_mutex; /* never held over a look at a disk */
static GHashTable *choices;  /* hostDir -> HomeChoice */

/* Stores `news` unless there is a final choice, and returns what counts. `dir` is NULL if nothing does yet.
 */
static HomeChoice choice_for(const VolumeClass *class, const HomeChoice *news)
{
    g_autoptr(GMutexLocker) held = g_mutex_locker_new(&choices_mutex);

    choices = choices ?: g_hash_table_new(g_str_hash, g_str_equal);
    HomeChoice *choice = g_hash_table_lookup(choices, class->host_dir);

    if (!choice && news) {
        choice = g_new(HomeChoice, 1);
        *choice = (HomeChoice){ g_strdup(news->dir) };
        g_hash_table_insert(choices, g_strdup(class->host_dir), choice);
    }
    if (news && !choice->final)
        *choice = (HomeChoice){ choice->dir, news->used, news->final };
    return choice ? *choice : (HomeChoice){ 0 };
}

static char *choose_dir(const VolumeClass *class, bool patient)
{
    /* A process that has the discovery directory at another path than the host does not see the host's. */
    if (!text_from_env(STATE_HOME_VARIABLE) && !text_equal(class->host_dir, class->mount_dir))
        return state_dir_inside(class);
    HomeChoice choice = choice_for(class, NULL);

    if (!choice.dir || (patient && !choice.final)) {
        g_autofree char *home = g_canonicalize_filename(state_home(), NULL);
        g_autofree char *dir = dir_in_home(home, class->host_dir);
        bool answers = patient || (knock(dir, KNOCK_READ, KNOCK_BRIEF_MS) &&
                                   (!home_is_flawed || knock(class->mount_dir, KNOCK_READ, KNOCK_BRIEF_MS)));

        choice = choice_for(class, &(HomeChoice){ dir, !answers || is_to_be_used(dir, class), answers });
    }
    return choice.used ? g_strdup(choice.dir) : state_dir_inside(class);
}

char *state_dir_inside(const VolumeClass *class)
{
    return g_build_filename(class->mount_dir, STATE_DIR_NAME, NULL);
}

char *state_dir_of(const VolumeClass *class, const char *chosen)
{
    return chosen ? g_strdup(chosen) : choose_dir(class, false);
}

char *state_dir_await(const VolumeClass *class)
{
    return choose_dir(class, true);
}

/* Takes over `dir`. */
static void add_once(GPtrArray *dirs, char *dir)
{
    if (g_ptr_array_find_with_equal_func(dirs, dir, g_str_equal, NULL))
        g_free(dir);
    else
        g_ptr_array_add(dirs, dir);
}

static char **list_dirs(const Settings *settings, const char *chosen, bool inside_too)
{
    GPtrArray *dirs = g_ptr_array_new();

    if (chosen)
        g_ptr_array_add(dirs, g_strdup(chosen));
    for (guint i = 0; !chosen && i < settings->classes->len; i++)
        add_once(dirs, state_dir_of(settings->classes->pdata[i], NULL));
    for (guint i = 0; !chosen && inside_too && i < settings->classes->len; i++)
        add_once(dirs, state_dir_inside(settings->classes->pdata[i]));
    if (dirs->len == 0 && settings->csi_drivers->len > 0)
        g_ptr_array_add(dirs, g_build_filename(settings->kubelet_dir, STATE_DIR_NAME, NULL));
    g_ptr_array_add(dirs, NULL);
    return (char **)g_ptr_array_free(dirs, FALSE);
}

char **state_dirs(const Settings *settings, const char *chosen)
{
    return list_dirs(settings, chosen, false);
}

char **state_dirs_with_sockets(const Settings *settings, const char *chosen)
{
    return list_dirs(settings, chosen, true);
}

char *state_dir_of_pools(const Settings *settings, const char *chosen)
{
    if (chosen)
        return g_strdup(chosen);
    return may_make_home ? g_build_filename(state_home(), POOLS_DIR, NULL)
                         : g_build_filename(settings->kubelet_dir, STATE_DIR_NAME, NULL);
}

char **state_dirs_with_receipts(const Settings *settings, const char *chosen)
{
    g_auto(GStrv) usual = state_dirs(settings, chosen);
    GPtrArray *dirs = g_ptr_array_new();

    for (char **dir = usual; *dir; dir++)
        add_once(dirs, g_strdup(*dir));
    if (!chosen && settings->pools->len > 0) {
        add_once(dirs, g_build_filename(state_home(), POOLS_DIR, NULL));
        add_once(dirs, g_build_filename(settings->kubelet_dir, STATE_DIR_NAME, NULL));
    }
    g_ptr_array_add(dirs, NULL);
    return (char **)g_ptr_array_free(dirs, FALSE);
}

static void add_existing(GPtrArray *dirs, const char *parent, const char *name)
{
    g_autofree char *dir = g_build_filename(parent, name, NULL);

    if (g_file_test(dir, G_FILE_TEST_IS_DIR))
        add_once(dirs, g_steal_pointer(&dir));
}

char **state_dirs_likely(const char *entry)
{
    GPtrArray *dirs = g_ptr_array_new();
    const char *home = state_home();
    g_autoptr(GDir) listing = g_dir_open(home, 0, NULL);
    g_autofree char *beside = g_path_get_dirname(entry);

    for (const char *name; listing && (name = g_dir_read_name(listing));)
        add_existing(dirs, home, name);
    add_existing(dirs, beside, STATE_DIR_NAME);
    add_existing(dirs, "/mnt/disks", STATE_DIR_NAME);
    g_ptr_array_add(dirs, NULL);
    return (char **)g_ptr_array_free(dirs, FALSE);
}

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
    g_autofree char *hash = g_compute_hmac_for_data(G_CHECKSUM_SHA256, (const guchar *)name, strlen(name),
                                                    (const guchar *)text->str, text->len);

    /* guard: moved-once */
    if (strstr(move->hashes->str, hash))
        return 0;
    g_string_append_printf(move->hashes, "%s\n", hash);
    /* guard: moved-if-newer */
    if (!kind->is_history && is_older(original, copy))
        return 0;
    (void)knock(move->to, KNOCK_WRITE, KNOCK_FOREVER);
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

    if (!g_file_test(move->to, G_FILE_TEST_IS_DIR) && knock(home, KNOCK_WRITE, KNOCK_FOREVER) &&
        g_mkdir_with_parents(move->to, 0700) < 0)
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
    g_autofree char *spares = g_build_filename(from, SPARES_DIR, NULL);
    g_auto(GStrv) names = record_dir_list(spares, "", NULL);
    bool thawed = false;

    for (char **name = names; name && *name; name++)
        g_ptr_array_add(originals, g_build_filename(spares, *name, NULL));
    g_ptr_array_add(originals, g_steal_pointer(&spares));
    /* With nothing left to move, a discovery directory that is frozen keeps nothing waiting. */
    for (guint i = 0; i < originals->len; i++) {
        struct stat st;

        if (lstat(originals->pdata[i], &st) < 0)
            continue;
        thawed = thawed || knock(from, KNOCK_WRITE, KNOCK_FOREVER);
        (void)remove(originals->pdata[i]);
    }
    return move.taken;
}
