/* The identity of block devices. */
#include "lib/base/text.h"
#include "lib/block/identify.h"
#include "lib/block/scsi.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A way to name a whole disk. It leaves *ret_identity alone if the disk is not of its kind. */
typedef int (*Namer)(const BlockDevice *disk, Identity **ret_identity, GError **error);

static Identity *whole_disk(const char *scheme, const char *name)
{
    g_autofree char *escaped = identity_escape(name);
    Identity *identity = identity_new(g_strconcat(scheme, ":", escaped, NULL));

    identity->disk = g_strdup(identity->id);
    return identity;
}

/* Narrows a new identity to a range of what it covered. */
static void narrow(Identity *identity, const char *separator, uint64_t start, uint64_t length)
{
    g_autofree char *outer = identity->id;

    identity->id = g_strdup_printf("%s%s%" PRIu64, outer, separator, start);
    identity->start += start;
    if (length)
        identity->length = length;
    else if (identity->length > start)
        identity->length -= start;
}

/* Drives pad their strings with spaces, and kernels differ in whether they show padding NULs as "\0". */
static char *squeeze(const char *text)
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

/* What firmware without a real number reports, such as zeroes or an enclosure's naa.5000000000000001. */
static bool is_placeholder(const char *value)
{
    if (g_str_has_prefix(value, "naa.") && strlen(value) == strlen("naa.5000000000000001"))
        return strspn(value + strlen("naa.5"), "0") >= strlen("00000000000000");
    if (g_str_has_prefix(value, "eui.") || g_str_has_prefix(value, "uuid."))
        value = strchr(value, '.') + 1;
    return value[strspn(value, "0-")] == '\0';
}

static int name_loop(const BlockDevice *disk, Identity **ret_identity, GError **error)
{
    if (!loop_is(disk))
        return 0;
    g_autoptr(Loop) loop = loop_new(disk, error);
    Identity *identity = NULL;

    if (!loop)
        return -1;
    if (loop->backing) {
        /* A node's name and inode say nothing about the disk behind it. The kernel allows no cycle. */
        g_autoptr(BlockDevice) below = block_device_new(loop->backing, error);

        identity = below ? identity_of_device(below, error) : NULL;
        if (!identity)
            return -1;
    } else {
        g_autofree char *path = identity_escape(loop->path);

        identity = identity_new(g_strdup_printf("loop:%s#%" PRIu64, path, loop->inode));
        identity->disk = g_strdup(identity->id);
    }
    if (loop->backing || loop->offset)
        narrow(identity, "+", loop->offset, loop->length);
    else
        identity->length = loop->length;
    *ret_identity = identity;
    return 0;
}

/* One path of a multipath map; *ret_path is NULL for any other device, and for a map with no path left. */
static int multipath_path(const BlockDevice *disk, BlockDevice **ret_path, GError **error)
{
    g_autofree char *uuid = NULL;

    *ret_path = NULL;
    if (sysfs_text(disk->dir, "dm/uuid", &uuid, error) < 0)
        return -1;
    if (!uuid || !g_str_has_prefix(uuid, "mpath-"))
        return 0;
    g_autoptr(GPtrArray) paths = block_devices_in(disk->dir, "slaves", error);

    if (paths && paths->len)
        *ret_path = g_ptr_array_steal_index(paths, 0);
    return paths ? 0 : -1;
}

static int name_mapper(const BlockDevice *disk, Identity **ret_identity, GError **error)
{
    g_autofree char *name = NULL;
    g_autofree char *uuid = NULL;
    g_autoptr(BlockDevice) path = NULL;

    if (sysfs_text(disk->dir, "dm/name", &name, error) < 0)
        return -1;
    if (!name)
        return 0;
    if (sysfs_text(disk->dir, "dm/uuid", &uuid, error) < 0 || multipath_path(disk, &path, error) < 0)
        return -1;
    g_autoptr(Identity) below = path ? identity_of_device(path, error) : NULL;

    if (path && !below)
        return -1;
    Identity *identity = uuid ? whole_disk("dm", uuid) : whole_disk("dm-name", name);

    /* Plain dm-crypt has no header, so its "UUID" is only its name. */
    identity->weak = !uuid || g_str_has_prefix(uuid, "CRYPT-PLAIN-");
    /* A multipath map has the same bytes as each of its paths. */
    if (below)
        text_set(&identity->disk, below->disk);
    *ret_identity = identity;
    return 0;
}

