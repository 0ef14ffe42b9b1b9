#include "provisioner/local/sources/selectors/host_disk.h"

#include "lib/base/text.h"
#include "lib/block/identify.h"
#include "lib/block/scsi.h"

#include <glob.h>
#include <inttypes.h>
#include <libudev.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define BY_ID "/dev/disk/by-id/"
#define SYSFS_SECTOR 512

HostDisk *host_disk_new(const char *node)
{
    HostDisk *disk = g_new(HostDisk, 1);

    *disk = (HostDisk){ .node = g_strdup(node), .links = g_ptr_array_new_with_free_func(g_free) };
    return disk;
}

void host_disk_free(HostDisk *disk)
{
    if (!disk)
        return;
    g_free(disk->node);
    g_free(disk->model);
    g_free(disk->vendor);
    g_free(disk->serial);
    g_free(disk->wwid);
    g_free(disk->fabric);
    g_free(disk->holder);
    g_clear_error(&disk->problem);
    g_clear_pointer(&disk->identity, identity_unref);
    g_ptr_array_unref(disk->links);
    g_strfreev(disk->properties);
    g_free(disk);
}

/* udev rewrites spaces and punctuation in the names of links, so names are compared as "_word_word". */
static char *words_of(const char *text)
{
    GString *words = g_string_new(NULL);
    bool gap = true;

    for (const char *p = text ? text : ""; *p; p++) {
        if (gap && g_ascii_isalnum(*p))
            g_string_append_c(words, '_');
        gap = !g_ascii_isalnum(*p);
        if (!gap)
            g_string_append_c(words, *p);
    }
    return g_string_free(words, FALSE);
}

/* Takes over the key. Returns the disk that had it before. */
static HostDisk *claim_key(GHashTable *seen, char *key, HostDisk *disk)
{
    HostDisk *earlier = g_hash_table_lookup(seen, key);

    g_hash_table_insert(seen, key, disk);
    return earlier;
}

/* An NVMe, SATA or USB disk whose WWID is only its alias. */
static bool goes_by_serial(const HostDisk *disk)
{
    return disk->identity && disk->identity->alias;
}

void host_disks_find_twins(GPtrArray *disks)
{
    g_autoptr(GHashTable) wwids = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GHashTable) labels = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GHashTable) drives = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

    for (guint i = 0; i < disks->len; i++) {
        HostDisk *disk = disks->pdata[i];
        g_autofree char *model = words_of(disk->model);
        g_autofree char *serial = words_of(disk->serial);
        HostDisk *twin = disk->wwid ? claim_key(wwids, words_of(disk->wwid), disk) : NULL;

        disk->same_wwid = disk->same_label = NULL;
        disk->wwid_shared = disk->has_siblings = false;
        if (twin) {
            disk->wwid_shared = twin->wwid_shared = true;
            disk->same_wwid = goes_by_serial(disk) ? NULL : g_intern_string(twin->node);
            twin->same_wwid = goes_by_serial(twin) ? NULL : g_intern_string(disk->node);
        }
        twin = disk->nsid ? claim_key(drives, g_strdup_printf("%s/%s", model, serial), disk) : NULL;
        if (twin)
            disk->has_siblings = twin->has_siblings = true;
        twin =
            *serial ? claim_key(labels, g_strdup_printf("%s/%s/%u", model, serial, disk->nsid), disk) : NULL;
        if (twin) {
            disk->same_label = g_intern_string(twin->node);
            twin->same_label = g_intern_string(disk->node);
        }
    }
}

static bool reports_wwid(const HostDisk *disk)
{
    /* A USB enclosure answers with a number of its own, often the same in every unit. */
    if (!disk->wwid || text_equal(disk->transport, "usb"))
        return false;
    return g_str_has_prefix(disk->wwid, "naa.") || g_str_has_prefix(disk->wwid, "eui.") ||
           g_str_has_prefix(disk->wwid, "uuid.");
}

bool host_disk_has_wwid(const HostDisk *disk)
{
    return reports_wwid(disk) && !goes_by_serial(disk);
}

bool host_disk_links_ready(const HostDisk *disk)
{
    return disk->udev == UDEV_DONE || (disk->udev == UDEV_ABSENT && disk->links->len > 0);
}

