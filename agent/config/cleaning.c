/* The keys that say how a device is wiped. */
#include "agent/config/keys.h"
#include "agent/config/values.h"
#include "lib/base/text.h"

#include <string.h>
#include <sys/stat.h>

typedef struct {
    const char *path;
    WipeMethod method;
    bool takes_passes;
} Script;

static const Script scripts[] = {
    { "/scripts/blkdiscard.sh", WIPE_DISCARD },
    { "/scripts/shred.sh", WIPE_SHRED, .takes_passes = true },
    { "/scripts/dd_zero.sh", WIPE_ZERO, .takes_passes = true },
    { "/scripts/quick_reset.sh", WIPE_QUICK },
};

/* A file at the path is the admin's own cleaner, and may well be stricter than ours. So is one that we
 * cannot look at. */
static const Script *built_in_script(const char *path)
{
    struct stat st;

    for (size_t i = 0; i < G_N_ELEMENTS(scripts); i++)
        if (text_equal(scripts[i].path, path))
            return lstat(path, &st) < 0 && (errno == ENOENT || errno == ENOTDIR) ? &scripts[i] : NULL;
    return NULL;
}

static void use_script(Reader *reader, const YamlNode *node, const Script *script, WipeSpec *spec)
{
    int64_t passes = wipe_default_passes(script->method);
    size_t words = 1 + script->takes_passes;

    if (script->takes_passes && node->count > 1 && *node->items[1].value->text)
        (void)value_integer(reader, node->items[1].value, 0, WIPE_MAX_PASSES, &passes);
    if (node->count > words)
        reader_warning(reader, node->items[words].value, "%s ignores \"%s\" and what follows it",
                       script->path, node->items[words].value->text);
    if (passes == 0 && script->method == WIPE_ZERO)
        reader_warning(reader, node->items[1].value, "0 passes would erase nothing; one pass is written");
    /* What is left of a shred without random passes is its pass of zeroes. */
    spec->method = passes == 0 ? WIPE_ZERO : script->method;
    spec->passes = MAX(passes, 1);
}

void read_cleaner_command(Reader *reader, const YamlNode *node, void *target)
{
    VolumeClass *class = target;
    g_auto(GStrv) argv = value_texts(reader, node, NULL);

    if (!argv)
        return;
    if (!argv[0] || !*argv[0]) {
        reader_error(reader, node, "names no program; remove the key to get the built-in wipe");
        return;
    }
    if (node->text && strchr(node->text, ' ')) {
        reader_error(reader, node,
                     "no shell splits this into words; write a list, as in [/scripts/shred.sh, 2]");
        return;
    }
    const Script *script = built_in_script(argv[0]);

    class->cleaner_label = g_strdup(argv[0]);
    if (script) {
        use_script(reader, node, script, &class->wipe);
        return;
    }
    g_autofree char *program = g_find_program_in_path(argv[0]);

    if (!program)
        reader_warning(reader, node,
                       "\"%s\" is not a program on this machine; wipes fail wherever it is missing", argv[0]);
    class->wipe.method = WIPE_COMMAND;
    class->wipe.command = g_steal_pointer(&argv);
}

void read_wipe_method(Reader *reader, const YamlNode *node, void *field)
{
    WipeSpec *spec = field;
    g_autofree char *word = value_word(reader, node);
    g_autoptr(GError) error = NULL;

    if (word && wipe_method_parse(word, &spec->method, &error) < 0)
        reader_error(reader, node, "%s", error->message);
    spec->passes = wipe_default_passes(spec->method);
}

void read_wipe_passes(Reader *reader, const YamlNode *node, void *field)
{
    int64_t passes;

    if (value_integer(reader, node, 1, WIPE_MAX_PASSES, &passes))
        *(unsigned *)field = passes;
}

void read_wipe_verify(Reader *reader, const YamlNode *node, void *field)
{
    g_autofree char *word = value_word(reader, node);
    g_autoptr(GError) error = NULL;

    if (word && wipe_verify_parse(word, field, &error) < 0)
        reader_error(reader, node, "%s", error->message);
}

void read_wipe_rate(Reader *reader, const YamlNode *node, void *field)
{
    (void)value_bytes(reader, node, "/s", field);
}

/* A Filesystem class can have devices and directories, and only the agent sees which. So it warns of each
 * directory, and this of the class's own keys whose names do not say that they are for devices. */
static void check_directories(Reader *reader, const YamlNode *map, VolumeClass *class)
{
    const WipeSpec *spec = &class->wipe;
    const YamlNode *method = mapping_find(map, "wipeMethod");
    const YamlNode *asking = spec->verify == WIPE_VERIFY_FULL ? mapping_find(map, "wipeVerify") : NULL;

    if (method && wipe_needs_device(&(WipeSpec){ spec->method }))
        asking = method;
    class->erases_blocks =
        asking || spec->verify == WIPE_VERIFY_FULL || spec->method == WIPE_SHRED || spec->method == WIPE_ZERO;
    if (asking && class->mode == VOLUME_FILESYSTEM && class->device_selectors->len == 0)
        reader_warning(
            reader, asking,
            "\"%s\" applies to linked devices only: a mounted directory has its files deleted, and "
            "its blocks keep the data. Link the device to have it erased",
            asking->text);
}

void check_cleaning(Reader *reader, const YamlNode *map, VolumeClass *class)
{
    const WipeSpec *spec = &class->wipe;
    const YamlNode *method = mapping_find(map, "wipeMethod");
    const YamlNode *passes = mapping_find(map, "wipePasses");
    const YamlNode *command = class->cleaner_label ? mapping_find(map, "blockCleanerCommand") : NULL;
    const YamlNode *choice = method ? method : command;

    if (method && command)
        reader_error(reader, method, "wipeMethod and blockCleanerCommand both say how to wipe; keep one");
    else if (passes && (!method || (spec->method != WIPE_SHRED && spec->method != WIPE_ZERO)))
        reader_error(reader, passes, "wipePasses needs wipeMethod: shred or wipeMethod: zero");
    else if (choice && spec->method == WIPE_COMMAND && (spec->verify == WIPE_VERIFY_FULL || spec->rate_limit))
        reader_warning(reader, choice, "wipeVerify and wipeRateLimit do not apply to an external command");
    else if (choice && spec->method == WIPE_QUICK && spec->verify == WIPE_VERIFY_FULL)
        reader_warning(reader, choice,
                       "a quick wipe leaves the data on the disk, even with wipeVerify: full");
    else
        check_directories(reader, map, class);
}
