/* The identity of block devices. */
#include "lib/base/text.h"
#include "lib/block/identify.h"
#include "lib/block/scsi.h"
#include "lib/block/virtio.h"

#include <inttypes.h>
#include <string.h>
#include <sys/ioctl.h>

/* BLKZNAME, whose header comes only with OpenZFS. */
#define DATASET_NAME_SIZE 256
#define GET_DATASET_NAME _IOR(0x12, 125, char[DATASET_NAME_SIZE])

/* A way to name a whole disk. It leaves *ret_identity alone if the disk is not of its kind, and may set it
 * even if it fails. */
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

int identity_multipath_path(const BlockDevice *disk, BlockDevice **ret_path, GError **error)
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
    if (sysfs_text(disk->dir, "dm/uuid", &uuid, error) < 0 || identity_multipath_path(disk, &path, error) < 0)
        return -1;
    g_autoptr(Identity) below = path ? identity_of_device(path, error) : NULL;

    if (path && !below)
        return -1;
    Identity *identity = uuid ? whole_disk("dm", uuid) : whole_disk("dm-name", name);

    /* Plain dm-crypt has no header, so its "UUID" is only its name. */
    identity->weak = !uuid || g_str_has_prefix(uuid, "CRYPT-PLAIN-");
    /* A multipath map has the same bytes as each of its paths. */
    if (below) {
        text_set(&identity->disk, below->disk);
        text_set(&identity->alias, below->alias);
    }
    *ret_identity = identity;
    return 0;
}

static int name_raid(const BlockDevice *disk, Identity **ret_identity, GError **error)
{
    g_autofree char *uuid = NULL;

    if (sysfs_text(disk->dir, "md/uuid", &uuid, error) < 0)
        return -1;
    if (uuid && !identity_is_placeholder(uuid))
        *ret_identity = whole_disk("md", uuid);
    return 0;
}

static int read_wwid(const char *dir, char **ret_wwid, GError **error)
{
    if (sysfs_text(dir, "wwid", ret_wwid, error) < 0)
        return -1;
    return *ret_wwid ? 0 : sysfs_text(dir, "device/wwid", ret_wwid, error);
}

/* `sought` is NULL, or as for virtio_recall_serial(). */
static int read_serial(const char *dir, const char *sought, char **ret_serial, GError **error)
{
    int result = sought ? virtio_recall_serial(dir, sought, ret_serial, error)
                        : virtio_read_serial(dir, ret_serial, error);

    if (result < 0 || (!*ret_serial && scsi_serial(dir, ret_serial, error) < 0))
        return -1;
    return *ret_serial ? 0 : sysfs_text(dir, "device/serial", ret_serial, error);
}

static int name_by_serial(const BlockDevice *disk, Identity **ret_identity, GError **error)
{
    g_autofree char *serial = NULL;
    g_autofree char *vendor = NULL;
    g_autofree char *model = NULL;
    g_autofree char *nsid = NULL;

    if (read_serial(disk->dir, NULL, &serial, error) < 0)
        return -1;
    if (!serial || identity_is_placeholder(serial))
        return 0;
    /* virtio's "vendor" is a bus constant, and it has no model. NVMe namespaces share one serial. */
    if (sysfs_text(disk->dir, "device/model", &model, error) < 0 ||
        (model && sysfs_text(disk->dir, "device/vendor", &vendor, error) < 0) ||
        sysfs_text(disk->dir, "nsid", &nsid, error) < 0)
        return -1;
    g_autofree char *all = g_strjoin(" ", vendor ?: "", model ?: "", serial, nsid ?: "", NULL);
    g_autofree char *name = identity_squeeze(all);

    *ret_identity = whole_disk("serial", name);
    return 0;
}

/* Takes over `id`, and keeps the disk's id so far as its alias. */
static void rename_disk(Identity *identity, char *id)
{
    text_set(&identity->alias, identity->id);
    text_set(&identity->disk, id);
    g_free(identity->id);
    identity->id = id;
}

/* Whole production runs report one EUI, and the kernel hides it on all of them but the first that it finds.
 */
static int rename_nvme(const BlockDevice *disk, Identity *identity, GError **error)
{
    g_autofree char *model = NULL;
    g_autofree char *serial = NULL;
    g_autoptr(Identity) labelled = NULL;

    if (sysfs_text(disk->dir, "device/model", &model, error) < 0 ||
        sysfs_text(disk->dir, "device/serial", &serial, error) < 0 ||
        (serial && identity_trusts_nvme_serial(model, serial) && name_by_serial(disk, &labelled, error) < 0))
        return -1;
    if (labelled)
        rename_disk(identity, g_strdup(labelled->id));
    return 0;
}

