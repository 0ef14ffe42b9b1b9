/* Identities as values: their spelling, comparison and stored form. Nothing here looks at a device. */
#include "lib/base/text.h"
#include "lib/block/identify.h"

#include <string.h>

#define SPELT_OUT "wwid:nvme."

Identity *identity_new(char *id)
{
    Identity *identity = g_atomic_rc_box_new0(Identity);

    identity->id = id;
    return identity;
}

Identity *identity_ref(Identity *identity)
{
    return identity ? g_atomic_rc_box_acquire(identity) : NULL;
}

Identity *identity_copy(const Identity *identity)
{
    Identity *copy = identity_new(NULL);

    *copy = *identity;
    copy->id = g_strdup(identity->id);
    copy->disk = g_strdup(identity->disk);
    copy->alias = g_strdup(identity->alias);
    copy->filesystem = g_strdup(identity->filesystem);
    copy->root = g_strdup(identity->root);
    return copy;
}

static void identity_clear(void *data)
{
    Identity *identity = data;

    g_free(identity->id);
    g_free(identity->disk);
    g_free(identity->alias);
    g_free(identity->filesystem);
    g_free(identity->root);
}

void identity_unref(Identity *identity)
{
    if (identity)
        g_atomic_rc_box_release_full(identity, identity_clear);
}

char *identity_escape(const char *text)
{
    return g_uri_escape_string(text, "/:,=", FALSE);
}

/* Drives pad their strings with spaces, and kernels differ in whether they show padding NULs as "\0". */
char *identity_squeeze(const char *text)
{
    g_autoptr(GString) spaced = g_string_new(text);
    GString *out = g_string_new(NULL);

    g_string_replace(spaced, "\\0", " ", 0);
    g_auto(GStrv) words = g_strsplit_set(spaced->str, " \t\n", -1);

    for (char **word = words; *word; word++)
        if (**word)
            g_string_append_printf(out, "%s%s", out->len ? "_" : "", *word);
    return g_string_free(out, FALSE);
}

/* "SCHEME:TEXT", with the text's padding squeezed out and the rest escaped. */
static char *identity_name(const char *scheme, const char *text)
{
    g_autofree char *squeezed = identity_squeeze(text);
    g_autofree char *escaped = identity_escape(squeezed);

    return g_strconcat(scheme, ":", escaped, NULL);
}

/* What firmware without a real number reports, such as zeroes or an enclosure's naa.5000000000000001. */
bool identity_is_placeholder(const char *value)
{
    if (g_str_has_prefix(value, "naa.") && strlen(value) == strlen("naa.5000000000000001"))
        return strspn(value + strlen("naa.5"), "0") >= strlen("00000000000000");
    if (g_str_has_prefix(value, "eui.") || g_str_has_prefix(value, "uuid."))
        value = strchr(value, '.') + 1;
    return value[strspn(value, "0-")] == '\0';
}

bool identity_trusts_nvme_serial(const char *model, const char *serial)
{
    /* These hypervisors attach volumes as namespaces of a controller that is the same in every machine. */
    static const char *const shared[] = { "nvme_card*", "MSFT NVMe Accelerator*", "VMware Virtual*" };
    g_autofree char *squeezed = identity_squeeze(serial);

    for (size_t i = 0; model && i < G_N_ELEMENTS(shared); i++)
        if (g_pattern_match_simple(shared[i], model))
            return false;
    return !identity_is_placeholder(squeezed);
}

bool identity_equal(const Identity *a, const Identity *b)
{
    return a && b && strcmp(a->id, b->id) == 0;
}

/* An alias is a disk's second name. Records and annotations of earlier releases know an NVMe, SATA or USB
 * disk by its WWID alone and a zvol by its number, and an annotation stays as it is for as long as its PV
 * does. */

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

/* The other id that follows from a disk's stored id alone, or NULL. */
static char *implied_alias(const char *disk)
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

