#include "lib/block/sysfs.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/* From <linux/fs.h>, which some C libraries cannot include beside <sys/mount.h>. */
#ifndef BLKGETDISKSEQ
#define BLKGETDISKSEQ _IOR(0x12, 128, uint64_t)
#endif

#define ATTRIBUTE_MAX 4096

G_DEFINE_AUTOPTR_CLEANUP_FUNC(DIR, closedir)

static const char *root = "/sys";

const char *sysfs_root(void)
{
    return root;
}

void sysfs_set_root(const char *new_root)
{
    root = new_root;
}

int sysfs_read(const char *dir, const char *name, char **ret_value, size_t *ret_length, GError **error)
{
    g_autofree char *path = g_strconcat(dir, "/", name, NULL);
    dw_autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);
    char buffer[ATTRIBUTE_MAX + 1];
    ssize_t length = fd < 0 ? -1 : read(fd, buffer, ATTRIBUTE_MAX);

    /* SCSI answers ENXIO or EINVAL for a page that the disk lacks; ENODEV is a device that has just gone. */
    if (length < 0 && errno != ENOENT && errno != ENOTDIR && errno != ENXIO && errno != EINVAL &&
        errno != ENODEV)
        return dw_fail_errno(error, errno, "cannot read %s", path);
    buffer[MAX(length, 0)] = '\0';
    *ret_value = length < 0 ? NULL : g_memdup2(buffer, (size_t)length + 1);
    if (ret_length)
        *ret_length = (size_t)MAX(length, 0);
    return 0;
}

int sysfs_text(const char *dir, const char *name, char **ret_text, GError **error)
{
    g_autofree char *text = NULL;

    if (sysfs_read(dir, name, &text, NULL, error) < 0)
        return -1;
    *ret_text = text && *g_strstrip(text) ? g_steal_pointer(&text) : NULL;
    return 0;
}

char *sysfs_label(const char *dir, const char *name)
{
    char *text = NULL;

    (void)sysfs_text(dir, name, &text, NULL);
    return text;
}

bool sysfs_number(const char *dir, const char *name, uint64_t *ret_number)
{
    g_autofree char *text = sysfs_label(dir, name);

    if (!text)
        return false;
    bool hex = g_str_has_prefix(text, "0x");

    return g_ascii_string_to_unsigned(text + (hex ? 2 : 0), hex ? 16 : 10, 0, G_MAXUINT64, ret_number, NULL);
}

bool sysfs_has(const char *dir, const char *name)
{
    g_autofree char *path = g_strconcat(dir, "/", name, NULL);

    return access(path, F_OK) == 0;
}

char *descriptor_link(int fd)
{
    return g_strdup_printf("/proc/self/fd/%d", fd);
}

char *descriptor_path(int fd, GError **error)
{
    g_autofree char *link = descriptor_link(fd);
    char *path = g_file_read_link(link, NULL);

    if (!path)
        dw_fail(error, EIO, "cannot read %s", link);
    return path;
}

char *sysfs_boot_id(GError **error)
{
    char *id = NULL;

    if (sysfs_text("/proc/sys/kernel/random", "boot_id", &id, error) == 0 && !id)
        dw_fail(error, ENOENT, "cannot read the boot id: /proc is not mounted");
    return id;
}

int sysfs_required(const char *dir, const char *name, uint64_t *ret_number, GError **error)
{
    g_autofree char *text = NULL;
    char *end = NULL;

    if (sysfs_text(dir, name, &text, error) < 0)
        return -1;
    if (!text)
        return dw_fail(error, ENXIO, "the device at %s is gone", dir);
    uint64_t number = g_ascii_strtoull(text, &end, 10);

    if (*end == ':')
        number = makedev(number, g_ascii_strtoull(end + 1, &end, 10));
    if (*end)
        return dw_fail(error, EBADMSG, "%s/%s is not a number", dir, name);
    *ret_number = number;
    return 0;
}

/* Takes over `dir`, which has no links in it. */
static BlockDevice *read_device(char *dir, GError **error)
{
    g_autoptr(BlockDevice) device = g_new0(BlockDevice, 1);
    uint64_t devno = 0, disk_devno = 0, sectors = 0, start = 0;

    device->dir = dir;
    device->partition = sysfs_has(device->dir, "partition");
    device->disk_dir = device->partition ? g_path_get_dirname(device->dir) : g_strdup(device->dir);
    if (sysfs_required(device->dir, "dev", &devno, error) < 0 ||
        sysfs_required(device->dir, "size", &sectors, error) < 0)
        return NULL;
    if (device->partition && (sysfs_required(device->dir, "start", &start, error) < 0 ||
                              sysfs_required(device->disk_dir, "dev", &disk_devno, error) < 0))
        return NULL;
    device->devno = devno;
    device->disk_devno = device->partition ? disk_devno : devno;
    device->size = sectors * SYSFS_SECTOR;
    device->start = start * SYSFS_SECTOR;
    device->node = g_strdelimit(g_strconcat("/dev", strrchr(device->dir, '/'), NULL), "!", '/');
    return g_steal_pointer(&device);
}

