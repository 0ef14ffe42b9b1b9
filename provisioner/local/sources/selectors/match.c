#include "provisioner/local/sources/selectors/match.h"

#include "lib/base/text.h"

#include <fnmatch.h>
#include <string.h>

/* The answer of one selector so far, and the first condition that lowered it that far. */
typedef struct {
    Match match;
    char *why;
} Answer;

G_GNUC_PRINTF(3, 4) static void lower(Answer *answer, Match match, const char *format, ...)
{
    va_list arguments;

    if (match >= answer->match)
        return;
    answer->match = match;
    g_free(answer->why);
    va_start(arguments, format);
    answer->why = g_strdup_vprintf(format, arguments);
    va_end(arguments);
}

static bool any_glob(char *const *globs, const char *text, int flags)
{
    for (; text && *globs; globs++) {
        if (fnmatch(*globs, text, flags) == 0)
            return true;
    }
    return false;
}

static void check_text(Answer *answer, const char *key, char *const *globs, const char *text)
{
    if (!globs || any_glob(globs, text, FNM_CASEFOLD))
        return;
    if (text)
        lower(answer, MATCH_NO, "its %s is \"%s\"", key, text);
    else
        lower(answer, MATCH_NO, "it has no %s", key);
}

/* Whether the glob could match some text that begins with `start`, going by its literal beginning. */
static bool any_could_follow(char *const *globs, const char *start)
{
    for (; *globs; globs++) {
        if (g_ascii_strncasecmp(*globs, start, MIN(strcspn(*globs, "*?[\\"), strlen(start))) == 0)
            return true;
    }
    return false;
}

static void check_model(Answer *answer, char *const *globs, const Disk *disk)
{
    if (globs && disk->model_cut && !any_glob(globs, disk->model, FNM_CASEFOLD) &&
        any_could_follow(globs, disk->model))
        lower(answer, MATCH_UNKNOWN, "the kernel shows only the start of its model, \"%s\"", disk->model);
    else
        check_text(answer, "model", globs, disk->model);
}

static void check_paths(Answer *answer, char *const *globs, const Disk *disk)
{
    if (!globs || any_glob(globs, disk->node, 0))
        return;
    for (guint i = 0; i < disk->links->len; i++) {
        if (any_glob(globs, disk->links->pdata[i], 0))
            return;
    }
    if (!disk_links_ready(disk) && any_could_follow(globs, "/dev/disk/"))
        lower(answer, MATCH_UNKNOWN, "udev has not made its links in /dev/disk");
    else
        lower(answer, MATCH_NO, "none of its paths matches");
}

static void check_property(Answer *answer, const char *key, char *const *globs, const Disk *disk)
{
    if (disk->udev == UDEV_ABSENT) {
        lower(answer, MATCH_UNKNOWN, "%s cannot be read without udev's database in /run/udev", key);
        return;
    }
    if (disk->udev == UDEV_PENDING) {
        lower(answer, MATCH_UNKNOWN, "%s cannot be read until udev has finished with the disk", key);
        return;
    }
    const char *value = g_environ_getenv(disk->properties, key);

    if (!value)
        lower(answer, MATCH_NO, "it has no udev property %s", key);
    else if (!any_glob(globs, value, 0))
        lower(answer, MATCH_NO, "its %s is \"%s\"", key, value);
}

static void check_conditions(Answer *answer, const DeviceSelector *selector, const Disk *disk)
{
    GHashTableIter iter;
    void *key;
    void *globs;

    check_paths(answer, selector->paths, disk);
    check_model(answer, selector->models, disk);
    check_text(answer, "vendor", selector->vendors, disk->vendor);
    check_text(answer, "serial", selector->serials, disk->serial);
    check_text(answer, "transport", selector->transports, disk->transport);
    if (selector->has_rotational && selector->rotational != disk->rotational)
        lower(answer, MATCH_NO, "it is %srotational", disk->rotational ? "" : "not ");
    if (disk->size < selector->min_size)
        lower(answer, MATCH_NO, "it is smaller than minSize");
    if (selector->max_size > 0 && disk->size > selector->max_size)
        lower(answer, MATCH_NO, "it is larger than maxSize");
    g_hash_table_iter_init(&iter, selector->properties);
    while (g_hash_table_iter_next(&iter, &key, &globs))
        check_property(answer, key, globs, disk);
}

Match match_selectors(const GPtrArray *selectors, const Disk *disk, char **ret_why)
{
    g_autofree char *why = NULL;
    Match best = MATCH_NO;

    for (guint i = 0; i < selectors->len; i++) {
        const DeviceSelector *selector = selectors->pdata[i];
        Answer answer = { MATCH_YES };
        g_autofree char *doubt = NULL;
        Match excluded = match_selectors(selector->exclusions, disk, &doubt);

        check_conditions(&answer, selector, disk);
        if (excluded == MATCH_YES)
            lower(&answer, MATCH_NO, "it is excluded");
        if (excluded == MATCH_UNKNOWN)
            lower(&answer, MATCH_UNKNOWN, "it counts as excluded because %s", doubt);
        if (answer.match == MATCH_YES)
            return MATCH_YES;
        if (!why || answer.match > best) {
            best = answer.match;
            text_set(&why, answer.why);
        }
        g_free(answer.why);
    }
    *ret_why = g_steal_pointer(&why);
    return best;
}
