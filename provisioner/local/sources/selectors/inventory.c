#include "provisioner/local/sources/selectors/inventory.h"

#include "lib/base/text.h"
#include "lib/block/identify.h"
#include "lib/block/scsi.h"

#include <glob.h>
#include <libudev.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define SYSFS_SECTOR 512

typedef struct udev Udev;
typedef struct udev_device UdevDevice;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Udev, udev_unref)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(UdevDevice, udev_device_unref)
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(glob_t, globfree)

/* Takes over the error, which may be NULL. The first one stays with the disk. */
static void note_problem(Disk *disk, GError *error)
{
    if (error && !disk->problem)
        disk->problem = g_strdup(error->message);
    g_clear_error(&error);
}

/* NULL if there is no such attribute. libudev's reader would not tell that from a failure. */
static char *read_text(Disk *disk, const char *directory, const char *name)
{
    GError *error = NULL;
    char *text = NULL;

    (void)sysfs_text(directory, name, &text, &error);
    note_problem(disk, error);
    return text;
}

static uint64_t read_number(Disk *disk, const char *directory, const char *name)
{
    g_autofree char *text = read_text(disk, directory, name);

    return text ? g_ascii_strtoull(text, NULL, 10) : 0;
}

/* Finds the paths below `directory` that match. */
static void find(Disk *disk, const char *directory, const char *pattern, glob_t *ret_found)
{
    g_autofree char *path = g_build_filename(directory, pattern, NULL);
    int result = glob(path, 0, NULL, ret_found);

    if (result != 0 && result != GLOB_NOMATCH && !disk->problem)
        disk->problem = g_strdup_printf("cannot list %s", path);
}

static uint64_t read_written(Disk *disk, const char *sys)
{
    enum {
        SECTORS_WRITTEN = 6,
        SECTORS_DISCARDED = 13,
    };
    g_autofree char *text = read_text(disk, sys, "stat");
    char *next = text;
    uint64_t sum = 0;

    for (int field = 0; next && field <= SECTORS_DISCARDED; field++) {
        uint64_t value = g_ascii_strtoull(next, &next, 10);

        if (field == SECTORS_WRITTEN || field == SECTORS_DISCARDED)
            sum += value;
    }
    return sum;
}

static void read_block_facts(Disk *disk, const char *sys)
{
    g_auto(glob_t) partitions = { 0 };
    g_auto(glob_t) holders = { 0 };
    struct stat st;

    disk->has_node = stat(disk->node, &st) == 0 && S_ISBLK(st.st_mode) && st.st_rdev == disk->devno;
    disk->sequence = read_number(disk, sys, "diskseq");
    disk->written = read_written(disk, sys);
    disk->rotational = read_number(disk, sys, "queue/rotational");
    disk->read_only = read_number(disk, sys, "ro");
    disk->removable = read_number(disk, sys, "removable");
    find(disk, sys, "*/partition", &partitions);
    disk->partitioned = partitions.gl_pathc > 0;
    find(disk, sys, "holders/*", &holders);
    if (holders.gl_pathc > 0)
        disk->holder = g_path_get_basename(holders.gl_pathv[0]);
}

static const char *scsi_transport(Disk *disk, UdevDevice *device)
{
    static const char *const classes[] = { "iscsi", "fc", "srp", "spi", "sas" };
    UdevDevice *host = udev_device_get_parent_with_subsystem_devtype(device, "scsi", "scsi_host");
    const char *sys = udev_device_get_syspath(device);

    if (!host) {
        text_set(&disk->problem, "cannot find its SCSI host");
        return NULL;
    }
    const char *name = udev_device_get_sysname(host);

    for (size_t i = 0; i < G_N_ELEMENTS(classes); i++) {
        g_autofree char *path = g_strdup_printf("/sys/class/%s_host/%s", classes[i], name);

        if (access(path, F_OK) < 0)
            continue;
        g_autofree char *label = read_text(disk, path, "symbolic_name");

        return label && strstr(label, " over ") ? "fcoe" : classes[i];
    }
    g_autofree char *firewire = read_text(disk, sys, "device/ieee1394_id");
    g_autofree char *path = g_build_filename("/sys/class/scsi_host", name, NULL);
    g_autofree char *driver = read_text(disk, path, "proc_name");

    if (firewire)
        return "sbp";
    if (strstr(sys, "/usb"))
        return "usb";
    if (driver && (g_str_has_prefix(driver, "ahci") || g_str_has_prefix(driver, "sata")))
        return "sata";
    return driver && strstr(driver, "ata") ? "ata" : NULL;
}