/* From worst to best. A link counts only if its name is made of the disk's own identifiers: that leaves
 * out names of slots, and links of a departed disk that udev has not yet removed. */
typedef enum {
    LINK_UNFIT,
    LINK_SCSI_ALIAS, /* the WWID of a disk that goes by its serial */
    LINK_ALIAS,
    LINK_NVME_FALLBACK, /* the serial, model and namespace in hexadecimal; it goes if the drive gains an EUI
                         */
    LINK_NVME_DRIVE,    /* the model and serial of a drive with one namespace */
    LINK_SERIAL,
    LINK_SCSI_WWID,
    LINK_WWID,
} LinkRank;

static bool is_joined(const char *name, const char *prefix, const char *rest)
{
    return g_str_has_prefix(name, prefix) && strcmp(name + strlen(prefix), rest) == 0;
}

static LinkRank rank_wwid(const HostDisk *disk, LinkRank as_identity, LinkRank as_alias)
{
    if (!goes_by_serial(disk))
        return as_identity;
    return disk->wwid_shared ? LINK_UNFIT : as_alias;
}

static LinkRank rank_nvme(const HostDisk *disk, const char *name, const char *serial)
{
    g_autofree char *wwid = words_of(disk->wwid);
    /* Without the namespace's number, the link goes to whichever namespace udev saw last. */
    g_autofree char *ending = g_strdup_printf("%s_%u", serial, disk->nsid);

    if (*wwid && is_joined(name, "_nvme", wwid))
        return reports_wwid(disk) ? rank_wwid(disk, LINK_WWID, LINK_ALIAS) : LINK_NVME_FALLBACK;
    if (!*serial || !g_str_has_prefix(name, "_nvme_"))
        return LINK_UNFIT;
    if (g_str_has_suffix(name, ending))
        return LINK_SERIAL;
    /* Older udevs make no other name from the serial. */
    bool alone = goes_by_serial(disk) && disk->nsid == 1 && !disk->has_siblings;

    return alone && g_str_has_suffix(name, serial) ? LINK_NVME_DRIVE : LINK_UNFIT;
}

static LinkRank rank_link(const HostDisk *disk, const char *link)
{
    if (!g_str_has_prefix(link, BY_ID))
        return LINK_UNFIT;
    g_autofree char *name = words_of(link + strlen(BY_ID));
    g_autofree char *serial = words_of(disk->same_label ? NULL : disk->serial);

    if (text_equal(disk->transport, "nvme"))
        return rank_nvme(disk, name, serial);
    if (reports_wwid(disk)) {
        const char *digits = strchr(disk->wwid, '.') + 1;

        if (is_joined(name, "_wwn_0x", digits))
            return rank_wwid(disk, LINK_WWID, LINK_ALIAS);
        if (is_joined(name, "_scsi_3", digits) || is_joined(name, "_scsi_2", digits))
            return rank_wwid(disk, LINK_SCSI_WWID, LINK_SCSI_ALIAS);
    }
    if (*serial && g_str_has_suffix(name, serial) &&
        (g_str_has_prefix(name, "_ata_") || g_str_has_prefix(name, "_scsi_") ||
         is_joined(name, "_virtio", serial)))
        return LINK_SERIAL;
    return LINK_UNFIT;
}

const char *host_disk_stable_link(const HostDisk *disk)
{
    const char *best = NULL;
    LinkRank best_rank = LINK_UNFIT;

    for (guint i = 0; i < disk->links->len; i++) {
        LinkRank rank = rank_link(disk, disk->links->pdata[i]);

        if (rank > best_rank) {
            best = disk->links->pdata[i];
            best_rank = rank;
        }
    }
    return best;
}

bool host_disk_link_can_pass(const HostDisk *disk, const char *link)
{
    LinkRank rank = rank_link(disk, link);
    const char *stable =
        rank != LINK_UNFIT && rank <= LINK_NVME_FALLBACK ? host_disk_stable_link(disk) : NULL;

    return stable && rank_link(disk, stable) > LINK_NVME_FALLBACK;
}

