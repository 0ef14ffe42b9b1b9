#include "provisioner/drivers/pool/devices.h"

#include "lib/base/text.h"
#include "lib/block/health.h"
#include "lib/block/identify.h"
#include "lib/block/loop.h"
#include "provisioner/drivers/driver.h"
#include "provisioner/local/sources/selectors/verdict.h"

#include <sys/stat.h>

/* lvm2's own rule for udev makes these. */
#define LINK_DIR "/dev/disk/by-id"
#define LINK_PREFIX "lvm-pv-uuid-"
/* Storage products keep bringing block drivers of their own, so only these are trusted to be the node's. */
#define OWN_DISKS "^/dev/(sd[a-z]|vd[a-z]|xvd[a-z]|nvme[0-9]|mmcblk[0-9]|loop[0-9])"

void pool_devices_clear(PoolDevices *devices)
{
    g_free(devices->list);
    g_free(devices->stamp);
    g_free(devices->note);
    *devices = (PoolDevices){ 0 };
}

static int compare_devices(const void *a, const void *b)
{
    return strcmp((*(BlockDevice *const *)a)->node, (*(BlockDevice *const *)b)->node);
}

static void add_device(GPtrArray *devices, const char *path)
{
    struct stat st;
    BlockDevice *device =
        stat(path, &st) == 0 && S_ISBLK(st.st_mode) ? block_device_new(st.st_rdev, NULL) : NULL;

    for (guint i = 0; device && i < devices->len; i++)
        if (((const BlockDevice *)devices->pdata[i])->devno == device->devno)
            g_clear_pointer(&device, block_device_free);
    if (device)
        g_ptr_array_add(devices, device);
}

static GPtrArray *list_members(const char *also)
{
    GPtrArray *devices = g_ptr_array_new_with_free_func((GDestroyNotify)block_device_free);
    g_autoptr(GDir) listing = g_dir_open(LINK_DIR, 0, NULL);
    g_auto(GStrv) nodes = g_strsplit(also ?: "", ",", -1);

    for (const char *name; listing && (name = g_dir_read_name(listing));) {
        g_autofree char *path = g_build_filename(LINK_DIR, name, NULL);

        if (g_str_has_prefix(name, LINK_PREFIX))
            add_device(devices, path);
    }
    for (char **node = nodes; *node; node++)
        add_device(devices, *node);
    g_ptr_array_sort(devices, compare_devices);
    return devices;
}

/* The devices that it is made of, or its disk. Never NULL. */
static GPtrArray *devices_below(const BlockDevice *device)
{
    GPtrArray *below = block_devices_in(device->dir, "slaves", NULL)
                           ?: g_ptr_array_new_with_free_func((GDestroyNotify)block_device_free);
    BlockDevice *disk = device->partition ? block_device_at(device->disk_dir, NULL) : NULL;

    if (disk)
        g_ptr_array_add(below, disk);
    return below;
}

static bool is_logical_volume(const BlockDevice *device)
{
    g_autofree char *uuid = sysfs_label(device->dir, "dm/uuid");

    return uuid && g_str_has_prefix(uuid, LVM_PREFIX);
}

/* The kubelet's loop devices, and the files of pods, are a tenant's. */
static bool is_loop_on_file(const BlockDevice *device)
{
    g_autofree char *path = sysfs_label(device->dir, "loop/backing_file");
    g_autoptr(Loop) loop = path && !g_str_has_prefix(path, "/dev/") ? loop_new(device, NULL) : NULL;

    return loop && !loop->backing && !strstr(path, "/pods/") && !strstr(path, "/kubernetes.io/");
}

/* A static phrase, "" for what is not worth a word, or NULL if the device is the host's own. */
static const char *why_untrusted(const BlockDevice *device)
{
    g_autoptr(GPtrArray) below = devices_below(device);
    const char *why = NULL;
    bool lun = true;

    /* guard: pool-ignores-tenants-groups */
    if (is_logical_volume(device) || (!device->partition && loop_is(device) && !is_loop_on_file(device)))
        return "";
    for (guint i = 0; !why && i < below->len; i++)
        why = why_untrusted(below->pdata[i]);
    if (below->len > 0)
        return why;
    if (block_device_is_lun(device, &lun, NULL) < 0 || lun ||
        !g_regex_match_simple(OWN_DISKS, device->node, 0, 0))
        return "it is not a local disk, so other nodes may reach it";
    for (const Driver *const *driver = all_drivers; *driver; driver++)
        if (driver_attaches(*driver, device))
            return "it is a volume of a CSI driver";
    return NULL;
}

