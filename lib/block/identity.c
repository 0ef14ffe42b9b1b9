#include "lib/base/text.h"
#include "lib/block/identify.h"
#include "lib/block/range.h"

#include <string.h>
#include <sys/stat.h>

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

bool identity_equal(const Identity *a, const Identity *b)
{
    return a && b && strcmp(a->id, b->id) == 0;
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
    identity->alias = g_strdup(json_text(object, "alias")) ?: identity_implied_alias(identity->disk);
    identity->start = json_number(object, "start");
    identity->length = json_number(object, "length");
    identity->filesystem = g_strdup(json_text(object, "filesystem"));
    identity->root = g_strdup(json_text(object, "root"));
    identity->weak = json_flag(object, "weak");
    return identity;
}

/* *ret_device is set for a block device only. */
static Identity *identify(int fd, BlockDevice **ret_device, GError **error)
{
    struct stat st;

    if (fstat(fd, &st) == 0 && S_ISDIR(st.st_mode)) {
        g_autoptr(Host) host = host_new();
        g_autoptr(BlockDevice) below = NULL;
        const Mounts *mounts = NULL;
        const Mount *mount = host_mount_of(host, fd, &mounts, error);

        if (!mount || host_check_tree(host, mounts, mount, error) < 0)
            return NULL;
        return identity_of_mount(fd, mount, &below, error);
    }
    *ret_device = block_device_of_descriptor(fd, error);
    return *ret_device ? identity_of_device(*ret_device, error) : NULL;
}

Identity *identity_of_descriptor(int fd, GError **error)
{
    g_autoptr(BlockDevice) device = NULL;

    return identify(fd, &device, error);
}

int identity_verify(int fd, const Identity *expected, GError **error)
{
    g_autoptr(BlockDevice) device = NULL;
    g_autoptr(GError) failure = NULL;
    g_autoptr(Identity) found = identify(fd, &device, &failure);

    if (!expected)
        return dw_fail(error, ESTALE, "no identity was recorded for the volume");
    if (!found)
        return dw_fail(error, ESTALE, "cannot confirm that this is %s: %s", expected->id, failure->message);
    Likeness likeness = identity_likeness(found, expected);

    if (likeness == LIKENESS_NONE)
        return dw_fail(error, ESTALE, "%s is %s, not %s", device ? device->node : "the mounted directory",
                       found->id, expected->id);
    /* guard: wipe-alias */
    if (likeness == LIKENESS_ALIAS && identity_confirm_alias(found, error) < 0)
        return -1;
    return device ? identity_confirm_device(fd, device, error) : 0;
}