char *host_disk_stamp(const HostDisk *disk)
{
    g_autoptr(GString) facts = g_string_new(NULL);
    const char *texts[] = { disk->serial, disk->wwid, disk->holder, disk->same_wwid, disk->same_label };

    g_string_printf(facts, "%" PRIu64 " %" PRIu64 " %" PRIu64 " %d %d %d %d", disk->sequence, disk->written,
                    disk->size, disk->has_node, disk->read_only, disk->partitioned, disk->udev);
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        g_string_append_printf(facts, "\n%s", texts[i] ? texts[i] : "");
    for (guint i = 0; i < disk->links->len; i++)
        g_string_append_printf(facts, "\n%s", (const char *)disk->links->pdata[i]);
    return g_compute_checksum_for_string(G_CHECKSUM_SHA256, facts->str, (gssize)facts->len);
}

typedef struct udev Udev;
typedef struct udev_device UdevDevice;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Udev, udev_unref)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(UdevDevice, udev_device_unref)
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(glob_t, globfree)

/* Where a failure goes: the first one stays with the disk. */
static GError **problem_of(HostDisk *disk)
{
    return disk->problem ? NULL : &disk->problem;
}

/* NULL if there is no such attribute. libudev's reader would not tell that from a failure. */
static char *read_text(HostDisk *disk, const char *directory, const char *name)
{
    char *text = NULL;

    (void)sysfs_text(directory, name, &text, problem_of(disk));
    return text;
}

static uint64_t read_number(HostDisk *disk, const char *directory, const char *name)
{
    g_autofree char *text = read_text(disk, directory, name);

    return text ? g_ascii_strtoull(text, NULL, 10) : 0;
}

/* Finds the paths below `directory` that match. */
static void find(HostDisk *disk, const char *directory, const char *pattern, glob_t *ret_found)
{
    g_autofree char *path = g_build_filename(directory, pattern, NULL);
    int result = glob(path, 0, NULL, ret_found);

    if (result != 0 && result != GLOB_NOMATCH)
        dw_fail(problem_of(disk), EIO, "cannot list %s", path);
}

static uint64_t read_written(HostDisk *disk, const char *sys)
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

static void read_block_facts(HostDisk *disk, const char *sys)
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