/* SATA disks of one batch can share a WWN, and so can the USB bridges of one make. */
static int add_serial(const BlockDevice *disk, Identity *identity, GError **error)
{
    g_autofree char *vendor = NULL;
    g_autofree char *serial = NULL;

    if (sysfs_text(disk->dir, "device/vendor", &vendor, error) < 0)
        return -1;
    if (!text_equal(vendor, "ATA") && !block_device_is_usb(disk))
        return 0;
    if (scsi_serial(disk->dir, &serial, error) < 0)
        return -1;
    g_autofree char *squeezed = identity_squeeze(serial);
    g_autofree char *escaped = identity_escape(squeezed);
    /* For a disk without a WWN, the kernel makes a WWID of the model and serial. */
    bool included = g_str_has_prefix(identity->id, "wwid:t10.") && g_str_has_suffix(identity->id, escaped);

    if (!identity_is_placeholder(squeezed) && !included)
        rename_disk(identity, g_strconcat(identity->id, ",serial=", escaped, NULL));
    return 0;
}

/* A LUN goes by its WWID alone, which is what every host and every path agree on. */
static int name_drive(const BlockDevice *disk, Identity **ret_identity, GError **error)
{
    g_autofree char *wwid = NULL;
    bool lun = false;

    if (read_wwid(disk->dir, &wwid, error) < 0)
        return -1;
    g_autofree char *name = identity_squeeze(wwid);

    if (identity_is_placeholder(name))
        return name_by_serial(disk, ret_identity, error);
    *ret_identity = whole_disk("wwid", name);
    if (block_device_is_lun(disk, &lun, error) < 0)
        return -1;
    if (lun)
        return 0;
    return (sysfs_has(disk->dir, "nsid") ? rename_nvme : add_serial)(disk, *ret_identity, error);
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

static bool is_zvol(const char *dir)
{
    return is_numbered(strrchr(dir, '/') + 1, "zd");
}

bool identity_needs_opening_at(const char *dir)
{
    return loop_is_name(strrchr(dir, '/') + 1) || is_zvol(dir);
}

bool identity_needs_opening(const BlockDevice *device)
{
    return identity_needs_opening_at(device->disk_dir);
}

/* Zvols are numbered in the order in which they appear, and sysfs has nothing else to know them by. */
static int name_zvol(const BlockDevice *disk, Identity **ret_identity, GError **error)
{
    char dataset[DATASET_NAME_SIZE + 1] = "";

    if (!is_zvol(disk->dir))
        return 0;
    dw_autoclose int fd = block_device_open(disk, error);

    if (fd < 0)
        return -1;
    if (ioctl(fd, GET_DATASET_NAME, dataset) < 0)
        return errno == ENOTTY ? 0 : dw_fail_errno(error, errno, "cannot ask %s for its dataset", disk->node);
    g_autofree char *escaped = identity_escape(dataset);

    (void)name_by_place(disk, ret_identity, error);
    rename_disk(*ret_identity, g_strconcat("zvol:", escaped, NULL));
    return 0;
}

/* The first that applies wins. An error never leads on to a weaker name: the disk would pass for a new one.
 */
static const Namer namers[] = { name_loop, name_mapper, name_raid, name_zvol, name_drive, name_by_place };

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
        dw_fail(error, ENXIO, "%s has been removed", device->node);
        return NULL;
    }
    /* What a USB disk reports may be its enclosure's, and stay when another disk is put in. */
    identity->weak |= block_device_is_usb(device);
    if (parent)
        narrow(identity, "@", device->start, device->size);
    return g_steal_pointer(&identity);
}

static bool may_have_place(const char *dir, const Identity *identity)
{
    g_autoptr(BlockDevice) disk = block_device_at(dir, NULL);
    g_autoptr(Identity) placed = NULL;

    return !disk || name_by_place(disk, &placed, NULL) < 0 || identity_equal(placed, identity);
}

/* Each kind of id spells out one attribute of its disk. */
bool identity_may_be_at(const Identity *identity, const char *dir)
{
    const char *id = identity->id;
    g_autofree char *text = NULL;
    int result = 0;

    if (g_str_has_prefix(id, "path:"))
        return may_have_place(dir, identity);
    bool label = g_str_has_prefix(id, "wwid:") || g_str_has_prefix(id, "serial:");
    g_autofree char *wwid = NULL;

    if (label && read_wwid(dir, &wwid, NULL) < 0)
        return true;
    if (g_str_has_prefix(id, "wwid:"))
        text = g_steal_pointer(&wwid);
    else if (g_str_has_prefix(id, "serial:"))
        result = read_serial(dir, id + strlen("serial:"), &text, NULL);
    else if (g_str_has_prefix(id, "dm:"))
        result = sysfs_text(dir, "dm/uuid", &text, NULL);
    else if (g_str_has_prefix(id, "md:"))
        result = sysfs_text(dir, "md/uuid", &text, NULL);
    else
        return true;
    if (result < 0 || !text)
        return result < 0;
    g_autofree char *plain = label ? identity_squeeze(text) : g_strdup(text);
    g_autofree char *escaped = identity_escape(plain);

    /* A serial that is the whole id, as virtio's is, may well be a part of another. */
    if (g_str_has_prefix(id, "serial:") && !sysfs_has(dir, "device/model") && !sysfs_has(dir, "nsid"))
        return text_equal(id + strlen("serial:"), escaped);
    return strstr(id, escaped) != NULL;
}