/* SCSI has 16 characters for a model. An ATA disk's 40 are in its IDENTIFY data, which page 0x89 holds. */
static void read_ata_model(Disk *disk, const char *sys)
{
    enum {
        MODEL_AT = 60 + 2 * 27,
        MODEL_LENGTH = 40,
    };
    g_autofree char *page = NULL;
    char model[MODEL_LENGTH + 1] = "";
    size_t length = 0;

    if (sysfs_read(sys, "device/vpd_pg89", &page, &length, NULL) == 0 && length >= MODEL_AT + MODEL_LENGTH)
        swab(page + MODEL_AT, model, MODEL_LENGTH);
    if (*g_strstrip(model))
        text_set(&disk->model, model);
    else
        disk->model_cut = disk->model && strlen(disk->model) >= 15; /* the 16th may have been a space */
}

static void read_scsi_facts(Disk *disk, UdevDevice *device, const char *sys)
{
    GError *error = NULL;

    (void)scsi_serial(sys, &disk->serial, &error);
    note_problem(disk, error);
    disk->wwid = read_text(disk, sys, "device/wwid");
    disk->transport = scsi_transport(disk, device);
    if (text_equal(disk->vendor, "ATA"))
        read_ata_model(disk, sys);
}

static void read_nvme_facts(Disk *disk, const char *sys)
{
    g_auto(glob_t) controllers = { 0 };

    disk->transport = "nvme";
    disk->serial = read_text(disk, sys, "device/serial");
    disk->wwid = read_text(disk, sys, "wwid");
    disk->nsid = (unsigned)read_number(disk, sys, "nsid");
    /* With native multipathing, the parent is a subsystem and the controllers are below that. */
    find(disk, sys, "device/transport", &controllers);
    if (controllers.gl_pathc == 0) {
        globfree(&controllers);
        find(disk, sys, "device/nvme*/transport", &controllers);
    }
    if (controllers.gl_pathc == 0)
        text_set(&disk->problem, "cannot find its NVMe controller");
    for (size_t i = 0; i < controllers.gl_pathc; i++) {
        g_autofree char *transport = read_text(disk, "/", controllers.gl_pathv[i]);

        if (!text_equal(transport, "pcie"))
            text_set(&disk->fabric, transport ? transport : "an unknown transport");
    }
}

static void read_hardware_facts(Disk *disk, UdevDevice *device, const char *sys)
{
    const char *name = udev_device_get_sysname(device);

    disk->model = read_text(disk, sys, "device/model");
    disk->vendor = read_text(disk, sys, "device/vendor");
    if (g_str_has_prefix(name, "sd") || g_str_has_prefix(name, "sr")) {
        read_scsi_facts(disk, device, sys);
    } else if (g_str_has_prefix(name, "nvme")) {
        read_nvme_facts(disk, sys);
    } else if (g_str_has_prefix(name, "vd")) {
        disk->transport = "virtio";
        disk->serial = read_text(disk, sys, "serial");
    } else if (g_str_has_prefix(name, "mmcblk")) {
        disk->transport = "mmc";
    }
}

static void read_identity(Disk *disk, const char *sys)
{
    GError *error = NULL;
    g_autoptr(BlockDevice) device = block_device_at(sys, &error);

    /* What would have to be opened for it is never taken. */
    if (device && !identity_needs_opening(device))
        disk->identity = identity_of_device(device, &error);
    note_problem(disk, error);
    if (!disk->identity)
        return;
    /* A WWID that the identity passes over is a placeholder, which other disks report too. */
    if (!g_str_has_prefix(disk->identity->alias ?: disk->identity->id, "wwid:"))
        text_set(&disk->wwid, NULL);
    /* A USB disk's serial may be its enclosure's, but outlasts a reboot, which is all that a link needs. */
    if (text_equal(disk->transport, "usb") && !g_str_has_prefix(disk->identity->id, "path:"))
        disk->identity->weak = false;
}

