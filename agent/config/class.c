/* The keys of one class in storageClassMap. */
#include "agent/config/keys.h"
#include "agent/config/kubernetes.h"
#include "agent/config/values.h"
#include "lib/base/text.h"
#include "lib/base/units.h"

#include <string.h>

void read_absolute_dir(Reader *reader, const YamlNode *node, void *field)
{
    read_text(reader, node, field);
    if (!node->text)
        return;
    g_autofree char *printable = text_printable(node->text);
    /* Relative to the root, because GLib would keep two leading slashes. */
    g_autofree char *clean = g_canonicalize_filename(node->text + strspn(node->text, "/"), "/");

    if (node->text[0] != '/')
        reader_error(reader, node, "\"%s\" is not an absolute path", node->text);
    else if (!text_equal(printable, node->text))
        reader_error(reader, node, "\"%s\" contains a line break or another control character", node->text);
    else if (text_equal(clean, "/"))
        reader_error(reader, node,
                     "cannot be the root directory: the system's own mounts would become volumes");
    else
        (void)text_set(field, clean);
}

static void read_volume_mode(Reader *reader, const YamlNode *node, void *field)
{
    const char *const names[] = { volume_mode_name(VOLUME_FILESYSTEM), volume_mode_name(VOLUME_BLOCK), NULL };
    int mode = value_choice(reader, node, names);

    if (mode >= 0)
        *(VolumeMode *)field = mode;
}

void read_orphan_policy(Reader *reader, const YamlNode *node, void *field)
{
    const char *const names[] = { orphan_policy_name(ORPHAN_HOLD), orphan_policy_name(ORPHAN_WIPE),
                                  orphan_policy_name(ORPHAN_PUBLISH), NULL };
    int policy = value_choice(reader, node, names);

    if (policy >= 0)
        *(OrphanPolicy *)field = policy;
}

static void read_grace(Reader *reader, const YamlNode *node, void *field)
{
    g_autofree char *word = value_word(reader, node);
    g_autoptr(GError) error = NULL;
    uint64_t *usec = field;

    if (word && parse_duration(word, usec, &error) < 0)
        reader_error(reader, node, "%s", error->message);
    else if (word && (*usec < G_TIME_SPAN_SECOND || *usec > G_TIME_SPAN_DAY))
        reader_error(reader, node, "\"%s\" is not between 1s and 24h", word);
}

static void read_name_pattern(Reader *reader, const YamlNode *node, void *field)
{
    const char *text = node->text;

    read_text(reader, node, field);
    if (!text)
        return;
    if (!name_pattern_valid(text))
        reader_error(
            reader, node,
            "\"%s\" is malformed: a [ needs its ] before the next comma, and inside it - and ] need a \\",
            text);
    else if (strstr(text, ", ") || strstr(text, " ,") || g_ascii_isspace(text[0]) ||
             g_ascii_isspace(text[strlen(text) - 1]))
        reader_warning(reader, node, "the space around a pattern in \"%s\" is part of it", text);
    else if (strstr(text, "[!"))
        reader_warning(reader, node,
                       "[!...] matches a ! or the characters after it; for \"none of\", write [^...]");
}

#define FIELD(name) offsetof(VolumeClass, name)

static const ConfigKey keys[] = {
    { "hostDir", read_absolute_dir, FIELD(host_dir), .kind = KEY_REQUIRED },
    { "mountDir", read_absolute_dir, FIELD(mount_dir), .kind = KEY_REQUIRED },
    { "volumeMode", read_volume_mode, FIELD(mode), "Filesystem" },
    { "fsType", read_text, FIELD(fs_type) },
    { "accessMode", read_access_mode, FIELD(access_mode), "ReadWriteOnce" },
    { "namePattern", read_name_pattern, FIELD(name_pattern), "*" },
    { "selector", read_selector_terms, FIELD(selector_terms) },
    { "wipeMethod", read_wipe_method, FIELD(wipe), "auto", KEY_GUARDED },
    { "blockCleanerCommand", read_cleaner_command },
    { "wipePasses", read_wipe_passes, FIELD(wipe.passes), .kind = KEY_GUARDED },
    { "wipeVerify", read_wipe_verify, FIELD(wipe.verify), .kind = KEY_GUARDED },
    { "wipeRateLimit", read_wipe_rate, FIELD(wipe.rate_limit) },
    { "orphanPolicy", read_orphan_policy, FIELD(orphan_policy), .kind = KEY_GUARDED },
    { "unknownData", read_orphan_policy, FIELD(unknown_data), "hold", KEY_GUARDED },
    { "podGracePeriod", read_grace, FIELD(pod_grace_usec), "1m", KEY_GUARDED },
    { "deviceSelectors", read_device_selectors, FIELD(device_selectors) },
    { NULL },
};

const KeyTable class_keys = {
    keys,
    .neighbours = { &top_keys, &selector_keys },
    .place = "in a class of storageClassMap",
};

void read_class(Reader *reader, const YamlItem *item, VolumeClass *class)
{
    check_object_name(reader, item->key);
    if (!read_mapping(reader, item->value, &class_keys, class))
        return;
    check_cleaning(reader, item->value, class);
    if (!class->cleaner_label)
        class->cleaner_label = g_strdup(wipe_method_name(class->wipe.method));
}
