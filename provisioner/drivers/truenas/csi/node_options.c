#include "provisioner/drivers/truenas/csi/node_options.h"

#include "lib/base/json.h"
#include "provisioner/drivers/fs_kinds.h"
#include "provisioner/drivers/mount_options.h"

#include <string.h>

/* CSI allows a map 4 KiB. */
#define MAX_BYTES 3500

/* democratic-csi gives the customOptions of a check to fsck(8), or to btrfs before its command. These are
 * those programs' own, and make no difference to the check of one unmounted device. */
static const char *const *front_end_options(const FsKind *kind)
{
    static const char *const options[][11] = {
        [FS_EXT] = { "-C", "-C0", "-l", "-M", "-P", "-r", "-R", "-s", "-T", "-V" },
        [FS_BTRFS] = { "-q", "-v", "--quiet", "--verbose" },
    };

    return options[kind->family];
}

/* Appends the field's options to the list under `key`, which is made for the first. */
static void read_options(Field field, const FsKind *kind, FsProgram program, const char *const *dropped,
                         json_object *into, const char *key)
{
    g_auto(GStrv) words = field_texts(field, NULL);
    g_autoptr(GPtrArray) kept = g_ptr_array_new_null_terminated(1, NULL, TRUE);
    g_autoptr(GPtrArray) argv = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GError) error = NULL;

    for (char **word = words; word && *word; word++)
        if (!dropped || !g_strv_contains(dropped, *word))
            g_ptr_array_add(kept, *word);
    if (fs_options_parse(kind, program, (const char *const *)kept->pdata, argv, &error) < 0)
        field_error(field, "is refused: %s", error->message);
    for (guint i = 0; i < argv->len; i++)
        json_append_text(json_list(into, key), argv->pdata[i]);
}

static bool has_items(Field field)
{
    return field.value && (field.value->count > 0 || field.value->text);
}

static void pass_over(Field field, const char *why)
{
    if (has_items(field))
        field_warning(field, "%s, and is ignored", why);
}

static void read_check(const Field *check, const FsKind *kind, json_object *options)
{
    Field enabled = field_get(check, "enabled"), custom = field_get(check, "customOptions");
    Field inner = field_get(check, "customFilesystemOptions");
    bool wanted = field_flag(enabled, false);

    if (enabled.value)
        json_set_flag(options, "check", wanted);
    if (!wanted) {
        pass_over(custom, "needs enabled: true");
        pass_over(inner, "needs enabled: true");
        return;
    }
    read_options(custom, kind, FS_CHECK, front_end_options(kind), options, "checkOptions");
    if (kind->family == FS_EXT)
        read_options(inner, kind, FS_CHECK, NULL, options, "checkOptions");
    else
        pass_over(inner, "applies only to ext2, ext3 and ext4");
}

static void read_mount_flags(Field field, json_object *options)
{
    g_auto(GStrv) words = field_texts(field, NULL);
    g_autofree char *flags = words ? g_strstrip(g_strjoinv(",", words)) : NULL;
    g_autoptr(GError) error = NULL;
    MountOptions parsed;

    if (!flags || !*flags)
        return;
    if (mount_options_parse(WORDS(flags), &parsed, &error) < 0)
        field_error(field, "is refused: %s", error->message);
    json_set_text(options, "mountFlags", flags);
}

char *node_options_read(Field node)
{
    g_autoptr(json_object) all = json_object_new_object();
    Field mount = field_map(&node, "mount"), formats = field_map(&node, "format");
    Field checks = field_map(&mount, "checkFilesystem");

    read_mount_flags(field_get(&mount, "mount_flags"), all);
    for (const FsKind *kind = fs_kinds; kind->name; kind++) {
        g_autoptr(json_object) options = json_object_new_object();
        Field format = field_map(&formats, kind->name), check = field_map(&checks, kind->name);

        read_options(field_get(&format, "customOptions"), kind, FS_MAKE, NULL, options, "formatOptions");
        read_check(&check, kind, options);
        if (json_object_object_length(options) > 0)
            json_set(all, kind->name, g_steal_pointer(&options));
    }
    for (const char *const *name = WORDS("vfat", "exfat", "ntfs", "ext4dev"); *name; name++) {
        Field format = field_map(&formats, *name);

        pass_over(field_get(&format, "customOptions"), "is for a filesystem that is not made here");
    }
    if (strlen(json_format(all)) > MAX_BYTES)
        field_error(node, "has over %d bytes of options", MAX_BYTES);
    return json_object_object_length(all) > 0 ? g_strdup(json_format(all)) : NULL;
}
