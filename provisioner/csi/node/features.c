#include "provisioner/csi/node/features.h"

#include "lib/base/text.h"

#include <string.h>

/* The first with timestamps past 2038 in xfs. No later feature is worth a volume that cannot move. */
#define NEWEST_KERNEL VERSION_OF(5, 10)

typedef struct {
    const char *type, *flag, *name;
    unsigned kernel; /* the first that is trusted with it */
    unsigned mkfs;   /* the first that knows the name */
} Feature;

static const Feature features[] = {
    { "xfs", "-m", "reflink", VERSION_OF(4, 16), VERSION_OF(4, 9) },
    { "xfs", "-m", "bigtime", VERSION_OF(5, 10), VERSION_OF(5, 10) },
    { "xfs", "-m", "inobtcount", VERSION_OF(5, 10), VERSION_OF(5, 10) },
    { "xfs", "-i", "nrext64", VERSION_OF(5, 19), VERSION_OF(5, 19) },
    { "xfs", "-m", "rmapbt", VERSION_OF(6, 5), VERSION_OF(4, 8) },
    { "xfs", "-i", "exchange", VERSION_OF(6, 10), VERSION_OF(6, 10) },
    { "xfs", "-n", "parent", VERSION_OF(6, 10), VERSION_OF(6, 10) },
    { "xfs", "-m", "metadir", VERSION_OF(6, 13), VERSION_OF(6, 13) },
    { "ext4", "-O", "metadata_csum_seed", VERSION_OF(4, 4), VERSION_OF(1, 43) },
    /* An older kernel mounts this only if it was cleanly unmounted, which a failed node's volume is not. */
    { "ext4", "-O", "orphan_file", VERSION_OF(5, 15), VERSION_OF(1, 47) },
    { "btrfs", "-O", "block-group-tree", VERSION_OF(6, 1), VERSION_OF(6, 3) },
};

unsigned features_parse_version(const char *text)
{
    while (*(text += strcspn(text, G_CSET_DIGITS))) {
        char *end = NULL;
        guint64 major = g_ascii_strtoull(text, &end, 10);
        guint64 minor = *end == '.' && g_ascii_isdigit(end[1]) ? g_ascii_strtoull(end + 1, NULL, 10) : 1000;

        if (major < 1000 && minor < 1000)
            return VERSION_OF((unsigned)major, (unsigned)minor);
        text = end;
    }
    return 0;
}

static char *switched_off(const Feature *feature)
{
    return text_equal(feature->type, "xfs") ? g_strconcat(feature->name, "=0", NULL)
                                            : g_strconcat("^", feature->name, NULL);
}

typedef enum {
    MENTION_NONE,
    MENTION_OFF,
    MENTION_ON,
} Mention;

/* What the arguments say of the feature, in "-m a=0,b=1" or "-ma=0". `drop` takes out what turns it off. */
static Mention find_mention(GPtrArray *argv, const Feature *feature, bool drop)
{
    g_autofree char *off = switched_off(feature);
    g_autofree char *on = g_strconcat(feature->name, "=1", NULL);
    Mention found = MENTION_NONE;

    for (guint i = argv->len; i-- > 1;) {
        bool apart = text_equal(argv->pdata[i - 1], feature->flag);

        if (!apart && !g_str_has_prefix(argv->pdata[i], feature->flag))
            continue;
        const char *lead = apart ? "" : feature->flag;
        g_auto(GStrv) items = g_strsplit((char *)argv->pdata[i] + strlen(lead), ",", -1);
        g_autoptr(GString) rest = g_string_new(NULL);

        if (g_strv_contains((const char *const *)items, on) ||
            g_strv_contains((const char *const *)items, feature->name))
            found = MENTION_ON;
        if (!g_strv_contains((const char *const *)items, off))
            continue;
        found = MAX(found, MENTION_OFF);
        for (char **item = items; *item; item++)
            if (!text_equal(*item, off))
                g_string_append_printf(rest, "%s%s", rest->len ? "," : lead, *item);
        if (drop && rest->len > 0) {
            (void)text_set((char **)&argv->pdata[i], rest->str);
        } else if (drop) {
            i -= apart;
            g_ptr_array_remove_range(argv, i, 1 + apart);
        }
    }
    return found;
}

void features_restrict(GPtrArray *argv, const char *type, unsigned kernel, unsigned mkfs)
{
    /* mkfs.xfs refuses an option that its configuration file has too. */
    if (mkfs == 0 || (text_equal(type, "xfs") &&
                      g_ptr_array_find_with_equal_func(argv, "-c", (GEqualFunc)g_str_has_prefix, NULL)))
        return;
    kernel = MIN(kernel, NEWEST_KERNEL);
    for (const Feature *feature = features; feature < features + G_N_ELEMENTS(features); feature++)
        if (text_equal(feature->type, type) &&
            find_mention(argv, feature, mkfs < feature->mkfs) == MENTION_ON)
            kernel = MAX(kernel, feature->kernel);
    for (const Feature *feature = features; feature < features + G_N_ELEMENTS(features); feature++) {
        if (!text_equal(feature->type, type) || kernel >= feature->kernel || mkfs < feature->mkfs ||
            find_mention(argv, feature, false) != MENTION_NONE)
            continue;
        g_ptr_array_add(argv, g_strdup(feature->flag));
        g_ptr_array_add(argv, switched_off(feature));
    }
}
