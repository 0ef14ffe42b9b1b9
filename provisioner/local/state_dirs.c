#include "provisioner/local/state_dirs.h"

#include "lib/base/log.h"
#include "lib/base/text.h"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>
#include <unistd.h>

/* For how long what is written to a directory stays, from worst to best. */
typedef enum {
    LIFE_UNKNOWN,
    LIFE_NONE,
    LIFE_CONTAINER,
    LIFE_BOOT,
    LIFE_LASTING,
} Lifetime;

static bool may_make_home;

static bool is_on_own_root(const char *path)
{
    struct stat st, root;

    return stat(path, &st) == 0 && stat("/", &root) == 0 && st.st_dev == root.st_dev;
}

static Lifetime lifetime_of(const char *dir)
{
    g_autofree char *place = g_canonicalize_filename(dir, NULL);
    struct statfs fs;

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
    if (fs.f_type == OVERLAYFS_SUPER_MAGIC && is_on_own_root(place))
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

static const char *given_home(void)
{
    const char *home = g_getenv(STATE_HOME_VARIABLE);

    return home && *home ? home : NULL;
}

void state_home_take(void)
{
    const char *flaw = given_home() ? state_dir_flaw(given_home()) : NULL;

    if (flaw)
        log_warning("%s (" STATE_HOME_VARIABLE
                    ") %s, so records that last longer elsewhere are not moved there",
                    given_home(), flaw);
    may_make_home = given_home() != NULL;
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

/* Asked in every pass, and an answer that changed would split a class's state in two. */
static bool is_used(const char *dir, const VolumeClass *class)
{
    static GMutex mutex;
    static GHashTable *answers;
    g_autoptr(GMutexLocker) held = g_mutex_locker_new(&mutex);
    void *answer;

    answers = answers ?: g_hash_table_new(g_str_hash, g_str_equal);
    if (!g_hash_table_lookup_extended(answers, dir, NULL, &answer)) {
        answer = is_to_be_used(dir, class) ? answers : NULL;
        g_hash_table_insert(answers, g_strdup(dir), answer);
    }
    return answer != NULL;
}

char *state_dir_inside(const VolumeClass *class)
{
    return g_build_filename(class->mount_dir, STATE_DIR_NAME, NULL);
}

char *state_dir_of(const VolumeClass *class, const char *chosen)
{
    if (chosen)
        return g_strdup(chosen);
    /* A process that has the discovery directory at another path than the host does not see the host's. */
    const char *usual = text_equal(class->host_dir, class->mount_dir) ? STATE_HOME : NULL;
    g_autofree char *home = given_home() ? g_canonicalize_filename(given_home(), NULL) : g_strdup(usual);
    g_autofree char *dir = home ? dir_in_home(home, class->host_dir) : NULL;

    return dir && is_used(dir, class) ? g_steal_pointer(&dir) : state_dir_inside(class);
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

static void add_existing(GPtrArray *dirs, const char *parent, const char *name)
{
    g_autofree char *dir = g_build_filename(parent, name, NULL);

    if (g_file_test(dir, G_FILE_TEST_IS_DIR))
        add_once(dirs, g_steal_pointer(&dir));
}

char **state_dirs_likely(const char *entry)
{
    GPtrArray *dirs = g_ptr_array_new();
    const char *home = given_home() ?: STATE_HOME;
    g_autoptr(GDir) listing = g_dir_open(home, 0, NULL);
    g_autofree char *beside = g_path_get_dirname(entry);

    for (const char *name; listing && (name = g_dir_read_name(listing));)
        add_existing(dirs, home, name);
    add_existing(dirs, beside, STATE_DIR_NAME);
    add_existing(dirs, "/mnt/disks", STATE_DIR_NAME);
    g_ptr_array_add(dirs, NULL);
    return (char **)g_ptr_array_free(dirs, FALSE);
}