static bool is_tenanted(const BlockDevice *device, const GPtrArray *tenanted)
{
    g_autoptr(Identity) identity = tenanted->len ? identity_of_device(device, NULL) : NULL;
    g_autoptr(GPtrArray) below = device->partition ? NULL : devices_below(device);

    for (guint i = 0; i < tenanted->len; i++) {
        const Identity *other = tenanted->pdata[i];

        /* A mounted directory gives its tenant no way to the device. */
        if (!other->filesystem && (!identity || identity_overlaps(identity, other)))
            return true;
    }
    for (guint i = 0; below && i < below->len; i++)
        if (is_tenanted(below->pdata[i], tenanted))
            return true;
    return false;
}

/* An active volume names its group, which spares a look at a disk that may hang. */
static bool is_anothers(const BlockDevice *device, const PoolConfig *config)
{
    g_autofree char *dir = g_build_filename(device->dir, "holders", NULL);
    g_autoptr(GDir) listing = g_dir_open(dir, 0, NULL);
    const char *first = listing ? g_dir_read_name(listing) : NULL;
    g_autofree char *holder = first ? g_build_filename(dir, first, NULL) : NULL;
    g_autofree char *uuid = holder ? sysfs_label(holder, "dm/uuid") : NULL;
    g_autofree char *name =
        uuid && g_str_has_prefix(uuid, LVM_PREFIX) ? sysfs_label(holder, "dm/name") : NULL;
    g_autofree char *group = name ? mapper_name_group(name) : NULL;
    g_autofree char *prefix = group_name_prefix(config->name);

    return group && !(config->volume_group ? g_str_equal(group, config->volume_group)
                                           : g_str_has_prefix(group, prefix));
}

static char *stamp_of(const BlockDevice *device)
{
    uint64_t sequence = 0;

    (void)sysfs_number(device->disk_dir, "diskseq", &sequence);
    return g_strdup_printf("%s %" G_GUINT64_FORMAT " %" G_GUINT64_FORMAT " ", device->node, sequence,
                           device->size);
}

bool pool_devices_saw(const PoolDevices *devices, const BlockDevice *member)
{
    g_autofree char *stamp = stamp_of(member);

    return devices->stamp && strstr(devices->stamp, stamp);
}

PoolDevices pool_devices_find(const PoolConfig *config, const GPtrArray *tenanted, const char *also)
{
    g_autoptr(GPtrArray) members = list_members(also);
    GString *list = g_string_new(NULL), *stamp = g_string_new(NULL);
    char *note = NULL;

    for (guint i = 0; i < members->len; i++) {
        const BlockDevice *device = members->pdata[i];
        bool anothers = is_anothers(device, config);
        const char *why = anothers ? "" : why_untrusted(device);
        g_autofree char *own = stamp_of(device);

        if (why && !*why && !anothers)
            continue;
        /* guard: pool-ignores-pvs */
        if (!why && is_tenanted(device, tenanted))
            why = "it is a volume of a storage class";
        if (why && *why && !note)
            note = g_strdup_printf("%s is left out, because %s", device->node, why);
        if (!why)
            g_string_append_printf(list, "%s%s", list->len ? "," : "", device->node);
        g_string_append_printf(stamp, "%s%s,", own, why ? "out" : "in");
    }
    return (PoolDevices){ g_string_free(list, FALSE), g_string_free(stamp, FALSE), note };
}

static bool lies_on(const BlockDevice *device, dev_t devno)
{
    g_autoptr(GPtrArray) below = devices_below(device);
    bool found = device->devno == devno;

    for (guint i = 0; !found && i < below->len; i++)
        found = lies_on(below->pdata[i], devno);
    return found;
}

GPtrArray *devices_of_lvm_near(dev_t devno, bool is_member, char **ret_mapper)
{
    g_autoptr(BlockDevice) device = block_device_new(devno, NULL);
    GPtrArray *members = list_members(is_member && device ? device->node : NULL);

    for (guint i = members->len; i-- > 0;) {
        const BlockDevice *member = members->pdata[i];

        if (!device || !(lies_on(member, devno) || lies_on(device, member->devno)) || why_untrusted(member))
            g_ptr_array_remove_index(members, i);
    }
    *ret_mapper = device ? sysfs_label(device->dir, "dm/name") : NULL;
    return members;
}

