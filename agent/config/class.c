/* The keys of one class in storageClassMap. */
#include "agent/config/keys.h"

#include "lib/base/text.h"

#include <string.h>
#include <sys/stat.h>

void read_absolute_dir(Field field, void *out)
{
    read_text(field, out);
    if (!field.value->text)
        return;
    g_autofree char *printable = text_printable(field.value->text);
    /* Relative to the root, because GLib would keep two leading slashes. */
    g_autofree char *clean = g_canonicalize_filename(field.value->text + strspn(field.value->text, "/"), "/");

    if (field.value->text[0] != '/')
        field_error(field, "\"%s\" is not an absolute path", field.value->text);
    else if (!text_equal(printable, field.value->text))
        field_error(field, "\"%s\" contains a line break or another control character", field.value->text);
    else if (text_equal(clean, "/"))
        field_error(field, "cannot be the root directory: the system's own mounts would become volumes");
    else
        (void)text_set(out, clean);
}

static void read_volume_mode(Field field, void *out)
{
    *(VolumeMode *)out = field_choice(
        field, WORDS(volume_mode_name(VOLUME_FILESYSTEM), volume_mode_name(VOLUME_BLOCK)), VOLUME_FILESYSTEM);
}

static void read_access_mode(Field field, void *out)
{
    const char *const *modes = WORDS("ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod");

    (void)text_set(out, modes[field_choice(field, modes, 0)]);
}

void read_orphan_policy(Field field, void *out)
{
    const char *const *names = WORDS(orphan_policy_name(ORPHAN_HOLD), orphan_policy_name(ORPHAN_WIPE),
                                     orphan_policy_name(ORPHAN_PUBLISH));

    *(OrphanPolicy *)out = field_choice(field, names, ORPHAN_HOLD);
}

static void read_grace(Field field, void *out)
{
    *(uint64_t *)out = field_duration(field, G_TIME_SPAN_SECOND, G_TIME_SPAN_DAY, "between 1s and 24h", 0);
}

static void read_name_pattern(Field field, void *out)
{
    const char *text = field.value->text;

    read_text(field, out);
    if (!text)
        return;
    if (!name_pattern_valid(text))
        field_error(
            field,
            "\"%s\" is malformed: a [ needs its ] before the next comma, and inside it - and ] need a \\",
            text);
    else if (strstr(text, ", ") || strstr(text, " ,") || g_ascii_isspace(text[0]) ||
             g_ascii_isspace(text[strlen(text) - 1]))
        field_warning(field, "the space around a pattern in \"%s\" is part of it", text);
    else if (strstr(text, "[!"))
        field_warning(field, "[!...] matches a ! or the characters after it; for \"none of\", write [^...]");
}

typedef struct {
    const char *path;
    WipeMethod method;
    bool takes_passes;
} CleanerScript;

static const CleanerScript scripts[] = {
    { "/scripts/blkdiscard.sh", WIPE_DISCARD },
    { "/scripts/shred.sh", WIPE_SHRED, .takes_passes = true },
    { "/scripts/dd_zero.sh", WIPE_ZERO, .takes_passes = true },
    { "/scripts/quick_reset.sh", WIPE_QUICK },
};

/* A file at the path is the admin's own cleaner, and may well be stricter than ours. So is one that we
 * cannot look at. */
static const CleanerScript *built_in_script(const char *path)
{
    struct stat st;

    for (size_t i = 0; i < G_N_ELEMENTS(scripts); i++)
        if (text_equal(scripts[i].path, path))
            return lstat(path, &st) < 0 && (errno == ENOENT || errno == ENOTDIR) ? &scripts[i] : NULL;
    return NULL;
}

static void use_script(Field field, const CleanerScript *script, WipeSpec *spec)
{
    const YamlItem *words = field.value->items;
    int64_t passes = wipe_default_passes(script->method);
    size_t used = 1 + script->takes_passes;

    if (script->takes_passes && field.value->count > 1 && *words[1].value->text)
        passes = field_integer(field_at(field, words[1].value), 0, WIPE_MAX_PASSES, passes);
    if (field.value->count > used)
        field_warning(field_at(field, words[used].value), "%s ignores \"%s\" and what follows it",
                      script->path, words[used].value->text);
    if (passes == 0 && script->method == WIPE_ZERO)
        field_warning(field_at(field, words[1].value), "0 passes would erase nothing; one pass is written");
    /* What is left of a shred without random passes is its pass of zeroes. */
    spec->method = passes == 0 ? WIPE_ZERO : script->method;
    spec->passes = MAX(passes, 1);
}