static const char *scsi_transport(HostDisk *disk, UdevDevice *device)
{
    static const char *const classes[] = { "iscsi", "fc", "srp", "spi", "sas" };
    UdevDevice *host = udev_device_get_parent_with_subsystem_devtype(device, "scsi", "scsi_host");
    const char *sys = udev_device_get_syspath(device);

    if (!host) {
        dw_fail(problem_of(disk), ENODEV, "cannot find its SCSI host");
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
static void read_ata_model(HostDisk *disk, const char *sys)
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

static void read_nvme_facts(HostDisk *disk, const char *sys)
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
        dw_fail(problem_of(disk), ENODEV, "cannot find its NVMe controller");
    for (size_t i = 0; i < controllers.gl_pathc; i++) {
        g_autofree char *transport = read_text(disk, "/", controllers.gl_pathv[i]);

        if (!text_equal(transport, "pcie"))
            text_set(&disk->fabric, transport ? transport : "an unknown transport");
    }
}

static void read_hardware_facts(HostDisk *disk, UdevDevice *device, const char *sys)
{
    const char *name = udev_device_get_sysname(device);

    disk->model = read_text(disk, sys, "device/model");
    disk->vendor = read_text(disk, sys, "device/vendor");
    if (g_str_has_prefix(name, "sd") || g_str_has_prefix(name, "sr")) {
        (void)scsi_serial(sys, &disk->serial, problem_of(disk));
        disk->wwid = read_text(disk, sys, "device/wwid");
        disk->transport = scsi_transport(disk, device);
        if (text_equal(disk->vendor, "ATA"))
            read_ata_model(disk, sys);
    } else if (g_str_has_prefix(name, "nvme")) {
        read_nvme_facts(disk, sys);
    } else if (g_str_has_prefix(name, "vd")) {
        disk->transport = "virtio";
        disk->serial = read_text(disk, sys, "serial");
    } else if (g_str_has_prefix(name, "mmcblk")) {
        disk->transport = "mmc";
    }
}

static void read_identity(HostDisk *disk, const char *sys)
{
    g_autoptr(BlockDevice) device = block_device_at(sys, problem_of(disk));

    /* What would have to be opened for it is never taken. */
    if (device && !identity_needs_opening(device))
        disk->identity = identity_of_device(device, problem_of(disk));
    if (!disk->identity)
        return;
    /* A WWID that the identity passes over is a placeholder, which other disks report too. */
    if (!g_str_has_prefix(disk->identity->alias ?: disk->identity->id, "wwid:"))
        text_set(&disk->wwid, NULL);
    /* A USB disk's serial may be its enclosure's, but outlasts a reboot, which is all that a link needs. */
    if (text_equal(disk->transport, "usb") && !g_str_has_prefix(disk->identity->id, "path:"))
        disk->identity->weak = false;
}

static void read_properties(HostDisk *disk, UdevDevice *device)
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
static HostDisk *read_disk(UdevDevice *device)
{
    const char *sys = udev_device_get_syspath(device);
    const char *node = udev_device_get_devnode(device);

    if (!node || !text_equal(udev_device_get_devtype(device), "disk"))
        return NULL;
    g_autoptr(HostDisk) disk = host_disk_new(node);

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

HostDisk *host_disk_read(const char *name, GError **error)
{
    g_autofree char *path = g_build_filename("/sys/block", name, NULL);
    g_autoptr(Udev) udev = udev_new();
    g_autoptr(UdevDevice) device = udev_device_new_from_syspath(udev, path);

    /* A disk that is left out could be another's twin, so only one that has just gone may be. */
    if (!device && errno != ENODEV && errno != ENOENT)
        dw_fail_errno(error, errno, "cannot inspect %s", path);
    return device ? read_disk(device) : NULL;
}

/* The links themselves are read, not udev's record of them: that may be missing, and it lists a link for
 * every device that wants it, whichever has it. */
GHashTable *host_disk_links_read(GError **error)
{
    g_auto(glob_t) found = { 0 };
    int result = glob("/dev/disk/by-*/*", GLOB_ERR, NULL, &found);

    if (result != 0 && result != GLOB_NOMATCH && access("/dev/disk", F_OK) == 0) {
        dw_fail(error, EIO, "cannot list the links in /dev/disk");
        return NULL;
    }
    GHashTable *links =
        g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, (GDestroyNotify)g_ptr_array_unref);

    for (size_t i = 0; i < found.gl_pathc; i++) {
        struct stat st;

        if (stat(found.gl_pathv[i], &st) < 0 || !S_ISBLK(st.st_mode))
            continue;
        if (!g_hash_table_contains(links, &st.st_rdev))
            g_hash_table_insert(links, g_memdup2(&st.st_rdev, sizeof(dev_t)),
                                g_ptr_array_new_with_free_func(g_free));
        g_ptr_array_add(g_hash_table_lookup(links, &st.st_rdev), g_strdup(found.gl_pathv[i]));
    }
    return links;
}

bool host_disk_take_links(HostDisk *disk, GHashTable *links)
{
    g_autoptr(GPtrArray) old = disk->links;
    GPtrArray *own = links ? g_hash_table_lookup(links, &disk->devno) : NULL;

    disk->links = own ? g_ptr_array_ref(own) : g_ptr_array_new_with_free_func(g_free);
    for (guint i = 0; old->len == disk->links->len && i < old->len; i++)
        if (!text_equal(old->pdata[i], disk->links->pdata[i]))
            return true;
    return old->len != disk->links->len;
}

static int compare_nodes(const void *a, const void *b)
{
    return strverscmp((*(HostDisk *const *)a)->node, (*(HostDisk *const *)b)->node);
}

GPtrArray *host_disks_read(GError **error)
{
    g_autoptr(GPtrArray) disks = g_ptr_array_new_with_free_func((GDestroyNotify)host_disk_free);
    g_autoptr(GDir) names = g_dir_open("/sys/block", 0, error);
    g_autoptr(GHashTable) links = names ? host_disk_links_read(error) : NULL;

    if (!links)
        return NULL;
    for (const char *name; (name = g_dir_read_name(names));) {
        GError *failure = NULL;
        HostDisk *disk = host_disk_read(name, &failure);

        if (failure) {
            g_propagate_error(error, failure);
            return NULL;
        }
        if (!disk)
            continue;
        (void)host_disk_take_links(disk, links);
        g_ptr_array_add(disks, disk);
    }
    g_ptr_array_sort(disks, compare_nodes);
    host_disks_find_twins(disks);
    return g_steal_pointer(&disks);
}