IdentityMatch identity_match(const Identity *present, const Identity *stored)
{
    if (!present || !stored)
        return IDENTITY_DIFFERENT;
    bool spelt_out = stored->disk && g_str_has_prefix(stored->disk, SPELT_OUT);
    g_autoptr(Identity) meant = spelt_out ? identity_under_alias(stored) : NULL;
    g_autoptr(Identity) formerly = identity_under_alias(present);

    if (identity_equal(present, stored) || identity_equal(present, meant))
        return IDENTITY_SAME;
    return identity_equal(formerly, stored) ? IDENTITY_BY_ALIAS : IDENTITY_DIFFERENT;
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

AliasConflict identity_alias_conflict(const Identity *drive, const Identity *present)
{
    if (!present->alias || text_equal(drive->disk, present->disk))
        return ALIAS_CONFLICT_NONE;
    if (text_equal(drive->alias ?: drive->disk, present->alias))
        return ALIAS_CONFLICT_SHARED;
    return may_have_lost_eui_to(drive, present) ? ALIAS_CONFLICT_POSSIBLE : ALIAS_CONFLICT_NONE;
}

static bool overlap_as_named(const Identity *a, const Identity *b)
{
    if (identity_equal(a, b))
        return true;
    if (a->filesystem && b->filesystem)
        return text_equal(a->filesystem, b->filesystem) &&
               (path_within(a->root, b->root) || path_within(b->root, a->root));
    return a->disk && text_equal(a->disk, b->disk) &&
           ranges_overlap(a->start, a->length, b->start, b->length);
}

/* Two aliases that are alike say nothing: that is how disks with one WWID look. */
static bool overlap_under_alias(const Identity *a, const Identity *b)
{
    g_autoptr(Identity) renamed = a->alias && text_equal(a->alias, b->disk) ? identity_under_alias(a) : NULL;

    return renamed && overlap_as_named(renamed, b);
}

bool identity_overlaps(const Identity *a, const Identity *b)
{
    return a && b && (overlap_as_named(a, b) || overlap_under_alias(a, b) || overlap_under_alias(b, a));
}

json_object *identity_to_json(const Identity *identity)
{
    if (!identity)
        return NULL;
    json_object *object = json_object_new_object();

    json_set_text(object, "id", identity->id);
    json_set_text(object, "disk", identity->disk);
    json_set_text(object, "alias", identity->alias);
    if (identity->start)
        json_set_number(object, "start", identity->start);
    if (identity->length)
        json_set_number(object, "length", identity->length);
    json_set_text(object, "filesystem", identity->filesystem);
    json_set_text(object, "root", identity->root);
    if (identity->weak)
        json_set_flag(object, "weak", true);
    return object;
}

static bool member_is_valid(json_object *value, json_type type)
{
    if (!json_object_is_type(value, type))
        return false;
    if (type == json_type_int)
        return json_object_get_int64(value) >= 0;
    if (type != json_type_string)
        return true;
    const char *text = json_object_get_string(value);
    g_autofree char *printable = text_printable(text);

    return *text && strlen(text) == (size_t)json_object_get_string_len(value) && text_equal(text, printable);
}

/* A damaged member is refused rather than dropped: without it, an overlap could go unseen. */
static const char *damaged_member(json_object *object)
{
    static const struct {
        const char *key;
        json_type type;
    } members[] = {
        { "id", json_type_string },    { "disk", json_type_string },       { "start", json_type_int },
        { "length", json_type_int },   { "filesystem", json_type_string }, { "root", json_type_string },
        { "weak", json_type_boolean }, { "alias", json_type_string },
    };
    const char *root = json_text(object, "root");

    if (!json_at(object, "id"))
        return "id";
    for (size_t i = 0; i < G_N_ELEMENTS(members); i++) {
        json_object *value = json_at(object, members[i].key);

        if (value && !member_is_valid(value, members[i].type))
            return members[i].key;
    }
    if (json_at(object, "alias") && !json_at(object, "disk"))
        return "disk";
    if (!json_at(object, "filesystem"))
        return root ? "filesystem" : NULL;
    return root && root[0] == '/' ? NULL : "root";
}

Identity *identity_from_json(json_object *object, GError **error)
{
    const char *damaged = damaged_member(object);

    if (damaged) {
        dw_fail(error, EBADMSG, "the identity has no valid \"%s\"", damaged);
        return NULL;
    }
    Identity *identity = identity_new(g_strdup(json_text(object, "id")));

    identity->disk = g_strdup(json_text(object, "disk"));
    identity->alias = g_strdup(json_text(object, "alias")) ?: implied_alias(identity->disk);
    identity->start = json_number(object, "start");
    identity->length = json_number(object, "length");
    identity->filesystem = g_strdup(json_text(object, "filesystem"));
    identity->root = g_strdup(json_text(object, "root"));
    identity->weak = json_flag(object, "weak");
    return identity;
}