BlockDevice *block_device_at(const char *dir, GError **error)
{
    char *resolved = realpath(dir, NULL);

    if (resolved)
        return read_device(resolved, error);
    dw_fail_errno(error, errno == ENOENT ? ENXIO : errno, "cannot find %s", dir);
    return NULL;
}

BlockDevice *block_device_new(dev_t devno, GError **error)
{
    g_autofree char *dir = g_strdup_printf("%s/dev/block/%u:%u", root, major(devno), minor(devno));
    g_autoptr(GError) failure = NULL;
    /* The kernel's link leads straight there, and realpath() would try every step. */
    g_autofree char *target = g_file_read_link(dir, NULL);
    g_autofree char *joined =
        target && target[0] == '.' ? g_strconcat(root, "/dev/block/", target, NULL) : NULL;
    BlockDevice *device = joined ? read_device(g_canonicalize_filename(joined, NULL), &failure)
                                 : block_device_at(dir, &failure);

    if (device)
        return device;
    if (!sysfs_has(root, "dev/block"))
        dw_fail(error, ENOSYS, "cannot look at block devices: %s is not mounted", root);
    else if (failure->code == ENXIO)
        dw_fail(error, ENXIO, "the kernel has no block device %u:%u", major(devno), minor(devno));
    else
        g_propagate_error(error, g_steal_pointer(&failure));
    return NULL;
}

BlockDevice *block_device_disk_of(dev_t devno)
{
    g_autoptr(BlockDevice) device = block_device_new(devno, NULL);

    return device ? block_device_at(device->disk_dir, NULL) : NULL;
}

BlockDevice *block_device_of_descriptor(int fd, GError **error)
{
    uint64_t opened = 0, present = 0;
    struct stat st;

    if (fstat(fd, &st) < 0) {
        dw_fail_errno(error, errno, "cannot inspect the open device");
        return NULL;
    }
    if (!S_ISBLK(st.st_mode)) {
        dw_fail(error, ENOTBLK, "not a block device");
        return NULL;
    }
    g_autoptr(BlockDevice) device = block_device_new(st.st_rdev, error);

    if (device && ioctl(fd, BLKGETDISKSEQ, &opened) == 0 &&
        sysfs_number(device->disk_dir, "diskseq", &present) && opened != present) {
        dw_fail(error, ENXIO, "%s was replaced after it was opened", device->node);
        return NULL;
    }
    return g_steal_pointer(&device);
}

void block_device_free(BlockDevice *device)
{
    if (!device)
        return;
    free(device->dir);
    g_free(device->node);
    g_free(device->disk_dir);
    g_free(device);
}

/* The entries of `path` that have the attribute `mark`. `wanted` may be NULL. */
static GPtrArray *list_devices(const char *path, const char *mark, DiskFilter wanted, const void *data,
                               GError **error)
{
    g_autoptr(GPtrArray) devices = g_ptr_array_new_with_free_func((GDestroyNotify)block_device_free);
    g_autoptr(DIR) listing = opendir(path);
    const struct dirent *entry;

    if (!listing && errno == ENOENT)
        return g_steal_pointer(&devices);
    while (listing && (errno = 0, entry = readdir(listing))) {
        g_autofree char *dir = g_strconcat(path, "/", entry->d_name, NULL);
        g_autoptr(GError) failure = NULL;

        if (entry->d_name[0] == '.' || entry->d_type == DT_REG || (wanted && !wanted(dir, data)) ||
            !sysfs_has(dir, mark))
            continue;
        BlockDevice *device = block_device_at(dir, &failure);

        if (device) {
            g_ptr_array_add(devices, device);
        } else if (failure->code != ENXIO) {
            g_propagate_error(error, g_steal_pointer(&failure));
            return NULL;
        }
    }
    if (errno != 0) {
        dw_fail_errno(error, errno, "cannot list %s", path);
        return NULL;
    }
    return g_steal_pointer(&devices);
}

GPtrArray *block_devices_in(const char *dir, const char *name, GError **error)
{
    g_autofree char *path = g_strconcat(dir, "/", name, NULL);

    /* The hidden per-controller paths of an NVMe namespace have no device number. */
    return list_devices(path, "dev", NULL, NULL, error);
}

GPtrArray *block_disks_where(DiskFilter wanted, const void *data, GError **error)
{
    g_autofree char *path = g_strconcat(root, "/block", NULL);

    return list_devices(path, "dev", wanted, data, error);
}

GPtrArray *block_device_partitions(const BlockDevice *device, GError **error)
{
    return list_devices(device->dir, "partition", NULL, NULL, error);
}