static int name_raid(const BlockDevice *disk, Identity **ret_identity, GError **error)
{
    g_autofree char *uuid = NULL;

    if (sysfs_text(disk->dir, "md/uuid", &uuid, error) < 0)
        return -1;
    if (uuid && !is_placeholder(uuid))
        *ret_identity = whole_disk("md", uuid);
    return 0;
}

static int name_by_wwid(const BlockDevice *disk, Identity **ret_identity, GError **error)
{
    g_autofree char *wwid = NULL;

    if (sysfs_text(disk->dir, "wwid", &wwid, error) < 0 ||
        (!wwid && sysfs_text(disk->dir, "device/wwid", &wwid, error) < 0))
        return -1;
    g_autofree char *name = squeeze(wwid);

    if (!is_placeholder(name))
        *ret_identity = whole_disk("wwid", name);
    return 0;
}

static int name_by_serial(const BlockDevice *disk, Identity **ret_identity, GError **error)
{
    g_autofree char *serial = NULL;
    g_autofree char *vendor = NULL;
    g_autofree char *model = NULL;
    g_autofree char *nsid = NULL;

    if (sysfs_text(disk->dir, "serial", &serial, error) < 0 ||
        (!serial && scsi_serial(disk->dir, &serial, error) < 0) ||
        (!serial && sysfs_text(disk->dir, "device/serial", &serial, error) < 0))
        return -1;
    if (!serial || is_placeholder(serial))
        return 0;
    /* virtio's "vendor" is a bus constant, and it has no model. NVMe namespaces share one serial. */
    if (sysfs_text(disk->dir, "device/model", &model, error) < 0 ||
        (model && sysfs_text(disk->dir, "device/vendor", &vendor, error) < 0) ||
        sysfs_text(disk->dir, "nsid", &nsid, error) < 0)
        return -1;
    g_autofree char *all =
        g_strjoin(" ", vendor ? vendor : "", model ? model : "", serial, nsid ? nsid : "", NULL);
    g_autofree char *name = squeeze(all);

    *ret_identity = whole_disk("serial", name);
    return 0;
}

static bool is_numbered(const char *part, const char *prefix)
{
    return g_str_has_prefix(part, prefix) && g_ascii_isdigit(part[strlen(prefix)]);
}

/* One step of a bus path without the numbers that the kernel deals out in order of discovery, or NULL if
 * nothing is left of it. `dir` is the step's own directory. */
static char *stable_step(const char *dir, const char *step)
{
    const char *colon = strchr(step, ':');

    if (is_numbered(step, "virtio") || is_numbered(step, "host") || is_numbered(step, "target"))
        return NULL;
    if (is_numbered(step, "ata")) {
        g_autofree char *attribute = g_strdup_printf("ata_port/%s/port_no", step);
        g_autofree char *port = sysfs_label(dir, attribute);

        return port ? g_strconcat("ata-", port, NULL) : g_strdup(step);
    }
    /* A SCSI address is host:channel:target:lun. */
    if (colon && step[strspn(step, "0123456789:")] == '\0')
        return g_strconcat("scsi", colon, NULL);
    return g_strdup(step);
}

