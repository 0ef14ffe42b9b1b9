#include "provisioner/drivers/truenas/marks.h"

#include "lib/base/text.h"

#include <string.h>

#define FORMAT_VERSION 1
#define MAX_EXPORT_NAME 64
#define MAX_DATASET_NAME 200
#define EXPORT_CHARACTERS G_CSET_a_2_z G_CSET_DIGITS "-.:"

/* By ZvolState. */
static const char *const states[] = { "creating", "ready", "deleting" };

char *zvol_record_format(const ZvolRecord *record, const char *dataset)
{
    g_autoptr(json_object) json = json_object_new_object();

    json_set_number(json, "version", FORMAT_VERSION);
    json_set_text(json, "dataset", dataset);
    json_set_text(json, "state", states[record->state]);
    json_set_text(json, "export", record->export_name);
    json_set_number(json, "blockSize", record->block_size);
    return g_strdup(json_format(json));
}

static bool made_of(const char *text, const char *characters)
{
    return text && *text && !text[strspn(text, characters)];
}

int zvol_record_parse(const char *text, const char *dataset, ZvolRecord *ret_record, GError **error)
{
    g_autoptr(json_object) json = json_parse(text, strlen(text), NULL);
    const char *state_name = json_text(json, "state");
    int state = state_name ? text_lookup(states, G_N_ELEMENTS(states), state_name, NULL) : -1;
    uint64_t block_size = json_number(json, "blockSize");

    if (json_number(json, "version") > FORMAT_VERSION)
        return truenas_fail(error, TRUENAS_ERROR_NOT_OURS, "%s was made by a newer diskwarden", dataset);
    if (json_number(json, "version") != FORMAT_VERSION || state < 0 || !is_block_size(block_size) ||
        !made_of(json_text(json, "export"), EXPORT_CHARACTERS))
        return truenas_fail(error, TRUENAS_ERROR_NOT_OURS,
                            "the property " RECORD_PROPERTY " of %s is damaged", dataset);
    /* guard: nas-mark-names-dataset */
    if (!text_equal(json_text(json, "dataset"), dataset))
        return truenas_fail(error, TRUENAS_ERROR_NOT_OURS,
                            "%s is not ours: its property " RECORD_PROPERTY " belongs to another dataset, of "
                            "which it is a copy, a clone or a new name",
                            dataset);
    *ret_record = (ZvolRecord){ (ZvolState)state, g_strdup(json_text(json, "export")), (unsigned)block_size };
    return 0;
}

char *name_hashed(const char *prefix, const char *text)
{
    g_autofree char *hash = short_hash(text, 32);

    return g_strconcat(prefix, hash, NULL);
}

char *mark_for(const char *dataset)
{
    return name_hashed("diskwarden-" G_STRINGIFY(FORMAT_VERSION) "-", dataset);
}

char *export_name_for(const TruenasConfig *config, const char *name)
{
    g_autofree char *joined = g_strconcat(config->name_prefix, name, config->name_suffix, NULL);

    return g_ascii_strdown(joined, -1);
}

int check_zvol_name(const TruenasConfig *config, const char *name, GError **error)
{
    size_t length = strlen(config->parent) + 1 + strlen(name);

    if (length > MAX_DATASET_NAME)
        return truenas_fail(error, TRUENAS_ERROR_BAD_NAME,
                            "the name is too long: with %s/ it has %zu characters, and TrueNAS allows %d",
                            config->parent, length, MAX_DATASET_NAME);
    if (!g_ascii_isalnum(*name) || !made_of(name, G_CSET_A_2_Z EXPORT_CHARACTERS))
        return truenas_fail(error, TRUENAS_ERROR_BAD_NAME,
                            "\"%s\" cannot name a volume: use letters, digits, \"-\", \".\" and \":\", and "
                            "begin with a letter or digit",
                            name);
    return 0;
}

int check_export_name(const char *export_name, GError **error)
{
    if (strlen(export_name) > MAX_EXPORT_NAME)
        return truenas_fail(
            error, TRUENAS_ERROR_BAD_NAME,
            "the name is too long: with its prefix and suffix, \"%.200s\" has %zu characters, and "
            "TrueNAS allows %d",
            export_name, strlen(export_name), MAX_EXPORT_NAME);
    if (!made_of(export_name, EXPORT_CHARACTERS))
        return truenas_fail(error, TRUENAS_ERROR_BAD_NAME,
                            "\"%s\" cannot name a target: use letters, digits, \"-\", \".\" and \":\"",
                            export_name);
    /* Such a target lies outside the server's base name, and SCALE reports no logins to it. */
    if (g_str_has_prefix(export_name, "iqn.") || g_str_has_prefix(export_name, "naa.") ||
        g_str_has_prefix(export_name, "eui."))
        return truenas_fail(
            error, TRUENAS_ERROR_BAD_NAME,
            "\"%s\" cannot name a target: TrueNAS would not show who is logged in to one that "
            "begins with \"%.4s\"",
            export_name, export_name);
    return 0;
}

int truenas_check_name(const TruenasConfig *config, const char *name, GError **error)
{
    g_autofree char *export_name = export_name_for(config, name);

    return check_zvol_name(config, name, error) < 0 ? -1 : check_export_name(export_name, error);
}
