#include "provisioner/drivers/pool/names.h"

#include "provisioner/drivers/volume_ops.h"

#define TAG_PREFIX "diskwarden."
#define MAX_TAG 1024
#define TAG_CHARACTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_+.-/=:"
#define PLAIN_CHARACTERS G_CSET_a_2_z G_CSET_DIGITS "-"
#define MAX_PLAIN_NAME 48
#define UUID_LENGTH 32

char *volume_name_for(const char *kind, const char *name)
{
    bool plain = !name[strspn(name, PLAIN_CHARACTERS)] && strlen(name) <= MAX_PLAIN_NAME &&
                 g_ascii_isalnum(*name) && !strstr(name, "--");
    g_autofree char *hash = plain ? NULL : short_hash(name, UUID_LENGTH);

    return g_strconcat(kind, plain ? "-" : ".", hash ?: name, NULL);
}

char *volume_name_as(const char *kind, const char *volume)
{
    return g_strconcat(kind, volume + strcspn(volume, "-."), NULL);
}

char *group_name_prefix(const char *pool)
{
    return g_strconcat("diskwarden-", pool, ".", NULL);
}

static void append_doubling_dashes(GString *out, const char *text)
{
    for (; *text; text++)
        g_string_append_len(out, *text == '-' ? "--" : text, *text == '-' ? 2 : 1);
}

char *mapper_name_for(const char *group, const char *volume)
{
    GString *name = g_string_new(NULL);

    append_doubling_dashes(name, group);
    append_doubling_dashes(g_string_append_c(name, '-'), volume);
    return g_string_free(name, FALSE);
}

char *mapper_name_group(const char *mapper)
{
    g_autoptr(GString) group = g_string_new(NULL);

    for (; *mapper; mapper++) {
        if (*mapper == '-' && *++mapper != '-')
            return g_strdup(group->str);
        g_string_append_c(group, *mapper);
    }
    return NULL;
}

bool handle_parse(const char *text, VolumeHandle *ret_handle)
{
    if (!text || strspn(text, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "!#") != UUID_LENGTH ||
        text[UUID_LENGTH] != '/')
        return false;
    const char *volume = text + UUID_LENGTH + 1;

    if (!g_ascii_isalpha(*volume) || volume[strspn(volume, PLAIN_CHARACTERS ".")] ||
        strlen(volume) >= sizeof(ret_handle->volume))
        return false;
    (void)g_strlcpy(ret_handle->group, text, sizeof(ret_handle->group));
    (void)g_strlcpy(ret_handle->volume, volume, sizeof(ret_handle->volume));
    return true;
}

bool handle_is_of_kind(const VolumeHandle *handle, const char *kind)
{
    return g_str_has_prefix(handle->volume, kind) && strcspn(handle->volume, "-.") == strlen(kind);
}

char **tags_parse(const char *list)
{
    g_auto(GStrv) stored = g_strsplit(list ?: "", ",", -1);
    g_autoptr(GStrvBuilder) tags = g_strv_builder_new();

    for (char **tag = stored; *tag; tag++) {
        g_autofree char *text =
            g_str_has_prefix(*tag, TAG_PREFIX) && strchr(*tag, '=')
                ? g_uri_unescape_string(g_strdelimit(*tag + strlen(TAG_PREFIX), "#", '%'), NULL)
                : NULL;

        if (text && g_utf8_validate(text, -1, NULL))
            g_strv_builder_add(tags, text);
    }
    return g_strv_builder_end(tags);
}

char *tag_format(const char *tag)
{
    g_autoptr(GString) text = g_string_new(TAG_PREFIX);

    for (; *tag; tag++)
        g_string_append_printf(text, strchr(TAG_CHARACTERS, *tag) ? "%c" : "#%02X", (unsigned char)*tag);
    return text->len <= MAX_TAG ? g_strdup(text->str) : NULL;
}

char **tags_set(char **tags, const char *key, const char *value)
{
    return value ? g_environ_setenv(tags, key, value, TRUE) : g_environ_unsetenv(tags, key);
}