static void read_cleaner_command(Field field, void *target)
{
    VolumeClass *class = target;
    g_auto(GStrv) argv = field_texts(field, NULL);

    if (!argv)
        return;
    if (!argv[0] || !*argv[0]) {
        field_error(field, "names no program; remove the key to get the built-in wipe");
        return;
    }
    if (field.value->text && strchr(field.value->text, ' ')) {
        field_error(field, "no shell splits this into words; write a list, as in [/scripts/shred.sh, 2]");
        return;
    }
    const CleanerScript *script = built_in_script(argv[0]);

    class->cleaner_label = g_strdup(argv[0]);
    if (script) {
        use_script(field, script, &class->wipe);
        return;
    }
    g_autofree char *program = g_find_program_in_path(argv[0]);

    if (!program)
        field_warning(field, "\"%s\" is not a program on this machine; wipes fail wherever it is missing",
                      argv[0]);
    class->wipe.method = WIPE_COMMAND;
    class->wipe.command = g_steal_pointer(&argv);
}

void read_wipe_method(Field field, void *out)
{
    WipeSpec *spec = out;
    g_autofree char *word = field_word(field);
    g_autoptr(GError) error = NULL;

    if (word && wipe_method_parse(word, &spec->method, &error) < 0)
        field_error(field, "%s", error->message);
    spec->passes = wipe_default_passes(spec->method);
}

void read_wipe_verify(Field field, void *out)
{
    const char *const *names =
        WORDS(wipe_verify_name(WIPE_VERIFY_SAMPLE), wipe_verify_name(WIPE_VERIFY_FULL));

    *(WipeVerify *)out = field_choice(field, names, *(WipeVerify *)out);
}

void read_wipe_rate(Field field, void *out)
{
    (void)field_bytes(field, "/s", out);
}

/* A Filesystem class can have devices and directories, and only the agent sees which. So it warns of each
 * directory, and this of the class's own keys whose names do not say that they are for devices. */
static void check_directories(Field map, VolumeClass *class)
{
    const WipeSpec *spec = &class->wipe;
    const YamlNode *method = yaml_find(map.value, "wipeMethod");
    const YamlNode *asking = spec->verify == WIPE_VERIFY_FULL ? yaml_find(map.value, "wipeVerify") : NULL;

    if (method && wipe_needs_device(&(WipeSpec){ spec->method }))
        asking = method;
    class->erases_blocks =
        asking || spec->verify == WIPE_VERIFY_FULL || spec->method == WIPE_SHRED || spec->method == WIPE_ZERO;
    if (asking && class->mode == VOLUME_FILESYSTEM && class->device_selectors->len == 0)
        field_warning(field_at(map, asking),
                      "\"%s\" applies to linked devices only: a mounted directory has its files deleted, and "
                      "its blocks keep the data. Link the device to have it erased",
                      asking->text);
}

/* Checks the keys of a class that was read without error against each other. */
static void check_cleaning(Field map, VolumeClass *class)
{
    const WipeSpec *spec = &class->wipe;
    const YamlNode *method = yaml_find(map.value, "wipeMethod");
    const YamlNode *passes = yaml_find(map.value, "wipePasses");
    const YamlNode *command = class->cleaner_label ? yaml_find(map.value, "blockCleanerCommand") : NULL;
    const YamlNode *choice = method ? method : command;

    if (method && command)
        field_error(field_at(map, method),
                    "wipeMethod and blockCleanerCommand both say how to wipe; keep one");
    else if (passes && (!method || (spec->method != WIPE_SHRED && spec->method != WIPE_ZERO)))
        field_error(field_at(map, passes), "wipePasses needs wipeMethod: shred or wipeMethod: zero");
    else if (choice && spec->method == WIPE_COMMAND && (spec->verify == WIPE_VERIFY_FULL || spec->rate_limit))
        field_warning(field_at(map, choice),
                      "wipeVerify and wipeRateLimit do not apply to an external command");
    else if (choice && spec->method == WIPE_QUICK && spec->verify == WIPE_VERIFY_FULL)
        field_warning(field_at(map, choice),
                      "a quick wipe leaves the data on the disk, even with wipeVerify: full");
    else
        check_directories(map, class);
}

static void check_glob(Field field)
{
    const char *pasted = pasted_character(field.value->text);

    if (field.value->type == YAML_NULL || !*field.value->text)
        field_error(field, "a pattern is empty");
    else if (pasted)
        field_error(field, "\"%s\" contains %s, which no disk would match", field.value->text, pasted);
}

static void read_globs(Field field, void *out)
{
    if (field.value->type == YAML_LIST && field.value->count == 0)
        field_error(field, "the list is empty; give a pattern or remove the key");
    else
        *(char ***)out = field_texts(field, check_glob);
}

static void read_rotational(Field field, void *target)
{
    DeviceSelector *selector = target;

    read_flag(field, &selector->rotational);
    selector->has_rotational = true;
}

static void read_min_size(Field field, void *out)
{
    (void)field_bytes(field, "", out);
}

static void read_max_size(Field field, void *target)
{
    DeviceSelector *selector = target;

    if (!field_bytes(field, "", &selector->max_size))
        return;
    if (selector->max_size == 0)
        field_error(field, "no disk is this small; for no limit, remove the key");
    else if (selector->max_size < selector->min_size)
        field_error(field, "is less than minSize");
}

