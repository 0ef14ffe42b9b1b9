#include "provisioner/drivers/truenas/csi/context.h"

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "provisioner/drivers/truenas/csi/names.h"

#include <string.h>

#define MAX_PORTALS 16
#define SETTING_PREFIX "node-db."
#define MOUNT_FLAGS "mount_flags"

static int bad_attribute(const char *key, const char *cause, GError **error)
{
    return grpc_fail(error, GRPC_INVALID_ARGUMENT, "the volume attribute %s %s", key, cause);
}

static int add_portals(json_object *context, const char *key, char **portals, GError **error)
{
    g_auto(GStrv) words = g_strsplit(json_text(context, key) ?: "", ",", -1);

    for (char **word = words; *word; word++) {
        if (!*g_strstrip(*word))
            continue;
        g_autofree char *portal = portal_parse(*word, NULL);

        if (!portal)
            return bad_attribute(key, "must be written as host, host:port or [IPv6 address]:port", error);
        if (g_strv_contains((const char *const *)portals, portal))
            continue;
        if (g_strv_length(portals) == MAX_PORTALS)
            return bad_attribute(key, "has more than " G_STRINGIFY(MAX_PORTALS) " portals", error);
        portals[g_strv_length(portals)] = g_steal_pointer(&portal);
    }
    return 0;
}

int lun_address_parse(const NodeVolume *volume, IscsiLun *lun, GError **error)
{
    json_object *context = volume->context;
    const char *naa = json_text(volume->publish_context, "naa") ?: json_text(context, "naa");
    g_autofree char *digits = g_strstrip(g_strdup(json_text(context, "lun") ?: "0"));
    guint64 number = 0;

    lun->target = g_strstrip(g_strdup(json_text(context, "iqn") ?: ""));
    lun->portals = g_new0(char *, MAX_PORTALS + 1);
    if (!text_equal(json_text(context, "node_attach_driver") ?: "iscsi", "iscsi"))
        return bad_attribute("node_attach_driver", "must be iscsi", error);
    if (!target_name_valid(lun->target))
        return bad_attribute("iqn", "is missing, or names no target", error);
    if (!parse_number(digits, 0, LUN_HIGHEST, &number))
        return bad_attribute("lun", "must be a number from 0 to " G_STRINGIFY(LUN_HIGHEST), error);
    lun->number = (int)number;
    if (naa && !naa_parse(naa, lun->naa))
        return bad_attribute("naa", "must be 16 or 32 hex digits", error);
    if (add_portals(context, "portal", lun->portals, error) < 0 ||
        add_portals(context, "portals", lun->portals, error) < 0)
        return -1;
    lun->multipath = g_strv_length(lun->portals) > 1;
    return *lun->portals ? 0 : bad_attribute("portal", "is missing", error);
}

static int add_setting(const char *name, const char *secret, GString *lines, GError **error)
{
    g_autofree char *value = g_strstrip(g_strdup(secret ?: "")), *shown = text_printable(name);

    if (!g_str_has_prefix(name, SETTING_PREFIX)) {
        if (*value && !text_equal(name, MOUNT_FLAGS))
            log_warning("the node-stage secret's %.100s is not a known key, and is ignored", shown);
        return 0;
    }
    const char *key = name + strlen(SETTING_PREFIX);

    if (!g_ascii_isalpha(*key) || key[strspn(key, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "._[]")] ||
        (*value && !chap_word_valid(value)))
        return grpc_fail(error, GRPC_INVALID_ARGUMENT,
                         "the node-stage secret's %.100s must name a setting of open-iscsi, and be one line "
                         "of at most %d bytes",
                         shown, CHAP_MAX_BYTES);
    if (*value)
        g_string_append_printf(lines, "%s = %s\n", key, value);
    return 0;
}

/* The secrets under their bare names. A key for this instance or driver wins over a general one. */
static json_object *unscope(json_object *secrets, json_object *context)
{
    json_object *settings = json_object_new_object();

    for (unsigned due = 1; secrets && due <= CLASS_KEY_RANKS; due++) {
        json_object_object_foreach (secrets, key, secret) {
            unsigned rank;
            const char *name = class_key_unscoped(json_text(context, "provisioner_driver_instance_id"),
                                                  json_text(context, "provisioner_driver"), key, &rank);

            if (rank == due)
                json_set_text(settings, name, json_as_text(secret));
        }
    }
    return settings;
}

char *node_record_lines(json_object *secrets, json_object *context, GError **error)
{
    g_autoptr(json_object) settings = unscope(secrets, context);
    g_autoptr(GString) lines = g_string_new(NULL);

    json_object_object_foreach (settings, name, value)
        if (add_setting(name, json_as_text(value), lines, error) < 0)
            return NULL;
    return g_strdup(lines->str);
}

static json_object *read_node_options(const NodeVolume *volume, GError **error)
{
    const char *text = json_text(volume->publish_context, NODE_OPTIONS_KEY) ?: "{}";
    json_object *options = json_parse(text, strlen(text), NULL);

    if (!options)
        (void)grpc_fail(error, GRPC_INVALID_ARGUMENT, "the attachment's " NODE_OPTIONS_KEY " is not JSON");
    return options;
}

static void add_texts(json_object *list, GPtrArray *words)
{
    json_each (word, list)
        g_ptr_array_add(words, g_strdup(json_as_text(word) ?: ""));
}

int context_tune(const NodeVolume *volume, const char *fs_type, GPtrArray *mkfs,
                 GPtrArray *mount G_GNUC_UNUSED, GError **error)
{
    g_autoptr(json_object) options = read_node_options(volume, error);

    add_texts(json_at(options, fs_type, "formatOptions"), mkfs);
    return options ? 0 : -1;
}

/* Returns whether there were any. */
static bool add_flags(const char *text, GPtrArray *mount)
{
    g_auto(GStrv) flags = g_strsplit(text ?: "", ",", -1);
    guint before = mount->len;

    for (char **flag = flags; *flag; flag++)
        if (*g_strstrip(*flag))
            g_ptr_array_add(mount, g_strdup(*flag));
    return mount->len > before;
}

int context_mount_flags(const NodeVolume *volume, GPtrArray *mount, GError **error)
{
    g_autoptr(json_object) options = read_node_options(volume, error);
    g_autoptr(json_object) secrets = unscope(volume->secrets, volume->context);

    if (!options)
        return -1;
    (void)add_flags(json_text(options, "mountFlags"), mount);
    return add_flags(json_text(secrets, MOUNT_FLAGS), mount);
}

int context_check_options(const NodeVolume *volume, const char *fs_type, CheckMode *mode, GPtrArray *options,
                          GError **error)
{
    g_autoptr(json_object) all = read_node_options(volume, error);
    json_object *check = json_at(all, fs_type, "check");

    if (check)
        *mode = json_as_flag(check) ? FS_CHECK_FULL : FS_CHECK_NONE;
    add_texts(json_at(all, fs_type, "checkOptions"), options);
    return all ? 0 : -1;
}