/* The node is made on a tmpfs that is attached nowhere, so nobody sees it and nothing is left behind. */
int device_open_without_node(mode_t type, dev_t devno)
{
    dw_autoclose int context = fsopen("tmpfs", FSOPEN_CLOEXEC);

    if (context < 0 || fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return -1;
    dw_autoclose int dir = fsmount(context, FSMOUNT_CLOEXEC, 0);

    if (dir < 0 || mknodat(dir, "node", type | 0400, devno) < 0)
        return -1;
    return openat(dir, "node", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
}

int block_device_open(const BlockDevice *device, GError **error)
{
    struct stat st;
    bool has_node = stat(device->node, &st) == 0 && S_ISBLK(st.st_mode) && st.st_rdev == device->devno;
    int fd = has_node ? open(device->node, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;

    if (!has_node || (fd < 0 && errno == ENOENT))
        fd = device_open_without_node(S_IFBLK, device->devno);
    if (fd < 0)
        return dw_fail_errno(error, errno, "cannot open %s%s", device->node,
                             has_node ? "" : ", which is missing from this /dev");
    return fd;
}

/* The first step of a device's path that is `prefix` and a number, such as "host3", or NULL. */
static char *numbered_step(const char *dir, const char *prefix)
{
    g_auto(GStrv) steps = g_strsplit(strstr(dir, "/devices/") ?: dir, "/", -1);

    for (char **step = steps; *step; step++)
        if (g_str_has_prefix(*step, prefix) && g_ascii_isdigit((*step)[strlen(prefix)]))
            return g_strdup(*step);
    return NULL;
}

bool block_device_is_usb(const BlockDevice *device)
{
    g_autofree char *bus = numbered_step(device->disk_dir, "usb");

    return bus != NULL;
}

/* FCoE and NPIV ports are Fibre Channel hosts like any other. */
static bool is_remote_scsi(const char *dir)
{
    static const char *const classes[] = { "iscsi", "fc", "srp" };
    g_autofree char *host = numbered_step(dir, "host");

    for (size_t i = 0; host && i < G_N_ELEMENTS(classes); i++) {
        g_autofree char *name = g_strdup_printf("class/%s_host/%s", classes[i], host);

        if (sysfs_has(sysfs_root(), name))
            return true;
    }
    return g_pattern_match_simple("*/host*/session*/target*", dir) ||
           g_pattern_match_simple("*/host*/rport-*/target*", dir);
}

/* Counts the NVMe controller at `dir`, if there is one. */
static int count_controller(const char *dir, unsigned *all, unsigned *remote, GError **error)
{
    static const char *const fabrics[] = { "tcp", "rdma", "fc", "loop", NULL };
    g_autofree char *transport = NULL;

    if (sysfs_text(dir, "transport", &transport, error) < 0)
        return -1;
    *all += transport != NULL;
    *remote += transport && g_strv_contains(fabrics, transport);
    return 0;
}

static int is_remote_nvme(const char *dir, bool *ret_remote, GError **error)
{
    g_autofree char *parent = g_build_filename(dir, "device", NULL);
    unsigned all = 0, remote = 0;

    if (count_controller(parent, &all, &remote, error) < 0)
        return -1;
    /* With native multipathing, the parent is a subsystem and the controllers are below that. */
    g_autoptr(GDir) below = all ? NULL : g_dir_open(parent, 0, NULL);

    for (const char *name; below && (name = g_dir_read_name(below));) {
        g_autofree char *child = g_build_filename(parent, name, NULL);

        if (g_str_has_prefix(name, "nvme") && count_controller(child, &all, &remote, error) < 0)
            return -1;
    }
    /* A subsystem can outlast its last controller, and then nothing shows that it is this host's alone. */
    *ret_remote = all ? remote > 0 : strstr(dir, "/devices/virtual/") != NULL;
    return 0;
}

int block_device_is_lun(const BlockDevice *device, bool *ret_lun, GError **error)
{
    g_autofree char *uuid = NULL;

    if (sysfs_has(device->disk_dir, "nsid"))
        return is_remote_nvme(device->disk_dir, ret_lun, error);
    if (sysfs_text(device->disk_dir, "dm/uuid", &uuid, error) < 0)
        return -1;
    if (!uuid || !g_pattern_match_simple("*mpath-*", uuid)) {
        *ret_lun = is_remote_scsi(device->disk_dir);
        return 0;
    }
    g_autoptr(GPtrArray) paths = block_devices_in(device->disk_dir, "slaves", error);

    *ret_lun = false;
    for (guint i = 0; paths && i < paths->len && !*ret_lun; i++)
        if (block_device_is_lun(paths->pdata[i], ret_lun, error) < 0)
            return -1;
    return paths ? 0 : -1;
}