bool volume_is_active(const Group *group, const LogicalVolume *volume, MapperDevice *ret_device)
{
    g_autofree char *name = mapper_name_for(group->name, volume->name);
    g_autofree char *uuid = g_strconcat(LVM_PREFIX, group->uuid, volume->uuid, NULL);
    MapperDevice device;

    if (mapper_ask(volume->uuid ? uuid : NULL, name, DM_DEV_STATUS, 0, &device) != 0 ||
        !g_str_has_prefix(device.uuid, uuid))
        return false;
    if (ret_device)
        *ret_device = device;
    return true;
}

bool volume_is_astray(const Group *group, dev_t devno)
{
    g_autoptr(BlockDevice) device = block_device_new(devno, NULL);
    g_autoptr(GPtrArray) below = device ? devices_below(device) : NULL;

    for (guint i = 0; below && i < below->len; i++) {
        const BlockDevice *part = below->pdata[i];

        if (!is_logical_volume(part) && !group_disk(group, part->devno))
            return true;
    }
    return below && below->len == 0;
}

bool group_is_selected(const Group *group, const PoolConfig *config)
{
    g_autoptr(GHashTable) links = host_disk_links_read(NULL);

    for (guint i = 0; i < group->disks->len; i++) {
        const GroupDisk *member = group->disks->pdata[i];
        g_autoptr(BlockDevice) device = member->node ? block_device_disk_of(member->devno) : NULL;
        g_autofree char *name = device ? g_path_get_basename(device->dir) : NULL, *why = NULL;
        g_autoptr(HostDisk) disk = name ? host_disk_read(name, NULL) : NULL;

        if (disk)
            (void)host_disk_take_links(disk, links);
        if (disk && match_selectors(config->device_selectors, disk, &why) != MATCH_NO)
            return true;
    }
    return false;
}

bool device_is_volume(dev_t devno, const VolumeHandle *handle)
{
    g_autoptr(BlockDevice) device = block_device_new(devno, NULL);
    g_autofree char *uuid = device ? sysfs_label(device->dir, "dm/uuid") : NULL;
    g_autofree char *name = device ? sysfs_label(device->dir, "dm/name") : NULL;
    g_autofree char *group = name ? mapper_name_group(name) : NULL;
    g_autofree char *expected = group ? mapper_name_for(group, handle->volume) : NULL;
    g_autofree char *prefix = g_strconcat(LVM_PREFIX, handle->group, NULL);

    return uuid && expected && g_str_has_prefix(uuid, prefix) && g_str_equal(name, expected);
}

static int ask_thin_pool(const Group *group, unsigned long request, uint32_t flags, MapperDevice *ret_device)
{
    g_autofree char *uuid = group->thin_pool
                                ? g_strconcat(LVM_PREFIX, group->uuid, group->thin_pool->uuid, "-tpool", NULL)
                                : NULL;

    return uuid ? mapper_ask(uuid, NULL, request, flags, ret_device) : ENXIO;
}

ThinUsage group_read_usage(const Group *group)
{
    MapperDevice status, table;

    /* Without that flag the pool would write its metadata first. */
    if (ask_thin_pool(group, DM_TABLE_STATUS, DM_NOFLUSH_FLAG, &status) != 0 ||
        ask_thin_pool(group, DM_TABLE_STATUS, DM_STATUS_TABLE_FLAG, &table) != 0)
        return (ThinUsage){ 0 };
    return thin_usage_parse(status.target, table.target, group->thin_pool->size);
}

bool volume_is_suspended(const Group *group, const LogicalVolume *volume)
{
    MapperDevice device = { 0 };

    if (volume != group->thin_pool)
        return volume_is_active(group, volume, &device) && device.suspended;
    for (const char *const *part = (const char *const[]){ "", "-tpool", "_tdata", "_tmeta", NULL }; *part;
         part++) {
        g_autofree char *pool = mapper_name_for(group->name, volume->name),
                        *name = g_strconcat(pool, *part, NULL);

        if (mapper_ask(NULL, name, DM_DEV_STATUS, 0, &device) == 0 && device.suspended)
            return true;
    }
    return false;
}

/* What RAID has below it may fail without harm. */
static char *problem_of(const BlockDevice *device)
{
    g_autoptr(GPtrArray) below = devices_below(device);
    Health health = { 0 };

    health_read(device, &health);
    if (below->len == 0)
        health_ask_drive(device, &health);
    if (health.failing)
        return health_describe(&health);
    if (health.read_only)
        return g_strdup("it is read-only");
    return below->len == 1 && !sysfs_has(device->dir, "md") ? problem_of(below->pdata[0]) : NULL;
}

char *group_disk_problem(const GroupDisk *disk)
{
    g_autoptr(BlockDevice) device = disk->missing ? NULL : block_device_new(disk->devno, NULL);

    return device ? problem_of(device) : NULL;
}