static int name_by_place(const BlockDevice *disk, Identity **ret_identity, GError **error G_GNUC_UNUSED)
{
    const char *devices = strstr(disk->dir, "/devices/");
    const char *below = devices ? devices + strlen("/devices/") : disk->dir;
    g_autoptr(GString) dir = g_string_new_len(disk->dir, below - disk->dir);
    g_autoptr(GString) place = g_string_new(NULL);
    g_auto(GStrv) steps = g_strsplit(below, "/", -1);
    /* A virtual device has nothing but its name, and an eMMC's several disks share one parent. */
    bool keep_name = g_str_has_prefix(below, "virtual/") || strstr(below, "/mmc_host/");

    for (char **step = steps; *step && (keep_name || strcmp(*step, "block") != 0); step++) {
        g_string_append_printf(dir, "%s/", *step);
        g_autofree char *stable = stable_step(dir->str, *step);

        if (stable)
            g_string_append_printf(place, "%s%s", place->len ? "/" : "", stable);
    }
    g_string_append_printf(place, ",size=%" PRIu64, disk->size);
    *ret_identity = whole_disk("path", place->str);
    (*ret_identity)->weak = true;
    return 0;
}

/* The first that applies wins. An error never leads on to a weaker name: the disk would pass for a new one.
 */
static const Namer namers[] = {
    name_loop, name_mapper, name_raid, name_by_wwid, name_by_serial, name_by_place
};

Identity *identity_of_device(const BlockDevice *device, GError **error)
{
    g_autoptr(BlockDevice) parent = device->partition ? block_device_at(device->disk_dir, error) : NULL;
    g_autoptr(Identity) identity = NULL;

    if (device->partition && !parent)
        return NULL;
    for (size_t i = 0; !identity; i++)
        if (namers[i](parent ? parent : device, &identity, error) < 0)
            return NULL;
    /* The attributes of a disk that is being removed vanish one by one. */
    if (!sysfs_has(device->dir, "dev")) {
        dw_refuse(error, ENXIO, "%s has been removed", device->node);
        return NULL;
    }
    if (parent)
        narrow(identity, "@", device->start, device->size);
    return g_steal_pointer(&identity);
}

static int refuse_loop_twin(const BlockDevice *disk, GError **error)
{
    g_autoptr(Loop) ours = loop_new(disk, error);
    g_autoptr(GPtrArray) loops = ours ? loop_list(error) : NULL;

    if (!loops)
        return -1;
    for (unsigned i = 0; i < loops->len; i++) {
        const Loop *other = loops->pdata[i];
        /* Files of two mount namespaces can share a path and an inode number, and with them an id. */
        bool same_id = !ours->backing && other->inode == ours->inode && other->offset == ours->offset &&
                       text_equal(other->path, ours->path);

        if (other->devno != ours->devno && (same_id || loops_overlap(ours, other)))
            return dw_refuse(error, ESTALE, "%s and %s are both attached to %s", ours->node, other->node,
                             ours->path);
    }
    return 0;
}

static int refuse_twin(const BlockDevice *disk, GError **error)
{
    g_autoptr(Identity) ours = identity_of_device(disk, error);
    g_autoptr(GPtrArray) disks = ours ? block_devices_in(sysfs_root(), "block", error) : NULL;

    if (!disks)
        return -1;
    for (unsigned i = 0; i < disks->len; i++) {
        const BlockDevice *other = disks->pdata[i];
        g_autoptr(GError) failure = NULL;

        if (other->devno == disk->devno || other->size == 0 || loop_is(other))
            continue;
        g_autoptr(Identity) theirs = identity_of_device(other, &failure);

        if (!theirs && failure->code != ENXIO)
            return dw_refuse(error, ESTALE, "cannot tell %s from %s: %s", disk->node, other->node,
                             failure->message);
        if (identity_equal(ours, theirs))
            return dw_refuse(error, ESTALE, "%s and %s have the same identity, %s", disk->node, other->node,
                             ours->id);
    }
    return 0;
}

int identity_confirm_device(int fd, const BlockDevice *device, GError **error)
{
    g_autoptr(BlockDevice) disk = block_device_at(device->disk_dir, error);
    g_autoptr(BlockDevice) path = NULL;

    if (!disk)
        return -1;
    if (loop_is(disk))
        return refuse_loop_twin(disk, error);
    if (refuse_twin(disk, error) < 0 || multipath_path(disk, &path, error) < 0)
        return -1;
    return scsi_confirm(fd, path ? path->dir : disk->dir, device->node, error);
}
