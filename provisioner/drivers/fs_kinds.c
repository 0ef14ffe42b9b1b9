#include "provisioner/drivers/fs_kinds.h"

#include "lib/base/text.h"

#include <string.h>

#define MIB (UINT64_C(1) << 20)
#define XFS_PROFILES "options=/usr/share/xfsprogs/mkfs/"

const FsKind fs_kinds[] = {
    { "ext2", FS_EXT },
    { "ext3", FS_EXT },
    { "ext4", FS_EXT },
    { "xfs", FS_XFS, 300 * MIB },
    { "btrfs", FS_BTRFS, 128 * MIB },
    { NULL },
};

typedef struct {
    const char *name;
    char letter; /* that means the same, or 0 */
    bool takes_value;
} LongOption;

/* What is not listed is refused, such as the options that read or write a file, and those for a dry run of
 * mkfs. */
typedef struct {
    const char *program;
    const char *letters; /* as for getopt() */
    const LongOption *long_options;
} Grammar;

static const LongOption btrfs_make[] = {
    { "data", 'd' },
    { "metadata", 'm' },
    { "mixed", 'M' },
    { "nodesize", 'n' },
    { "sectorsize", 's' },
    { "features", 'O' },
    { "label", 'L' },
    { "uuid", 'U' },
    { "runtime-features", 'R' },
    { "force", 'f' },
    { "byte-count", 'b' },
    { "nodiscard", 'K' },
    { "quiet", 'q' },
    { "verbose", 'v' },
    { "checksum", 0, true },
    { "csum", 0, true },
    { NULL },
};
static const LongOption btrfs_check[] = {
    { "readonly" }, { "check-data-csum" }, { "mode", 0, true }, { "progress", 'p' }, { NULL },
};

static const Grammar grammars[][2] = {
    [FS_EXT] = { { "mke2fs", "b:cC:De:E:Fg:G:i:I:jJ:KL:m:M:N:o:O:qr:t:T:U:v" },
                 { "e2fsck", "acdDE:fFknptvy" } },
    [FS_XFS] = { { "mkfs.xfs", "b:c:d:fi:Kl:L:m:n:qr:s:" }, { "xfs_repair", "eLm:no:Pt:v" } },
    [FS_BTRFS] = { { "mkfs.btrfs", "b:d:fKL:m:Mn:O:qR:s:U:v", btrfs_make },
                   { "btrfs check", "p", btrfs_check } },
};

const FsKind *fs_kind_find(const char *name)
{
    g_autofree char *bare = g_strstrip(g_strdup(name ?: ""));

    for (const FsKind *kind = fs_kinds; kind->name; kind++)
        if (g_ascii_strcasecmp(kind->name, bare) == 0)
            return kind;
    return NULL;
}

bool fs_is_family(const char *name, FsFamily family)
{
    const FsKind *kind = fs_kind_find(name);

    return kind && kind->family == family;
}

/* Whether a value names a device or file, or moves the filesystem to where the next mount would find none. */
static bool leads_elsewhere(const char *flag, const char *value)
{
    static const char *const keys[] = { "device", "logdev", "rtdev",       "name",
                                        "file",   "offset", "journal_dev", "problem_log" };

    /* A label, and the directory of the last mount, are only text. */
    if (text_equal(flag, "-L") || text_equal(flag, "-M"))
        return false;
    if (text_equal(flag, "-c"))
        return !g_str_has_prefix(value, XFS_PROFILES) || strpbrk(value + strlen(XFS_PROFILES), "/,");
    g_auto(GStrv) items = g_strsplit_set(value, ", \t\n\r\v\f", -1);

    for (char **item = items; *item; item++) {
        g_autofree char *key = g_strndup(*item + (**item == '+'), strcspn(*item + (**item == '+'), "="));

        if (text_lookup(keys, G_N_ELEMENTS(keys), key, NULL) >= 0)
            return true;
    }
    return strchr(value, '/') != NULL;
}

typedef struct {
    const Grammar *grammar;
    const char *const *next;
    GPtrArray *argv;
} OptionParser;

/* `attached` is the value if it was in the option's own word. */
static int add_value(OptionParser *parser, const char *attached, GError **error)
{
    const char *flag = parser->argv->pdata[parser->argv->len - 1];
    const char *value = attached ? attached + strspn(attached, " ") : *parser->next;

    if (!value)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "the option %s of %s has no value", flag,
                         parser->grammar->program);
    parser->next += !attached;
    /* guard: csi-options-one-device */
    if (leads_elsewhere(flag, value))
        return grpc_fail(error, GRPC_INVALID_ARGUMENT,
                         "the option %s of %s must not name a device, a file or an offset", flag,
                         parser->grammar->program);
    g_ptr_array_add(parser->argv, g_strdup(value));
    return 0;
}

/* Returns whether the option takes a value. */
static int add_letter(OptionParser *parser, char letter, GError **error)
{
    const char *known = g_ascii_isalpha(letter) ? strchr(parser->grammar->letters, letter) : NULL;

    if (!known)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "the option -%c of %s is not allowed",
                         g_ascii_isgraph(letter) ? letter : '?', parser->grammar->program);
    g_ptr_array_add(parser->argv, g_strdup_printf("-%c", letter));
    return known[1] == ':';
}

static int parse_letters(OptionParser *parser, const char *letters, GError **error)
{
    for (; *letters; letters++) {
        int takes_value = add_letter(parser, *letters, error);

        if (takes_value != 0)
            return takes_value < 0 ? -1 : add_value(parser, letters[1] ? letters + 1 : NULL, error);
    }
    return 0;
}

static int parse_long(OptionParser *parser, const char *word, GError **error)
{
    g_autofree char *name = g_strndup(word, strspn(word, G_CSET_a_2_z "-"));
    const char *rest = word + strlen(name);
    const LongOption *option = parser->grammar->long_options;

    while (option && option->name && !text_equal(option->name, name))
        option++;
    if (!option || !option->name)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "the option --%.40s of %s is not allowed", name,
                         parser->grammar->program);
    bool takes_value = option->letter ? add_letter(parser, option->letter, NULL) == 1 : option->takes_value;

    if (!option->letter)
        g_ptr_array_add(parser->argv, g_strconcat("--", name, NULL));
    if (*rest && (!takes_value || !strchr("= ", *rest)))
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "the option --%s of %s has text after it", name,
                         parser->grammar->program);
    return takes_value ? add_value(parser, *rest ? rest + 1 : NULL, error) : 0;
}

int fs_options_parse(const FsKind *kind, FsProgram program, const char *const *words, GPtrArray *argv,
                     GError **error)
{
    OptionParser parser = { &grammars[kind->family][program], words, argv };

    while (parser.next && *parser.next) {
        const char *word = *parser.next++;

        if (word[0] != '-' || !word[1])
            return grpc_fail(error, GRPC_INVALID_ARGUMENT,
                             "word %td of the options of %s is no option, and would be taken for a device",
                             parser.next - words, parser.grammar->program);
        if ((word[1] == '-' ? parse_long(&parser, word + 2, error)
                            : parse_letters(&parser, word + 1, error)) < 0)
            return -1;
    }
    return 0;
}