static void read_properties(Disk *disk, UdevDevice *device)
{
    g_autoptr(GStrvBuilder) properties = g_strv_builder_new();
    struct udev_list_entry *entry;

    if (udev_device_get_is_initialized(device) <= 0) {
        disk->udev = access("/run/udev/data", F_OK) == 0 ? UDEV_PENDING : UDEV_ABSENT;
        return;
    }
    udev_list_entry_foreach (entry, udev_device_get_properties_list_entry(device)) {
        g_autofree char *pair =
            g_strconcat(udev_list_entry_get_name(entry), "=", udev_list_entry_get_value(entry), NULL);

        g_strv_builder_add(properties, pair);
    }
    disk->properties = g_strv_builder_end(properties);
    /* With a recent udev, a device is in the database while its rules are still running. */
    disk->udev = g_environ_getenv(disk->properties, "ID_PROCESSING") ? UDEV_PENDING : UDEV_DONE;
}

/* NULL for what is no disk to anyone: an unused loop or nbd device, or one path to an NVMe namespace. */
static Disk *read_disk(UdevDevice *device)
{
    const char *sys = udev_device_get_syspath(device);
    const char *node = udev_device_get_devnode(device);

    if (!node || !text_equal(udev_device_get_devtype(device), "disk"))
        return NULL;
    g_autoptr(Disk) disk = host_disk_new(node);

    disk->devno = udev_device_get_devnum(device);
    disk->size = read_number(disk, sys, "size") * SYSFS_SECTOR;
    if (read_number(disk, sys, "hidden") || (disk->size == 0 && strstr(sys, "/virtual/block/")))
        return NULL;
    read_block_facts(disk, sys);
    read_hardware_facts(disk, device, sys);
    read_properties(disk, device);
    read_identity(disk, sys);
    return g_steal_pointer(&disk);
}

/* The links themselves are read, not udev's record of them: that may be missing, and it lists a link for
 * every device that wants it, whichever has it. */
static int add_links(GPtrArray *disks, GError **error)
{
    g_autoptr(GHashTable) by_devno = g_hash_table_new(g_int64_hash, g_int64_equal);
    g_auto(glob_t) links = { 0 };
    int result = glob("/dev/disk/by-*/*", GLOB_ERR, NULL, &links);

    if (result != 0 && result != GLOB_NOMATCH && access("/dev/disk", F_OK) == 0)
        return dw_fail(error, EIO, "cannot list the links in /dev/disk");
    for (guint i = 0; i < disks->len; i++)
        g_hash_table_insert(by_devno, &((Disk *)disks->pdata[i])->devno, disks->pdata[i]);
    for (size_t i = 0; i < links.gl_pathc; i++) {
        struct stat st;

        if (stat(links.gl_pathv[i], &st) < 0 || !S_ISBLK(st.st_mode))
            continue;
        Disk *disk = g_hash_table_lookup(by_devno, &st.st_rdev);

        if (disk)
            g_ptr_array_add(disk->links, g_strdup(links.gl_pathv[i]));
    }
    return 0;
}

static int compare_nodes(const void *a, const void *b)
{
    return strverscmp((*(Disk *const *)a)->node, (*(Disk *const *)b)->node);
}

GPtrArray *inventory_read(GError **error)
{
    g_autoptr(GPtrArray) disks = g_ptr_array_new_with_free_func((GDestroyNotify)host_disk_free);
    g_autoptr(Udev) udev = udev_new();
    g_autoptr(GDir) names = g_dir_open("/sys/block", 0, error);

    if (!names)
        return NULL;
    for (const char *name; (name = g_dir_read_name(names));) {
        g_autofree char *path = g_build_filename("/sys/block", name, NULL);
        g_autoptr(UdevDevice) device = udev_device_new_from_syspath(udev, path);

        /* A disk that is left out could be another's twin, so only one that has just gone may be. */
        if (!device && errno != ENODEV && errno != ENOENT) {
            dw_fail_errno(error, errno, "cannot inspect %s", path);
            return NULL;
        }
        Disk *disk = device ? read_disk(device) : NULL;

        if (disk)
            g_ptr_array_add(disks, disk);
    }
    g_ptr_array_sort(disks, compare_nodes);
    disks_find_twins(disks);
    return add_links(disks, error) < 0 ? NULL : g_steal_pointer(&disks);
}
