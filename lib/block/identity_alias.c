/* A disk's second name. Records and annotations of earlier releases know an NVMe, SATA or USB disk by its
 * WWID alone and a zvol by its number, and an annotation stays as it is for as long as its PV does. */
#include "lib/base/text.h"
#include "lib/block/identify.h"

#include <string.h>

#define SPELT_OUT "wwid:nvme."

static char *from_hex(const char *digits)
{
    GString *text = g_string_new(NULL);

    for (; digits[0] && digits[1]; digits += 2)
        g_string_append_c(text,
                          (char)(g_ascii_xdigit_value(digits[0]) * 16 + g_ascii_xdigit_value(digits[1])));
    return g_string_free(text, FALSE);
}

/* For a namespace without an EUI, the kernel makes a WWID of the vendor, serial, model and namespace. */
static bool read_spelt_out(const char *name, char **ret_model, char **ret_serial, guint64 *ret_nsid)
{
    if (!name || !g_str_has_prefix(name, SPELT_OUT))
        return false;
    const char *rest = name + strlen(SPELT_OUT);
    g_auto(GStrv) parts = g_strsplit(rest, "-", -1);

    if (rest[strspn(rest, "0123456789abcdef-")] || g_strv_length(parts) != 4 ||
        !g_ascii_string_to_unsigned(parts[3], 16, 1, G_MAXUINT32, ret_nsid, NULL))
        return false;
    *ret_serial = from_hex(parts[1]);
    *ret_model = from_hex(parts[2]);
    return true;
}

char *identity_implied_alias(const char *disk)
{
    g_autofree char *model = NULL;
    g_autofree char *serial = NULL;
    guint64 nsid = 0;

    if (!read_spelt_out(disk, &model, &serial, &nsid) || !identity_trusts_nvme_serial(model, serial))
        return NULL;
    g_autofree char *label = g_strdup_printf("%s %s %" G_GUINT64_FORMAT, model, serial, nsid);

    return identity_name("serial", label);
}

/* The ids of partitions, loop devices and filesystems without a UUID begin with their disk's. */
static char *respell(const char *text, const Identity *identity)
{
    const char *lead = identity->filesystem ? "fs-on:" : "";
    g_autofree char *from = identity->filesystem ? identity_escape(identity->disk) : g_strdup(identity->disk);
    g_autofree char *to = identity->filesystem ? identity_escape(identity->alias) : g_strdup(identity->alias);

    if (!text || !g_str_has_prefix(text, lead) || !g_str_has_prefix(text + strlen(lead), from))
        return g_strdup(text);
    return g_strconcat(lead, to, text + strlen(lead) + strlen(from), NULL);
}

Identity *identity_under_alias(const Identity *identity)
{
    if (!identity || !identity->alias)
        return NULL;
    Identity *other = identity_copy(identity);

    g_free(other->id);
    g_free(other->filesystem);
    other->id = respell(identity->id, identity);
    other->filesystem = respell(identity->filesystem, identity);
    text_set(&other->disk, identity->alias);
    text_set(&other->alias, NULL);
    return other;
}

Likeness identity_likeness(const Identity *present, const Identity *stored)
{
    if (!present || !stored)
        return LIKENESS_NONE;
    bool spelt_out = stored->disk && g_str_has_prefix(stored->disk, SPELT_OUT);
    g_autoptr(Identity) meant = spelt_out ? identity_under_alias(stored) : NULL;
    g_autoptr(Identity) formerly = identity_under_alias(present);

    if (identity_equal(present, stored) || identity_equal(present, meant))
        return LIKENESS_SAME;
    return identity_equal(formerly, stored) ? LIKENESS_ALIAS : LIKENESS_NONE;
}

/* Of NVMe drives that report one EUI, the kernel leaves it to the first that it probes at each boot. */
static bool may_have_lost_eui_to(const Identity *drive, const Identity *present)
{
    g_autofree char *model = NULL;
    g_autofree char *serial = NULL;
    guint64 nsid = 0;

    if (!read_spelt_out(drive->alias, &model, &serial, &nsid))
        return false;
    g_autofree char *name = identity_name("serial", model);

    return g_str_has_prefix(present->disk, name) && present->disk[strlen(name)] == '_';
}

Rivalry identity_rivalry(const Identity *drive, const Identity *present)
{
    if (!present->alias || text_equal(drive->disk, present->disk))
        return RIVALRY_NONE;
    if (text_equal(drive->alias ?: drive->disk, present->alias))
        return RIVALRY_SHARES;
    return may_have_lost_eui_to(drive, present) ? RIVALRY_SUSPECT : RIVALRY_NONE;
}