static void read_properties(Field field, void *out)
{
    if (!field_is(field, YAML_MAP))
        return;
    if (field.value->count == 0)
        field_error(field, "the mapping is empty; give a property or remove the key");
    for (size_t i = 0; i < field.value->count; i++) {
        Field property = field_item(&field, i);
        char **globs = NULL;

        if (strpbrk(property.name, G_CSET_a_2_z))
            field_warning(field_at(property, property.key),
                          "letter case counts here, and udev's names are in capitals");
        read_globs(property, &globs);
        g_hash_table_insert(*(GHashTable **)out, g_strdup(property.name), globs);
    }
}

void read_selector(Field field, void *selectors)
{
    DeviceSelector *s = device_selector_add(*(GPtrArray **)selectors);

    if (field_read_keys(field, &selector_keys, s) && !s->paths && !s->models && !s->vendors && !s->serials &&
        !s->transports && !s->has_rotational && !s->min_size && !s->max_size &&
        !g_hash_table_size(s->properties))
        field_error(field, "has no condition, and so would match every disk");
}

static void read_exclusion(Field field, void *exclusions)
{
    const YamlNode *nested = yaml_find(field.value, "exclude");

    if (nested)
        field_error(field_at(field, nested), "an exclusion cannot have an exclude of its own");
    else
        read_selector(field, exclusions);
}

#define IN_SELECTOR(member) offsetof(DeviceSelector, member)

/* A condition that got lost would widen what a selector takes, so whatever could lose one is an error. */
const KeyTable selector_keys = {
    (const ConfigKey[]){
        { "path", read_globs, IN_SELECTOR(paths), .kind = KEY_GUARDED },
        { "model", read_globs, IN_SELECTOR(models), .kind = KEY_GUARDED },
        { "vendor", read_globs, IN_SELECTOR(vendors), .kind = KEY_GUARDED },
        { "serial", read_globs, IN_SELECTOR(serials), .kind = KEY_GUARDED },
        { "transport", read_globs, IN_SELECTOR(transports), .kind = KEY_GUARDED },
        { "rotational", read_rotational, .kind = KEY_GUARDED },
        { "minSize", read_min_size, IN_SELECTOR(min_size), .kind = KEY_GUARDED },
        { "maxSize", read_max_size, .kind = KEY_GUARDED },
        { "udevProperties", read_properties, IN_SELECTOR(properties), .kind = KEY_GUARDED },
        { "exclude", read_exclusion, IN_SELECTOR(exclusions), .kind = KEY_GUARDED, .is_list = true },
        { NULL },
    },
    .closed = true,
    .tries_outer = true,
    .place = "in an item of deviceSelectors",
};

#define IN_CLASS(member) offsetof(VolumeClass, member)

const KeyTable class_keys = {
    (const ConfigKey[]){
        { "hostDir", read_absolute_dir, IN_CLASS(host_dir), .kind = KEY_REQUIRED },
        { "mountDir", read_absolute_dir, IN_CLASS(mount_dir), .kind = KEY_REQUIRED },
        { "volumeMode", read_volume_mode, IN_CLASS(mode), "Filesystem" },
        { "fsType", read_text, IN_CLASS(fs_type) },
        { "accessMode", read_access_mode, IN_CLASS(access_mode), "ReadWriteOnce" },
        { "namePattern", read_name_pattern, IN_CLASS(name_pattern), "*" },
        { "selector", read_selector_term, IN_CLASS(selector_terms), .is_list = true },
        { "wipeMethod", read_wipe_method, IN_CLASS(wipe), "auto", KEY_GUARDED },
        { "blockCleanerCommand", read_cleaner_command },
        { "wipePasses", read_unsigned, IN_CLASS(wipe.passes), .kind = KEY_GUARDED, .least = 1,
          .most = WIPE_MAX_PASSES },
        { "wipeVerify", read_wipe_verify, IN_CLASS(wipe.verify), .kind = KEY_GUARDED },
        { "wipeRateLimit", read_wipe_rate, IN_CLASS(wipe.rate_limit) },
        { "orphanPolicy", read_orphan_policy, IN_CLASS(orphan_policy), .kind = KEY_GUARDED },
        { "unknownData", read_orphan_policy, IN_CLASS(unknown_data), "hold", KEY_GUARDED },
        { "ephemeral", read_flag, IN_CLASS(ephemeral) },
        { "podGracePeriod", read_grace, IN_CLASS(pod_grace_usec), "1m", KEY_GUARDED },
        { "deviceSelectors", read_selector, IN_CLASS(device_selectors), .is_list = true },
        { NULL },
    },
    .tries_outer = true,
    .inner = &selector_keys,
    .inner_key = "deviceSelectors",
    .place = "in a class of storageClassMap",
};

void read_class(Field field, VolumeClass *class)
{
    check_object_name(field_at(field, field.key));
    if (!field_read_keys(field, &class_keys, class))
        return;
    check_cleaning(field, class);
    class->wipes_new_devices =
        class->ephemeral && (class->unknown_data == ORPHAN_WIPE || !yaml_find(field.value, "unknownData"));
    if (!class->cleaner_label)
        class->cleaner_label = g_strdup(wipe_method_name(class->wipe.method));
}
