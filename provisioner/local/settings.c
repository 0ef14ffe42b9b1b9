#include "provisioner/local/settings.h"

#include <string.h>

static void device_selector_free(void *data)
{
    DeviceSelector *selector = data;

    g_strfreev(selector->paths);
    g_strfreev(selector->models);
    g_strfreev(selector->vendors);
    g_strfreev(selector->serials);
    g_strfreev(selector->transports);
    g_hash_table_unref(selector->properties);
    g_ptr_array_unref(selector->exclusions);
    g_free(selector);
}

DeviceSelector *device_selector_add(GPtrArray *selectors)
{
    DeviceSelector *selector = g_new0(DeviceSelector, 1);

    selector->properties = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_strfreev);
    selector->exclusions = g_ptr_array_new_with_free_func(device_selector_free);
    g_ptr_array_add(selectors, selector);
    return selector;
}

static void volume_class_free(void *data)
{
    VolumeClass *class = data;

    g_free(class->name);
    g_free(class->host_dir);
    g_free(class->mount_dir);
    g_free(class->fs_type);
    g_free(class->access_mode);
    g_free(class->name_pattern);
    json_object_put(class->selector_terms);
    g_strfreev(class->wipe.command);
    g_free(class->cleaner_label);
    g_ptr_array_unref(class->device_selectors);
    g_free(class);
}

VolumeClass *settings_add_class(Settings *settings, const char *name)
{
    VolumeClass *class = g_new0(VolumeClass, 1);

    class->name = g_strdup(name);
    class->device_selectors = g_ptr_array_new_with_free_func(device_selector_free);
    g_ptr_array_add(settings->classes, class);
    return class;
}

static void pool_config_free(void *data)
{
    PoolConfig *pool = data;

    g_free(pool->name);
    g_free(pool->volume_group);
    g_ptr_array_unref(pool->device_selectors);
    g_free(pool);
}

PoolConfig *settings_add_pool(Settings *settings, const char *name)
{
    PoolConfig *pool = g_new(PoolConfig, 1);

    *pool = (PoolConfig){ g_strdup(name), NULL, g_ptr_array_new_with_free_func(device_selector_free),
                          .overcommit = 1 };
    g_ptr_array_add(settings->pools, pool);
    return pool;
}

Settings *settings_new(void)
{
    Settings *settings = g_atomic_rc_box_new0(Settings);

    settings->classes = g_ptr_array_new_with_free_func(volume_class_free);
    settings->node_labels = g_new0(char *, 1);
    settings->labels = json_object_new_object();
    settings->max_concurrent_wipes = 1;
    settings->lun_lists = g_ptr_array_new();
    settings->csi_drivers = g_ptr_array_new();
    settings->pools = g_ptr_array_new_with_free_func(pool_config_free);
    return settings;
}

static void settings_clear(void *data)
{
    Settings *settings = data;

    g_ptr_array_unref(settings->classes);
    g_strfreev(settings->node_labels);
    json_object_put(settings->labels);
    json_object_put(settings->job_tolerations);
    g_free(settings->taint_key);
    g_ptr_array_unref(settings->lun_lists);
    g_ptr_array_unref(settings->csi_drivers);
    g_ptr_array_unref(settings->pools);
    g_free(settings->kubelet_dir);
}

Settings *settings_ref(Settings *settings)
{
    return g_atomic_rc_box_acquire(settings);
}

void settings_unref(Settings *settings)
{
    if (settings)
        g_atomic_rc_box_release_full(settings, settings_clear);
}

const VolumeClass *settings_class(const Settings *settings, const char *name)
{
    for (guint i = 0; name && i < settings->classes->len; i++) {
        const VolumeClass *class = settings->classes->pdata[i];

        if (strcmp(class->name, name) == 0)
            return class;
    }
    return NULL;
}

const PoolConfig *settings_pool(const Settings *settings, const char *name)
{
    for (guint i = 0; name && i < settings->pools->len; i++) {
        const PoolConfig *pool = settings->pools->pdata[i];

        if (strcmp(pool->name, name) == 0)
            return pool;
    }
    return NULL;
}

char *volume_class_entry_of(const VolumeClass *class, const char *path)
{
    size_t length = strlen(class->host_dir);

    if (!g_str_has_prefix(path, class->host_dir) || path[length] != '/')
        return NULL;
    return g_strndup(path, length + 1 + strcspn(path + length + 1, "/"));
}

const char *volume_mode_name(VolumeMode mode)
{
    return mode == VOLUME_BLOCK ? "Block" : "Filesystem";
}

const char *orphan_policy_name(OrphanPolicy policy)
{
    static const char *const names[] = { "hold", "wipe", "publish" };

    return names[policy];
}

/* fnmatch() would take other entries than the provisioner that we replace: it reads [!a] as a negation,
 * knows [:digit:], forgives a lone [ and follows the locale. So Go's rules are spelled out here. */

/* A byte that is not UTF-8 counts as one character. */
static gunichar take_character(const char **text)
{
    gunichar c = g_utf8_get_char_validated(*text, -1);
    bool valid = g_unichar_validate(c);

    *text = valid ? g_utf8_next_char(*text) : *text + 1;
    return valid ? c : 0xfffd;
}

static bool take_range_end(const char **pattern, gunichar *ret_end)
{
    if (**pattern == '-' || **pattern == ']')
        return false;
    *pattern += **pattern == '\\';
    if (!**pattern)
        return false;
    *ret_end = take_character(pattern);
    return true;
}

/* Steps over the inside of [...] and its ]. Returns whether it has `c`, or -1 if it is malformed. */
static int take_set(const char **pattern, gunichar c)
{
    bool negated = **pattern == '^';
    bool found = false;

    *pattern += negated;
    do {
        gunichar low, high;

        if (!take_range_end(pattern, &low))
            return -1;
        high = low;
        if (**pattern == '-') {
            ++*pattern;
            if (!take_range_end(pattern, &high))
                return -1;
        }
        found |= low <= c && c <= high;
    } while (**pattern != ']');
    ++*pattern;
    return found != negated;
}

/* The same for any part of a pattern that stands for one character. */
static int take_term(const char **pattern, gunichar c)
{
    char first = **pattern;

    *pattern += first == '?' || first == '[' || first == '\\';
    if (first == '?')
        return 1;
    if (first == '[')
        return take_set(pattern, c);
    return **pattern ? take_character(pattern) == c : -1;
}

static bool glob_matches(const char *pattern, const char *name)
{
    /* Only the latest star ever needs to take more, so there is no search to blow up. */
    const char *after_star = NULL, *star_end = NULL;

    while (*name) {
        if (*pattern == '*') {
            after_star = ++pattern;
            star_end = name;
        } else if (!*pattern || take_term(&pattern, take_character(&name)) != 1) {
            if (!after_star)
                return false;
            (void)take_character(&star_end);
            pattern = after_star;
            name = star_end;
        }
    }
    return pattern[strspn(pattern, "*")] == '\0';
}

bool name_pattern_valid(const char *patterns)
{
    g_auto(GStrv) globs = g_strsplit(patterns, ",", -1);

    for (char **glob = globs; *glob; glob++)
        for (const char *rest = *glob; *rest;)
            if (take_term(&rest, 0) < 0)
                return false;
    return true;
}

bool volume_class_matches(const VolumeClass *class, const char *entry)
{
    g_auto(GStrv) globs = g_strsplit(class->name_pattern, ",", -1);

    for (char **glob = globs; *glob; glob++)
        if (glob_matches(*glob, entry))
            return true;
    return false;
}
